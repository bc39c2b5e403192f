"""Endpoints that find near-duplicate prompts in a suite."""

from datetime import datetime

from django.http import Http404
from pydantic import Field

from environments.common.errors import InputError
from webapp.accounts.models import Role
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.suites.curating import ChangedTasks
from webapp.api.suites.suites import suite_of
from webapp.imports.tables.uploads import File
from webapp.runs.models import Run
from webapp.suites.models import OverlapPair, OverlapSearch
from webapp.suites.overlap import searches
from webapp.suites.overlap.searches import OverlapSettings, PairChoice, PairFilter


class OverlapOut(ApiOutput):
    state: Run.State
    message: str = Field(description="Why it failed.")
    percent_done: int
    threshold: float
    benchmark_name: str
    benchmark_column: str
    benchmark_rows: int
    task_count: int
    created: datetime
    counts: dict[str, int] = Field({}, description="By kind, the tasks that could be set aside.")

    @classmethod
    def of(cls, search: OverlapSearch) -> "OverlapOut":
        return cls.model_validate(search).model_copy(
            update={"counts": searches.count_pairs(search)}
        )


class PairOut(ApiOutput):
    id: int
    kind: OverlapPair.Kind
    similarity: float
    environment: int = Field(validation_alias="environment_id")
    task: str = Field(validation_alias="task_key", description="The one to set aside.")
    prompt: str = Field(description="Its start.")
    other_environment: int | None = Field(validation_alias="other_environment_id")
    other_task: str = Field(validation_alias="other_key", description="Or the benchmark's row.")
    other_prompt: str
    is_set_aside: bool


class PairQuery(PairFilter, Paging):
    pass


def _latest(call: ApiRequest, id: int) -> OverlapSearch:
    if search := searches.latest(suite_of(call, id)):
        return search
    raise Http404("This suite has not been searched for overlap.")


@endpoint(Role.EDITOR, 202)
def search_overlap(call: ApiRequest, id: int, body: OverlapSettings) -> OverlapOut:
    """Across members, and between training and held-out tasks. It replaces the last search."""
    return OverlapOut.of(searches.start(suite_of(call, id), body))


@endpoint(Role.EDITOR, 202)
def search_benchmark(
    call: ApiRequest, id: int, query: OverlapSettings, file: File | None
) -> OverlapOut:
    """The same, and against the prompts in a table file too."""
    suite = suite_of(call, id)
    if file is None:
        raise InputError("Choose a file.")
    return OverlapOut.of(searches.start(suite, query, file))


@endpoint(Role.VIEWER)
def get_overlap(call: ApiRequest, id: int) -> OverlapOut:
    return OverlapOut.of(_latest(call, id))


@endpoint(Role.EDITOR)
def discard_overlap(call: ApiRequest, id: int) -> None:
    """It cancels a search that is under way. Tasks that were set aside stay so."""
    searches.discard(suite_of(call, id))


@endpoint(Role.VIEWER)
def list_overlap_pairs(call: ApiRequest, id: int, query: PairQuery) -> Page[PairOut]:
    pairs = query.apply(_latest(call, id))
    return Page[PairOut].of(call, query, pairs, lambda page: map(PairOut.model_validate, page))


@endpoint(Role.EDITOR)
def set_overlap_aside(call: ApiRequest, id: int, body: PairChoice) -> ChangedTasks:
    """Each environment that changes gets a new version."""
    return ChangedTasks(tasks=searches.set_aside(_latest(call, id), body, call.access.user))
