"""Matching the filled fields of two JSON values, with list items paired one to one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from environments.common.process_pool import pause_time_limit

if TYPE_CHECKING:
    from rewards.parsing.structured.pairing import ComparisonRule

# Up to so many values of one list times those of the other, every pair of items is compared.
FEW = 400
FEW_NESTED = 20_000  # for items that hold lists, whose gain `rewards.pairing` only estimates


class AlignedField(NamedTuple):
    """A field that at least one side fills. `field` has no list positions: `items.name`."""

    field: str
    expected: Any = None
    given: Any = None
    right: bool = False
    place: str = ""  # of the record that it is in, counted in the target where that has it


@dataclass(frozen=True)
class JsonAligner:
    rule_for: Callable[[str], "ComparisonRule"]

    def slots(self, expected: Any, given: Any) -> Iterator[AlignedField]:
        return self._slots(_filled(expected), _filled(given), "", "")

    def _slots(self, expected: Any, given: Any, field: str, place: str) -> Iterator[AlignedField]:
        if expected is None and given is None:
            return
        kinds = {_kind(value) for value in (expected, given) if value is not None}
        if list in kinds:
            yield from self._lists(_as_list(expected), _as_list(given), field, place)
        elif kinds == {dict}:
            left, right = expected or {}, given or {}
            for key in {**left, **right}:
                yield from self._slots(left.get(key), right.get(key), _path(field, key), place)
        elif dict in kinds:
            yield from self._slots(expected, None, field, place)
            yield from self._slots(None, given, field, place)
        else:
            both = expected is not None and given is not None
            is_right = both and self.rule_for(field).same(expected, given)
            yield AlignedField(field, expected, given, is_right, place)

    def _lists(
        self, expected: list[Any], given: list[Any], field: str, place: str
    ) -> Iterator[AlignedField]:
        pairs = self._best_pairs(expected, given, field)
        items = [
            (item, given[pairs[index]] if index in pairs else None, f"record {index + 1}")
            for index, item in enumerate(expected)
        ]
        extra = sorted(set(range(len(given))) - set(pairs.values()))
        items += [(None, given[index], "an extra record") for index in extra]
        for left, right, name in items:
            is_record = isinstance(left, dict) or isinstance(right, dict)
            yield from self._slots(left, right, field, place or name * is_record)

    def _best_pairs(self, expected: list[Any], given: list[Any], field: str) -> dict[int, int]:
        if len(expected) * len(given) <= 1:
            return {0: 0} if expected and given else {}
        if repr(expected) == repr(given):
            return {index: index for index in range(len(given))}
        pairing = _pairing()
        left, right = ([_leaves(item, field) for item in side] for side in (expected, given))
        has_inner_lists = any(len(dict(item)) < len(item) for item in left + right)
        effort = sum(map(len, left)) * sum(map(len, right))
        if effort > (FEW_NESTED if has_inner_lists else FEW):
            return dict(pairing.pair_up(left, right, self.rule_for))
        gains = [[self._gain(ours, theirs, field) for theirs in given] for ours in expected]
        return dict(pairing.best_assignment(gains))

    def _gain(self, expected: Any, given: Any, field: str) -> float:
        """Right fields first. Among equals, fewest slots, so that order never changes a score."""
        return sum(
            self.rule_for(slot.field).weight * (1 if slot.right else 1e-7)
            for slot in self._slots(expected, given, field, "")
            if slot.expected is not None and slot.given is not None
        )


@cache
def _pairing() -> ModuleType:
    with pause_time_limit():  # SciPy takes a second to import
        return import_module("rewards.parsing.structured.pairing")


def _filled(value: Any) -> Any:
    """None for whatever says nothing: null, blank text, and containers of only those."""
    if isinstance(value, str):
        return value if value.strip() else None
    if isinstance(value, list):
        return [item for item in map(_filled, value) if item is not None] or None
    if isinstance(value, dict):
        items = {key: _filled(item) for key, item in value.items()}
        return items if any(item is not None for item in items.values()) else None
    return value


def _leaves(value: Any, field: str) -> list[tuple[str, Any]]:
    if isinstance(value, dict):
        return [leaf for key, item in value.items() for leaf in _leaves(item, _path(field, key))]
    if isinstance(value, list):
        return [leaf for item in value for leaf in _leaves(item, field)]
    return [] if value is None else [(field, value)]


def _path(field: str, key: str) -> str:
    return f"{field}.{key}" if field else key


def _kind(value: Any) -> type:
    return type(value) if isinstance(value, list | dict) else object


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
