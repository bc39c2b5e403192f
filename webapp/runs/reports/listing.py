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
from environments.trajectory import Stop
from rewards.analysis.advantages import compute_advantages
from rewards.analysis.groups import Ints
from rewards.audit.flags import AnyFlag
from rewards.breakdown import Breakdown, break_down
from rewards.combine import Flags, Floats, nan_to_none
from rewards.measurement import EPSILON
from webapp.accounts.models import Project
from webapp.runs.models import Rollout, Run
from webapp.runs.reports.results import RunResults, results_of
from webapp.runs.storage import measurement_arrays


class RunFilter(Config):
    search: str = Field("", max_length=500)
    environment: int | None = None
    state: Run.State | None = None
    sort: Literal["id", "-id", "name", "-name", "total", "-total", "mean", "-mean"] = "-id"

    def apply(self, project: Project, hidden: Collection[int] = ()) -> QuerySet[Run]:
        """The `hidden` runs sort as if they had no mean."""
        runs = project.runs.select_related("environment", "version__reward", "author")
        for name in ("environment", "state"):
            if (value := getattr(self, name)) is not None:
                runs = runs.filter(**{f"{name}__pk" if name == "environment" else name: value})
        named = ("name", "policy", "environment__name")
        runs = runs.filter(Q(*((f"{n}__icontains", self.search) for n in named), _connector=Q.OR))
        key = F(self.sort.lstrip("-"))
        order = key.desc(nulls_last=True) if self.sort[0] == "-" else key.asc(nulls_last=True)
        mean = Case(When(pk__in=hidden, then=None), default=F("reward_sum") / NullIf("scored", 0))
        return runs.annotate(mean=mean).order_by(order, "-id")


class RolloutFilter(Config):
    outcome: Literal["scored", "success", "failure", "unscored", "open"] | None = None
    task: str = ""
    label: str = ""
    stop: Stop | None = None
    reason: str = Field("", description="Why it is unscored.")
    groups: Literal["dead", "live", "unsolved", "mixed", "solved"] | None = Field(
        None, description="The last three: in which no, some or every scored attempt succeeds."
    )
    tool_errors: bool | None = Field(None, description="Whether a call of its gave an error.")
    flag: AnyFlag | None = Field(None, description="A sign of cheating.")
    probe: str = Field("", description="In an audit, the one that made it.")
    part: str = Field("", description="Makes `low`, `high`, `result` and `field` concern it.")
    low: float | None = Field(None, description="The least reward, or value of the part.")
    high: float | None = None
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
        if self.outcome:
            yield {
                "scored": results.scored,
                "success": results.success == 1,
                "failure": results.success == 0,
                "unscored": results.unscored,
                "open": ~results.scored & ~results.unscored,
            }[self.outcome]
        texts = (results.task_keys, results.labels, results.stops, results.reasons)
        wanted = (self.task.strip(), self.label, self.stop, self.reason)
        yield from (have == str(want) for have, want in zip(texts, wanted, strict=True) if want)
        if self.groups:
            yield {"dead": results.dead, "live": ~results.dead, **results.solved}[self.groups]
        if self.tool_errors is not None:
            yield (results.tool_errors > 0) == self.tool_errors
        if self.flag:
            yield results.flagged(self.flag)
        if self.probe:
            yield np.array([label.partition(":")[0] == self.probe for label in results.labels])
        values = _part_values(results, self.part) if self.part else results.rewards
        if self.low is not None:
            yield values >= self.low - EPSILON
        if self.high is not None:
            yield values <= self.high + EPSILON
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
            return _part_values(results, name.removeprefix("part:"))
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


def _part_values(results: RunResults, name: str) -> Floats:
    if name not in (part.name for part in results.reward.parts):
        raise InputError(f"This run's reward has no part {quoted(name)}.")
    return results.part_values(name)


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
