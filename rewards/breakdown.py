"""One rollout's reward, part by part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewards.combine import ValueMatrix, combine, nan_to_none
from rewards.measurement import Measurement, Status
from rewards.spec import Part, Reward

_NOT_MEASURED = Measurement(Status.SKIPPED, None, "Not measured.")


@dataclass(slots=True)  # a frozen one takes four times as long to make
class PartResult:
    part: Part
    measurement: Measurement
    value: float | None  # the part's worst, for a failure
    passed: bool | None
    applies: bool | None
    contribution: float | None

    @property
    def paid(self) -> dict[int, float]:
        """Its contribution by step, where it credits steps."""
        counts = self.part.role == "score" and self.applies and self.contribution is not None
        credits = self.measurement.credits if counts else {}
        return {step: credit * self.part.weight for step, credit in credits.items()}


@dataclass(frozen=True)
class Breakdown:
    reward: float | None
    success: bool | None
    parts: list[PartResult]

    @property
    def measurements(self) -> dict[str, Measurement]:
        """By grader key."""
        return {result.part.grader.key: result.measurement for result in self.parts}

    @property
    def unscored_reason(self) -> str:
        if self.reward is not None:
            return ""
        needed = {r.part.only_if for r in self.parts if r.part.role != "metric"}
        errors = [result for result in self.parts if result.value is None]
        errors.sort(key=lambda r: r.part.role == "metric" and r.part.name not in needed)
        errors.sort(key=lambda r: r.measurement.status == Status.SKIPPED)
        if not errors:
            return "There is no reward for it yet."
        return f"{errors[0].part.name}: {errors[0].measurement.explanation}"

    def record(self) -> dict[str, Any]:
        """What `rewardlab score` prints and the API returns."""
        return {
            "reward": self.reward,
            "success": self.success,
            "parts": {
                result.part.name: {
                    "status": result.measurement.status.value,
                    "value": result.value,
                    "explanation": result.measurement.explanation,
                    "extracted": result.measurement.extracted,
                    "contribution": result.contribution,
                    **_extras(result.measurement),
                }
                for result in self.parts
            },
        }


def break_down(reward: Reward, rollouts: Sequence[Mapping[str, Measurement]]) -> list[Breakdown]:
    """From each rollout's measurements by grader key."""
    combined = combine(reward, ValueMatrix.of(reward, rollouts))
    tables = (combined.values, combined.passed, combined.applies, combined.contributions)
    arrays = (combined.totals, combined.success, *tables)
    return [
        Breakdown(
            nan_to_none(total),
            _flag(success),
            [
                PartResult(
                    part,
                    found.get(part.grader.key, _NOT_MEASURED),
                    nan_to_none(value),
                    _flag(passed),
                    _flag(applies),
                    nan_to_none(contribution),
                )
                for part, value, passed, applies, contribution in zip(
                    reward.parts, *cells, strict=True
                )
            ],
        )
        for found, total, success, *cells in zip(
            rollouts, *(array.tolist() for array in arrays), strict=True
        )
    ]


def _extras(measurement: Measurement) -> dict[str, Any]:
    if not (measurement.credits or measurement.details):
        return {}
    extras = {name: measurement.details.get(name) for name in ("tests", "criteria", "tags")}
    extras = {"credits": measurement.credits, **extras}
    return {name: extra for name, extra in extras.items() if extra}


def _flag(number: float) -> bool | None:
    return None if nan_to_none(number) is None else bool(number)
