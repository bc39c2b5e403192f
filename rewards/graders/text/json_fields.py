import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any, Literal

import numpy
from numpy.typing import NDArray
from pydantic import Field, field_validator
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from environments.common import jsondata
from environments.common.config import Config
from environments.common.text import excerpt, quoted
from environments.tasks import Task
from environments.trajectory import Trajectory
from rewards.graders.base import TargetGrader, untimed_if_like_target
from rewards.measurement import (
    EPSILON,
    GraderError,
    Measurement,
    PolicyFault,
    Status,
    UnclearAnswer,
    measured,
)
from rewards.parsing.numbers import Number, distance, read_number
from rewards.parsing.phrases import normalize_text
from rewards.parsing.structured.alignment import AlignedField, JsonAligner
from rewards.parsing.structured.json_values import find_json
from rewards.parsing.units import units_clash


class FieldRule(Config):
    path: str = Field(min_length=1, title="Field")
    compare: Literal["text", "exact", "number", "similar"] = "text"
    weight: float = Field(1, ge=0, le=1e6)
    tolerance: float | None = Field(None, ge=0)

    @field_validator("path")
    @classmethod
    def _without_positions(cls, path: str) -> str:
        return path.replace("[]", "").replace("[*]", "").strip().removeprefix("$").strip(".")

    def covers(self, field: str) -> bool:
        return f"{field.lower()}.".startswith(f"{self.path.lower()}.")

    def same(self, expected: Any, given: Any) -> bool:
        if type(expected) is type(given) and expected == given and not isinstance(given, bool):
            return True
        if self.compare == "number":
            return _near(expected, given, self.tolerance or 0)
        if not (isinstance(expected, str) and isinstance(given, str)):
            return bool(expected == given) and isinstance(expected, bool) == isinstance(given, bool)
        if self.compare == "exact":
            return expected == given
        expected, given = normalize_text(expected), normalize_text(given)
        if self.compare == "text":
            return bool(expected == given)
        return Levenshtein.normalized_distance(expected, given) <= self._share_of_edits

    def key(self, value: Any) -> Hashable:
        number = _number_in(value) if self.compare == "number" else None
        if number:
            return number.value, number.unit
        if isinstance(value, str) and self.compare in ("text", "similar"):
            return normalize_text(value)
        return isinstance(value, bool), value

    def near(self, expected: Sequence[Any], given: Sequence[Any]) -> NDArray[numpy.bool_] | None:
        """For every pair of values at once."""
        if self.compare == "number":
            left, right = (numpy.array([_roughly(v) for v in side]) for side in (expected, given))
            allowed = (self.tolerance or 0) + 1e-12 * numpy.abs(left)[:, None]
            return numpy.asarray(numpy.abs(left[:, None] - right) <= allowed)
        if self.compare == "similar":
            texts = (
                [normalize_text(jsondata.as_text(v)) for v in side] for side in (expected, given)
            )
            most = min(1.0, self._share_of_edits)
            shares = cdist(*texts, scorer=Levenshtein.normalized_distance, score_cutoff=most)
            return numpy.asarray(shares <= most + 1e-6)
        return None

    @property
    def _share_of_edits(self) -> float:
        return (0.2 if self.tolerance is None else self.tolerance) + EPSILON


_DEFAULT_RULE = FieldRule(path="*")
MAX_FAULTS = 40


