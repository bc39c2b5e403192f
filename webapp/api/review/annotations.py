"""Endpoints for annotations, their threads, the taxonomy and the inbox."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from environments.common.config import Config
from webapp.accounts.models import Role
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.runs.runs import rollout_of
from webapp.imports.annotations.annotation_import import import_upload
from webapp.imports.tables import uploads
from webapp.review import statistics
from webapp.review.labels import annotations, inbox, merging, taxonomy
from webapp.review.models import Annotation, Label
from webapp.review.search.filters import Id


class CommentOut(ApiOutput):
    id: int
    author: str = Field(validation_alias="author_name")
    text: str
    created: datetime


class RevisionOut(ApiOutput):
    author: str = Field(validation_alias="author_name")
    action: str
    content: dict[str, Any]
    created: datetime


class AnnotationOut(ApiOutput):
    id: int
    trajectory: int = Field(description="The first rollout that had it. Re-grades share it.")
    rival: int | None = Field(description="Trajectory b, in a preference.")
    step: int | None
    cited: list[int] = Field(description="More steps.")
    quote: str
    labels: list[str] = Field(validation_alias="label_names")
    severity: str
    root_cause: bool
    verdict: str
    text: str
    author: str = Field(validation_alias="author_name")
    model: str = Field(description="Not empty where a model made it.")
    is_imported: bool
    is_final: bool = Field(description="An adjudication.")
    is_overruled: bool = Field(description="A review that its item's adjudication has replaced.")
    item: int | None = Field(validation_alias="item_id", description="For a review in a queue.")
    answers: int | None = Field(validation_alias="answers_id", description="A model's annotation.")
    resolved: bool
    created: datetime
    comments: list[CommentOut] = Field(validation_alias="thread")
    history: list[RevisionOut]


class Resolution(Config):
    resolved: bool = True


class LabelOut(ApiOutput):
    id: int
    name: str
    category: str
    description: str
    archived: bool


class CountedLabel(LabelOut):
    rollouts: int = Field(description="That a filter on this label finds.")


class NoticeOut(ApiOutput):
    id: int
    annotation: int = Field(validation_alias="annotation_id")
    sender: str
    is_mention: bool
    text: str
    is_read: bool
    created: datetime


class IntakeQuery(Config):
    run: Id | None = Field(None, description="For rows that name a task, and not a rollout.")
    model: annotations.ModelName = Field("", description="That made them, if one did.")


class IntakeOut(BaseModel):
    added: int
    present: int = Field(description="They were there already.")
    message: str


@endpoint(Role.VIEWER)
def list_annotations(call: ApiRequest, id: int, query: Paging) -> Page[AnnotationOut]:
    """Those that no queue hides from you."""
    return Page[AnnotationOut].of(
        call,
        query,
        annotations.annotations_on(call.visibility, rollout_of(call, id, while_blind=True)),
    )


@endpoint(Role.REVIEWER, 201)
def annotate(call: ApiRequest, id: int, body: annotations.NewAnnotation) -> AnnotationOut:
    return _shown(annotations.create(call.access, rollout_of(call, id, while_blind=True), body))


@endpoint(Role.REVIEWER, 201)
def prefer(call: ApiRequest, id: int, body: annotations.Preference) -> AnnotationOut:
    pair = rollout_of(call, id, while_blind=True), rollout_of(call, body.rival, while_blind=True)
    return _shown(annotations.add_preference(call.access, *pair, body))


@endpoint(Role.VIEWER)
def get_annotation(call: ApiRequest, id: int) -> AnnotationOut:
    return _shown(_annotation(call, id))


@endpoint(Role.REVIEWER)
def edit_annotation(
    call: ApiRequest, id: int, body: annotations.AnnotationContent
) -> AnnotationOut:
    """Your own. What it said before stays in its history."""
    return _shown(annotations.edit(call.access, _annotation(call, id), body))


@endpoint(Role.REVIEWER)
def delete_annotation(call: ApiRequest, id: int) -> None:
    """Someone else's needs an editor."""
    annotations.delete(call.access, _annotation(call, id))


@endpoint(Role.REVIEWER, 201)
def comment(call: ApiRequest, id: int, body: annotations.Reply) -> AnnotationOut:
    annotation = _annotation(call, id)
    annotations.reply(call.visibility, annotation, body)
    return _shown(annotation)


@endpoint(Role.REVIEWER)
def delete_comment(call: ApiRequest, id: int, comment_id: int) -> None:
    """For its author or an editor."""
    annotations.delete_reply(
        call.access, call.load(_annotation(call, id).comments.all(), pk=comment_id)
    )


@endpoint(Role.REVIEWER)
def resolve_annotation(call: ApiRequest, id: int, body: Resolution) -> AnnotationOut:
    annotation = _annotation(call, id)
    annotations.resolve(call.access, annotation, body.resolved)
    return _shown(annotation)


@endpoint(Role.EDITOR)
def import_annotations(
    call: ApiRequest, query: IntakeQuery, file: uploads.File | None
) -> IntakeOut:
    """From any table. One bad row refuses them all."""
    run = (
        call.load(call.access.project.runs.all(), pk=query.run, while_blind=True)
        if query.run
        else None
    )
    intake = import_upload(call.access, run, file, query.model)
    return IntakeOut(added=intake.added, present=intake.present, message=intake.message)


@endpoint(Role.VIEWER)
def list_labels(call: ApiRequest, query: Paging) -> Page[CountedLabel]:
    counts = statistics.rollouts_by_label(call.visibility)
    labels = [
        CountedLabel(**dict(LabelOut.model_validate(label)), rollouts=counts[label.pk])
        for label in taxonomy.labels_of(call.access.project)
    ]
    return Page[CountedLabel].of(call, query, labels)


@endpoint(Role.EDITOR, 201)
def create_label(call: ApiRequest, body: taxonomy.LabelSettings) -> LabelOut:
    return LabelOut.model_validate(taxonomy.save(Label(project=call.access.project), body))


@endpoint(Role.EDITOR)
def change_label(call: ApiRequest, id: int, body: taxonomy.LabelSettings) -> LabelOut:
    return LabelOut.model_validate(
        taxonomy.save(call.load(call.access.project.labels.all(), pk=id), body)
    )


@endpoint(Role.EDITOR)
def merge_label(call: ApiRequest, id: int, body: merging.LabelMerge) -> LabelOut:
    """Its annotations, saved views and name pass to the label `into`, and it is deleted."""
    labels = call.access.project.labels.all()
    label = call.load(labels, pk=id)
    into = call.load(labels, pk=body.into)
    merging.merge(label, into)
    return LabelOut.model_validate(into)


@endpoint(Role.EDITOR)
def delete_label(call: ApiRequest, id: int) -> None:
    """Only one that is not in use. Saved views that filter on it go too."""
    taxonomy.delete(call.load(call.access.project.labels.all(), pk=id))


@endpoint(Role.VIEWER)
def list_notices(call: ApiRequest, query: Paging) -> Page[NoticeOut]:
    """Your mentions, and replies in your threads."""
    return Page[NoticeOut].of(call, query, inbox.notices(call.visibility))


@endpoint(Role.VIEWER)
def read_notices(call: ApiRequest) -> None:
    inbox.notices(call.visibility).update(is_read=True)


def _annotation(call: ApiRequest, id: int) -> Annotation:
    return call.load(call.visibility.annotations, pk=id)


def _shown(annotation: Annotation) -> AnnotationOut:
    return AnnotationOut.model_validate(annotation)
