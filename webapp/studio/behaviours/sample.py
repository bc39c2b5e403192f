"""The rollouts that the miner reads: all of a selection, or whole groups of it up to a limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from environments.trajectory import Trajectory
from rewards.analysis.groups import Ints
from rewards.behaviours.pattern_table import PatternTable
from rewards.behaviours.questions import MinedRollouts
from webapp.database import batches
from webapp.runs.storage import trajectories
from webapp.studio.selection import RunSelection
from webapp.work.memory_cache import CacheSection

MAX_ROLLOUTS = 120_000
MAX_CHARACTERS = 60_000_000
CALL_CHARACTERS = 2000  # that reading a tool call and its result is reckoned to cost


@dataclass(frozen=True)
class MinedSample:
    positions: Ints  # in the selection, for each row of the table
    rollouts: MinedRollouts


_samples = CacheSection[MinedSample](2, lambda sample: sample.rollouts.table.size)


def sample_of(chosen: RunSelection) -> MinedSample:
    """It depends on no reward, so it is read once."""
    return _samples.get_or_make(tuple(run.pk for run in chosen.runs), chosen, lambda: _read(chosen))


def _read(chosen: RunSelection) -> MinedSample:
    lengths = chosen.column("characters")
    costs = np.maximum(
        lengths + CALL_CHARACTERS * chosen.column("tool_calls"), MAX_CHARACTERS // MAX_ROLLOUTS
    )
    in_order = chosen.groups.sum(costs.astype(float))[np.argsort(chosen.turns)]
    last_turn = np.searchsorted(np.cumsum(in_order), MAX_CHARACTERS)
    positions = np.flatnonzero(chosen.is_played & (chosen.turns[chosen.groups.of] <= last_turn))
    table = PatternTable(steps_of(chosen.ids[positions].tolist()))
    groups, tasks = chosen.groups.of[positions], chosen.tasks[positions]
    return MinedSample(positions, MinedRollouts(table, groups, tasks, lengths[positions] * 1.0))


def steps_of(ids: Sequence[int]) -> Iterator[Trajectory]:
    """Without what each was told, which no pattern is looked for in."""
    for batch in batches(ids):
        steps = trajectories.load_steps(batch)
        yield from (Trajectory("", "", steps[id_]) for id_ in batch)