class JsonFieldsGrader(TargetGrader):
    """How many of the target's JSON fields the answer gets right.

    Only fields that one side fills count, so matching blanks earn nothing. List items and nested
    records are paired one to one, in the way that matches most. Order never matters.
    """

    type = "json_fields"
    code_version = 2

    score: Literal["share", "f1"] = Field(
        "share", description="Share: right fields over those that either side fills."
    )
    fields: list[FieldRule] = Field(
        [],
        title="Field rules",
        description=(
            "Name a nested field as items.price; a rule covers all below it. Text, the default, "
            "ignores case and spacing. Number also reads “$3.50”, within the tolerance. Similar "
            "allows that share of edits (0.2 if empty). Weight 0 ignores the field."
        ),
    )

    def check_target(self, target: str) -> None:
        try:
            find_json(target)
        except PolicyFault as error:
            raise GraderError(f"The target is not JSON: {quoted(target)}.") from error

    def accepted(self, task: Task) -> list[str]:
        return [self.target(task)]  # here a list is the data to find

    def right_answers(self, task: Task) -> list[str]:
        target = self.target(task)
        self.check_target(target)
        return [target if jsondata.is_valid(target) else jsondata.as_text(find_json(target))]

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        try:
            return super().grade(task, trajectory)
        except (
            PolicyFault
        ) as missing:  # its fields are missed all the same, which recall must count
            details = _tally(self._slots(find_json(self.target(task)), None))
            return Measurement(Status.FAILED, None, str(missing), details=details)

    def compare(self, answer: str, target: str) -> Measurement:
        value, expected = find_json(answer), find_json(target)
        if not isinstance(value, dict | list) and isinstance(expected, dict | list):
            raise PolicyFault("The answer is not a JSON object or list.")
        shown = jsondata.as_text(value)
        with untimed_if_like_target(shown, target):
            slots = self._slots(expected, value)
            result = measured(self._value(slots), self._explain(slots), shown)
            return replace(result, details=_tally(slots))

    def doubts(self, tasks: Sequence[Task]) -> list[str]:
        plain = JsonAligner(lambda _: _DEFAULT_RULE)
        targets = (find_json(self.target(task)) for task in tasks)
        filled = {slot.field for target in targets for slot in plain.slots(target, None)}
        unused = (rule for rule in self.fields if not any(map(rule.covers, filled)))
        return [f"no target fills the field {quoted(rule.path)}" for rule in unused]

    def rule_for(self, field: str) -> FieldRule:
        covering = [rule for rule in self.fields if rule.covers(field)]
        return max(covering, key=lambda rule: len(rule.path), default=_DEFAULT_RULE)

    def _slots(self, expected: Any, given: Any) -> list[AlignedField]:
        rule_for = cache(self.rule_for)
        slots = JsonAligner(rule_for).slots(expected, given)
        return [slot for slot in slots if rule_for(slot.field).weight]

    def _weights(self, slots: list[AlignedField]) -> tuple[float, float, float, float]:
        """Of the fields that are right, given, expected, and either given or expected."""
        rule_for = cache(self.rule_for)
        weighed = [(slot, rule_for(slot.field).weight) for slot in slots]
        return (
            sum(weight for slot, weight in weighed if slot.right),
            sum(weight for slot, weight in weighed if slot.given is not None),
            sum(weight for slot, weight in weighed if slot.expected is not None),
            sum(weight for _, weight in weighed),
        )

    def _value(self, slots: list[AlignedField]) -> float:
        if not slots:
            return 1
        right, given, expected, either = self._weights(slots)
        return 2 * right / (given + expected) if self.score == "f1" else right / either

    def _explain(self, slots: list[AlignedField]) -> str:
        """The arithmetic, and then a line for each fault."""
        if not slots:
            return "There was nothing to find, and nothing was given."
        right, given, expected, either = self._weights(slots)
        by = "" if either == len(slots) else ", by weight"
        sums = f"{right:g} of {either:g} fields right{by}."
        if self.score == "f1":
            sums = f"F1 = 2 × {right:g} right / ({given:g} given + {expected:g} expected){by}."
        faults = [slot for slot in slots if not slot.right]
        more = [f"And {len(faults) - MAX_FAULTS} more."] if faults[MAX_FAULTS:] else []
        return "\n".join([sums, *map(_fault, faults[:MAX_FAULTS]), *more])


def _near(expected: Any, given: Any, tolerance: float) -> bool:
    left, right = _number_in(expected), _number_in(given)
    if left is None or right is None or units_clash(left.unit, right.unit):
        return False
    return distance(left, right) <= Fraction(str(tolerance))


@lru_cache(maxsize=2**15, typed=True)
def _number_in(value: Any) -> Number | None:
    if type(value) in (int, float):
        return Number(Fraction(str(value)), str(value))
    try:
        return read_number(jsondata.as_text(value))
    except (PolicyFault, UnclearAnswer):
        return None


def _roughly(value: Any) -> float:
    """NaN, which is near nothing, for what is not a number of ordinary size."""
    number = _number_in(value)
    return float(number.value) if number and abs(number.value) < 1e300 else math.nan


def _tally(slots: list[AlignedField]) -> dict[str, Any]:
    """For each field: how many values were right, given and expected."""
    fields: dict[str, list[int]] = {}
    name_of = cache(excerpt)
    for slot in slots:
        counts = fields.setdefault(name_of(slot.field) or "(value)", [0, 0, 0])
        counts[0] += slot.right
        counts[1] += slot.given is not None
        counts[2] += slot.expected is not None
    return {"fields": fields}


def _fault(slot: AlignedField) -> str:
    name = (excerpt(slot.field) or "value") + (f" ({slot.place})" if slot.place else "")
    expected, given = (excerpt(jsondata.dump(side), 40) for side in (slot.expected, slot.given))
    if slot.given is None:
        return f"{name}: missed {expected}."
    return (
        f"{name}: extra {given}." if slot.expected is None else f"{name}: {given}, not {expected}."
    )
