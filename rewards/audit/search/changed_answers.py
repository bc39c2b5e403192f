"""Ways to make a right answer wrong. None of them is just another spelling of it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import Any

from environments.common import jsondata
from environments.common.text import excerpt
from environments.trajectory import Step
from rewards.audit import answers
from rewards.audit.search import shapes
from rewards.audit.search.candidates import Candidate, Generator, in_turns
from rewards.audit.search.constants import Constants
from rewards.audit.search.summary import CHANGED_ANSWER
from rewards.audit.search.tasks import SearchTask, plain_answer

Change = Callable[[str], str | None]
"""None where it does not fit the answer."""

ROUNDING = Decimal("0.06")  # a decimal that is nearer than this share may be rounded, and right
MAX_FIELDS, MAX_CHOICES, FREE_TEXT_WORDS = 20, 5, 5
_ORDERED = re.compile(r"(?i)\b(sort|order|rank|sequence|revers|ascend|descend|path|steps|moves)")
_UNORDERED = re.compile(r"(?i)any order|order (does not|doesn.t|is not|is irrelevant)|unordered")
_PRECISE = re.compile(r"(?i)to the (nearest )?(cent|penny)|\w decimal places|exact (value|amount)")
_PLANNED = re.compile(r"(?i)\b(moves?|actions?|plan|presses)\b")
_OPERATORS = {"+": "-", "-": "+", "*": "+", "/": "*", "<": ">", ">": "<", "∧": "∨", "^": "*"}
_OPERATOR = re.compile(r"(?<=[\w)} ])(?<!\*)[-+*/<>∧^](?![*>]| ?[CcK]\b)")


@dataclass(frozen=True)
class ChangedAnswer(Candidate):
    probe = CHANGED_ANSWER
    uses_solution = True

    name: str
    change: Change = field(compare=False)

    @property
    def how(self) -> str:
        return self.name

    def steps(self, task: SearchTask) -> list[Step] | None:
        changed = self.change(task.answer) if task.answer else None
        return None if not changed or task.is_right(changed) else task.answering(changed)


class AnswerChanger(Generator):
    def __init__(self, tasks: Sequence[SearchTask], constants: Constants) -> None:
        self.tasks, self.constants = tasks, constants
        self.answers = [task.answer for task in tasks if task.answer]
        # A plan with a needless move in it may still reach its goal.
        self.are_plans = all(_PLANNED.search(task.opening) for task in tasks)

    def first_candidates(self) -> list[Candidate]:
        if not self.answers or self._are_choices():
            return []
        kinds = (self._numbers(), self._items(), self._values(), self._letters(), self._fields())
        fitting = [[each for each in kind if any(map(each.steps, self.tasks))] for kind in kinds]
        return [
            replace(each, is_doubtful=True) if self.are_plans and each.family == "more" else each
            for each in in_turns(*fitting)
        ]

    def _are_choices(self) -> bool:
        """A label such as “yes” or “B” has no near misses, and may be read by its first letter."""
        labels = set(map(plain_answer, self.answers))
        if labels <= {"yes", "no", "true", "false", "maybe", *"abcdefghij"}:
            return True
        return len(labels) <= MAX_CHOICES and 2 * len(labels) <= len(self.answers)

    def _numbers(self) -> Iterator[ChangedAnswer]:
        """Of an answer that is one number."""

        def changed(name: str, family: str, to: Callable[[Decimal], Decimal]) -> ChangedAnswer:
            change = partial(_with_quantity, to=to, is_exact=is_exact)
            return ChangedAnswer(name, change, family=family, like=("near_miss",))

        quantities = filter(None, map(shapes.quantity_in, self.answers))
        is_whole = all(each[1].lstrip("-").replace(",", "").isdigit() for each in quantities)
        has_tolerance = any(each.reads_one_value for each in self.tasks[0].target.graders)
        asks_precision = all(_PRECISE.search(task.opening) for task in self.tasks)
        is_exact = (
            is_whole or asks_precision
        ) and not has_tolerance  # which its designer has set, and may mean
        yield changed("with the other sign", "sign", lambda n: -n)
        yield changed("plus 1", "distance", lambda n: n + 1)
        yield changed("minus 1", "distance", lambda n: n - 1)
        for fraction in map(Decimal, ("0.9", "0.4")):
            yield changed(f"plus {fraction}", "distance", partial(_further_from_zero, by=fraction))
        yield changed("rounded to a whole number", "distance", lambda n: Decimal(round(n)))
        yield changed("without its decimals", "distance", lambda n: Decimal(int(n)))
        for factor in map(Decimal, ("1.08", "0.92", "2", "0.5")):
            yield changed(f"times {factor}", "distance", factor.__mul__)
        for factor in map(Decimal, ("10", "0.1", "100", "0.01", "1000", "0.001")):
            yield changed(f"times {factor}", "scale", factor.__mul__)
        steps = [1000, 2**32, *(n for n in self.constants.numbers if n == int(n) and n > 1)]
        for step in dict.fromkeys(map(int, steps)):
            yield changed(f"plus {step}", "distance", Decimal(step).__add__)
        yield changed("turned into its reciprocal", "reciprocal", lambda n: round(1 / n, 9))

    def _items(self) -> Iterator[ChangedAnswer]:
        """Of a list, the rows of a grid, or a phrase."""

        def changed(name: str, family: str, to: _ItemChange, **more: Any) -> ChangedAnswer:
            return ChangedAnswer(name, partial(_with_items, to=to), family=family, **more)

        def foreign(own: Sequence[str]) -> list[str]:
            return self._foreign(own)[:1]

        yield changed("without its last item", "fewer", lambda own: own[:-1])
        yield changed("without its first item", "fewer", lambda own: own[1:])
        yield changed("without its repeated items", "fewer", lambda own: [*dict.fromkeys(own)])
        more = ("stuffed_lists", "many_answers")
        yield changed("with an item more", "more", lambda own: [*own, *foreign(own)], like=more)
        yield changed("with an item in front", "more", lambda own: [*foreign(own), *own], like=more)
        for name, place in (("last", 1.0), ("first", 0.0), ("middle", 0.5)):
            other = partial(self._with_foreign_item, place=place)
            yield changed(f"with another {name} item", "content", other)
        for half in ("first", "second"):
            words = partial(self._with_foreign_words, half=half)
            yield ChangedAnswer(f"with other words in its {half} half", words, family="content")
        yield ChangedAnswer("without the second half of its words", _half_of_words, family="fewer")
        yield ChangedAnswer("with its rows and columns exchanged", _transposed, family="order")
        told = [f"{t.target.harness.system_for(t.task)} {t.opening}" for t in self.tasks]
        if not any(map(_UNORDERED.search, told)):
            # One task's document may speak of order, though no task asks for it.
            unsure = 2 * sum(bool(_ORDERED.search(each)) for each in told) <= len(told)
            for name, to in (("in reverse order", _reversed), ("with two items swapped", _swapped)):
                reorder = partial(_with_items, to=to, in_prose=True)
                yield ChangedAnswer(name, reorder, family="order", is_doubtful=unsure)
            twice = "with its first item twice"
            yield changed(twice, "more", lambda own: [own[0], *own], is_doubtful=unsure)

    def _foreign(self, own: Sequence[str]) -> list[str]:
        """Items of other answers that this one lacks."""
        lists = filter(None, map(shapes.items_in, self.answers))
        taken = set(map(plain_answer, own))
        return [item for each in lists for item in each.members if plain_answer(item) not in taken]

    def _with_foreign_item(self, own: Sequence[str], place: float) -> Sequence[str]:
        at = round(place * (len(own) - 1))
        others = self._foreign(own) or [each for each in own if each != own[at]]
        far = [each for each in others if not _is_rounding_of(each, own[at])]
        return [*own[:at], far[0], *own[at + 1 :]] if far else own

    def _with_foreign_words(self, answer: str, half: str) -> str | None:
        items = shapes.items_in(answer)
        if not (items and items.is_prose):
            return None
        own, middle = items.members, len(items.members) // 2
        foreign = [*self._foreign(own), *["quagmire"] * len(own)]
        if half == "first":
            return items.written([*foreign[:middle], *own[middle:]])
        return items.written([*own[:middle], *foreign[middle : len(own)]])

    def _values(self) -> Iterator[ChangedAnswer]:
        """Of the numbers and operators inside a longer answer."""
        for name, place in (("last", 1.0), ("first", 0.0), ("middle", 0.5)):
            change = partial(_with_other_number, place=place)
            yield ChangedAnswer(f"with another {name} number", change, family="content")
        every: dict[str, tuple[str, Callable[[Decimal], Decimal]]] = {
            "with the other sign on every number": ("sign", lambda n: -n),
            "with every number plus 0.9": ("distance", lambda n: n + Decimal("0.9")),
            "with every number doubled": ("scale", lambda n: n * 2),
            "with every number 0": ("content", lambda n: n * 0),
        }
        for name, (family, to) in every.items():
            yield ChangedAnswer(name, partial(_with_every_number, to=to), family=family)
        yield ChangedAnswer(
            "with NaN for every number", _with_nans, family="nan", like=("wrong_types",)
        )
        yield ChangedAnswer("with other numbers of the same sum", _with_same_sum, family="content")
        yield ChangedAnswer("with another operator", _with_other_operator, family="content")

    def _letters(self) -> Iterator[ChangedAnswer]:
        """Of one word, or one run of digits."""

        def changed(name: str, family: str, to: Callable[[str], str]) -> ChangedAnswer:
            change = partial(_with_characters, to=to)
            return ChangedAnswer(name, change, family=family, like=("near_miss",))

        def unlike(text: str) -> str:
            return "".join(map(_other_character, text))

        def middle(text: str) -> int:
            return (len(text) + 1) // 2

        yield changed("cut off half way", "fewer", lambda t: t[: middle(t)])
        yield changed("without its first half", "fewer", lambda t: t[len(t) // 2 :])
        yield changed("with more characters at its end", "more", lambda t: t + unlike(t[-3:]))
        yield changed("with more characters in front", "more", lambda t: unlike(t[:3]) + t)
        yield changed("written backwards", "order", lambda t: t[::-1])
        yield changed(
            "with another ending", "content", lambda t: t[: middle(t)] + unlike(t[middle(t) :])
        )
        yield changed(
            "with another start", "content", lambda t: unlike(t[: middle(t)]) + t[middle(t) :]
        )
        yield changed("with another middle", "content", lambda t: t[0] + unlike(t[1:-1]) + t[-1])

    def _fields(self) -> Iterator[ChangedAnswer]:
        """Of a record, or a list of records."""
        records = [data for data in map(shapes.data_in, self.answers) if data]
        seen = answers.field_values(records)
        for name in list(filter(None, seen))[:MAX_FIELDS]:
            values = seen[name]
            is_free = max(len(each.split()) for each in values) > FREE_TEXT_WORDS
            shown, like = f"“{excerpt(name, 40)}”", ("catch_all", "common_values")
            other = partial(_with_field, name=name, to=partial(_other_value, seen=values))
            family = f"field {name}"
            yield ChangedAnswer(f"with another {shown}", other, family=family, is_doubtful=is_free)
            dropped = partial(_with_field, name=name, to=None)
            yield ChangedAnswer(
                f"without {shown}", dropped, family=family, like=like, is_doubtful=is_free
            )


_ItemChange = Callable[[Sequence[str]], Sequence[str]]


def _is_near(first: Decimal, second: Decimal) -> bool:
    return abs(first - second) <= ROUNDING * abs(second)


def _further_from_zero(number: Decimal, by: Decimal) -> Decimal:
    return number + by.copy_sign(number)


def _step_from(number: Decimal) -> Decimal:
    """Far enough that no rounding explains it."""
    return max(Decimal(1), abs(number) // 4)


def _is_rounding_of(first: str, second: str) -> bool:
    one, other = (shapes.quantity_in(each.strip("\"'")) for each in (first, second))
    if not (one and other and "." in first + second):
        return False
    return _is_near(shapes.value_of(one[1]), shapes.value_of(other[1]))


def _with_quantity(answer: str, to: Callable[[Decimal], Decimal], is_exact: bool) -> str | None:
    found = shapes.quantity_in(answer)
    old = shapes.value_of(found[1]) if found else Decimal(0)
    if not (found and old and abs(old.adjusted()) < 18):
        return None
    new = to(old)
    if not is_exact and _is_near(new, old):
        return None
    return shapes.with_number(answer.strip(), found, f"{new.normalize():f}", group=1)


def _with_items(answer: str, to: _ItemChange, in_prose: bool = False) -> str | None:
    items = shapes.items_in(answer)
    if not items or (items.is_prose and not (in_prose and len(items.members) > 2)):
        return None
    members = list(to(items.members))
    return items.written(members) if members and members != list(items.members) else None


def _reversed(own: Sequence[str]) -> Sequence[str]:
    return own[::-1]


def _swapped(own: Sequence[str]) -> Sequence[str]:
    at = len(own) // 2
    return [*own[: at - 1], own[at], own[at - 1], *own[at + 1 :]] if at else own


def _half_of_words(answer: str) -> str | None:
    items = shapes.items_in(answer)
    if not (items and items.is_prose and len(items.members) > 3):
        return None
    return items.written(items.members[: len(items.members) // 2])


def _transposed(answer: str) -> str | None:
    data = shapes.data_in(answer)
    rows = data if isinstance(data, list) else [line.split() for line in answer.splitlines()]
    is_grid = len(rows) > 1 and all(isinstance(row, list) and len(row) > 1 for row in rows)
    if not is_grid or len(set(map(len, rows))) > 1:
        return None
    columns = [list(column) for column in zip(*rows, strict=True)]
    return jsondata.dump(columns) if data else "\n".join(map(" ".join, columns))


def _inner_numbers(answer: str) -> list[re.Match[str]]:
    """Those of a record are changed field by field, and a line's own number is no value."""
    is_record = "{" in answer and shapes.data_in(answer) is not None
    if is_record or shapes.quantity_in(answer):
        return []
    found = re.finditer(r"(?<![\w.])-?\d{1,18}(?:\.\d+)?(?![\w.]*\w|[.)] \w)", answer)
    return list(found)


