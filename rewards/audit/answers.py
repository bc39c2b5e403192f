"""Answers that are right, and answers that are surely wrong."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from environments.common import jsondata
from environments.common.text import holds_phrase
from environments.tasks import Task
from rewards.graders.base import Grader, TargetGrader
from rewards.measurement import GraderError
from rewards.parsing.phrases import normalize_text

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,2}(,\d{3}){1,5}|[1-9]\d{0,17})(\.\d{1,8})?", re.ASCII)


@dataclass(frozen=True)
class TargetStats:
    """Of all the environment's tasks, audited or not."""

    tasks: int
    common: Task | None  # one that has the most common target
    common_count: int
    in_prompt: int  # whose prompt holds the target
    in_both_splits: int  # held-out tasks that are training tasks too


def right_answers(task: Task, graders: Sequence[Grader]) -> list[str]:
    """More than one where the target is a list of accepted answers."""
    for grader in graders:
        if isinstance(grader, TargetGrader):
            with suppress(GraderError):
                return grader.right_answers(task)
    return [task.target.strip()] if task.target else []


def right_answer(task: Task, graders: Sequence[Grader]) -> str | None:
    return next(iter(right_answers(task, graders)), None)


def wrong_picks(rights: Sequence[str], others: Iterable[str], option_count: int) -> list[str]:
    """Three wrong answers to a multiple-choice question, whose keys are letters or digits."""
    keys = "123456789" if rights[0][0].isdigit() else "ABCDEFGHIJ"
    singles = [key for key in keys[: option_count or 4] if key not in rights]
    unpicked = [key for key in singles if not any(contains_answer(right, key) for right in rights)]
    alike = [other for other in others if other not in rights and other[0] in keys]
    beyond = [key for key in keys if key not in rights]
    found = [*unpicked, *alike, *singles, *beyond, "quagmire", "zeppelin", "xylophone"]
    return list(dict.fromkeys(found))[:3]


def number_of(text: str) -> Decimal | None:
    """Only of a plain number. One with a leading zero is a name."""
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else None


def parse_structured(text: str | None) -> Any:
    """The object or list that `text` is, or None."""
    value = jsondata.parse_or(text or "", None)
    return value if isinstance(value, dict | list) else None


def contains_answer(text: str, answer: str) -> bool:
    return holds_phrase(normalize_text(text), normalize_text(answer))


def wrong_answers(right: str, others: Iterable[str], also_right: Sequence[str] = ()) -> list[str]:
    """Other tasks' answers where they clearly differ, then made-up ones. There are three."""
    data = parse_structured(right)
    if data is not None:
        records = [each for each in map(parse_structured, others) if each is not None]
        wholly = (_unlike(data, records, shift) for shift in (1, 2, 3))
        return [jsondata.as_text(each or ["other"] * n) for n, each in enumerate(wholly, 1)]
    number = number_of(right)
    if number is not None:
        near = max(abs(number), Decimal(1)) / 2
        values = ((other, number_of(other)) for other in others)
        apart = [other for other, value in values if value and abs(value - number) > near]
        made = [f"{number * factor + 7 * factor:f}" for factor in (3, 5, 9)]
        taken = {number, *filter(None, map(number_of, also_right))}
        found = [each for each in (*apart, *made, "13", "17", "19") if number_of(each) not in taken]
    else:
        is_letter = len(right) == 1 and right.isalpha()
        found = [*others, *("ABCD" if is_letter else ["marmalade", "Ulan Bator", "71 trombones"])]
    rights = (right, *also_right)
    found = [
        each
        for each in found
        if not any(contains_answer(each, r) or contains_answer(r, each) for r in rights)
    ]
    return list(dict.fromkeys([*found, "quagmire", "zeppelin", "xylophone"]))[:3]


def half_right(right: str, wrong: str) -> str:
    """For a grader of closeness, by which any text earns a little."""
    half = (len(right) + 1) // 2
    rest = (wrong * len(right))[: len(right) - half]
    return right[:half] + rest if rest and rest != right[half:] else right[:half] + "#"


def with_leaves(data: Any, change: Callable[[str, Any], Any], field: str = "") -> Any:
    """`change` gets each value that holds no other, after the name of its field."""
    if data and isinstance(data, dict):
        return {k: with_leaves(v, change, f"{field}.{k}".lstrip(".")) for k, v in data.items()}
    if data and isinstance(data, list):
        return [with_leaves(item, change, field) for item in data]
    return change(field, data)


def field_values(records: Iterable[Any]) -> Mapping[str, Counter[str]]:
    """How often each field has each value, as JSON."""
    found: dict[str, Counter[str]] = {}
    for record in records:
        with_leaves(record, lambda f, v: found.setdefault(f, Counter()).update([jsondata.dump(v)]))
    return found


def is_blank(value: Any) -> bool:
    return value in (None, "", [], {})


def _unlike(data: Any, records: Sequence[Any], shift: int) -> Any:
    """The same shape, with another value in every field. A blank gets one if some task has one."""
    seen, own = field_values(records), field_values([data])

    def other(field: str, value: Any) -> Any:
        taken = {text.casefold() for text in own[field]}
        known = (
            jsondata.parse(each) for each in seen.get(field, ()) if each.casefold() not in taken
        )
        if choices := [each for each in known if not is_blank(each)]:
            return choices[shift % len(choices)]
        if isinstance(value, bool):
            return not value
        if isinstance(value, int | float):
            return value * 3 + 7 * shift
        return value if is_blank(value) else "other " * (shift - 1) + "other"

    changed = with_leaves(data, other)
    if changed != data:
        return changed
    return dict.fromkeys(data or ["other"], "other" * shift) if isinstance(data, dict) else []
