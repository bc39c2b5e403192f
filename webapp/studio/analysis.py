"""A reward, and perhaps the one before it, on as much of a selection as is measured."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.tasks import Split
from rewards.analysis.advantages import Method
from rewards.analysis.groups import Groups, Ints
from rewards.analysis.learning_signal import LearningSignal, RolloutBatch, SignalDiff
from rewards.analysis.reward_warnings import RewardWarning, find_warnings
from rewards.combine import Flags, ValueMatrix
from rewards.spec import Reward
from webapp.catalog.models import Environment
from webapp.studio import selection
from webapp.studio.backfill.gaps import StoredMeasurements
from webapp.studio.selection import PartTable, RunSelection
from webapp.work.memory_cache import CacheSection

# So that the saved reward is not worked out anew with each move of a slider.
_signals = CacheSection[LearningSignal](3, lambda signal: 50 * signal.matrix.values.size)


class RunChoice(Config):
    runs: list[selection.RunId] = Field(
        [], description="Ended ones. By default, the latest that has groups."
    )
    split: Split | None = None
    method: Method = Field("grpo", description="How advantages are computed.")

    def select(self, environment: Environment, or_training: bool = False) -> RunSelection:
        default = None if self.runs else selection.default_run(environment)
        runs = (
            [default] if default else selection.runs_numbered(environment, self.runs, or_training)
        )
        if not runs:
            raise InputError("This environment has no run that has ended, validations aside.")
        return selection.select(runs, self.split)


@dataclass(frozen=True)
class RewardAnalysis:
    selection: RunSelection
    reward: Reward
    against: Reward | None = None
    method: Method = "grpo"

    @cached_property
    def readings(self) -> list[StoredMeasurements]:
        has_old = self.against and self.against.parts and self.against != self.reward
        rewards = [self.reward, *([self.against] if has_old and self.against else [])]
        return [StoredMeasurements(self.selection, reward) for reward in rewards]

    @cached_property
    def positions(self) -> Ints:
        """In the selection: all, or the groups whose turn comes before the first that waits.

        Taking every finished group would favour those that need no judge, such as failed ones.
        """
        chosen, waiting = self.selection, self.readings[0].waiting
        if not waiting.any():
            return np.arange(len(waiting))
        turns = chosen.turns[chosen.groups.of]
        is_enough = not (waiting & chosen.in_sample).any()
        return np.flatnonzero((turns < turns[waiting].min()) & is_enough)

    @property
    def is_whole(self) -> bool:
        return len(self.positions) == len(self.selection.ids)

    @cached_property
    def _batch(self) -> RolloutBatch:
        whole, kept = self.selection.batch, self.positions
        if self.is_whole:
            return whole
        groups = Groups(whole.groups.of[kept])
        return RolloutBatch(
            groups, whole.lengths[kept], whole.tool_calls[kept], whole.was_cut_off[kept]
        )

    def _signal(self, reading: StoredMeasurements) -> LearningSignal:
        if self.is_whole:
            return _signals.get_or_make(
                (self.selection, reading.reward.model_dump_json(), self.method),
                reading.table,
                lambda: _signal(reading.table, self._batch, reading.reward, self.method),
            )
        matrix = reading.matrix
        kept = ValueMatrix(matrix.values[self.positions], matrix.failed[self.positions])
        return _signal(
            replace(reading.table, matrix=kept), self._batch, reading.reward, self.method
        )

    @cached_property
    def signal(self) -> LearningSignal | None:
        is_ready = len(self.positions) and self.reward.parts
        return self._signal(self.readings[0]) if is_ready else None

    @cached_property
    def shift(self) -> SignalDiff | None:
        """None where there is no other reward, or that one is not measured on the same groups."""
        old = next(iter(self.readings[1:]), None)
        if not (old and self.signal) or old.waiting[self.positions].any():
            return None
        return SignalDiff(self._signal(old), self.signal)

    @cached_property
    def warnings(self) -> list[RewardWarning]:
        return find_warnings(self.signal) if self.signal else []

    @cached_property
    def solved(self) -> dict[str, Flags]:
        """For each of the selection's tasks: whether it is always, or never, solved.

        It takes two scored rollouts to say so, from runs that try to solve it.
        """
        chosen = self.selection
        success = self.signal.combined.success if self.signal else np.zeros(0)
        is_attempt = np.array([run.played_type.tries_to_solve for run in chosen.runs])
        if self.signal:
            success = np.where(is_attempt[chosen.sources[self.positions]], success, np.nan)
        tasks, count = chosen.tasks[self.positions], len(chosen.task_keys)
        tries, hits = (np.bincount(tasks, f, count) for f in (success >= 0, success == 1))
        return {"always": (tries > 1) & (hits == tries), "never": (tries > 1) & (hits == 0)}


def _signal(
    table: PartTable, batch: RolloutBatch, reward: Reward, method: Method
) -> LearningSignal:
    parts = zip(reward.parts, table.has_credits, strict=True)
    crediting = frozenset(p.name for p, has in parts if has or p.grader.kind.measures_change)
    return LearningSignal(reward, table.matrix, batch, method, crediting)