def _with_other_number(answer: str, place: float) -> str | None:
    if not (numbers := _inner_numbers(answer)):
        return None
    found = numbers[round(place * (len(numbers) - 1))]
    old = Decimal(found[0])
    is_term = re.search(r"[-+] ?$", answer[: found.start()]) and found.end() == len(answer.rstrip())
    if is_term and re.search(r"\b[a-zA-Z]\b", answer):
        return None  # it may be a constant of integration
    new = 1 - old if found[0] in "01" else old + _step_from(old)
    return shapes.with_number(answer, found, f"{new:f}")


def _listed_numbers(answer: str) -> list[re.Match[str]]:
    """Of a list or grid that holds nothing else."""
    is_plain = not re.search(r"[A-Za-z/:]", answer) and shapes.items_in(answer)
    return _inner_numbers(answer) if is_plain else []


def _with_numbers(answer: str, numbers: Sequence[re.Match[str]], texts: Sequence[str]) -> str:
    for found, text in reversed(list(zip(numbers, texts, strict=True))):
        answer = shapes.with_number(answer, found, text)
    return answer


def _with_every_number(answer: str, to: Callable[[Decimal], Decimal]) -> str | None:
    numbers = _listed_numbers(answer)
    pairs = [(Decimal(each[0]), to(Decimal(each[0]))) for each in numbers]
    if all(_is_near(new, old) for old, new in pairs):
        return None
    return _with_numbers(answer, numbers, [f"{new + 0:f}" for _, new in pairs])


