"""What some rewards lack on a selection, and what it would take to measure it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from django.core.cache import cache
from pydantic import BaseModel, Field

from environments.snapshots import SnapshotMissing
from rewards import judging
from rewards.combine import Flags, Matrix, missing
from rewards.grader_spec import GraderSpec
from rewards.measurement import CannotGrade, NoAnswer
from rewards.spec import Reward
from webapp.runs import trajectories
from webapp.studio.selection import Selection, Table
from webapp.work.lab import lab

TRIED = 12  # requests are written out, to guess the size of all


@dataclass(frozen=True)
class Reading:
    """What is stored for one reward."""

    selection: Selection
    reward: Reward

    @cached_property
    def table(self) -> Table:
        return self.selection.table(self.reward)

    @property
    def matrix(self) -> Matrix:
        return self.table.matrix

    @cached_property
    def missing(self) -> Flags:
        return missing(self.reward, self.matrix)

    @cached_property
    def waiting(self) -> Flags:
        """For each rollout: whether it lacks more than a metric that nothing depends on."""
        parts = self.reward.parts
        counting = [p for p in parts if p.role != "metric" or p.name == self.reward.outcome]
        names = {p.name for part in counting for p in (part, *self.reward.conditions_of(part))}
        return np.asarray(self.missing[:, [part.name in names for part in parts]].any(axis=1))

    def with_errors(self) -> Flags:
        """What would be missing if the errors were not there."""
        if not self.table.errors.any():
            return self.missing
        found = self.matrix
        return missing(
            self.reward, Matrix(found.values, found.failed, found.absent | self.table.errors)
        )


class Cost(BaseModel):
    rollouts: int
    calls: int = Field(0, description="To a judge, at most and without retries.")
    tokens: int = Field(0, description="Of input, at four characters each. A guess.")


class Gap(BaseModel):
    part: str
    needs: Literal["text", "sandbox", "judge"]
    missing: int = Field(description="Rollouts that it has not measured.")
    errors: int = Field(description="Rollouts that it gave an error on.")
    sample: Cost = Field(description="Of measuring the sample.")
    all: Cost = Field(description="Of measuring all, and trying the errors again.")
    key: str = Field(exclude=True)


def due(readings: Sequence[Reading], with_errors: bool = False) -> dict[str, Flags]:
    """For each grader's key, the rollouts to measure."""
    found: dict[str, Flags] = {}
    for reading in readings:
        cells = reading.with_errors() if with_errors else reading.missing
        for index, key in enumerate(reading.reward.part_keys):
            found[key] = found.get(key, False) | cells[:, index]
    return found


def gaps(readings: Sequence[Reading]) -> list[Gap]:
    found: dict[str, Gap] = {}
    wanted, with_errors = due(readings), due(readings, with_errors=True)
    for reading in readings:
        selection = reading.selection
        for index, part in enumerate(reading.reward.parts):
            spec, errors = part.grader, reading.table.errors[:, index].sum()
            if spec.key not in found and with_errors[spec.key].any():
                found[spec.key] = Gap(
                    part=part.name,
                    needs="judge" if spec.is_judge else "text" if spec.reads_text else "sandbox",
                    missing=wanted[spec.key].sum(),
                    all=_cost(selection, spec, with_errors[spec.key]),
                    sample=_cost(selection, spec, wanted[spec.key] & selection.in_sample),
                    errors=errors,
                    key=spec.key,
                )
    return list(found.values())


def _cost(selection: Selection, spec: GraderSpec, wanted: Flags) -> Cost:
    count = int(wanted.sum())
    if not (spec.is_judge and count):
        return Cost(rollouts=count)
    groups = selection.groups
    if spec.reads_group:
        units = np.flatnonzero(groups.any(wanted) & (groups.sizes > 1))
        tried = [groups.members(unit) for unit in units[np.argsort(selection.turns[units])[:TRIED]]]
        tried = [members[wanted[members]] for members in tried]
    else:
        units = np.flatnonzero(wanted)
        tried = list(units[np.argsort(selection.turns[groups.of[units]])[: 4 * TRIED], None])
    calls = len(units) * (2 if spec.settings.get("both_orders") else 1)

    def mean_tokens() -> float:
        sizes = []
        for results, _, places in (each for unit in tried for each in selection.by_run(unit)):
            pairs = trajectories.load(results, places)
            with suppress(CannotGrade, NoAnswer, SnapshotMissing):
                hearing = judging.prepare(spec, pairs[0][0], [t for _, t in pairs], lab().store)
                sizes += [request.tokens for request, _ in hearing.requests]
        return sum(sizes) / max(1, len(sizes))

    name = f"tokens:{spec.key}:{selection.split}:{':'.join(str(r.pk) for r in selection.runs)}"
    each = cache.get_or_set(name, mean_tokens, timeout=3600) if calls else 0
    return Cost(rollouts=count, calls=calls, tokens=int(float(f"{calls * (each or 0):.2g}")))
