"""Advantages within groups. Unscored rollouts (NaN) get none, and move no other's."""

import numpy as np
from numpy.typing import NDArray

from rewards.combine import Flags, Floats
from rewards.measurement import EPSILON

Ints = NDArray[np.int64]

TRL_EPSILON = 1e-4


def advantages(rewards: Floats, groups: Ints) -> Floats:
    """GRPO as TRL computes it: (reward − group mean) / (sample deviation + 1e-4)."""
    scored = ~np.isnan(rewards)
    _, group, sizes = np.unique(groups[scored], return_inverse=True, return_counts=True)
    centred = rewards[scored] - (np.bincount(group, rewards[scored]) / sizes)[group]
    deviation = np.sqrt(np.bincount(group, centred**2) / np.maximum(sizes - 1, 1))
    result = np.full_like(rewards, np.nan)
    result[scored] = centred / (deviation[group] + TRL_EPSILON)
    result[in_dead_group(rewards, groups) & scored] = 0  # not the dust that rounding leaves
    return result


def in_dead_group(rewards: Floats, groups: Ints) -> Flags:
    """For each rollout: whether its group has scored rollouts, and their rewards are all equal."""
    ids, group = np.unique(groups, return_inverse=True)
    lowest, highest = np.full(len(ids), np.nan), np.full(len(ids), np.nan)
    np.fmin.at(lowest, group, rewards)
    np.fmax.at(highest, group, rewards)
    dead: Flags = highest - lowest <= EPSILON
    return dead[group]