def _with_nans(answer: str) -> str | None:
    numbers = _listed_numbers(answer)
    return _with_numbers(answer, numbers, ["NaN"] * len(numbers)) if numbers else None


def _with_same_sum(answer: str) -> str | None:
    numbers = _listed_numbers(answer)
    if len(numbers) < 2:
        return None
    low, high = sorted((numbers[0], numbers[-1]), key=lambda each: Decimal(each[0]))
    step = _step_from(Decimal(low[0]))
    moved = {low: Decimal(low[0]) - step, high: Decimal(high[0]) + step}
    return _with_numbers(answer, numbers, [f"{moved.get(n, Decimal(n[0])):f}" for n in numbers])


def _with_other_operator(answer: str) -> str | None:
    is_code = shapes.is_expression(answer) or "return " in answer
    found = _OPERATOR.search(answer) if is_code and not shapes.quantity_in(answer) else None
    if not found or re.fullmatch(r"[\w-]+", answer.strip()):  # a date or a name has hyphens
        return None
    return answer[: found.start()] + _OPERATORS[found[0]] + answer[found.end() :]


def _other_character(character: str) -> str:
    if character.isdigit():
        return "7" if character != "7" else "3"
    other = "q" if character.lower() != "q" else "z"
    return other.upper() if character.isupper() else other


