"""Which of a step's rollouts competed. Most logs do not say, and a prompt may come twice."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from webapp.database import batches
from webapp.imports.trajectories.log_spool import LoggedStep
from webapp.runs.launch.launching import MAX_IN_GROUP

COMMON = 0.25  # of the groups: a size that is rarer is taken for a group with rows missing


class LogGrouping:
    """For a log's training steps, or for its validation steps. They differ in group size."""

    def __init__(self, steps: Sequence[LoggedStep]) -> None:
        runs = Counter(len(run) for step in steps for run in _runs(step))
        self.is_in_order = all(step.is_in_order for step in steps)
        if self.is_in_order:
            self.size = _size_by_advantages(steps, runs)
        else:
            counts = Counter(n for step in steps for n in Counter(step.prompts).values())
            is_regular = len(runs) == 1 and runs.total() >= 4 and 1 not in runs
            self.size = _common_size(runs if is_regular else counts)
            in_whole_runs = sum(n * count for n, count in runs.items() if n % self.size == 0)
            total = sum(n * count for n, count in runs.items())
            has_singles = self.size == 1 and not all(step.is_held_out for step in steps)
            self.is_in_order = in_whole_runs >= 0.9 * total and not has_singles

    def groups(self, step: LoggedStep) -> Iterator[Sequence[int]]:
        """The rows of each group."""
        if _has_group_ids(step):
            found, size = _rows_by(step.group_ids), MAX_IN_GROUP
        elif self.is_in_order:
            found, size = _runs(step), min(self.size, MAX_IN_GROUP)
        else:
            found, size = _rows_by(step.prompts), MAX_IN_GROUP
        for rows in found:
            yield from batches(rows, size)

    def count_merged(self, step: LoggedStep) -> int:
        """How many prompts had several groups, whose rows a shuffle has mixed for good."""
        if self.is_in_order or self.size == 1 or _has_group_ids(step):
            return 0
        return sum(count >= 2 * self.size for count in Counter(step.prompts).values())


def _has_group_ids(step: LoggedStep) -> bool:
    """An id that no two rows share may be the rollout's own."""
    return all(step.group_ids) and len(set(step.group_ids)) < len(step.group_ids)


def _rows_by(keys: Iterable[int]) -> Iterable[Sequence[int]]:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return rows.values()


def _runs(step: LoggedStep) -> Iterator[Sequence[int]]:
    """The rows that follow one another with the same prompt."""
    start = 0
    for _, same in groupby(step.prompts):
        end = start + sum(1 for _ in same)
        yield range(start, end)
        start = end


def _common_size(sizes: Counter[int]) -> int:
    """The usual size, or a common one of which it is a multiple."""
    usual = max(sizes, key=lambda size: (sizes[size], size), default=1)
    is_common = (size for size, count in sizes.items() if count >= COMMON * sizes.total())
    return min((size for size in is_common if size > 1 and usual % size == 0), default=usual)


def _size_by_advantages(steps: Sequence[LoggedStep], runs: Counter[int]) -> int:
    """A group's advantages add up to 0. If it scaled them, their squares add up to size − 1."""
    usual = max(runs, key=lambda size: (runs[size], size), default=1)
    rows = np.array(
        [
            step.advantages[run[0] : run[-1] + 1]
            for step in steps
            for run in _runs(step)
            if len(run) == usual
        ]
    )
    if not np.nan_to_num(rows).any():
        return _common_size(runs)
    for size in (size for size in range(2, usual) if usual % size == 0):
        groups = rows.reshape(-1, size)
        squares = (groups**2).sum(axis=1)
        is_scaled = (abs(squares[squares > 0.01] / (size - 1) - 1) < 0.02).sum() > 0.8 * (
            squares > 0.01
        ).sum()
        if (abs(groups.sum(axis=1)) < 0.002).mean() > 0.98 and (size in runs or is_scaled):
            return size
    return usual
