"""Reads the early and the late steps of a training, with a bound on the groups."""

import math
from collections.abc import Sequence

import numpy as np
from django.db.models import Window
from django.db.models.functions import RowNumber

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
        self._read: dict[frozenset[int], Stretch] = {}

    def ends(self, steps: Sequence[int]) -> tuple[Stretch, Stretch]:
        first, last = self.end_steps(steps)
        return self._stretch(first), self._stretch(last)

    def end_steps(self, steps: Sequence[int]) -> tuple[list[int], list[int]]:
        """The start and the end of `steps`, each with a third of them at most."""
        third = max(1, len(steps) // 3)
        return self._enough(steps[:third]), self._enough(steps[::-1][:third])

    def around(self, others: Sequence[int], steps: Sequence[int]) -> Stretch:
        """Of `steps`, the nearest to each of `others`, so that both are about the same policy."""
        count, known = max(1, len(steps) // 3 // len(others)), np.array(steps)
        nearest = (known[np.argsort(abs(known - each), kind="stable")[:count]] for each in others)
        wanted = ENOUGH_GROUPS / len(others)
        return self._stretch([n for own in nearest for n in self._enough(own.tolist(), wanted)])

    def _enough(self, steps: Sequence[int], wanted: float = ENOUGH_GROUPS) -> list[int]:
        """The first few that hold so many groups."""
        taken, count = [], 0
        for step in steps:
            if count >= wanted:
                break
            taken.append(step)
            count += self._counts[step]
        return taken

    def _stretch(self, steps: Sequence[int]) -> Stretch:
        if (key := frozenset(steps)) not in self._read:
            # Each step gets its share of a limit, so that the first ones do not stand for all.
            places = Window(RowNumber(), partition_by="step", order_by="number")
            groups = self._groups.filter(step__in=key).alias(place=places)
            groups = groups.filter(place__lte=math.ceil(MAX_GROUPS / len(key)))
            found = [(each.task_key, each.samples) for each in groups.only("task_key", "members")]
            self._read[key] = Stretch(self._reward, (min(key), max(key)), found)
        return self._read[key]
