"""Choosing the rollouts, or the pairs of them, that go into a queue."""

import random
from collections import defaultdict
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from webapp.review.blinding import Visibility
from webapp.review.labels.annotations import REVIEWABLE
from webapp.review.search.filters import TRAJECTORY, RolloutSearch
from webapp.runs.models import Run
from webapp.runs.reports.results import results_of

MAX_ITEMS = 10_000
WIDE = 0.5  # of a part's range: from there on, two parts disagree


class SampleSettings(Config):
    sample: Literal["random", "failures", "high_reward", "parts_that_disagree"] = "random"
    size: int | None = Field(
        None, ge=1, le=MAX_ITEMS, title="How many", description="Empty: all that fit."
    )
    seed: int | None = Field(None, ge=0, lt=2**63, description="Without it, each draw is new.")


class SampleCandidate(NamedTuple):
    id: int
    trajectory: int
    run: int
    environment: int
    task: str
    reward: float | None
    success: bool | None


Drawn = tuple[SampleCandidate, SampleCandidate | None]


def draw(
    visibility: Visibility,
    find: RolloutSearch,
    how: SampleSettings,
    in_pairs: bool,
    taken: Collection[frozenset[int]],
) -> list[Drawn]:
    """In a random order, so that an item's place tells nothing. The queue has `taken` already."""
    fields = ("run_id", "run__environment_id", "task_key", "reward", "success")
    found = find.apply(visibility).filter(REVIEWABLE).order_by("id")
    rows = found.values_list("id", TRAJECTORY, *fields)
    pool = list({row[1]: SampleCandidate(*row) for row in rows}.values())
    lots = random.Random(how.seed)
    lots.shuffle(pool)
    is_plain = how.sample == "random"
    ranked = _ranked(
        [c for c in pool if is_plain or c.trajectory not in visibility.hidden], how.sample
    )
    if how.sample == "high_reward" and how.size is None:
        raise InputError("Say how many of the highest rewards to take.")
    most = how.size or MAX_ITEMS + 1
    alone: list[Drawn] = [
        (each, None) for each in ranked if frozenset([each.trajectory]) not in taken
    ]
    drawn = _pairs(ranked, pool, set(taken), most, lots) if in_pairs else alone[:most]
    if not drawn:
        what = "two attempts at one task" if in_pairs else "rollout"
        raise InputError(f"The filter and the sample leave no {what} to add.")
    if len(drawn) + len(taken) > MAX_ITEMS:
        raise InputError(f"A queue can hold {MAX_ITEMS:,} items. Say how many to take.")
    lots.shuffle(drawn)
    return drawn


def _ranked(pool: list[SampleCandidate], sample: str) -> list[SampleCandidate]:
    if sample == "failures":
        return [each for each in pool if each.success is False]
    if sample == "high_reward":
        return sorted((c for c in pool if c.reward is not None), key=lambda c: -(c.reward or 0))
    if sample == "parts_that_disagree":
        runs = Run.objects.filter(pk__in={each.run for each in pool})
        gaps = {id_: gap for run in runs for id_, gap in _gaps(run).items()}
        return sorted((c for c in pool if gaps.get(c.id, 0) >= WIDE), key=lambda c: -gaps[c.id])
    return pool


def _gaps(run: Run) -> dict[int, float]:
    """Between each rollout's best part and its worst. A metric counts only if it is a share."""
    results = results_of(run)
    shares = []
    for index, part in enumerate(results.reward.parts):
        low, high = part.range
        if part.role != "metric" or (low, high) == (0, 1):
            share = (results.combined.values[:, index] - low) / (high - low)
            shares.append(share if part.worst == low else 1 - share)
    if len(shares) < 2:
        return {}
    gaps = np.nan_to_num(np.fmax.reduce(shares) - np.fmin.reduce(shares)).round(9)
    return dict(zip(results.ids.tolist(), gaps.tolist(), strict=True))


def _pairs(
    ranked: list[SampleCandidate],
    pool: list[SampleCandidate],
    taken: set[frozenset[int]],
    most: int,
    lots: random.Random,
) -> list[Drawn]:
    """Round by round, each gets one more rival at its task. Which of the two is A is a coin's."""
    by_task = defaultdict(list)
    for each in pool:
        by_task[each.environment, each.task].append(each)

    def rivals(each: SampleCandidate) -> list[SampleCandidate]:
        others = by_task[each.environment, each.task]
        return lots.sample(others, min(len(others), 64))

    drawn: list[Drawn] = []
    while ranked and len(drawn) < most:
        going = []
        for each in ranked:
            free = (
                r for r in rivals(each) if frozenset([each.trajectory, r.trajectory]) not in taken
            )
            rival = next((r for r in free if r != each), None) if len(drawn) < most else None
            if rival:
                taken.add(frozenset([each.trajectory, rival.trajectory]))
                drawn.append((each, rival) if lots.random() < 0.5 else (rival, each))
                going.append(each)
        ranked = going
    return drawn
