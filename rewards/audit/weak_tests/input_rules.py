"""Guessing which inputs are valid for a task, from what all of its known inputs have in common."""

import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, permutations
from typing import Any

Place = tuple[Any, ...]
"""An argument's position, and then the way into it. All items of a list share one place."""
Rule = Callable[[Any], bool]
ITEM = "*"
FORBIDDEN = "forbidden"  # in place of a rule's name, where no input may break it

_STATED = {  # rules that are certain if the prompt has such words
    "positive": r"(?<!non-)positive|natural|\b[1-9]\d* *(?:<=?|≤)|(?:>=|≥) *[1-9]|> *0",
    "not negative": r"positive|non-? ?negative|natural|\b\d+ *(?:<=?|≤) *[a-z]|(?:>=?|≥) *\d",
    "above one": r"\b2 *(?:<=|≤)|\b1 *< *[a-z]|(?:>=|≥) *2|> *1\b|greater than (?:1|one)\b",
    "not empty": r"non-? ?empty|not (?:be )?empty|never (?:be )?empty|at least|\b[1-9] *(?:<=|≤)",
    "two or more": r"at least (?:two|three|[2-9])|\b[2-9] *(?:<=|≤)",
    "sorted": r"\b(?:given|takes?|receives?) (?:\w+ ){0,2}sorted|(?:is|are|already) sorted",
    "distinct": r"\b(?:of|are|all) (?:distinct|unique)|no duplicates",
    "known characters": r"\bonly\b|consist",
    "known range": r"(?:<=?|≤) *\d|at most|(?:less|smaller) than|between",
}
_WAIVED = {  # rules that are chance if the prompt has such words, and does not state them
    "not negative": r"negative",
    "positive": r"negative|\bzero\b",
    "above one": r"negative|\bzero\b",
    "not empty": r"empty",
    "two or more": r"empty",
    "known length": r"empty",
    "distinct": r"duplicate|repeated",
}
_CHARACTER_CLASSES = (string.ascii_lowercase, string.ascii_uppercase, string.digits)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def parts_of(value: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    """The value, and all that lies in it."""
    yield place, value
    if isinstance(value, dict):
        for key, item in value.items():
            yield from parts_of(key, (*place, "key"))
            yield from parts_of(item, (*place, "value"))
    elif isinstance(value, list | tuple):
        for at, item in enumerate(value):
            yield from parts_of(item, item_place(value, place, at))


def item_place(owner: Sequence[Any], place: Place, at: int) -> Place:
    """The fields of a short tuple each have a meaning of their own."""
    return (*place, at if isinstance(owner, tuple) and len(owner) <= 3 else ITEM)


def size_of(value: Any) -> float | None:
    """What may be compared between arguments: a number, or a length."""
    if is_number(value):
        return float(min(max(value, -1e300), 1e300))
    return len(value) if isinstance(value, str | list | tuple | dict) else None


class InputRules:
    """For one function. An input is the list of its arguments."""

    def __init__(self, known: Sequence[list[Any]], constants: Sequence[Any], prompt: str) -> None:
        """`constants` are those of the reference."""
        self.constants = constants
        self.seen: dict[Place, list[Any]] = defaultdict(list)
        for arguments in known:
            for place, value in self._parts(arguments):
                self.seen[place].append(value)
        self._stated = {name for name, words in _STATED.items() if re.search(words, prompt, re.I)}
        self._waived = {name for name, words in _WAIVED.items() if re.search(words, prompt, re.I)}
        self._rules: dict[tuple[Place, type], dict[str, Rule]] = {}
        for place, values in self.seen.items():
            for kind in set(map(type, values)):
                own = [value for value in values if type(value) is kind]
                self._rules[place, kind] = _holding(self._candidates(own), own)
        self._relations = _holding(_relations(len(known[0])), known)
        self.counts = [  # an argument that gives the length of another, with that other
            (one, other)
            for one, other in permutations(range(len(known[0])), 2)
            if f"{one} = {other}" in self._relations
            and all(type(each[one]) is int and not is_number(each[other]) for each in known)
        ]

    def broken_by(self, arguments: list[Any]) -> set[str]:
        """The names of the rules that it breaks, with FORBIDDEN for one that is certain."""
        broken = {name for name, holds in self._relations.items() if not holds(arguments)}
        if any(" = " in name for name in broken) and self.counts:
            return {FORBIDDEN}
        broken = {"relation"} if broken else set()
        for place, value in self._parts(arguments):
            rules = self._rules.get((place, type(value)))
            if rules is None:
                return {FORBIDDEN}
            broken |= {name for name, holds in rules.items() if not holds(value)}
        if broken & self._stated or any(name.startswith(FORBIDDEN) for name in broken):
            return {FORBIDDEN}
        implied = {narrower for wider, narrower in _IMPLIED if wider in broken}
        return broken - implied - self._waived

    def _parts(self, arguments: list[Any]) -> Iterator[tuple[Place, Any]]:
        for at, argument in enumerate(arguments):
            yield from parts_of(argument, (at,))

    def _candidates(self, values: list[Any]) -> dict[str, Rule]:
        if is_number(values[0]):
            return _number_rules(values, list(filter(is_number, self.constants)))
        if isinstance(values[0], str):
            named = [each for each in self.constants if isinstance(each, str)]
            return _length_rules(values) | _text_rules(values, named)
        if isinstance(values[0], list | tuple):
            return _length_rules(values) | _LIST_RULES
        if isinstance(values[0], dict):
            keys = set(values[0])
            return _length_rules(values) | {f"{FORBIDDEN} keys": lambda each: set(each) == keys}
        return {}


_IMPLIED = [  # to break the first is to break the second, and that counts once
    ("positive", "above one"),
    ("not negative", "positive"),
    ("distinct", "permutation"),
    ("not empty", "two or more"),
    ("not empty", "known length"),
    ("two or more", "known length"),
    ("known characters", "known form"),
    ("known characters", "known words"),
]


def _holding(rules: dict[str, Rule], values: Sequence[Any]) -> dict[str, Rule]:
    return {name: rule for name, rule in rules.items() if all(map(rule, values))}


def _relations(count: int) -> dict[str, Rule]:
    def compare(one: int, other: int, holds: Callable[[float, float], bool]) -> Rule:
        def rule(arguments: list[Any]) -> bool:
            first, second = size_of(arguments[one]), size_of(arguments[other])
            return first is not None and second is not None and holds(first, second)

        return rule

    comparisons: dict[str, Callable[[float, float], bool]] = {
        "=": lambda first, second: first == second,
        "<=": lambda first, second: first <= second,
        "is one below": lambda first, second: first + 1 == second,
    }
    return {
        f"{one} {name} {other}": compare(one, other, holds)
        for one, other in permutations(range(min(count, 8)), 2)
        for name, holds in comparisons.items()
    }


def _number_rules(values: list[Any], constants: list[Any]) -> dict[str, Rule]:
    largest = max(map(abs, [*values, *constants]))
    if isinstance(values[0], int):
        largest = max(10, largest + 1)
    rules: dict[str, Rule] = {
        "not negative": lambda number: number >= 0,
        "positive": lambda number: number > 0,
        "known range": lambda number: abs(number) <= largest,
        f"{FORBIDDEN} size": lambda number: abs(number) <= 10 * largest,
    }
    if len(set(values)) >= 5:
        rules["above one"] = lambda number: number > 1
    if len(values) >= 6:
        rules[f"{FORBIDDEN} above one"] = lambda number: 0 <= number <= 1
    if len(set(values)) >= 6:
        rules["even"] = lambda number: number % 2 == 0
    return rules


def _length_rules(values: list[Any]) -> dict[str, Rule]:
    lengths = set(map(len, values))
    longest = max(lengths)
    rules: dict[str, Rule] = {
        "not empty": lambda each: len(each) > 0,
        f"{FORBIDDEN} length": lambda each: len(each) <= 2 * longest + 4,
    }
    if len(values) >= 5:
        rules["two or more"] = lambda each: len(each) > 1
    if len(lengths) == 1 and len(values) >= 4:
        rules["known length"] = lambda each: len(each) == longest
    return rules


def _text_rules(values: list[str], named: list[str]) -> dict[str, Rule]:
    characters = set("".join(values))
    for members in map(set, _CHARACTER_CLASSES):
        if len(characters & members) >= 5:
            characters |= members
    rules: dict[str, Rule] = {
        "known characters": lambda text: set(text) <= characters,
        "trimmed": lambda text: text == text.strip(),
        "single spaces": lambda text: "  " not in text,
        f"{FORBIDDEN} brackets": _is_balanced,
        f"{FORBIDDEN} zeros": lambda text: not re.search(r"(?<![\d.])0\d", text),
    }
    rules[f"{FORBIDDEN} number"] = lambda text: bool(re.fullmatch(r"-?\d+([.,]\d+)?", text))
    if re.search(r"(?<![\d.])[1-9]", " ".join(values)):
        rules["no zero"] = lambda text: not re.search(r"(?<![\d.])0", text)
    forms = set(map(_form, values))
    if 3 * len(forms) <= len(set(values)):
        rules["known form"] = lambda text: _form(text) in forms
    words = [word for text in values for word in text.split()]
    vocabulary = {*words, *named}
    if words and (2 * len(set(words)) <= len(words) or set(words) <= set(named)):
        rules["known words"] = lambda text: set(text.split()) <= vocabulary
    return rules


def _form(text: str) -> str:
    """Such as 9/9 for a fraction."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text))


def _is_balanced(text: str) -> bool:
    depth = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return False
    return depth == 0


def _is_sorted(items: Sequence[Any]) -> bool:
    is_comparable = all(map(is_number, items)) or all(isinstance(each, str) for each in items)
    return is_comparable and all(first <= second for first, second in pairwise(items))


def _row_lengths(items: Sequence[Any]) -> set[int]:
    return {len(row) for row in items if isinstance(row, list | tuple)}


def _is_permutation(items: Sequence[Any]) -> bool:
    """Of the numbers from 0 or from 1 on."""
    if not all(map(is_number, items)):
        return False
    return any(sorted(items) == list(range(start, start + len(items))) for start in (0, 1))


_LIST_RULES: dict[str, Rule] = {
    "sorted": _is_sorted,
    "distinct": lambda items: len(set(map(repr, items))) == len(items),
    f"{FORBIDDEN} ragged": lambda items: len(_row_lengths(items)) <= 1,
    "square": lambda items: _row_lengths(items) <= {len(items)},
    "permutation": _is_permutation,
}
