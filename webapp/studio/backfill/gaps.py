"""What some rewards lack on a selection, and what it would take to measure it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, cast

import numpy as np
from django.core.cache import cache
from pydantic import BaseModel, Field

from environments.common import jsondata
from environments.common.errors import InputError
from environments.storage.snapshots import SnapshotMissing
from rewards.combine import Flags, ValueMatrix, missing_cells
from rewards.grader_spec import GraderSpec
from rewards.graders.judges.base import ModelGrader
from rewards.grading import judges as grading_judges
from rewards.measurement import GraderError, PolicyFault
from rewards.spec import Part, Reward
from webapp.catalog import judges
from webapp.runs.storage import trajectories
from webapp.studio.selection import PartTable, RunSelection
from webapp.work.runtime import get_runtime

TRIED = 12  # groups' requests are written out, to guess the size of all


@dataclass(frozen=True)
class StoredMeasurements:
    """What is stored for one reward."""

    selection: RunSelection
    reward: Reward

    @cached_property
    def table(self) -> PartTable:
        return self.selection.table(self.reward)

    @property
    def matrix(self) -> ValueMatrix:
        return self.table.matrix

    @cached_property
    def missing(self) -> Flags:
        return missing_cells(self.reward, self.matrix)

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
        return missing_cells(
            self.reward, ValueMatrix(found.values, found.failed, found.absent | self.table.errors)
        )


class GapCost(BaseModel):
    rollouts: int
    calls: int = Field(0, description="To a judge, at most and without retries.")
    tokens: int = Field(0, description="Of input, at four characters each. A guess.")


class Gap(BaseModel):
    part: str
    needs: Literal["text", "sandbox", "judge"]
    missing: int = Field(description="Rollouts that it has not measured.")
    errors: int = Field(description="Rollouts that it gave an error on.")
    sample: GapCost = Field(description="Of measuring the sample.")
    all: GapCost = Field(description="Of measuring all, and trying the errors again.")
    key: str = Field(exclude=True)


def rollouts_to_measure(
    readings: Sequence[StoredMeasurements], with_errors: bool = False
) -> dict[str, Flags]:
    """For each grader's key, the rollouts to measure."""
    found: dict[str, Flags] = {}
    for reading in readings:
        cells = reading.with_errors() if with_errors else reading.missing
        for index, key in enumerate(reading.reward.part_keys):
            found[key] = found.get(key, False) | cells[:, index]
    return found


def find_gaps(readings: Sequence[StoredMeasurements]) -> list[Gap]:
    found: dict[str, Gap] = {}
    wanted, with_errors = (
        rollouts_to_measure(readings),
        rollouts_to_measure(readings, with_errors=True),
    )
    for reading in readings:
        selection = reading.selection
        for index, part in enumerate(reading.reward.parts):
            spec = part.grader
            if spec.key not in found and with_errors[spec.key].any():
                found[spec.key] = Gap(
                    part=part.name,
                    needs=_needs(spec),
                    missing=wanted[spec.key].sum(),
                    all=_cost(reading, part, with_errors[spec.key]),
                    sample=_cost(reading, part, wanted[spec.key] & selection.in_sample),
                    errors=reading.table.errors[:, index].sum(),
                    key=spec.key,
                )
    return list(found.values())


def _needs(grader: GraderSpec) -> Literal["text", "sandbox", "judge"]:
    if grader.is_judge:
        return "judge"
    return "text" if grader.reads_text else "sandbox"


def _cost(reading: StoredMeasurements, part: Part, wanted: Flags) -> GapCost:
    spec, count, groups = part.grader, int(wanted.sum()), reading.selection.groups
    if not (spec.is_judge and count):
        return GapCost(rollouts=count)
    calls = grading_judges.max_calls(
        spec, count, int((groups.any(wanted) & (groups.sizes > 1)).sum())
    )
    tokens = calls * estimate_judge(reading, part).mean_tokens
    return GapCost(rollouts=count, calls=calls, tokens=judges.round_tokens(tokens))


class JudgeEstimate(NamedTuple):
    mean_tokens: float
    has_cached: bool


def estimate_judge(reading: StoredMeasurements, part: Part) -> JudgeEstimate:
    """Of a judge's first few requests that are due."""
    chosen = reading.selection
    name = jsondata.digest([part.grader.key, chosen.split, [run.pk for run in chosen.runs]])
    return cast(
        JudgeEstimate, cache.get_or_set(f"probe:{name}", lambda: _probe(reading, part), 600)
    )


def _probe(reading: StoredMeasurements, part: Part) -> JudgeEstimate:
    chosen, spec, sizes, has_cached = reading.selection, part.grader, [], False
    wanted = reading.with_errors()[:, reading.reward.index(part.name)]
    groups = np.flatnonzero(chosen.groups.any(wanted))
    for group in groups[np.argsort(chosen.turns[groups])[:TRIED]]:
        members = chosen.groups.members(group)
        [(results, _, places)] = chosen.by_run(members[wanted[members]])
        pairs = trajectories.load(results, places if spec.reads_group else places[:4])
        for each in [pairs] if spec.reads_group else ([pair] for pair in pairs):
            with suppress(GraderError, PolicyFault, SnapshotMissing, InputError):
                task, played = each[0][0], [trajectory for _, trajectory in each]
                requests = grading_judges.planned_requests(spec, task, played, get_runtime().store)
                sizes += [request.tokens for request in requests]
                judge_client = judges.make_judge_client(results.run.project, [part])
                grader = cast(ModelGrader, spec.for_task(task))
                has_cached = has_cached or any(
                    judge_client.has_verdict(grader, request) for request in requests
                )
    return JudgeEstimate(sum(sizes) / max(1, len(sizes)), has_cached)
