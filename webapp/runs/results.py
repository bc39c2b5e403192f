"""A run's results as arrays, kept warm. Summaries, charts and filters all read these."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewards.advantages import Ints, advantages, in_dead_group
from rewards.combine import Combined, Flags, Floats, Matrix, combine
from rewards.measurement import Status
from rewards.spec import Reward
from webapp.runs.models import Measurement, Rollout, Run

Texts = NDArray[np.object_]

_FIELDS: dict[str, type] = {
    "id": np.int64,
    "group": np.int64,
    "stored_id": np.int64,
    "task_key": object,
    "label": object,
    "state": object,
    "stop": object,
    "reason": object,
    "reward": float,
    "success": float,
    "tool_calls": np.int64,
    "input_tokens": float,
    "output_tokens": float,
    "seconds": float,
}


@dataclass(frozen=True)
class Results:
    """One entry for each rollout, in the order of their ids. NaN stands for unknown."""

    run_id: int
    reward: Reward
    grader_keys: dict[str, str]
    ids: Ints
    groups: Ints
    tasks: Ints
    task_keys: Texts
    labels: Texts
    states: Texts
    stops: Texts
    reasons: Texts
    rewards: Floats
    success: Floats
    tool_calls: Ints
    input_tokens: Floats
    output_tokens: Floats
    seconds: Floats

    @cached_property
    def scored(self) -> Flags:
        return ~np.isnan(self.rewards)

    @cached_property
    def unscored(self) -> Flags:
        return np.asarray(self.states == Rollout.State.UNSCORED.value)

    @cached_property
    def advantages(self) -> Floats:
        return advantages(self.rewards, self.groups)

    @cached_property
    def dead(self) -> Flags:
        """Not said of a group that still has rollouts to come."""
        unfinished = np.isin(self.groups, self.groups[~self.scored & ~self.unscored])
        return in_dead_group(self.rewards, self.groups) & ~unfinished

    @cached_property
    def matrix(self) -> Matrix:
        today = list(self.reward.graders)
        keys = {then: today.index(now) for then, now in self.grader_keys.items()}
        values = np.full((len(self.ids), len(today)), np.nan)
        failed = np.zeros(values.shape, dtype=bool)
        stored = Measurement.objects.filter(rollout__run_id=self.run_id, grader__in=keys)
        if rows := list(stored.values_list("rollout_id", "grader", "status", "value")):
            rollouts, graders, statuses, found = zip(*rows, strict=True)
            cells = np.searchsorted(self.ids, rollouts), [keys[key] for key in graders]
            values[cells] = np.array(found, dtype=float)
            failed[cells] = np.array(statuses, dtype=object) == Status.FAILED.value
        columns = [today.index(part.grader.key) for part in self.reward.parts]
        return Matrix(values[:, columns], failed[:, columns])

    @cached_property
    def combined(self) -> Combined:
        return combine(self.reward, self.matrix)

    def part_values(self, name: str) -> Floats:
        """For scored rollouts only, like every other figure."""
        return np.where(self.scored, self.combined.values[:, self.reward.index(name)], np.nan)

    @cached_property
    def field_counts(self) -> dict[str, dict[int, dict[str, list[int]]]]:
        """By part, then scored rollout, then field: values right, given and expected."""
        stored = Measurement.objects.filter(
            rollout__run_id=self.run_id, rollout__reward__isnull=False, details__isnull=False
        )
        graders = self.reward.graders
        keys = [k for k, now in self.grader_keys.items() if not graders[now].needs_scene]
        stored = stored.filter(grader__in=keys)  # the others' details are large, and hold no fields
        by_grader: dict[str, dict[int, Any]] = {}
        for rollout, grader, details in stored.values_list("rollout_id", "grader", "details"):
            if "fields" in details:
                by_grader.setdefault(self.grader_keys[grader], {})[rollout] = details["fields"]
        parts = [part for part in self.reward.parts if part.grader.key in by_grader]
        return {part.name: by_grader[part.grader.key] for part in parts}


def results_of(run: Run) -> Results:
    return _load(run, run.created, run.revision)


@lru_cache(maxsize=6)
def _load(run: Run, *_freshness: object) -> Results:
    columns = zip(*run.rollouts.order_by("id").values_list(*_FIELDS), strict=True)
    arrays: list[Any] = [
        np.array(cells, dtype=kind) for cells, kind in zip(columns, _FIELDS.values(), strict=True)
    ]
    return Results(run.pk, run.version.reward.spec, run.grader_keys, *arrays)
