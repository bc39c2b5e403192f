"""One grader's result on one rollout."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from environments.common.errors import ErrorKind

EPSILON = 1e-9
"""What comparisons of values and rewards allow."""
IMAGE = "image"
"""Among a measurement's details: the name and the id of the Docker image that it ran in."""
LASTING = "is_lasting"
"""Among an error's details: the task or the grader is at fault, so trying again gives the same."""
OWN_FAULT = "own_fault"
"""Among an error's details: the user's function ran, and raised or gave no value."""
ERROR_KIND = "error_kind"
"""Among an error's details: its `ErrorKind`, unless that is `OTHER`."""


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"  # the policy's fault: counts as the part's worst value
    ERROR = "error"  # not the policy's fault: never counts
    SKIPPED = "skipped"  # not measured


@dataclass(frozen=True)
class Measurement:
    status: Status
    value: float | None  # None unless the status is ok
    explanation: str
    extracted: str | None = None
    credits: dict[int, float] = field(default_factory=dict)  # by step number; they sum to the value
    details: dict[str, Any] = field(default_factory=dict)  # each test's result, output and so on

    @property
    def error_kind(self) -> ErrorKind:
        if self.status != Status.ERROR:
            return ErrorKind.OTHER
        return ErrorKind(self.details.get(ERROR_KIND, ""))

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Self:
        credits = {int(step): credit for step, credit in data["credits"].items()}
        return cls(**{**data, "status": Status(data["status"]), "credits": credits})


def measured(value: float, explanation: str, extracted: str | None = None) -> Measurement:
    return Measurement(Status.OK, float(value), explanation, extracted)


def error_measurement(explanation: str, kind: ErrorKind = ErrorKind.OTHER) -> Measurement:
    details = {ERROR_KIND: kind.value} if kind else {}
    return Measurement(Status.ERROR, None, explanation, details=details)


class PolicyFault(Exception):
    """The policy gave the grader nothing to judge. The measurement is `failed`."""


class UnclearAnswer(Exception):
    """The slot is filled, but does not commit to one value. That is a wrong answer."""


class GraderError(Exception):
    """The task or the grader's settings are at fault. The measurement is an `error`."""
