from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from pydantic import Field, field_validator

from environments.common.text import pluralize
from rewards.grader_spec import GraderSpec
from rewards.graders import grader_types
from rewards.graders.base import ContextGrader
from rewards.graders.context import GradingContext
from rewards.grading.measure import measure
from rewards.measurement import EPSILON, Measurement, Status, measured


def _followable() -> list[str]:
    return [name for name, kind in grader_types().items() if kind.can_be_followed]


def _list_followable(schema: dict[str, Any]) -> None:
    """A function, since not every grader is known yet when this module is imported."""
    schema["graders"] = _followable()


class ProgressGrader(ContextGrader):
    """Runs another grader at each snapshot, and credits each step with what it moved.

    Its value is the last measurement less the first, so breaking a thing and mending it again
    earns nothing. It costs one measurement for each step that changed something.
    """

    type = "progress"
    is_relative = True
    measures_change = True

    grader: GraderSpec = Field(title="Grader to follow", json_schema_extra=_list_followable)

    @field_validator("grader")
    @classmethod
    def _can_be_followed(cls, grader: GraderSpec) -> GraderSpec:
        if not grader.kind.can_be_followed:
            raise ValueError(f"should be one of {', '.join(_followable())}")
        return grader

    @classmethod
    def bounds(cls, settings: Mapping[str, Any]) -> tuple[float, float]:
        low, high = GraderSpec(**settings["grader"]).bounds
        return low - high, high - low

    def examine(self, context: GradingContext) -> Measurement:
        kind = self.grader.kind
        reads_steps = (
            kind.reads_tool_calls or kind.is_user_function or "reply_to" in self.grader.settings
        )
        worst = self.grader.bounds[0]
        seen: dict[str | int, Measurement] = {}
        values = []
        for number, then in context.at_each_step():
            key = number if reads_steps else then.last
            if key not in seen:
                seen[key] = measure(self.grader, then)
            found = seen[key]
            if found.status == Status.ERROR:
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
