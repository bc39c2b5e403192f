"""The calls that a target expects, and whether the calls of an attempt are those."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from environments.common import jsondata
from environments.common.columns import parse_list
from environments.common.errors import InputError
from environments.common.text import excerpt, quoted
from environments.formats.messages.normalize import standard_call
from environments.formats.tool_schemas import sendable_name
from environments.trajectory import ToolCall, ToolSpec

OPTIONAL = ""  # among BFCL's allowed values: the parameter may be left out
_PUNCTUATION = re.compile(r"[ ,./\-_*^]")  # that BFCL passes over
_NUMBER = re.compile(r"(?:^-)?\d+(?:\.\d+)?")


@dataclass(frozen=True)
class ExpectedCall:
    name: str
    allowed: dict[str, list[Any]]  # the values that each parameter may have
    optional: frozenset[str] = frozenset()
    is_bfcl: bool = False

    @property
    def arguments(self) -> dict[str, Any]:
        """One way to make the call."""
        needed = {
            name: values for name, values in self.allowed.items() if name not in self.optional
        }
        if self.is_bfcl:
            return {name: _example(_first_choice(values)) for name, values in needed.items()}
        return {name: values[0] for name, values in needed.items()}

    def is_named(self, name: str) -> bool:
        return name in (self.name, sendable_name(self.name))

    def fault_in(self, arguments: Any) -> str:
        """The first thing that is wrong with them, or nothing."""
        if not isinstance(arguments, dict):
            return "its arguments are not one JSON object"
        for name in self.allowed:
            if name not in arguments and name not in self.optional:
                return f"it lacks {quoted(name)}"
        fits = _fits_loosely if self.is_bfcl else _is_equal
        for name, value in arguments.items():
            if name not in self.allowed:
                return f"{quoted(name)} is not expected"
            if not any(fits(value, each) for each in self.allowed[name]):
                wanted = " or ".join(map(jsondata.dump, self.allowed[name]))
                given = excerpt(jsondata.dump(value), 100)
                return f"{quoted(name)} is {given}, and should be {excerpt(wanted, 200)}"
        return ""


def read_expected_calls(target: str, tools: Sequence[ToolSpec] = ()) -> list[ExpectedCall]:
    given = parse_list(target)
    if given is None:
        given = [jsondata.parse(target)]
    required = {tool.name: tool.parameters.get("required") or () for tool in tools}
    return [_read_call(item, required) for item in given]


def _read_call(item: Any, required: dict[str, Any]) -> ExpectedCall:
    if not isinstance(item, dict) or not item:
        raise InputError(f"{quoted(jsondata.as_text(item))} has no “name” and “arguments”")
    [name, *others] = item
    if not others and isinstance(item[name], dict) and _lists_values(item[name]):
        allowed = item[name]
        may_lack = {key for key, values in allowed.items() if OPTIONAL in values}
        return ExpectedCall(name, allowed, frozenset(may_lack - {*required.get(name, ())}), True)
    call = standard_call(item)
    arguments = jsondata.from_text(call["input"]) or {}
    if not isinstance(call["name"], str) or not isinstance(arguments, dict):
        raise InputError(f"{quoted(jsondata.as_text(item))} has no “name” and “arguments”")
    # Parquet gives each call the others' arguments, as nulls.
    may_lack = {key for key, value in arguments.items() if value is None}
    allowed = {key: [value] for key, value in arguments.items()}
    return ExpectedCall(call["name"], allowed, frozenset(may_lack))


def _lists_values(parameters: dict[str, Any]) -> bool:
    return all(isinstance(values, list) for values in parameters.values())


def match_calls(
    expected: Sequence[ExpectedCall], made: Sequence[ToolCall]
) -> tuple[int, list[str]]:
    """How many are right under the best pairing, and a sentence on each of the others."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    arguments = [jsondata.parse_or(call.arguments or "{}", None) for call in made]
    closeness = np.zeros((len(expected), len(made)))
    is_right = len(made) + 1  # so that one right call outweighs any number of near misses
    for row, wanted in enumerate(expected):
        for column, call in enumerate(made):
            if wanted.is_named(call.name):
                closeness[row, column] = 1 if wanted.fault_in(arguments[column]) else is_right
    rows, columns = linear_sum_assignment(closeness, maximize=True)
    pairs = {r: c for r, c in zip(rows.tolist(), columns.tolist(), strict=True) if closeness[r, c]}
    faults = []
    for row, wanted in enumerate(expected):
        if row not in pairs:
            faults.append(f"It never called {quoted(wanted.name)} as expected.")
        elif fault := wanted.fault_in(arguments[pairs[row]]):
            faults.append(f"In {quoted(wanted.name)}, {fault}.")
    right = len(expected) - len(faults)
    extra = (call for column, call in enumerate(made) if column not in pairs.values())
    return right, faults + [f"The call of {quoted(call.name)} is not expected." for call in extra]


def _is_equal(given: Any, wanted: Any) -> bool:
    """As JSON, where 1 equals 1.0, and does not equal true. A null counts as left out."""
    if isinstance(given, dict) and isinstance(wanted, dict):
        needed = {key for key, value in wanted.items() if value is not None}
        has_keys = needed <= given.keys() <= wanted.keys()
        return has_keys and all(_is_equal(value, wanted[key]) for key, value in given.items())
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_is_equal, given, wanted))
    return bool(given == wanted) and isinstance(given, bool) == isinstance(wanted, bool)


def _fits_loosely(given: Any, wanted: Any) -> bool:
    """By BFCL's rules. Inside an object, each key again lists its allowed values."""
    if isinstance(given, str) and isinstance(wanted, str):
        return _loose_form(given) == _loose_form(wanted)
    if isinstance(given, dict) and isinstance(wanted, dict) and _lists_values(wanted):
        optional = frozenset(key for key, values in wanted.items() if OPTIONAL in values)
        return not ExpectedCall("", wanted, optional, True).fault_in(given)
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_fits_loosely, given, wanted))
    return (given, wanted) == ([], OPTIONAL) or _is_equal(given, wanted)


def _loose_form(text: str) -> tuple[str, list[str]]:
    """BFCL would take “-5” for “5” and “1.5” for “15”, so signs and decimals are kept apart."""
    numbers = [each for each in _NUMBER.findall(text.strip()) if not each.isdecimal()]
    return _PUNCTUATION.sub("", text).lower().replace("'", '"'), numbers


def _first_choice(values: list[Any]) -> Any:
    return next((value for value in values if value != OPTIONAL), OPTIONAL)


def _example(value: Any) -> Any:
    if isinstance(value, dict) and _lists_values(value):
        needed = {key: values for key, values in value.items() if OPTIONAL not in values}
        return {key: _example(_first_choice(values)) for key, values in needed.items()}
    return [_example(item) for item in value] if isinstance(value, list) else value
