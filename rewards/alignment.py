"""Matching the filled fields of two JSON values, with list items paired one to one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from environments.pool import off_the_clock


@dataclass(frozen=True)
class Slot:
    """A field that at least one side fills. `field` has no list positions: `items.name`."""

    field: str
    expected: Any = None
    given: Any = None
    right: bool = False
    place: str = ""  # of the record that it is in, counted in the target where that has it


@dataclass(frozen=True)
class Aligner:
    same: Callable[[str, Any, Any], bool]  # field, expected, given
    weight: Callable[[str], float]

    def slots(self, expected: Any, given: Any, field: str = "") -> Iterator[Slot]:
        expected, given = _filled(expected), _filled(given)
        if expected is None and given is None:
            return
        kinds = {_kind(value) for value in (expected, given) if value is not None}
        if list in kinds:
            yield from self._lists(_as_list(expected), _as_list(given), field)
        elif kinds == {dict}:
            left, right = expected or {}, given or {}
            for key in {**left, **right}:
                path = f"{field}.{key}" if field else key
                yield from self.slots(left.get(key), right.get(key), path)
        elif dict in kinds:
            yield from self.slots(expected, None, field)
            yield from self.slots(None, given, field)
        else:
            both = expected is not None and given is not None
            yield Slot(field, expected, given, both and self.same(field, expected, given))

    def _lists(self, expected: list[Any], given: list[Any], field: str) -> Iterator[Slot]:
        pairs = self._best_pairs(expected, given, field)
        for index, item in enumerate(expected):
            partner = given[pairs[index]] if index in pairs else None
            yield from self._item(item, partner, field, f"record {index + 1}")
        for index in sorted(set(range(len(given))) - set(pairs.values())):
            yield from self._item(None, given[index], field, "an extra record")

    def _item(self, expected: Any, given: Any, field: str, place: str) -> Iterator[Slot]:
        is_record = isinstance(expected, dict) or isinstance(given, dict)
        for slot in self.slots(expected, given, field):
            yield replace(slot, place=place) if is_record else slot

    def _best_pairs(self, expected: list[Any], given: list[Any], field: str) -> dict[int, int]:
        if len(expected) * len(given) <= 1:
            return {0: 0} if expected and given else {}
        with off_the_clock():
            import numpy
            from scipy.optimize import linear_sum_assignment
        gains = numpy.array([self._gain(*pair, field) for pair in product(expected, given)])
        rows, columns = linear_sum_assignment(gains.reshape(len(expected), -1), maximize=True)
        return dict(zip(rows.tolist(), columns.tolist(), strict=True))

    def _gain(self, expected: Any, given: Any, field: str) -> float:
        """Right fields first. Among equals, fewest slots, so that order never changes a score."""
        return sum(
            self.weight(slot.field) * (1 if slot.right else 1e-7)
            for slot in self.slots(expected, given, field)
            if slot.expected is not None and slot.given is not None
        )


def _filled(value: Any) -> Any:
    """None for whatever says nothing: null, blank text, and containers of only those."""
    if isinstance(value, str):
        return value if value.strip() else None
    if isinstance(value, list):
        return [item for item in value if _filled(item) is not None] or None
    if isinstance(value, dict):
        return value if any(_filled(item) is not None for item in value.values()) else None
    return value


def _kind(value: Any) -> type:
    return type(value) if isinstance(value, list | dict) else object


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
