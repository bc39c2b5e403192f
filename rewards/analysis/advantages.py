"""Advantages within groups. Unscored rollouts (NaN) get none, and move no other's."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rewards.analysis.groups import Groups, Ints
from rewards.combine import CombinedRewards, Flags, Floats
from rewards.spec import Reward

Method = Literal["grpo", "grpo_verl", "dr_grpo", "rloo", "gdpo"]
METHODS: dict[Method, str] = {
    "grpo": "GRPO (TRL)",
    "grpo_verl": "GRPO (verl)",
    "dr_grpo": "Dr. GRPO",
    "rloo": "RLOO",
    "gdpo": "GDPO (TRL)",
}
TRL_EPSILON = 1e-4
VERL_EPSILON = 1e-6


@dataclass(frozen=True)
class Advantages:
    totals: Floats
    shares: Floats  # a row for each part; a column sums to its total, and is 0 where unscored
    dead: Flags  # for each group


def compute_advantages(rewards: Floats, groups: Ints) -> Floats:
    """GRPO as TRL computes it: (reward − group mean) / (sample deviation + 1e-4)."""
    return advantages_of_sum(rewards, rewards[None], Groups(groups), "grpo").totals


def in_dead_group(rewards: Floats, groups: Ints) -> Flags:
    """For each rollout: whether its group has scored rollouts, and their rewards are all equal."""
    found = Groups(groups)
    return found.level(rewards)[found.of]


def advantages_by_part(
    reward: Reward, combined: CombinedRewards, groups: Groups, method: Method
) -> Advantages:
    if method == "gdpo":
        return _of_normalised(reward, combined, groups)
    return advantages_of_sum(combined.totals, combined.contributions.T, groups, method)


def advantages_of_sum(totals: Floats, terms: Floats, groups: Groups, method: Method) -> Advantages:
    """`terms` has a row for each part."""
    scored, centred, dead = ~np.isnan(totals), groups.centred(totals), groups.level(totals)
    counts = groups.sum(scored)
    if method in ("dr_grpo", "rloo"):
        scale = counts / np.maximum(counts - 1, 1) if method == "rloo" else np.ones(groups.count)
    else:
        epsilon = TRL_EPSILON if method == "grpo" else VERL_EPSILON
        scale = 1 / (_deviation(centred, counts, groups) + epsilon)
    scale = np.where(dead, 0, scale)[groups.of]  # not the dust that rounding leaves
    result = np.where(scored, centred * scale, np.nan)
    shares = np.empty(terms.shape)
    for term, share in zip(terms, shares, strict=True):
        np.multiply(groups.centred(term), scale, out=share)
    if method == "grpo_verl":  # it takes a group of one to have mean 0 and deviation 1
        alone = scored & (counts == 1)[groups.of]
        result[alone] = totals[alone] / (1 + VERL_EPSILON)
        shares[:, alone] = terms[:, alone] / (1 + VERL_EPSILON)
    return Advantages(result + 0.0, shares, dead)


def _of_normalised(reward: Reward, combined: CombinedRewards, groups: Groups) -> Advantages:
    """Each part is normalised alone. Where a gate fails, each counts as its worst."""
    scored = ~np.isnan(combined.totals)
    counts = groups.sum(scored)
    shares = np.zeros((len(reward.parts), len(scored)))
    for index, part in enumerate(reward.parts):
        if part.role == "score" and part.weight:
            paid = combined.contributions[:, index]
            values = np.where(combined.gated, part.contribution_bounds[0], paid) / part.weight
            centred = groups.centred(values)
            spread = _deviation(centred, counts, groups)[groups.of]
            shares[index] = part.weight * centred / (spread + TRL_EPSILON)
    dead = groups.level(np.where(scored, shares.sum(axis=0), np.nan))
    shares[:, dead[groups.of]] = 0
    # Each group's mean is 0 by now, and so is the batch's.
    shares /= np.sqrt((shares.sum(axis=0) ** 2).sum() / max(scored.sum() - 1, 1)) + TRL_EPSILON
    return Advantages(np.where(scored, shares.sum(axis=0) + 0.0, np.nan), shares, dead)


def _deviation(centred: Floats, counts: Floats, groups: Groups) -> Floats:
    deviation: Floats = np.sqrt(groups.sum(centred**2) / np.maximum(counts - 1, 1))
    return deviation
