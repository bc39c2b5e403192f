"""Filtering and sorting runs, and the rollouts of a run."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from django.db.models import Case, F, Q, QuerySet, When
from django.db.models.functions import NullIf
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import quoted
from rewards.analysis.advantages import compute_advantages
from rewards.analysis.groups import Ints
from rewards.breakdown import Breakdown, break_down
from rewards.combine import Flags, Floats, nan_to_none
from webapp.accounts.models import Project
from webapp.runs.models import Rollout, Run
from webapp.runs.reports.conditions import RolloutConditions, part_values
from webapp.runs.reports.results import RunResults, results_of
from webapp.runs.storage import measurement_arrays


class RunFilter(Config):
    search: str = Field("", max_length=500)
    environment: int | None = None
    state: Run.State | None = None
    with_suites: bool = Field(True, description="Also the runs that a suite has started.")
    sort: Literal["id", "-id", "name", "-name", "total", "-total", "mean", "-mean"] = "-id"

    def apply(self, project: Project, hidden: Collection[int] = ()) -> QuerySet[Run]:
        """The `hidden` runs sort as if they had no mean."""
        runs = project.runs.select_related("environment", "version__reward", "author")
        if self.environment is not None:
            runs = runs.filter(environment__pk=self.environment)
        if not self.with_suites:
            runs = runs.exclude(suite_members__is_reused=False)
        if self.state:
            runs = runs.filter(state=self.state)
        runs = runs.filter(
            Q(name__icontains=self.search)
            | Q(policy__icontains=self.search)
            | Q(environment__name__icontains=self.search)
        )
        key = F(self.sort.lstrip("-"))
        order = key.desc(nulls_last=True) if self.sort[0] == "-" else key.asc(nulls_last=True)
        mean = Case(When(pk__in=hidden, then=None), default=F("reward_sum") / NullIf("scored", 0))
        return runs.annotate(mean=mean).order_by(order, "-id")


class RolloutFilter(RolloutConditions):
    label: str = Field("", description="Of a recording's attempts, or of an import's policies.")
    reason: str = Field("", description="Why it is unscored.")
    groups: Literal["dead", "live", "unsolved", "mixed", "solved"] | None = Field(
        None, description="The last three: in which no, some or every scored attempt succeeds."
    )
    tool_errors: bool | None = Field(None, description="Whether a call of its gave an error.")
    probe: str = Field("", description="In an audit, the one that made it.")
    part: str = Field("", description="Makes `low`, `high`, `result` and `field` concern it.")
    result: Literal["passed", "not_passed", "failed"] | None = None
    field: str = Field("", description="A JSON field that the part found wrong or missing.")
    sort: str = Field(
        "id", description="id, reward, advantage, tokens, seconds or part:NAME; - reverses."
    )

    def apply(self, results: RunResults) -> Ints:
        """Positions in the arrays of `results`, in order."""
        chosen = np.ones(len(results.ids), dtype=bool)
        for mask in self._masks(results):
            chosen &= mask
        positions = np.flatnonzero(chosen)
        keys = self._sort_keys(results)[positions]
        return positions[np.argsort(-keys if self.sort[:1] == "-" else keys, kind="stable")]

    def _masks(self, results: RunResults) -> Iterator[Flags]:
        yield from self.trajectory_masks(results)
        yield from self.reward_masks(results)
        if self.label:
            yield results.labels == self.label
        if self.reason:
            yield results.reasons == self.reason
        if self.groups:
            yield {"dead": results.dead, "live": ~results.dead, **results.solved}[self.groups]
        if self.tool_errors is not None:
            yield (results.tool_errors > 0) == self.tool_errors
        if self.probe:
            yield np.array([label.partition(":")[0] == self.probe for label in results.labels])
        if self.part and self.result:
            index = results.reward.index(self.part)
            passed = results.combined.reached[:, index] == (self.result == "passed")
            failed = results.matrix.failed[:, index]
            yield results.scored & (failed if self.result == "failed" else passed)
        if self.part and self.field:
            counts = results.field_counts.get(self.part, {})
            faulty = [
                id_ for id_, found in counts.items() if len(set(found.get(self.field, []))) > 1
            ]
            yield np.isin(results.ids, faulty)

    def _sort_keys(self, results: RunResults) -> Floats:
        name = self.sort.removeprefix("-")
        if name.startswith("part:"):
            return part_values(results, name.removeprefix("part:"))
        keys = {
            "id": results.ids.astype(float),
            "reward": results.rewards,
            "advantage": results.advantages,
            "tokens": results.output_tokens,
            "seconds": results.seconds,
        }
        if name not in keys:
            raise InputError(f"Rollouts cannot be sorted by {quoted(name)}.")
        return keys[name]


@dataclass(frozen=True)
class ListedRollout:
    rollout: Rollout
    breakdown: Breakdown
    advantage: float | None


def list_rollouts(
    results: RunResults, positions: Sequence[int] | Ints, run: Run | None = None
) -> list[ListedRollout]:
    """Where `run` is seen under another reward, the rollouts hold what they would under that."""
    ids = results.ids[positions].tolist()
    rollouts = Rollout.objects.in_bulk(ids)
    breakdowns = break_down(results.reward, results.measurements(ids))
    found = []
    for id_, at, breakdown in zip(ids, positions, breakdowns, strict=True):
        if id_ not in rollouts:  # an audit replaces its rollouts while it is being watched
            continue
        rollout = rollouts[id_]
        rollout.run = run or results.run
        if rollout.run.reward_override:
            rollout.state, rollout.reason = results.states[at], results.reasons[at]
            rollout.reward, success = (
                nan_to_none(results.rewards[at]),
                nan_to_none(results.success[at]),
            )
            rollout.success = None if success is None else bool(success)
        found.append(ListedRollout(rollout, breakdown, nan_to_none(results.advantages[at])))
    return found


def with_group(rollout: Rollout) -> tuple[ListedRollout, list[Rollout]]:
    """One rollout and its group. Under its own reward, the rest of the run is not loaded."""
    run = rollout.run
    if run.reward_override:
        results = results_of(run)
        rows = list_rollouts(results, np.flatnonzero(results.groups == rollout.group), run)
        group = [row.rollout for row in rows]
        return rows[group.index(rollout)], group
    group = list(run.rollouts.filter(group=rollout.group).order_by("attempt"))
    rewards = np.array([member.reward for member in group], dtype=float)
    place = group.index(rollout)
    advantage = compute_advantages(rewards, np.zeros(len(group), dtype=np.int64))[place]
    found = measurement_arrays.load_measurements([rollout.pk], run.grader_keys, with_later=False)
    [breakdown] = break_down(run.reward.spec, found)
    return ListedRollout(group[place], breakdown, nan_to_none(advantage)), group
