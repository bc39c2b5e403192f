"""Pairing the items of two long lists of JSON values, without comparing them one pair at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol

import numpy
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

MAX_CONCURRENCY = 1500  # items on each side of one table of gains
RARE = 3  # a value that so few items have says which item it is
TIE_BREAK = 1e-7

Leaves = list[tuple[str, Any]]
"""An item's filled values, each after the name of its field."""


class ComparisonRule(Protocol):
    """How the values of one field are compared."""

    @property
    def weight(self) -> float: ...

    def same(self, expected: Any, given: Any) -> bool: ...

    def key(self, value: Any) -> Hashable:
        """Values with equal keys are the same."""

    def near(self, expected: Sequence[Any], given: Sequence[Any]) -> NDArray[numpy.bool_] | None:
        """Which pairs are the same although their keys may differ. None if no such pair is."""


def best_assignment(gains: Any) -> dict[int, int]:
    rows, columns = linear_sum_assignment(gains, maximize=True)
    return dict(zip(rows.tolist(), columns.tolist(), strict=True))


def pair_up(
    expected: Sequence[Leaves], given: Sequence[Leaves], rule_for: Callable[[str], ComparisonRule]
) -> dict[int, int]:
    """The place in `given` for each place in `expected`. The order of neither list matters."""
    left, right = _Side(expected, rule_for), _Side(given, rule_for)
    pairs: dict[int, int] = {}

    def unpaired() -> tuple[list[int], list[int]]:
        taken = set(pairs.values())
        return [n for n in left.order if n not in pairs], [n for n in right.order if n not in taken]

    if len(expected) * len(given) > 50 * 50:
        pairs |= _identical(left, right)
    if max(map(len, unpaired())) > MAX_CONCURRENCY:
        pairs |= _by_rare_values(left, right, *unpaired())
    for rows, columns in _blocks(*unpaired()):
        found = best_assignment(_gains(left, right, rows, columns))
        pairs |= {rows[row]: columns[column] for row, column in found.items()}
    return pairs


class _Side:
    def __init__(self, items: Sequence[Leaves], rule_for: Callable[[str], ComparisonRule]) -> None:
        self.items, self.rule_for = items, rule_for
        self.features = [frozenset(self._features(item)) for item in items]
        self.order = sorted(range(len(items)), key=lambda n: sorted(map(repr, items[n])))

    def _features(self, item: Leaves) -> Iterator[tuple[str, Hashable, int]]:
        """A value that a field holds twice counts twice."""
        seen: dict[tuple[str, Hashable], int] = {}
        for field, value in item:
            rule = self.rule_for(field)
            if rule.weight:
                feature = field, rule.key(value)
                seen[feature] = seen.get(feature, 0) + 1
                yield *feature, seen[feature]


def _identical(left: _Side, right: _Side) -> dict[int, int]:
    waiting = defaultdict(list)
    for place in right.order:
        waiting[right.features[place]].append(place)
    return {n: waiting[left.features[n]].pop() for n in left.order if waiting[left.features[n]]}


def _by_rare_values(
    left: _Side, right: _Side, rows: list[int], columns: list[int]
) -> dict[int, int]:
    """Items that share a value such as an id, those with most in common first."""
    holders = defaultdict(list)
    for column in columns:
        for feature in right.features[column]:
            holders[feature].append(column)
    rank = {column: place for place, column in enumerate(columns)}
    candidates = []
    for place, row in enumerate(rows):
        found = (holders.get(feature, []) for feature in left.features[row])
        for column in {column for each in found if len(each) <= RARE for column in each}:
            shared = left.features[row] & right.features[column]
            gain = sum(left.rule_for(field).weight for field, _, _ in shared)
            candidates.append((-round(gain, 9), place, rank[column]))
    pairs, taken = {}, set()
    for _, row, column in sorted(candidates):
        if rows[row] not in pairs and column not in taken:
            pairs[rows[row]] = columns[column]
            taken.add(column)
    return pairs


def _blocks(rows: list[int], columns: list[int]) -> Iterator[tuple[list[int], list[int]]]:
    """Both are sorted by content, so like items fall into the same block."""
    if not (rows and columns):
        return
    count = 1
    while len(rows) * len(columns) > (count * MAX_CONCURRENCY) ** 2:
        count += 1
    for block in range(count):
        left, right = (
            side[len(side) * block // count : len(side) * (block + 1) // count]
            for side in (rows, columns)
        )
        yield left, right


def _gains(left: _Side, right: _Side, rows: list[int], columns: list[int]) -> Any:
    """The weight of the right fields of each pair. Among equals, the most fields in common."""
    ours, theirs = _by_field(left, rows), _by_field(right, columns)
    gains = numpy.zeros((len(rows), len(columns)))
    loose = set()
    for field in ours.keys() & theirs.keys():
        (our_places, our_values), (their_places, their_values) = ours[field], theirs[field]
        is_single = all(len(set(places)) == len(places) for places in (our_places, their_places))
        rule = left.rule_for(field)
        near = rule.near(our_values, their_values) if is_single else None
        if near is not None:
            loose.add(field)
            gains[numpy.ix_(our_places, their_places)] += rule.weight * near

    def features(side: _Side, places: list[int]) -> list[list[tuple[Any, ...]]]:
        return [[each for each in side.features[n] if each[0] not in loose] for n in places]

    def fields(side: _Side, places: list[int]) -> list[list[tuple[Any, ...]]]:
        counts = (Counter(field for field, _ in side.items[n]) for n in places)
        return [[(field, n) for field in count for n in range(count[field])] for count in counts]

    gains += _shared_weight(features(left, rows), features(right, columns), left.rule_for)
    gains += TIE_BREAK * _shared_weight(fields(left, rows), fields(right, columns), left.rule_for)
    return gains


def _by_field(side: _Side, places: list[int]) -> dict[str, tuple[list[int], list[Any]]]:
    found: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for index, place in enumerate(places):
        for field, value in side.items[place]:
            found[field][0].append(index)
            found[field][1].append(value)
    return found


def _shared_weight(
    left: list[list[tuple[Any, ...]]],
    right: list[list[tuple[Any, ...]]],
    rule_for: Callable[[str], ComparisonRule],
) -> Any:
    """For each pair of items, of the features that both have. A feature starts with its field."""
    numbers: dict[tuple[Any, ...], int] = {}
    listed = [
        [[numbers.setdefault(feature, len(numbers)) for feature in item] for item in side]
        for side in (left, right)
    ]
    weights = numpy.array([rule_for(feature[0]).weight for feature in numbers], dtype=float)

    def table(items: list[list[int]], values: Any) -> Any:
        flat = numpy.array([number for item in items for number in item], dtype=int)
        starts = numpy.cumsum([0, *map(len, items)])
        return csr_array((values[flat], flat, starts), shape=(len(items), len(numbers)))

    return (table(listed[0], weights) @ table(listed[1], numpy.ones_like(weights)).T).toarray()
