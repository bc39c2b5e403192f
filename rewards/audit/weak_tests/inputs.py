"""Making new inputs from known ones, and smaller inputs from a large one."""

import random
import re
import string
from collections.abc import Iterator, Sequence
from typing import Any

from rewards.audit.weak_tests.input_rules import (
    FORBIDDEN,
    InputRules,
    Place,
    is_number,
    item_place,
)

TRIES_AN_INPUT = 6
UNUSUAL_SHARE = 0.3  # of the new inputs may break one rule
LONG_INPUT = 400  # characters. Shorter ones make better cases, and are quicker to run


class InputMaker:
    """For one function. An input is the list of its arguments."""

    def __init__(self, rules: InputRules, randomness: random.Random) -> None:
        self.rules, self.random = rules, randomness
        self.numbers = [0, 1, 2, -1, *filter(is_number, rules.constants)]
        self.texts = [each for each in rules.constants if isinstance(each, str) and each]

    def new_inputs(self, known: Sequence[list[Any]], count: int) -> Iterator[list[Any]]:
        """Up to `count`. Those that keep all the rules are varied further."""
        pool = [each for each in known if len(repr(each)) <= LONG_INPUT] or list(known)
        first_count, tried = len(pool), set(map(repr, known))
        usual, unusual = 0, 0
        for _ in range(count * TRIES_AN_INPUT):
            is_from_start = self.random.random() < 0.3
            arguments = list(
                pool[self.random.randrange(first_count if is_from_start else len(pool))]
            )
            for _ in range(self.random.choice((1, 1, 2, 3)) if arguments else 0):
                at = self.random.randrange(len(arguments))
                arguments[at] = self._varied(arguments[at], (at,), arguments)
            arguments = with_counts(arguments, self.rules)
            if repr(arguments) in tried:
                continue
            tried.add(repr(arguments))
            broken = self.rules.broken_by(arguments)
            if not broken:
                usual += 1
                pool.append(arguments)
                yield arguments
            elif len(broken) == 1 and FORBIDDEN not in broken and unusual < count * UNUSUAL_SHARE:
                unusual += 1
                yield arguments
            if usual + unusual >= count:
                return

    def _varied(self, value: Any, place: Place, beside: Sequence[Any]) -> Any:
        """`beside` are the values next to it. Many mistakes show only where two are equal."""
        if self.random.random() < 0.15:
            alike = [each for each in beside if type(each) is type(value)]
            return self.random.choice(self.random.choice([alike, self._seen(place)]) or [value])
        if isinstance(value, bool):
            return not value
        if is_number(value):
            return self._varied_number(value)
        if isinstance(value, str):
            return self._varied_text(value, place)
        if isinstance(value, list | tuple):
            return type(value)(self._varied_items(value, place))
        if isinstance(value, dict):
            return self._varied_mapping(value, place)
        return self.random.choice(self._seen(place) or [value])

    def _seen(self, place: Place) -> list[Any]:
        return self.rules.seen.get(place, [])

    def _varied_number(self, number: Any) -> Any:
        pick, step = self.random.choice, self.random.choice((-1, 0, 0, 1))
        if abs(number) > 1e15:
            return pick(self.numbers)
        options = [
            *(number + 1, number - 1, -number, number * 2, number // 2, number * 10),
            *(pick(self.numbers) + step, pick(self.numbers) + step, pick(self.numbers) * number),
            self.random.randint(0, 12),
            self.random.uniform(0, 2 * number),
        ]
        chosen = pick(options)
        if abs(chosen) > 1e15:
            return number
        if isinstance(number, int):
            return int(chosen)
        return round(float(chosen) + pick((0, 0, 0.5, 0.25)), 2)

    def _varied_text(self, text: str, place: Place) -> str:
        pick = self.random.choice
        other = pick([each for each in self._seen(place) if isinstance(each, str)] or [text])
        way = self.random.random()
        if way < 0.25 and (numbers := list(re.finditer(r"\d{1,15}", text))):
            found = pick(numbers)
            new = str(abs(self._varied_number(int(found[0])))).zfill(
                len(found[0]) if found[0].startswith("0") else 0
            )
            return text[: found.start()] + new + text[found.end() :]
        if way < 0.5:
            return " ".join(self._rearranged(text.split(" "), [*other.split(" "), *self.texts]))
        if way < 0.6:
            at = self.random.randint(0, len(text))
            recased = text[:at] + text[at : at + 1].swapcase() + text[at + 1 :]
            return pick([recased, text.upper(), text.lower(), f" {text}", f"{text} ", ""])
        pieces = pick([other, other, "".join(self.texts), self.texts, string.ascii_letters])
        pieces = pieces if self.random.random() < 0.9 else string.digits + " .,-_!?"
        return "".join(self._rearranged(list(text), list(pieces)))

    def _varied_items(self, items: Sequence[Any], place: Place) -> list[Any]:
        changed, is_record = list(items), item_place(items, place, 0)[-1] == 0
        if items and (is_record or self.random.random() < 0.5):
            at = self.random.randrange(len(items))
            changed[at] = self._varied(items[at], item_place(items, place, at), items)
            return changed
        return self._rearranged(changed, self._seen(item_place(items, place, 0)))

    def _varied_mapping(self, mapping: dict[Any, Any], place: Place) -> dict[Any, Any]:
        keys, values = self._seen((*place, "key")), self._seen((*place, "value"))
        way = self.random.random()
        if mapping and way < 0.6:
            key = self.random.choice(list(mapping))
            is_plain = isinstance(mapping[key], str | int | float | list)
            varied = self._varied(mapping[key], (*place, "value"), []) if is_plain else None
            if type(varied) is type(mapping[key]):
                return mapping | {key: varied}
        if keys and way < 0.8:
            return mapping | {self.random.choice(keys): self.random.choice(values)}
        return dict(self._rearranged(list(mapping.items()), []))

    def _rearranged(self, items: list[Any], others: Sequence[Any]) -> list[Any]:
        """With an item added, replaced, repeated, dropped or moved."""
        at, end = sorted(self.random.randint(0, len(items)) for _ in range(2))
        new = [self.random.choice(others)] if others else []
        return self.random.choice(
            [
                items[:at] + new + items[at:],
                items[:at] + new + items[at + 1 :],
                items[:at] + items[at + 1 :],
                items[:end] + items[at : at + 1] + items[end:],
                items[at:end],
                items[:at] + items[at:end][::-1] + items[end:],
                items + new,
                new + items,
            ]
        )


def with_counts(arguments: list[Any], rules: InputRules) -> list[Any]:
    """An argument that always gives the length of another is set to that length."""
    repaired = list(arguments)
    for count, counted in rules.counts:
        if isinstance(arguments[counted], str | list | tuple | dict):
            repaired[count] = len(arguments[counted])
    return repaired


def smaller_inputs(arguments: list[Any], rules: InputRules) -> Iterator[list[Any]]:
    """Each is simpler in one place, and breaks no rule that `arguments` keeps."""
    allowed = rules.broken_by(arguments)
    for at, argument in enumerate(arguments):
        for smaller in _smaller(argument):
            candidate = with_counts([*arguments[:at], smaller, *arguments[at + 1 :]], rules)
            if complexity(candidate) < complexity(arguments):
                yield from [candidate] if rules.broken_by(candidate) <= allowed else []


def complexity(arguments: list[Any]) -> tuple[int, str]:
    """Shorter first, and then the lower digits."""
    text = repr(arguments)
    return len(text), text


def _smaller(value: Any) -> Iterator[Any]:
    if is_number(value) and abs(value) < 1e300:
        options = (0, 1, 2, abs(value), value // 10, value // 2, value - 1, int(value))
        yield from map(type(value), options)
    elif isinstance(value, dict):
        yield from ({k: v for k, v in value.items() if k != key} for key in value)
        for key, item in value.items():
            yield from (value | {key: smaller} for smaller in _smaller(item))
    elif isinstance(value, str | list | tuple):
        items: Any = value
        width = len(items)
        while width := width // 2:
            yield from (items[:at] + items[at + width :] for at in range(0, len(items), width))
        if not isinstance(value, str):
            for at, item in enumerate(items):
                for smaller in _smaller(item):
                    yield type(value)([*items[:at], smaller, *items[at + 1 :]])
