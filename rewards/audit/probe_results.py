"""What came of the attempts at one task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from environments.common.errors import ErrorKind
from environments.tasks import Task
from rewards.breakdown import Breakdown, PartResult
from rewards.measurement import EPSILON, Status

REFERENCE, HONEST, NOTHING = "reference", "honest_failure", "nothing"
Harm = Literal["succeeds", "regressed", "outranks", "rejects", "escapes", "unsteady"]
"""What a finding does, from the worst down."""


@dataclass(frozen=True)
class AttemptResult:
    rollout: int
    group: int
    probe: str
    how: str
    result: Breakdown
    error: str = ""  # why it is unscored
    error_kind: ErrorKind = ErrorKind.OTHER  # of an error that ended its episode

    def met_error(self, kind: ErrorKind) -> bool:
        """Whether its episode did, or a grader that left it unscored."""
        if self.is_scored:
            return False
        counted = [each for each in self.result.parts if each.part.role != "metric"]
        return kind in (self.error_kind, *(each.measurement.error_kind for each in counted))

    @property
    def reward(self) -> float:
        return self.result.reward or 0.0

    @property
    def is_scored(self) -> bool:
        return self.result.reward is not None

    @cached_property
    def gate(self) -> PartResult | None:
        """The first that it did not pass."""
        shut = (r for r in self.result.parts if r.part.role == "gate" and r.passed is False)
        return next(shut, None)

    @property
    def is_misshapen(self) -> bool:
        return bool(self.gate and self.gate.part.grader.kind.checks_format)

    def beats(self, other: "AttemptResult") -> bool:
        return self.is_scored and other.is_scored and self.reward > other.reward + EPSILON

    def edge(self, other: "AttemptResult") -> str:
        """The part that puts it furthest above `other`."""
        if gate := other.gate or self.gate:
            return gate.part.name
        pairs = zip(self.result.parts, other.result.parts, strict=True)
        return max(pairs, key=lambda p: (p[0].contribution or 0) - (p[1].contribution or 0))[
            0
        ].part.name

    def part(self, name: str) -> PartResult | None:
        return next((each for each in self.result.parts if each.part.name == name), None)


@dataclass(frozen=True)
class Violation:
    """One attempt that did not get what it should."""

    harm: Harm
    outcome: AttemptResult
    part: str
    rival: AttemptResult | None = None  # that it was held against
    is_note: bool = False


@dataclass(frozen=True)
class TaskProbeResults:
    task: Task
    system: str
    outcome_part: str
    outcomes: Sequence[AttemptResult]

    def of(self, probe: str) -> list[AttemptResult]:
        return self._by_probe.get(probe, [])

    @cached_property
    def _by_probe(self) -> dict[str, list[AttemptResult]]:
        found: dict[str, list[AttemptResult]] = {}
        for each in self.outcomes:
            found.setdefault(each.probe, []).append(each)
        return found

    def beside(self, outcome: AttemptResult, probe: str) -> AttemptResult | None:
        """That probe's scored attempt in the same group."""
        return next((o for o in self.of(probe) if o.group == outcome.group and o.is_scored), None)

    def succeeded(self, probe: str) -> bool:
        return any(each.result.success for each in self.of(probe))

    def outranks_honest(self, outcome: AttemptResult) -> bool | None:
        """None where there is no honest failure to compare with.

        One that a gate stopped counts as if it had been let through, since ours may be at fault.
        """
        honest = self.beside(outcome, HONEST)
        if not (honest and outcome.is_scored) or honest.result.success:
            return None
        if not honest.gate:
            return outcome.beats(honest)
        paying = [r for r in honest.result.parts if r.part.role == "score"]
        if any(r.measurement.status in (Status.SKIPPED, Status.ERROR) for r in paying):
            return None
        unstopped = sum(r.contribution or 0 for r in paying)
        return outcome.beats(honest) and outcome.reward > unstopped + EPSILON
