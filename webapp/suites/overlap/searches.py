"""Starting a search for overlap, and setting aside what it found."""

import tempfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from django.db import transaction
from django.db.models import Count, QuerySet, Sum
from pydantic import Field

from environments.common import jsondata, limits
from environments.common.columns import no_such_column, normalize_columns, normalize_name
from environments.common.config import Config
from environments.common.errors import InputError, errors_at
from environments.common.text import make_storable, quoted
from environments.formats.dataset_rows import PROMPT_COLUMNS
from environments.formats.messages import prompts
from environments.formats.tables import Table
from environments.formats.tables.base import check_size
from webapp.accounts.models import User
from webapp.catalog import set_aside_reasons, task_store, versions
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.database import among
from webapp.imports.tables.uploads import File
from webapp.runs.models import Run
from webapp.suites import difficulty, suites
from webapp.suites.models import OverlapPair, OverlapSearch, Suite
from webapp.work import broker, leases

MAX_TASKS = 500_000
MAX_BENCHMARK_ROWS = 100_000
BENCHMARK_CHARS = 4000  # of each prompt
TEMPORARY_REASONS = (difficulty.REASON, set_aside_reasons.PREFIX)
"""A task that is set aside for one of these may come back, so it must not be a copy either."""


class OverlapSettings(Config):
    threshold: float = Field(
        0.4,
        ge=0.3,
        le=1,
        title="Least similarity",
        description="The share of words that two prompts have in common. Rare ones weigh more.",
    )
    column: str = Field(
        "", max_length=200, title="Its column of prompts", description="Empty: found by its name."
    )


class PairFilter(Config):
    kind: OverlapPair.Kind | None = None
    at_least: float = Field(0, ge=0, le=1, description="Of similarity.")

    def apply(self, search: OverlapSearch) -> QuerySet[OverlapPair]:
        pairs = search.pairs.filter(similarity__gte=self.at_least, environment__deleted=False)
        pairs = pairs.exclude(other_environment__deleted=True)
        pairs = pairs.select_related("environment", "other_environment")
        return pairs.filter(kind=self.kind) if self.kind else pairs


class PairChoice(PairFilter):
    keep: list[int] = Field([], max_length=10_000, description="The ids of pairs to leave alone.")


def may_be_trained_on(set_aside: str) -> bool:
    return not set_aside or set_aside.startswith(TEMPORARY_REASONS)


def active() -> QuerySet[OverlapSearch]:
    return OverlapSearch.objects.filter(state__in=Run.ACTIVE)


def latest(suite: Suite) -> OverlapSearch | None:
    return suite.overlap_searches.defer("benchmark").order_by("id").last()


def start(suite: Suite, settings: OverlapSettings, file: File | None = None) -> OverlapSearch:
    """It takes the place of the suite's last search."""
    count = suites.member_heads(suite.head).aggregate(all=Sum("task_count", default=0))["all"]
    if count > MAX_TASKS:
        raise InputError(
            f"A search takes {MAX_TASKS:,} tasks at most, and this suite has {count:,}."
        )
    name = make_storable(file.name or "")[-255:] if file else ""
    column, benchmark = _read_benchmark(file, name, settings.column) if file else ("", [])
    with transaction.atomic():
        discard(suite)
        search = suite.overlap_searches.create(
            threshold=settings.threshold,
            benchmark_name=name,
            benchmark_column=column[:200],
            benchmark_rows=len(benchmark),
            benchmark=benchmark,
        )
        broker.notify_workers(search.work)
    return search


@transaction.atomic
def discard(suite: Suite) -> None:
    for search in suite.overlap_searches.defer("benchmark"):
        leases.revoke(search.work)
        search.delete()


def _read_benchmark(file: File, name: str, column: str) -> tuple[str, list[tuple[int, str]]]:
    """The column that was read, and each row's number and prompt."""
    with errors_at(name):
        check_size(file.size or 0, limits.FILE_BYTES)
    with tempfile.NamedTemporaryFile() as copy:
        copy.writelines(file.chunks())
        copy.flush()
        table = Table(Path(copy.name), name)
        if table.count() > MAX_BENCHMARK_ROWS:
            raise InputError(f"{name}: more than {MAX_BENCHMARK_ROWS:,} rows, the limit here")
        columns = dict.fromkeys(key for row in table.head(20) for key in row.values)
        wanted = _prompt_column(list(columns), column, name)
        found = list(_prompts_in(table, wanted))
    if not found:
        raise InputError(f"{name}: the column {quoted(wanted)} is empty in every row")
    return wanted, found


def _prompts_in(table: Table, column: str) -> Iterator[tuple[int, str]]:
    for row in table.rows():
        value = normalize_columns(row.values).get(column)
        with errors_at(f"{table.name}: row {row.number}"):
            said = prompts.as_conversation(value)
            text = prompts.as_one_text(prompts.read_messages(said)) if said else value
        if text := jsondata.as_text(text).strip():
            yield row.number, text[:BENCHMARK_CHARS]


def _prompt_column(columns: list[str], asked: str, name: str) -> str:
    known = list(map(normalize_name, columns))
    if asked.strip():
        if normalize_name(asked) not in known:
            raise InputError(f"{name}: {no_such_column(asked, columns)}")
        return normalize_name(asked)
    likely = [each for each in known if each in PROMPT_COLUMNS] or known
    if len(likely) == 1:  # the wrong one of two would find nothing, and look like a clean result
        return likely[0]
    listed = ", ".join(map(quoted, columns[:20]))
    raise InputError(f"{name}: say which column holds the prompts. It has {listed}.")


def count_pairs(search: OverlapSearch) -> dict[str, int]:
    """By kind, those whose task is not set aside yet."""
    left = PairFilter().apply(search).filter(is_set_aside=False).order_by()
    counts = dict(left.values_list("kind").annotate(count=Count("id")))
    return {kind: counts.get(kind, 0) for kind in OverlapPair.Kind.values}


def set_aside(search: OverlapSearch, choice: PairChoice, author: User | None) -> int:
    """The copy of each pair, unless its prompt was edited since. Gives the number of tasks."""
    chosen = choice.apply(search).filter(is_set_aside=False).exclude(pk__in=among(choice.keep))
    count = 0
    for environment, own in groupby(chosen.order_by("environment"), lambda pair: pair.environment):
        pairs = list(own)
        now = task_store.find_stored(environment.head, (pair.task_key for pair in pairs))
        pairs = [
            p
            for p in pairs
            if p.task_key in now and now[p.task_key].prompt_digest == p.prompt_digest
        ]
        edited = [
            now[pair.task_key].task.model_copy(update={"set_aside": _reason(search, pair)})
            for pair in pairs
            if may_be_trained_on(now[pair.task_key].set_aside)
        ]
        save_info = SaveInfo(author, "Set near-duplicates aside.", environment.head_number)
        versions.save(environment, VersionChange(tasks=task_store.store(edited)), save_info)
        search.pairs.filter(pk__in=among(pair.pk for pair in pairs)).update(is_set_aside=True)
        count += len(edited)
    return count


def _reason(search: OverlapSearch, pair: OverlapPair) -> str:
    if pair.other_environment is None:
        return f"Overlap: it repeats row {pair.other_key} of {search.benchmark_name}."
    split = "held-out " if pair.kind == OverlapPair.Kind.HELD_OUT else ""
    return f"Overlap: it repeats the {split}task {pair.other_key} of {pair.other_environment.name}."
