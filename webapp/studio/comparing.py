"""Runs side by side: one reward, the tasks that they share, and each against the first."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from environments.common.errors import InputError
from environments.common.text import excerpt
from environments.tasks import Split
from environments.trajectory import Stop
from rewards.analysis.groups import Ints
from rewards.analysis.statistics import paired_difference, pass_rates
from rewards.combine import Flags, Floats, combine, nan_to_none
from rewards.measurement import EPSILON
from webapp.accounts.models import User
from webapp.catalog.models import Environment, RewardVersion, StoredTask
from webapp.runs.models import Run
from webapp.studio import drafts
from webapp.studio.backfill.gaps import Gap, StoredMeasurements, find_gaps
from webapp.studio.selection import select

MAX_LISTED = 200


class Difference(BaseModel):
    mean: float = Field(description="Of each task's mean here, less its mean in the first run.")
    standard_error: float | None
    interval: tuple[float, float] | None = Field(description="95%, clustered by task.")


class MovedTask(BaseModel):
    task: str
    prompt: str
    before: float
    after: float
    pair: tuple[int, int] = Field(description="The rollouts, one of each run, that differ most.")


class MovedTasks(BaseModel):
    count: int
    tasks: list[MovedTask] = Field(description=f"Up to {MAX_LISTED}, the largest change first.")


class ComparedRun(BaseModel):
    """Means are over the shared tasks, each weighing the same."""

    run: int
    agent: str = Field(description="Empty for Rewardlab’s own loop.")
    policy: str
    scored: int
    unscored: int = Field(description="In this split, on any of its tasks.")
    crashed: int = Field(description="Of the scored, those in which the agent’s program failed.")
    mean_reward: float
    success_rate: float | None
    pass_at_k: dict[str, float] = Field(description="For each k that every task has attempts for.")
    pass_all_k: dict[str, float]
    steps: float
    tool_calls: float
    input_tokens: float | None
    output_tokens: float | None
    cost: float | None = Field(description="Dollars a rollout, where its connection has prices.")
    with_tool_error: int
    recovered: int | None = Field(description="Of those, the ones that succeeded all the same.")
    reward_difference: Difference | None = None
    success_difference: Difference | None = None
    better: MovedTasks | None = None
    worse: MovedTasks | None = None


class SplitComparison(BaseModel):
    split: Split
    tasks: int
    agents: list[ComparedRun]

    @property
    def has_own_loops(self) -> bool:
        return any(each.agent for each in self.agents)

    @property
    def rates_to_show(self) -> list[tuple[int, list[tuple[float | None, float | None]]]]:
        """pass@k and pass^k of each agent, for the powers of two and each one's largest k."""
        largest = {len(agent.pass_at_k) for agent in self.agents}
        shown = sorted(k for k in largest | {2**n for n in range(11)} if 1 < k <= max(largest))
        return [
            (k, [(a.pass_at_k.get(str(k)), a.pass_all_k.get(str(k))) for a in self.agents])
            for k in shown
        ]


class RunComparison(BaseModel):
    reward_version: int | None
    gaps: list[Gap] = Field(description="While the reward waits for these, `splits` is empty.")
    left_out: dict[Literal["unshared", "edited"], int] = Field(
        description="Tasks that some run has not scored, and tasks that differ between the runs."
    )
    splits: list[SplitComparison]


def measurements_of(runs: Sequence[Run], reward: RewardVersion) -> StoredMeasurements:
    return StoredMeasurements(select(runs), reward.spec)


def common_reward(
    environment: Environment, runs: Sequence[Run], named: str | int | None, user: User | None
) -> RewardVersion:
    if len(runs) < 2:
        raise InputError("Choose two or more runs to compare.")
    if named is not None:
        return drafts.reward_named(environment, named, user)
    return max((run.version.reward for run in runs), key=lambda reward: reward.number)


def compare(reading: StoredMeasurements, number: int | None) -> RunComparison:
    found = RunComparison(reward_version=number, gaps=find_gaps([reading]), left_out={}, splits=[])
    if reading.waiting.any():
        return found
    table = _ComparisonTable(reading)
    is_shared = (table.tries > 0).all(axis=0)
    is_edited = table.edited()
    found.left_out = {
        "unshared": int((~is_shared).sum()),
        "edited": int((is_shared & is_edited).sum()),
    }
    # A task that any of the runs had for training does not count as held out.
    is_train = table.count(~table.selection.column("held_out")).sum(axis=0) > 0
    splits: dict[Split, Flags] = {"train": is_train, "held_out": ~is_train}
    for split, in_split in splits.items():
        tasks = in_split & is_shared & ~is_edited
        if tasks.any():
            agents = [table.agent(n, tasks, in_split) for n in range(len(table.selection.runs))]
            found.splits.append(SplitComparison(split=split, tasks=tasks.sum(), agents=agents))
    return found


