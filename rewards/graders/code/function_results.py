"""Reading what a user's grading function returned."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from environments.common.config import Config
from environments.common.errors import explain_error
from environments.common.text import excerpt, join_names, quoted
from rewards.measurement import EPSILON, GraderError, Measurement, measured


class _FunctionResult(Config):
    value: float | None = None
    values: dict[str, float | None] = {}
    explanation: str = ""
    credits: dict[int, float] = {}


def read(returned: Any, name: str, key: str, steps: int) -> Measurement | None:
    """None if it gave no value. `name` is the function's, for messages."""
    data = returned if isinstance(returned, dict) else {"value": returned}
    try:
        found = _FunctionResult.model_validate(data)
    except ValidationError as error:
        raise GraderError(f"What {name} returned does not fit {explain_error(error)}.") from error
    if key or (found.values and "value" not in data):
        value = _chosen(found.values, name, key)
        credits = {}
    else:
        value, credits = found.value, found.credits
        if value is None and "credits" in data:
            value = sum(credits.values())
    if value is None:
        return None
    if credits and abs(sum(credits.values()) - value) > EPSILON:
        raise GraderError(
            f"The credits sum to {sum(credits.values()):g}, and the value is {value:g}."
        )
    if stray := [step for step in credits if not 1 <= step <= steps]:
        raise GraderError(f"There is a credit for step {stray[0]}; steps go from 1 to {steps}.")
    of_key = f" for {quoted(key)}" if key else ""
    said = excerpt(found.explanation, 2000) or f"{name} returned {value:g}{of_key}."
    return replace(measured(value, said), credits=credits)


def _chosen(values: dict[str, float | None], name: str, key: str) -> float | None:
    if key in values:
        return values[key]
    given = f"values for {join_names(map(quoted, values))}" if values else "no “values”"
    if key:
        raise GraderError(f"The part’s key is {quoted(key)}, and {name} returned {given}.")
    raise GraderError(f"{name} returned {given}. Choose one with “key”.")
