"""Choosing the tasks that are worth training on: those whose success rate lies in a band."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from django.db.models import Count, F, Max, Min, Q, QuerySet, Sum
from pydantic import BaseModel, Field, model_validator

from environments.common.config import Config
from environments.common.errors import InputError, field_error
from rewards.measurement import EPSILON
from webapp.accounts.models import User
from webapp.catalog import task_store, versions
from webapp.catalog.models import STILL_THERE, Environment, VersionTask
from webapp.catalog.tasks import MAX_IDS
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.database import among, batches, plain_rows
from webapp.review.blinding import Visibility
from webapp.runs.models import Rollout, Run
from webapp.suites import suites
from webapp.suites.models import MemberRun, Suite, SuiteRun
from webapp.suites.reports.board import launch_numbered
from webapp.suites.running import suite_runs

REASON = "Outside the band: "  # starts the reasons that `bring_back` takes back
SURE = 0.8  # the chance from which a task's side of the band is no longer in doubt
ENOUGH_ATTEMPTS = 32  # after so many, the measured rate decides
BINS = 10

Side = Literal["inside", "too_hard", "too_easy"]


class Band(Config):
    run: int | None = Field(None, ge=1, lt=2**63, description="By default, the latest launch.")
    low: float = Field(0.1, ge=0, le=1, description="The lowest success rate that is kept.")
    high: float = Field(0.9, ge=0, le=1, description="The highest.")

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.low >= self.high:
            raise field_error((("high",), "should be above the lowest rate"))
        return self


class BandChoice(Band):
    with_doubtful: bool = Field(False, description="Also the tasks that are still in doubt.")


class MoreAttempts(Band):
    attempts: int = Field(8, ge=1, le=ENOUGH_ATTEMPTS, description="At each task in doubt.")


class BandSaving(BaseModel):
    """What the tasks to set aside cost in the run."""

    tasks: int
    dead_groups: int
    tokens: int
    emptied: int = Field(description="Environments that would have no training task left.")


class BandReport(BaseModel):
    run: int
    tasks: int = Field(description="Training tasks with a scored attempt, and not edited since.")
    dead_groups: int
    tokens: int = Field(description="0 where no server counted them.")
    counts: dict[Side, int] = Field(description="By the measured rate.")
    in_doubt: dict[Side, int] = Field(description="Of those, the ones that may lie elsewhere.")
    saving: BandSaving = Field(description="Of the tasks that are outside, and not in doubt.")
    saving_with_doubtful: BandSaving
    histogram: list[int] = Field(description=f"The tasks by success rate, in {BINS} equal bins.")


@dataclass(slots=True)
class _MeasuredTask:
    environment: int
    key: str
    stored: int
    attempts: int = 0
    successes: int = 0
    dead_groups: int = 0  # like the tokens, in the first run alone
    tokens: int = 0
    side: Side = "inside"
    is_in_doubt: bool = False


class BandStudy:
    """A launch of a suite, together with the further attempts that it was given."""

    def __init__(self, suite: Suite, band: Band, visibility: Visibility) -> None:
        if not (found := launch_numbered(suite, band.run)):
            raise InputError(
                "Launch a run of this suite first, with several attempts at each task."
            )
        self.suite, self.band, self.suite_run = suite, band, found
        own = Q(suite_run=found) | Q(suite_run__source=found)
        members = MemberRun.objects.filter(own, environment__in=suites.environments_of(suite.head))
        self._runs = Run.objects.filter(suite_members__in=members)
        visibility.check(self._runs.filter(pk__in=list(visibility.hidden_runs)))

    @cached_property
    def tasks(self) -> list[_MeasuredTask]:
        """Held-out tasks are never chosen by their result, since that would bend it."""
        first = set(self.suite_run.members.values_list("run", flat=True))
        rollouts = Rollout.objects.filter(
            run__in=among(self._runs.values_list("pk", flat=True)),
            stored__split="train",
            success__isnull=False,
        )
        groups = rollouts.order_by().values_list(
            "run__environment", "task_key", "stored", "run", "group"
        )
        counted = groups.annotate(
            attempts=Count("id"),
            successes=Count("id", filter=Q(success=True)),
            spread=Max("reward") - Min("reward"),
            tokens=Sum(F("input_tokens") + F("output_tokens"), default=0),
        )
        found: dict[tuple[int, str], _MeasuredTask] = {}
        for environment, key, stored, run, _, count, successes, spread, tokens in plain_rows(
            counted
        ):
            task = found.setdefault((environment, key), _MeasuredTask(environment, key, stored))
            task.attempts += count
            task.successes += successes
            if run in first:
                task.dead_groups += count > 1 and spread <= EPSILON
                task.tokens += int(tokens)
        return self._judged(list(self._still_there(found)))

    def _still_there(self, found: dict[tuple[int, str], _MeasuredTask]) -> Iterator[_MeasuredTask]:
        """A task that was edited or set aside since is another stored task."""
        entries = VersionTask.objects.filter(
            environment__in=among({environment for environment, _ in found}), removed=STILL_THERE
        )
        for environment, key, stored in plain_rows(
            entries.values_list("environment", "key", "stored")
        ):
            if (task := found.get((environment, key))) and task.stored == stored:
                yield task

    def _judged(self, tasks: list[_MeasuredTask]) -> list[_MeasuredTask]:
        """The chance of each side comes from the posterior under Jeffreys' prior."""
        from scipy.special import betainc  # a slow import that workers never need

        hits = np.array([task.successes for task in tasks])
        misses = np.array([task.attempts for task in tasks]) - hits
        low, high = self.band.low, self.band.high
        below, up_to = (betainc(hits + 0.5, misses + 0.5, end).tolist() for end in (low, high))
        for task, under_low, under_high in zip(tasks, below, up_to, strict=True):
            rate, chance = task.successes / task.attempts, under_high - under_low
            if rate < low:
                task.side, chance = "too_hard", under_low
            elif rate > high:
                task.side, chance = "too_easy", 1 - under_high
            task.is_in_doubt = chance < SURE and task.attempts < ENOUGH_ATTEMPTS
        return tasks

    @cached_property
    def _training_counts(self) -> dict[int, int]:
        entries = VersionTask.objects.filter(
            environment__in=among({task.environment for task in self.tasks}),
            removed=STILL_THERE,
            stored__split="train",
            stored__set_aside="",
        )
        return dict(entries.order_by().values_list("environment").annotate(count=Count("id")))

    def _outside(self, with_doubtful: bool) -> list[_MeasuredTask]:
        outside = (task for task in self.tasks if task.side != "inside")
        return [task for task in outside if with_doubtful or not task.is_in_doubt]

    def report(self) -> BandReport:
        def saving(tasks: list[_MeasuredTask]) -> BandSaving:
            dead = sum(task.dead_groups for task in tasks)
            tokens = sum(task.tokens for task in tasks)
            by_member = _by_environment(tasks).items()
            emptied = sum(len(own) == self._training_counts.get(id_) for id_, own in by_member)
            return BandSaving(tasks=len(tasks), dead_groups=dead, tokens=tokens, emptied=emptied)

        sides: tuple[Side, ...] = ("too_hard", "inside", "too_easy")
        on = {side: [task for task in self.tasks if task.side == side] for side in sides}
        bins = [min(BINS - 1, BINS * task.successes // task.attempts) for task in self.tasks]
        return BandReport(
            run=self.suite_run.pk,
            **saving(self.tasks).model_dump(exclude={"emptied"}),
            counts={side: len(tasks) for side, tasks in on.items()},
            in_doubt={side: sum(task.is_in_doubt for task in tasks) for side, tasks in on.items()},
            saving=saving(self._outside(False)),
            saving_with_doubtful=saving(self._outside(True)),
            histogram=np.bincount(np.array(bins, int), minlength=BINS).tolist(),
        )

    def set_aside(self, with_doubtful: bool, author: User | None) -> int:
        """Each environment that changes gets a new version. Gives the number of tasks."""
        count, note = 0, f"Outside the band in the suite’s run {self.suite_run.pk}."
        for environment_id, own in _by_environment(self._outside(with_doubtful)).items():
            environment = Environment.objects.get(pk=environment_id)
            now = task_store.find_stored(environment.head, (task.key for task in own))
            edited = [
                now[task.key].task.model_copy(update={"set_aside": _reason(task, self.suite_run)})
                for task in own
                if task.key in now and now[task.key].pk == task.stored
            ]
            change = VersionChange(tasks=task_store.store(edited))
            versions.save(environment, change, SaveInfo(author, note, environment.head_number))
            count += len(edited)
        return count

    def try_doubtful(self, attempts: int, author: User | None) -> SuiteRun:
        """With the same policy on the same versions. Sampling seeds go on from the last ones."""
        source = self.suite_run
        if source.is_active or source.followers.filter(state__in=Run.ACTIVE).exists():
            raise InputError("Wait until the attempts that are under way have ended.")
        if source.settings["policy"] != "model":
            raise InputError("Only a model’s attempts can turn out otherwise a second time.")
        doubtful = _by_environment([task for task in self.tasks if task.is_in_doubt])
        if not doubtful:
            raise InputError("No task is in doubt.")
        members = [
            MemberRun(
                environment_id=each.environment_id,
                version_id=each.version_id,
                weight=each.weight,
                settings={"tasks": {"ids": [task.key for task in batch]}},
            )
            for each in source.members.filter(environment__in=among(doubtful)).defer("summary")
            for batch in batches(doubtful[each.environment_id or 0], MAX_IDS)
        ]
        earlier = [source.settings, *source.followers.values_list("settings", flat=True)]
        before = sum(each.get("group_size") or 1 for each in earlier)
        settings = {"group_size": attempts, "limit": None, "attempts_before": before}
        copied = ("suite", "version", "agent", "connection", "user_connection", "judge_connection")
        suite_run = SuiteRun(
            **{name: getattr(source, name) for name in copied},
            kind=SuiteRun.Kind.MORE_ATTEMPTS,
            source=source,
            name=f"More attempts: {source.name}"[:255],
            settings=source.settings | settings,
            token_limit=source.settings.get("token_budget"),
            author=author,
        )
        return suite_runs.start(suite_run, members)


def _by_environment(tasks: list[_MeasuredTask]) -> dict[int, list[_MeasuredTask]]:
    found = defaultdict(list)
    for task in tasks:
        found[task.environment].append(task)
    return dict(found)


def _reason(task: _MeasuredTask, suite_run: SuiteRun) -> str:
    return f"{REASON}{task.successes} of {task.attempts} attempts by {suite_run.name} succeeded."


def entries_set_aside(suite: Suite) -> QuerySet[VersionTask]:
    entries = VersionTask.objects.filter(environment__in=suites.environments_of(suite.head))
    return entries.filter(removed=STILL_THERE, stored__set_aside__startswith=REASON)


def bring_back(suite: Suite, author: User | None) -> int:
    """All that a band has set aside, as for measuring a stronger model."""
    entries, count = entries_set_aside(suite), 0
    for environment in Environment.objects.filter(pk__in=entries.values("environment")):
        own = entries.filter(environment=environment).select_related("stored")
        tasks = [entry.stored.task.model_copy(update={"set_aside": ""}) for entry in own]
        save_info = SaveInfo(author, "Brought back from outside the band.", environment.head_number)
        versions.save(environment, VersionChange(tasks=task_store.store(tasks)), save_info)
        count += len(tasks)
    return count