class _ComparisonTable:
    """Its tables have a row for each run, and a column for each task."""

    def __init__(self, reading: StoredMeasurements) -> None:
        self.selection = reading.selection
        self.reward = reading.reward
        combined = combine(self.reward, reading.matrix)
        self.rewards = combined.totals
        self.success = combined.success
        self.scored = ~np.isnan(self.rewards)
        self.shape = len(self.selection.runs), len(self.selection.task_keys)
        self.cells = np.ravel_multi_index(
            (self.selection.sources, self.selection.tasks), self.shape
        )
        self.tries = self.count(self.scored)

    def count(self, values: NDArray[Any]) -> Floats:
        sums = np.bincount(self.cells, values, self.shape[0] * self.shape[1])
        return sums.astype(float).reshape(self.shape)

    def means(self, values: NDArray[Any]) -> Floats:
        """NaN where a scored rollout lacks the figure."""
        return self.count(np.where(self.scored, values, 0)) / np.maximum(self.tries, 1)

    @cached_property
    def stored(self) -> Ints:
        stored = np.zeros(self.shape, dtype=np.int64)
        stored.flat[self.cells] = self.selection.column("tasks")
        return stored

    def edited(self) -> Flags:
        found = (self.stored != self.stored[0]).any(axis=0) & (self.stored > 0).all(axis=0)
        tasks = StoredTask.objects.in_bulk(np.unique(self.stored[:, found]).tolist())
        for place in np.flatnonzero(found):
            first, *others = (tasks[id_].task for id_ in self.stored[:, place].tolist())
            found[place] = not all(first.differs_only_in_filing(other) for other in others)
        return np.asarray(found)

    def agent(self, row: int, tasks: Flags, in_split: Flags) -> ComparedRun:
        chosen = self.selection
        run = chosen.runs[row]
        is_own = chosen.sources == row
        counted = is_own & self.scored & tasks[chosen.tasks]

        def mean(values: NDArray[Any]) -> float | None:
            return nan_to_none(self.means(values)[row, tasks].mean())

        rates = pass_rates(self.success[counted], chosen.tasks[counted])
        rates = {k: rate for k, rate in rates.items() if rate.tasks == tasks.sum()}
        tokens = [mean(chosen.column(name)) for name in ("input_tokens", "output_tokens")]
        named = Run.with_deleted.get(pk=run.pk)
        prices = named.token_prices
        stumbled = counted & (chosen.column("tool_errors") > 0)
        found = ComparedRun(
            run=run.pk,
            agent=named.agent,
            policy=named.policy,
            scored=counted.sum(),
            unscored=(is_own & ~self.scored & in_split[chosen.tasks]).sum(),
            crashed=(counted & (chosen.column("stops") == Stop.CRASHED.value)).sum(),
            mean_reward=mean(self.rewards),
            success_rate=mean(self.success),
            pass_at_k={str(k): rate.any_of_k for k, rate in rates.items()},
            pass_all_k={str(k): rate.all_of_k for k, rate in rates.items()},
            steps=mean(chosen.column("step_counts")),
            tool_calls=mean(chosen.column("tool_calls")),
            input_tokens=tokens[0],
            output_tokens=tokens[1],
            cost=np.dot(np.array(tokens), prices) / 1e6 if prices and None not in tokens else None,
            with_tool_error=stumbled.sum(),
            recovered=(self.success[stumbled] == 1).sum() if self.reward.outcome else None,
        )
        if row:
            rewards = self.means(self.rewards)
            found.reward_difference = _difference(rewards[[0, row]][:, tasks], self.reward.bounds)
            found.success_difference = _difference(self.means(self.success)[[0, row]][:, tasks])
            found.better, found.worse = (self._moved(row, rewards, tasks, way) for way in (1, -1))
        return found

    def _moved(self, row: int, means: Floats, tasks: Flags, way: int) -> MovedTasks:
        change = way * (means[row] - means[0])
        places = np.flatnonzero(tasks & (change > EPSILON))
        listed = places[np.argsort(-change[places].round(9), kind="stable")][:MAX_LISTED]
        stored = StoredTask.objects.only("prompt").in_bulk(self.stored[0, listed].tolist())
        near = np.flatnonzero(self.scored & np.isin(self.selection.tasks, listed))

        def extreme(run: int, task: int, sign: int) -> int:
            own = near[self.cells[near] == run * self.shape[1] + task]
            return int(self.selection.ids[own[(sign * self.rewards[own]).argmax()]])

        return MovedTasks(
            count=len(places),
            tasks=[
                MovedTask(
                    task=self.selection.task_keys[task],
                    prompt=excerpt(stored[int(self.stored[0, task])].prompt, 160),
                    before=means[0, task],
                    after=means[row, task],
                    pair=(extreme(0, task, -way), extreme(row, task, way)),
                )
                for task in listed
            ],
        )


def _difference(means: Floats, bounds: tuple[float, float] = (0, 1)) -> Difference | None:
    if np.isnan(means).any():
        return None
    return Difference(**vars(paired_difference(means[0], means[1], bounds)))
