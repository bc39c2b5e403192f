from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from pydantic import Field, field_validator

from environments.common.text import pluralize
from rewards.grader_spec import GraderSpec
from rewards.graders.base import ContextGrader
from rewards.graders.context import GradingContext
from rewards.grading.measure import measure
from rewards.measurement import EPSILON, Measurement, Status, measured

FOLLOWED = ("tests", "cases", "command", "files", "state", "tool_use", "python")


class ProgressGrader(ContextGrader):
    """Runs another grader at each snapshot, and credits each step with what it moved.

    Its value is the last measurement less the first, so breaking a thing and mending it again
    earns nothing. It costs one measurement for each step that changed something.
    """

    type = "progress"

    grader: GraderSpec = Field(
        title="Grader to follow", json_schema_extra={"graders": list(FOLLOWED)}
    )

    @field_validator("grader")
    @classmethod
    def _can_be_followed(cls, grader: GraderSpec) -> GraderSpec:
        if grader.type not in FOLLOWED:
            raise ValueError(f"should be one of {', '.join(FOLLOWED)}")
        return grader

    @classmethod
    def bounds(cls, settings: Mapping[str, Any]) -> tuple[float, float]:
        low, high = GraderSpec(**settings["grader"]).bounds
        return low - high, high - low

    def examine(self, context: GradingContext) -> Measurement:
        reads_steps = (
            self.grader.type in ("tool_use", "python") or "reply_to" in self.grader.settings
        )
        worst = self.grader.bounds[0]
        seen: dict[str | int, Measurement] = {}
        values = []
        for number, then in context.moments():
            if (key := number if reads_steps else then.last) not in seen:
                seen[key] = measure(self.grader, then)
            if (found := seen[key]).status == Status.ERROR:
                when = f"After step {number}" if number else "Before the first step"
                return replace(found, explanation=f"{when}: {found.explanation}")
            values.append(worst if found.value is None else found.value)
        moves = enumerate((after - before for before, after in pairwise(values)), 1)
        credits = {number: move for number, move in moves if abs(move) > EPSILON}
        said = (
            f"From {values[0]:.3g} to {values[-1]:.3g}, moved by {pluralize(len(credits), 'step')}."
        )
        return replace(
            measured(values[-1] - values[0], said), credits=credits, details=found.details
        )
