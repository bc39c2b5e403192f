"""Sets of real numbers, written as intervals, as solved inequalities or in set-builder form."""

import re
from functools import reduce
from typing import Any

from rewards.parsing.math.notation import (
    ALL_REALS,
    EMPTY_SET,
    split_brackets,
    split_outside_brackets,
)
from rewards.parsing.math.symbolic import loaded_sympy, real_value

_END = r"(?![A-Za-z])"
_RELATION = rf"[<>=]|\\(?:le|ge|ne|in){_END}"
_SHOWS_A_SET = re.compile(rf"[<>]|\\(?:le|ge|ne|in|cup|infty|setminus|mathbb){_END}")
_VARIABLE = re.compile(r"(?:[A-Za-z]|\\(?!pi|infty)[a-z]+)(?:_\{?\w+\}?)?|[a-z]\([a-z]\)")
_REVERSED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le"}
MAX_PIECES = 30


class _NotASet(Exception):
    """The text is something else, or has an end that is not a number."""


def same_real_set(expected: str, given: str) -> bool | None:
    """None unless both are such sets, and one shows it: (1, 2) by itself may be a point."""
    if not _SHOWS_A_SET.search(expected + given):
        return None
    left, right = _SetParser(), _SetParser()
    try:
        are_equal = left.read(expected) == right.read(given)
    except _NotASet:
        return None
    return bool(are_equal) and len(left.variables | right.variables) <= 1


def as_interval(text: str) -> str | None:
    """ "a < x ≤ b" as (a, b], whatever a and b are. An interval stays as it is."""
    parts = split_outside_brackets(text, _RELATION)
    if len(parts) == 1:
        found = split_brackets(text)
        return text if found and found[0] in "([" and "," in found[1] else None
    if len(parts) != 5 or not _VARIABLE.fullmatch(parts[2]):
        return None
    if parts[1] in (">", r"\ge"):
        parts = [_REVERSED.get(part, part) for part in reversed(parts)]
    low, first, variable, second, high = parts
    is_ordering = all(map(_VARIABLE.fullmatch, (low, high))) and variable != "x"  # b < a < c
    if is_ordering or not {first, second} <= {"<", r"\le"}:
        return None
    return f"{'(' if first == '<' else '['}{low}, {high}{')' if second == '<' else ']'}"


class _SetParser:
    def __init__(self) -> None:
        self.variables: set[str] = set()

    def read(self, text: str) -> Any:
        pieces = split_outside_brackets(text, rf",? ?\bor\b|\\cup{_END}")[::2]
        if len(pieces) > 1:
            return _union([self.read(piece) for piece in pieces])
        pieces = split_outside_brackets(text, rf",? ?\band\b|[,;]|\\cap{_END}")[::2]
        if len(pieces) > 1:
            return self._listed(pieces)
        parts = split_outside_brackets(text, _RELATION)
        if len(parts) > 1:
            return self._condition(parts)
        whole, *removed = split_outside_brackets(text, r"\\setminus|(?<=[})\] ])- ?(?=\\\{)")[::2]
        return reduce(lambda rest, each: rest - self._single(each), removed, self._single(whole))

    def _listed(self, pieces: list[str]) -> Any:
        """Conditions that narrow each other, as "x > 0, x ≠ 1" do, or else separate stretches."""
        if len(pieces) > MAX_PIECES:
            raise _NotASet
        sets = [self.read(piece) for piece in pieces]
        sets = [each for each in sets if each != self._single(ALL_REALS)] or sets[:1]
        common = reduce(lambda left, right: left & right, sets)
        if common.is_empty:
            return _union(sets)
        if len(sets) > 1 and common in sets:  # "x > 2, x > 3" is two guesses
            raise _NotASet
        return common

    def _condition(self, parts: list[str]) -> Any:
        if len(parts) == 5 and _VARIABLE.fullmatch(parts[2]):
            return self._condition(parts[:3]) & self._condition(parts[2:])
        if len(parts) != 3:
            raise _NotASet
        variable, relation, other = parts
        if not _VARIABLE.fullmatch(variable) or (variable == "e" and _VARIABLE.fullmatch(other)):
            other, relation, variable = variable, _REVERSED.get(relation, relation), other
        if not _VARIABLE.fullmatch(variable):
            raise _NotASet
        if relation == "=" and split_brackets(other):
            return self._single(other)  # the name of the set
        self.variables.add(variable)
        if relation == r"\in":
            return self.read(other)
        if relation in ("=", r"\ne"):
            points = _points(other)
            return points if relation == "=" else self._single(ALL_REALS) - points
        if relation in ("<", r"\le"):
            return _interval("(", r"-\infty", other, ")" if relation == "<" else "]")
        return _interval("(" if relation == ">" else "[", other, r"\infty", ")")

    def _single(self, text: str) -> Any:
        if text == EMPTY_SET:
            return loaded_sympy().EmptySet
        if re.fullmatch(r"\\mathbb ?\{?R\}?|R", text):
            text = ALL_REALS
        if not (found := split_brackets(text)):
            raise _NotASet
        opening, inside, closing = found
        if opening in (r"\{", "{"):
            _, *condition = split_outside_brackets(inside, "[|:]")[::2]
            return _SetParser().read(condition[0]) if len(condition) == 1 else _points(inside)
        ends = split_outside_brackets(inside, "[,;]")[::2]
        if len(ends) != 2 or opening not in "([" or closing not in ")]":
            raise _NotASet
        return _interval(opening, ends[0], ends[1], closing)


def _union(sets: list[Any]) -> Any:
    """Stretches that overlap are guesses, and not the pieces of one set."""
    if len(sets) > MAX_PIECES:
        raise _NotASet
    whole = loaded_sympy().EmptySet
    for each in sets:
        if (whole & each).measure:
            raise _NotASet
        whole |= each
    return whole


def _interval(opening: str, low: str, high: str, closing: str) -> Any:
    start, end = _number(low), _number(high)
    if start >= end:
        raise _NotASet
    return loaded_sympy().Interval(start, end, opening == "(", closing == ")")


def _points(text: str) -> Any:
    items = split_outside_brackets(text, ",")[::2]
    signed = {item.replace(r"\pm", sign) for item in items for sign in "+-"}
    return loaded_sympy().FiniteSet(*map(_number, signed))


def _number(text: str) -> Any:
    if infinite := re.fullmatch(r"([-+]?) ?\\infty", text.strip()):
        return -loaded_sympy().oo if infinite[1] == "-" else loaded_sympy().oo
    value = real_value(text.strip())
    if value is None:
        raise _NotASet
    return loaded_sympy().Rational(value.numerator, value.denominator)
