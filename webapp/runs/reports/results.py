"""A run's results as cached arrays. Summaries, charts and filters all read these."""

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from django.db.models import Max
from numpy.typing import NDArray

from environments.trajectory import Stop
from rewards.analysis.advantages import compute_advantages, in_dead_group
from rewards.analysis.groups import Ints
from rewards.breakdown import break_down
from rewards.combine import CombinedRewards, Flags, Floats, ValueMatrix, combine, missing_cells
from rewards.spec import Reward
from webapp.database import plain_rows, row_batches, shrink_cache
from webapp.runs.models import Rollout, Run
from webapp.runs.storage import measurement_arrays, packing
from webapp.work.memory_cache import CacheSection

Texts = NDArray[np.object_]
Made = TypeVar("Made")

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
    "step_count": np.int64,
    "tool_errors": np.int64,
    "characters": np.int64,
    "flags": object,
}


@dataclass(frozen=True, eq=False)
class RunResults:
    """One entry for each rollout, in the order of their ids. NaN stands for unknown."""

    run: Run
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
    step_counts: Ints
    tool_errors: Ints
    characters: Ints
    flags: Texts
    is_view: bool = False  # under another reward than the run's own

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """For what follows from these results alone, and so lasts as long as they do."""
        made: dict[Hashable, Made] = vars(self).setdefault("_made", {})
        if key not in made:
            made[key] = make()
        return made[key]

    @cached_property
    def scored(self) -> Flags:
        return ~np.isnan(self.rewards)

    @cached_property
    def unscored(self) -> Flags:
        return np.asarray(self.states == Rollout.State.UNSCORED.value)

    @cached_property
    def advantages(self) -> Floats:
        return compute_advantages(self.rewards, self.groups)

    @cached_property
    def dead(self) -> Flags:
        """Not said of a group that still has rollouts to come."""
        unfinished = np.isin(self.groups, self.groups[~self.scored & ~self.unscored])
        return in_dead_group(self.rewards, self.groups) & ~unfinished

    @cached_property
    def solved(self) -> dict[str, Flags]:
        """Whether its group has only failures, both, or only successes."""
        won, lost = (np.isin(self.groups, self.groups[self.success == at]) for at in (1, 0))
        return {"unsolved": lost & ~won, "mixed": lost & won, "solved": won & ~lost}

    def flagged(self, flag: str) -> Flags:
        """`flag` may be "any"."""
        fitting = [each for each in set(self.flags) if each and flag in ("any", *each.split())]
        return np.isin(self.flags, fitting) if fitting else np.zeros(len(self.ids), dtype=bool)

    @cached_property
    def held_out(self) -> Flags:
        rows = self.run.rollouts.filter(stored__split="held_out").values_list("id")
        return np.isin(self.ids, [row[0] for row in plain_rows(rows)])

    @cached_property
    def trajectories(self) -> Ints:
        if not self.run.type.is_regrade:
            return self.ids
        rows = plain_rows(self.run.rollouts.order_by("id").values_list("original", "id"))
        return np.array([original or id_ for original, id_ in rows], dtype=np.int64)

    @cached_property
    def is_played(self) -> Flags:
        """To its end, and its steps were counted, which a cancelled run may not have got to."""
        has_trajectory: Flags = (self.stops != "") & (self.stops != Stop.ERROR.value)
        return (self.scored | self.unscored) & has_trajectory & (self.step_counts > 0)

    def cells(self, reward: Reward) -> list[measurement_arrays.MeasurementArrays]:
        """As they are stored now, for each part of any reward."""
        return measurement_arrays.load_latest(self.run, self.ids, reward)

    def measurements(self, ids: list[int]) -> list[measurement_arrays.Found]:
        return measurement_arrays.load_measurements(ids, self.grader_keys, self.is_view)

    @cached_property
    def matrix(self) -> ValueMatrix:
        cells = (
            self.cells(self.reward)
            if self.is_view
            else measurement_arrays.load_own(self.run, self.ids)
        )
        return measurement_arrays.to_matrix(cells, len(self.ids))

    @cached_property
    def combined(self) -> CombinedRewards:
        return combine(self.reward, self.matrix)

    def part_values(self, name: str) -> Floats:
        """For scored rollouts only, like every other figure."""
        return np.where(self.scored, self.combined.values[:, self.reward.index(name)], np.nan)

    @cached_property
    def field_counts(self) -> dict[str, dict[int, dict[str, list[int]]]]:
        """By part, then scored rollout, then field: values right, given and expected."""
        graders, scored = self.reward.graders, set(self.ids[self.scored].tolist())
        keys = [k for k, now in self.grader_keys.items() if graders[now].reads_text]
        stored = measurement_arrays.stored_measurements(
            keys, self.is_view
        )  # the others' details are large, with no fields
        stored = stored.filter(rollout__run_id=self.run.pk, details__isnull=False)
        by_grader: dict[str, dict[int, Any]] = {}
        for rollout, grader, details in stored.values_list("rollout_id", "grader", "details"):
            if "fields" in details and rollout in scored:
                by_grader.setdefault(self.grader_keys[grader], {})[rollout] = details["fields"]
        parts = [part for part in self.reward.parts if part.grader.key in by_grader]
        return {part.name: by_grader[part.grader.key] for part in parts}


