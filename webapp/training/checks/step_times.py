"""When each rollout of some runs came, to find what has changed."""

import numpy as np

from rewards.combine import Floats
from webapp.studio.selection import RunSelection
from webapp.training.models import TrainingGroup


def times_of(chosen: RunSelection) -> Floats | None:
    """For several runs, the place of each one's run by age. For a training, each one's step."""
    if chosen.runs[1:]:
        ages = np.argsort(np.argsort([run.pk for run in chosen.runs]))
        return np.array(ages[chosen.sources], float)
    if not chosen.runs[0].has_monitor:
        return None
    groups = TrainingGroup.objects.filter(training=chosen.runs[0].pk, is_kept=True, held_out=False)
    steps = dict(groups.values_list("number", "step"))
    return np.array([steps.get(number) for number in chosen.column("groups").tolist()], float)
