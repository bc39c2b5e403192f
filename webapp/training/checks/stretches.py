"""Reads the early and the late steps of a training, with a bound on the groups."""

from collections.abc import Sequence

from rewards.behaviours.stretches import Stretch
from rewards.spec import Reward
from webapp.training.models import TrainingSession

ENOUGH_GROUPS = 200  # a stretch takes no further step once it has so many
MAX_GROUPS = 1000


class StretchReader:
    """For the training tasks, or for the held-out ones."""

    def __init__(self, training: TrainingSession, reward: Reward, held_out: bool) -> None:
        self._groups, self._reward = training.groups.filter(held_out=held_out), reward
        points = training.points.filter(held_out=held_out, group_count__gt=0).order_by("step")
        self._counts = dict(points.values_list("step", "group_count"))
        self.steps = list(self._counts)
        self._read: dict[tuple[int, int], Stretch] = {}

    def ends(self, steps: Sequence[int]) -> tuple[Stretch, Stretch]:
        """The start and the end of `steps`, each with a third of them at most."""
        third = max(1, len(steps) // 3)
        return self._stretch(steps[:third]), self._stretch(steps[::-1][:third])

    def _stretch(self, steps: Sequence[int]) -> Stretch:
        taken, count = [], 0
        for step in steps:
            if count >= ENOUGH_GROUPS:
                break
            taken.append(step)
            count += self._counts[step]
        span = min(taken), max(taken)
        if span not in self._read:
            groups = self._groups.filter(step__range=span).order_by("step", "number")[:MAX_GROUPS]
            found = [(each.task_key, each.samples) for each in groups.only("task_key", "members")]
            self._read[span] = Stretch(self._reward, span, found)
        return self._read[span]
