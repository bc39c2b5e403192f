"""The conditions that a run's page and the search across runs share.

A run's page filters arrays in memory, and the search builds SQL. So each condition has two forms,
side by side here, and a test checks that they choose the same rollouts.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from django.db.models import Exists, OuterRef, Q, QuerySet
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.trajectory import Stop
from rewards.audit.flags import AnyFlag
from rewards.combine import Flags, Floats
from rewards.measurement import EPSILON, Status
from webapp.runs.models import MeasurementRow, Rollout, Run
from webapp.runs.reports.results import RunResults

UNBOUNDED = 1e300  # since SQL has no infinity that both databases take


class RolloutConditions(Config):
    task: str = Field("", max_length=500)
    stop: Stop | None = None
    flag: AnyFlag | None = Field(None, description="A sign of cheating.")
    outcome: Literal["scored", "success", "failure", "unscored", "open"] | None = Field(
        None, description="By the run's reward."
    )
    part: str = Field("", max_length=500, description="Makes `low` and `high` concern its value.")
    low: float | None = Field(None, description="The least reward, or value of the part.")
    high: float | None = None

    def trajectory_masks(self, results: RunResults) -> Iterator[Flags]:
        if self.task.strip():
            yield results.task_keys == self.task.strip()
        if self.stop:
            yield results.stops == self.stop.value
        if self.flag:
            yield results.flagged(self.flag)

    def trajectory_queries(self) -> Iterator[Q]:
        if self.task.strip():
            yield Q(task_key=self.task.strip())
        if self.stop:
            yield Q(stop=self.stop.value)
        if self.flag == "any":
            yield ~Q(flags="")
        elif self.flag:
            yield Q(flags__contains=self.flag)

    def reward_masks(self, results: RunResults) -> Iterator[Flags]:
        if self.outcome:
            yield {
                "scored": results.scored,
                "success": results.success == 1,
                "failure": results.success == 0,
                "unscored": results.unscored,
                "open": ~results.scored & ~results.unscored,
            }[self.outcome]
        values = part_values(results, self.part) if self.part else results.rewards
        if self._has_range:
            low, high = self._range
            yield (values >= low) & (values <= high)

    def reward_queries(self, runs: QuerySet[Run]) -> Iterator[Q]:
        """A part alone chooses the rollouts that have a value for it.

        Here that includes unscored ones. A run's arrays leave them out, as its charts do.
        """
        if self.outcome:
            yield {
                "scored": Q(state=Rollout.State.SCORED),
                "success": Q(success=True),
                "failure": Q(success=False),
                "unscored": Q(state=Rollout.State.UNSCORED),
                "open": Q(state__in=Rollout.OPEN),
            }[self.outcome]
        if self.part:
            yield self._part_query(runs)
        elif self._has_range:
            yield Q(reward__range=self._range)

    @property
    def _has_range(self) -> bool:
        return self.low is not None or self.high is not None

    @property
    def _range(self) -> tuple[float, float]:
        low = -UNBOUNDED if self.low is None else self.low - EPSILON
        high = UNBOUNDED if self.high is None else self.high + EPSILON
        return low, high

    def _part_query(self, runs: QuerySet[Run]) -> Q:
        """Runs may give one name to different graders, so those that agree are asked together."""
        run_ids: dict[tuple[tuple[str, ...], float], list[int]] = defaultdict(list)
        for run in runs.select_related("version__reward"):
            for part in run.reward.spec.parts:
                if part.name == self.part:
                    stored = run.grader_keys.items()
                    keys = tuple(then for then, now in stored if now == part.grader.key)
                    run_ids[keys, part.worst].append(run.pk)
        if not run_ids:
            raise InputError(f"None of these runs has a part {quoted(self.part)}.")
        low, high = self._range
        query = Q(pk__in=[])
        for (keys, worst), ids in run_ids.items():
            is_in_range = Q(status=Status.OK.value, value__range=(low, high))
            if low <= worst <= high:
                is_in_range |= Q(status=Status.FAILED.value)
            measurements = MeasurementRow.objects.filter(
                is_in_range, rollout=OuterRef("pk"), is_later=False, grader__in=keys
            )
            query |= Q(Exists(measurements), run__in=ids)
        return query


def part_values(results: RunResults, name: str) -> Floats:
    if name not in (part.name for part in results.reward.parts):
        raise InputError(f"This run's reward has no part {quoted(name)}.")
    return results.part_values(name)