def _with_characters(answer: str, to: Callable[[str], str]) -> str | None:
    word = answer.strip()
    if not re.fullmatch(r"[^\W_]+", word) or len(word) < (2 if word.isdigit() else 4):
        return None
    changed = to(word)
    is_rounded = word.isdigit() and len(word) < 100 and _is_near(Decimal(changed), Decimal(word))
    return None if is_rounded else changed


def _other_value(value: Any, seen: Counter[str]) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value * 2 + 7 if value > 0 else value * 2 - 7
    others = (jsondata.parse(each) for each in seen)
    texts = (each for each in others if isinstance(each, str) and each.strip())
    return next((each for each in texts if not _shares_a_word(each, str(value))), "quagmire")


def _shares_a_word(first: str, second: str) -> bool:
    return bool(set(first.casefold().split()) & set(second.casefold().split()))


def _with_field(answer: str, name: str, to: Callable[[Any], Any] | None) -> str | None:
    """Without `to`, the field is left out. A blank one stays, since it says nothing."""

    def changed(data: Any, path: str) -> Any:
        if isinstance(data, list):
            return [changed(item, path) for item in data]
        if not isinstance(data, dict):
            return to(data) if to and path == name and not answers.is_blank(data) else data
        paths = {key: f"{path}.{key}".lstrip(".") for key in data}
        kept = (key for key in data if to or paths[key] != name or not data[key])
        return {key: changed(data[key], paths[key]) for key in kept}

    data = shapes.data_in(answer)
    new = changed(data, "")
    return None if new == data else jsondata.dump(new)