def _estimate_size(results: RunResults) -> int:
    return len(results.ids) * (8 * len(_FIELDS) + 40 + 40 * len(results.reward.parts))


_own_results = CacheSection(12, _estimate_size)
_viewed_results = CacheSection(4, _estimate_size)


def results_of(run: Run) -> RunResults:
    """Under the reward that `run` is seen under."""
    own = _own_results.get_or_make(run.pk, run.cache_revision, lambda: _load(run.under(None)))
    if not run.reward_override:
        return own
    reward = run.reward_override.spec
    written = run.columns.aggregate(last=Max("written"))["last"]
    key = run.pk, reward.model_dump_json()
    return _viewed_results.get_or_make(key, (own, written), lambda: _viewed(own, reward))


def _load(run: Run) -> RunResults:
    cells: list[Any] = [*map(_arrays(run).get, _FIELDS)]
    return RunResults(run, run.reward.spec, run.grader_keys, *cells)


def _arrays(run: Run) -> packing.Arrays:
    stamp = run.revision, list(_FIELDS)
    arrays = packing.find(run, "rollouts", stamp)
    if not arrays:
        # A training may have grown since its row was read.
        pieces: dict[str, list[Any]] = {n: [np.array([], kind)] for n, kind in _FIELDS.items()}
        for rows in row_batches(run.rollouts.order_by("id").values_list(*_FIELDS)[: run.total]):
            for (name, kind), cells in zip(_FIELDS.items(), zip(*rows, strict=True), strict=True):
                shared = list(map(sys.intern, cells)) if kind is object else cells
                pieces[name].append(np.array(shared, dtype=kind))
        arrays = {name: np.concatenate(pieces.pop(name)) for name in _FIELDS}
        packing.keep(run, "rollouts", stamp, arrays)
    return arrays


def pack(run: Run) -> None:
    """For a worker, so that the first to open a large run need not wait."""
    if packing.is_worth_it(run):
        shrink_cache()
        measurement_arrays.read(
            run,
            _arrays(run)["id"],
            dict.fromkeys(map(measurement_arrays.ArraySource, run.grader_keys)),
        )


def _viewed(own: RunResults, reward: Reward) -> RunResults:
    """A rollout that lacks a measurement is pending, even where its reward is sure without it."""
    seen = replace(
        own, reward=reward, grader_keys={key: key for key in reward.graders}, is_view=True
    )
    waits = own.is_played & missing_cells(reward, seen.matrix).any(axis=1)
    is_graded = own.is_played & ~waits
    rewards = np.where(is_graded, seen.combined.totals, np.nan)
    has_error = is_graded & np.isnan(rewards)
    states, reasons = own.states.copy(), np.where(own.is_played, "", own.reasons)
    for state, mask in (("pending", waits), ("scored", is_graded), ("unscored", has_error)):
        states[mask] = state
    found = seen.measurements(own.ids[has_error].tolist())
    reasons[has_error] = [each.unscored_reason for each in break_down(reward, found)]
    success = np.where(is_graded, seen.combined.success, np.nan)
    return replace(seen, states=states, reasons=reasons, rewards=rewards, success=success)
