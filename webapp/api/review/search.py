"""Endpoints for finding rollouts across runs, and for acting on what a filter finds."""

from typing import Any

from django.http import FileResponse
from pydantic import BaseModel, Field

from environments.common.config import Config
from webapp.accounts.models import Role
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.review import statistics
from webapp.review.labels import bulk
from webapp.review.labels.annotations import AnnotationContent
from webapp.review.search import exporting, filters, saved_views
from webapp.review.search.filters import Id, RolloutSearch
from webapp.review.search.paging import find_first


class FindQuery(RolloutSearch, Paging):
    pass


class AgreementQuery(RolloutSearch):
    queue: Id | None = Field(None, description="Only its reviews.")


class BulkAnnotation(AnnotationContent):
    filter: RolloutSearch
    undo: bool = Field(False, description="Delete your annotations that say just this.")


class HitOut(BaseModel):
    step: int = Field(description="0 is the prompt.")
    text: str


class FoundOut(BaseModel):
    id: int
    run: int
    task: str
    attempt: int
    policy: str
    reward: float | None
    success: bool | None
    is_veiled: bool = Field(description="A queue hides its reward from you.")
    stop: str
    flags: list[str] = Field(description="Signs of cheating.")
    verdict: str = Field(description="The reviewers'.")
    labels: list[str]
    model_labels: list[str] = Field(description="That only a model gave.")
    hits: list[HitOut] = Field(description="The first steps that match.")


class CountOut(Config):
    count: int


class ViewOut(ApiOutput):
    id: int
    name: str
    filter: dict[str, Any]


@endpoint(Role.VIEWER)
def find_rollouts(call: ApiRequest, query: FindQuery) -> Page[FoundOut]:
    def show(row: filters.SearchResult) -> FoundOut:
        own = ("id", "attempt", "reward", "success", "stop")
        return FoundOut(
            **{name: getattr(row.rollout, name) for name in own},
            flags=row.rollout.flag_names,
            **{name: getattr(row, name) for name in ("policy", "verdict", "labels")},
            is_veiled=row.is_hidden,
            run=row.rollout.run_id,
            task=row.rollout.task_key,
            model_labels=row.model_labels,
            hits=[HitOut(step=hit.step, text="".join(hit.pieces)) for hit in row.hits],
        )

    end = query.page * query.page_size
    found = find_first(query, call.visibility, end, must_count=True, skip=end - query.page_size)
    return Page[FoundOut].of(
        call,
        query,
        found,
        lambda page: map(show, filters.search_results(call.visibility, page, query.q)),
    )


@endpoint(Role.VIEWER)
def export_rollouts(call: ApiRequest, query: exporting.Export) -> FileResponse:
    """The header Rewardlab-Left-Out counts the rollouts that a kind for training leaves out."""
    selection = exporting.select(call.visibility, query)
    file, name = exporting.export(call.visibility, query, selection)
    headers = {"Rewardlab-Left-Out": selection.left_out_text} if selection.left_out else {}
    return FileResponse(file, as_attachment=True, filename=name, headers=headers)


@endpoint(Role.REVIEWER)
def annotate_rollouts(call: ApiRequest, body: BulkAnnotation) -> CountOut:
    """Gives every rollout that the filter finds the same annotation."""
    return CountOut(
        count=(bulk.undo if body.undo else bulk.annotate)(call.visibility, body.filter, body)
    )


@endpoint(Role.VIEWER)
def count_failures(call: ApiRequest, query: RolloutSearch) -> statistics.Failures:
    return statistics.count_failures(call.visibility, query)


@endpoint(Role.VIEWER)
def measure_agreement(call: ApiRequest, query: AgreementQuery) -> statistics.Agreement:
    queue = call.load(call.access.project.queues.all(), pk=query.queue) if query.queue else None
    return statistics.measure_agreement(call.visibility, query, queue)


@endpoint(Role.VIEWER)
def list_views(call: ApiRequest, query: Paging) -> Page[ViewOut]:
    return Page[ViewOut].of(call, query, call.access.project.views.all())


@endpoint(Role.REVIEWER, 201)
def save_view(call: ApiRequest, body: saved_views.NewView) -> ViewOut:
    """One of the same name is replaced."""
    return ViewOut.model_validate(saved_views.save(call.access, body))


@endpoint(Role.REVIEWER)
def delete_view(call: ApiRequest, id: int) -> None:
    saved_views.delete(call.access, call.load(call.access.project.views.all(), pk=id))
