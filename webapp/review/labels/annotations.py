"""Writing annotations and their threads. Every change leaves a revision."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Q, QuerySet
from pydantic import Field, StringConstraints

from environments.common.config import Config
from environments.common.errors import InputError, field_error
from environments.common.text import pluralize
from webapp.accounts.access import Access
from webapp.accounts.models import Role
from webapp.database import batches
from webapp.review.blinding import Visibility, rollouts_with_trajectories
from webapp.review.labels import inbox, taxonomy
from webapp.review.models import Annotation, Comment, Label, Notice, QueueItem, Revision
from webapp.runs.launch.control import NO_TRAJECTORY
from webapp.runs.models import Rollout, Run

Severity = Literal["minor", "major", "critical"]
Words = Annotated[str, StringConstraints(strip_whitespace=True, max_length=20_000)]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]

REVIEWABLE = Q(state__in=(Rollout.State.SCORED, Rollout.State.UNSCORED)) & (
    Q(run__kind=Run.Kind.IMPORT) | (~Q(stop__in=NO_TRAJECTORY) & Q(step_count__gt=0))
)
"""For rollouts. Any other has yet to be graded, or would get new steps from a retry."""


class AnnotationContent(Config):
    labels: list[str] = Field([], max_length=50, description="By name.")
    severity: Severity | None = None
    root_cause: bool = Field(False, description="This is what made the rollout fail.")
    verdict: Literal["success", "failure"] | None = Field(None, description="On the whole rollout.")
    text: Words = Field("", description="@name tells a member of it.")


class NewAnnotation(AnnotationContent):
    step: int | None = Field(None, ge=0, le=10**9, description="0 is the task. Without: the whole.")
    quote: Words = Field("", description="A passage of that step.")
    occurrence: int = Field(0, ge=0, le=10**6, description="Which of its occurrences, from 0.")
    model: ModelName = Field("", description="The model that made it, if one did.")


class Preference(Config):
    rival: int = Field(lt=2**63, description="Rollout b. The one in the address is a.")
    verdict: Literal["a", "b", "tie"]
    text: Words = ""
    model: ModelName = Field("", description="The model that made it, if one did.")


class Reply(Config):
    text: Annotated[Words, Field(min_length=1)]


def new_annotation(access: Access, trajectory: int, **values: Any) -> Annotation:
    author = {"author": access.user, "author_name": access.author_name}
    return Annotation(project=access.project, trajectory=trajectory, **author | values)


def is_reviewable(rollout: Rollout) -> bool:
    return Rollout.objects.filter(REVIEWABLE, pk=rollout.pk).exists()


def check_reviewable(rollout: Rollout) -> None:
    if not is_reviewable(rollout):
        raise InputError("Only a rollout that was played to its end can be annotated.")


def check_step(rollout: Rollout, step: int | None, quote: str) -> None:
    if quote and step is None:
        raise field_error((("step",), "a passage needs its step"))
    if step and step > rollout.step_count:
        raise field_error((("step",), f"the rollout has {pluralize(rollout.step_count, 'step')}"))


def create(access: Access, rollout: Rollout, given: NewAnnotation) -> Annotation:
    check_reviewable(rollout)
    check_step(rollout, given.step, given.quote)
    places = given.model_dump(include={"step", "quote", "occurrence", "model"})
    return write(access, new_annotation(access, rollout.trajectory, **places), given)


def add_preference(
    access: Access, rollout: Rollout, rival: Rollout, given: Preference
) -> Annotation:
    check_pair(rollout, rival)
    annotation = new_annotation(
        access, rollout.trajectory, rival=rival.trajectory, model=given.model
    )
    return write(access, annotation, AnnotationContent(text=given.text), given.verdict)


def check_pair(rollout: Rollout, rival: Rollout) -> None:
    tasks = {(each.run.environment_id, each.task_key) for each in (rollout, rival)}
    if len(tasks) > 1 or rollout.trajectory == rival.trajectory:
        raise InputError("A preference is between two different attempts at one task.")


@transaction.atomic
def write(
    access: Access, annotation: Annotation, given: AnnotationContent, verdict: str = ""
) -> Annotation:
    """A new one, or a change. `verdict` is for those that are not about success."""
    labels = taxonomy.LabelLookup(access.project)(given.labels)
    before = content_of(annotation) if annotation.pk else None
    annotation.severity = given.severity or ""
    annotation.root_cause = given.root_cause
    annotation.verdict = verdict or given.verdict or ""
    annotation.text = given.text
    if not (labels or annotation.verdict or given.text or given.root_cause):
        raise InputError("Give a label, a verdict or a comment.")
    annotation.save()
    annotation.labels.set(labels)
    if content_of(annotation) != before:
        record(access, annotation, "edited" if before else "made")
        inbox.notify(access, annotation, given.text, before["text"] if before else "")
    return annotation


def content_of(annotation: Annotation, labels: Sequence[Label] | None = None) -> dict[str, Any]:
    names = [label.name for label in (annotation.labels.all() if labels is None else labels)]
    fields = ("severity", "root_cause", "verdict", "text")
    return {"labels": names, **{name: getattr(annotation, name) for name in fields}}


def record(access: Access, annotation: Annotation, action: str) -> None:
    annotation.revisions.create(
        author_name=access.author_name, action=action, content=content_of(annotation)
    )


def create_many(new: Sequence[tuple[Annotation, Sequence[Label]]], by: str, action: str) -> None:
    """In a transaction. Nobody is told of a mention."""
    through = Annotation.labels.through
    for batch in batches(new, 500):
        Annotation.objects.bulk_create([annotation for annotation, _ in batch])
        through.objects.bulk_create(
            through(annotation_id=each.pk, label_id=label.pk)
            for each, labels in batch
            for label in labels
        )
        Revision.objects.bulk_create(
            Revision(
                annotation=each, author_name=by, action=action, content=content_of(each, labels)
            )
            for each, labels in batch
        )


def is_own(access: Access, annotation: Annotation) -> bool:
    is_foreign = annotation.is_imported or annotation.model
    return (annotation.author, annotation.author_name) == (
        access.user,
        access.author_name,
    ) and not is_foreign


def may_edit(access: Access, annotation: Annotation) -> bool:
    """A review is changed in its queue, and a model's words stay the model's."""
    is_plain = not (
        annotation.item_id or annotation.rival or annotation.answers_id or annotation.is_final
    )
    return is_plain and is_own(access, annotation) and access.is_at_least(Role.REVIEWER)


def may_delete(access: Access, annotation: Annotation) -> bool:
    is_allowed = access.can_edit or (access.user and annotation.author_id == access.user.pk)
    return bool(is_allowed) and not annotation.item_id and access.is_at_least(Role.REVIEWER)


def edit(access: Access, annotation: Annotation, given: AnnotationContent) -> Annotation:
    if not may_edit(access, annotation):
        raise PermissionDenied("Only its author can change it, and a review only in its queue.")
    return write(access, annotation, given)


@transaction.atomic
def delete(access: Access, annotation: Annotation) -> None:
    """With its thread, its history and the notices about it."""
    if not may_delete(access, annotation):
        raise PermissionDenied("Its author or an editor can delete it, unless it is a review.")
    row = Annotation.objects.filter(pk=annotation.pk)
    if not Annotation.objects.filter(answers=annotation).exists():
        row.delete()
        return
    # People's answers to a model's label stay, and they need an empty row to refer to.
    row.update(deleted=True, text="", quote="")
    QueueItem.objects.filter(suggestion=annotation).delete()
    for model in (Comment, Revision, Notice):
        model.objects.filter(annotation=annotation).delete()


@transaction.atomic
def resolve(access: Access, annotation: Annotation, is_resolved: bool) -> None:
    """That closes its thread. Its labels still count."""
    if annotation.resolved != is_resolved:
        annotation.resolved = is_resolved
        annotation.save(update_fields=["resolved"])
        record(access, annotation, "resolved" if is_resolved else "reopened")


@transaction.atomic
def reply(visibility: Visibility, annotation: Annotation, given: Reply) -> Comment:
    access = visibility.access
    if annotation.trajectory in visibility.shared:
        raise InputError(
            "Its other reviewers would read that. Reply once the item has its reviews."
        )
    inbox.notify(access, annotation, given.text, is_reply=True)
    return annotation.comments.create(
        author=access.user, author_name=access.author_name, text=given.text
    )


def may_delete_reply(access: Access, comment: Comment) -> bool:
    is_own = access.user is not None and comment.author_id == access.user.pk
    return access.can_edit or (is_own and access.is_at_least(Role.REVIEWER))


@transaction.atomic
def delete_reply(access: Access, comment: Comment) -> None:
    """With the notices that quote it."""
    if not may_delete_reply(access, comment):
        raise PermissionDenied("Its author or an editor can delete a reply.")
    inbox.withdraw(comment)
    comment.delete()


def annotations_on(visibility: Visibility, rollout: Rollout) -> QuerySet[Annotation]:
    found = visibility.annotations.filter(
        Q(trajectory=rollout.trajectory) | Q(rival=rollout.trajectory)
    )
    return found.prefetch_related("labels", "comments", "revisions")


def rollout_of(trajectory: int) -> Rollout | None:
    """Its latest grading."""
    kept = Rollout.objects.filter(rollouts_with_trajectories([trajectory]), run__deleted=False)
    kept = kept.filter(REVIEWABLE)
    return kept.select_related("run").order_by("id").last()
