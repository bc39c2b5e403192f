"""The mathematics in a reply, and whether it says what the target says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from environments.common.text import quoted
from rewards.measurement import PolicyFault, UnclearAnswer
from rewards.parsing.hedges import is_hedged
from rewards.parsing.markup import BOLD
from rewards.parsing.math.boxes import boxed_answer
from rewards.parsing.math.intervals import as_interval, same_real_set
from rewards.parsing.math.notation import normalize_notation
from rewards.parsing.math.quantities import Quantity, is_close, read_quantity, same_quantity
from rewards.parsing.math.statements import Statement, read_sequence, read_statements
from rewards.parsing.math.symbolic import has_variable, same_equation

_SPAN = re.compile(r"(?<!\\)\$\$?(.+?)(?<!\\)\$\$?|\\\((.+?)\\\)|(?<!\\)\\\[(.+?)\\\]", re.DOTALL)
_LEAD = re.compile(r"^[A-Za-z ,'’]*\b(?:(?:is|are|equals|answer)\b[:：]?|A:)\s*", re.IGNORECASE)
_JOINT = re.compile(r"\s*(?:[,;，]\s*)?(?:and|or|或|和)?\s*")
_UNIT_AFTER = re.compile(r"\s*(?:\\?%|percent\b|hundred|thousand|[mb]illion|trillion|[万亿])")
_FUNCTION = re.compile(r"([A-Za-z])\(([a-z])\)")
_LETTER = re.compile(r"\\[A-Za-z]+|([A-Za-z])")


def read_formula(text: str, value_count: int = 1) -> str:
    """In the spelling of `normalize_notation`. `value_count` is that of the target."""
    formula = normalize_notation(_slot(text, value_count))
    if not formula:
        raise PolicyFault("The answer is empty.")
    return formula


@dataclass(frozen=True)
class FormulaComparer:
    tolerance: float = 0
    allow_arithmetic: bool = False
    question: str = ""

    def same(self, expected: str, given: str) -> bool:
        if Quantity(expected).words == Quantity(given).words and not re.search(r"\d \d", given):
            return True
        verdict = same_real_set(expected, given)
        if verdict is not None:
            return verdict
        left, right = as_interval(expected), as_interval(given)  # with ends that are not numbers
        if left and right and (left, right) != (expected, given):
            return self._same_side(left, right)
        wanted = read_statements(expected, self.question)
        said = read_statements(given, self.question)
        if len(said) < len(wanted):
            said = read_statements(given, self.question, every_comma=True)
        if len(wanted) == 1 and not read_sequence(wanted[0].sides[-1]):
            return all(self._same_statement(wanted[0], each) for each in said)  # 1/2, or 0.5
        if given.startswith(r"\{") and len(wanted) == 1 and len(said) > 1:
            return False  # a set is not a point
        return self._same_lists(wanted, said) or self._same_points(wanted, said, expected)

    def _same_lists(self, wanted: list[Statement], said: list[Statement]) -> bool:
        """Values come in any order, unless only one side says which unknown each is."""
        if len(wanted) != len(said):
            return False
        if _unknowns(wanted) and _unknowns(said):
            if len(wanted) > len(set(_unknowns(wanted))):
                return False  # several solutions, whose pairs must stay together
        elif _unknowns(wanted) or _unknowns(said):
            orders = [said, sorted(said, key=lambda each: each.variable)]
            return any(all(map(self._same_statement, wanted, order)) for order in orders)
        left = list(said)
        for statement in sorted(wanted, key=lambda each: not each.name):
            candidates = [statement] if statement in left else left
            partner = next((c for c in candidates if self._same_statement(statement, c)), None)
            if partner is None:
                return False
            left.remove(partner)
        return True

    def _same_points(self, wanted: list[Statement], said: list[Statement], expected: str) -> bool:
        """ "x = 1, y = 2" is the point (1, 2)."""
        if expected.startswith(r"\{") and not _unknowns(said):
            return False
        order = list(dict.fromkeys(_unknowns(wanted)))
        if order and _unknowns(said) and set(order) != set(_unknowns(said)):
            return False
        left, right = _as_points(wanted, order), _as_points(said, order)
        if not _unknowns(wanted) and not _unknowns(said):
            is_one_point = len(wanted) == 1 and len(said) > 1
            right = [_point(said)] if is_one_point else right
            left = [_point(wanted)] if len(wanted) > 2 and len(said) == 1 else left
        elif len(left) > len(right) == 1:
            left = [_point(wanted)] if not _unknowns(wanted) else left
        return (left, right) != (wanted, said) and self._same_lists(left, right)

    def _same_statement(self, wanted: Statement, said: Statement) -> bool:
        said = _with_argument_of(wanted, said)
        is_equation = not wanted.name and len(wanted.sides) == 2
        if is_equation and has_variable(wanted.sides[0]) | has_variable(wanted.sides[1]):
            return _same_equation(wanted, said)
        if not _names_clash(wanted, said) and self._same_values(wanted, said):
            return True
        is_curve = wanted.name and _sides(said)[1:] and has_variable(wanted.sides[-1])
        return bool(is_curve) and _same_equation(wanted, said)  # y = 2x is 2x - y = 0

    def _same_values(self, wanted: Statement, said: Statement) -> bool:
        exact = read_quantity(said.sides[-1])
        if not all(is_close(exact, read_quantity(rough)) for rough in said.roughly):
            return False
        for target in (wanted.sides[-1], *wanted.roughly):
            *working, result = said.sides
            if self._same_side(target, result):
                lenient = replace(self, allow_arithmetic=True)
                return all(lenient._same_side(target, side) for side in working)
            if any(self._same_side(target, rough) for rough in said.roughly):
                return True
        return False

    def _same_side(self, expected: str, given: str) -> bool:
        left, right = read_sequence(expected), read_sequence(given)
        if left and right:
            is_alike = left[0] == right[0] and len(left[1]) == len(right[1])
            return is_alike and all(map(self._same_member, left[1], right[1]))
        if left or right:
            return False
        if expected.replace(" ", "").endswith("+C"):  # the constant of integration
            given = re.sub(r"\+ ?c$", "+C", given)
        wanted, said = read_quantity(expected), read_quantity(_with_counter_of(expected, given))
        if wanted.is_plain_number and said.is_arithmetic and not self.allow_arithmetic:
            return False
        return same_quantity(wanted, said, self.tolerance)

    def _same_member(self, expected: str, given: str) -> bool:
        return bool(expected and given) and self.same(expected, given)


def _unknowns(statements: Sequence[Statement]) -> list[str]:
    """The names, if they are those of different unknowns: x and y, but not x_1 and x_2."""
    names = [statement.variable for statement in statements]
    are_symbols = all(re.fullmatch(r"(\\[a-z]+|[A-Za-z])(_\w+|\(\w\))?", name) for name in names)
    letters = {name.partition("_")[0] for name in names}
    return names if are_symbols and len(letters) > 1 else []


def _as_points(statements: list[Statement], order: list[str]) -> list[Statement]:
    if not (names := _unknowns(statements)):
        return statements
    order = order or sorted(set(names))
    points = []
    for start in range(0, len(statements), len(order)):
        members = statements[start : start + len(order)]
        if sorted(member.variable for member in members) != sorted(order):
            return statements
        points.append(_point(sorted(members, key=lambda member: order.index(member.variable))))
    return points


def _point(members: Sequence[Statement]) -> Statement:
    return Statement("", (f"({', '.join('='.join(member.sides) for member in members)})",))


def _names_clash(wanted: Statement, said: Statement) -> bool:
    """x = 3 is not y = 3, nor a maximum a minimum. But y may be f(x), and an area S."""
    left, right = wanted.variable, said.variable
    if not left or not right or left.lower() == right.lower():
        return False
    if left.isalpha() and right.isalpha() and min(len(left), len(right)) > 2:
        return left[:3].lower() != right[:3].lower()
    if _FUNCTION.fullmatch(left) and _FUNCTION.fullmatch(right):
        return True
    symbols = [re.fullmatch(r"(\\[a-z]+|[A-Za-z])(?:_\w+)?", name) for name in (left, right)]
    return all(symbols) and len({symbol[1] for symbol in symbols if symbol}) > 1


def _sides(statement: Statement) -> list[str]:
    return [statement.name, *statement.sides] if statement.name else list(statement.sides)


def _same_equation(wanted: Statement, said: Statement) -> bool:
    left, right = _sides(wanted), _sides(said)
    return len(left) == len(right) == 2 and same_equation(left, right)


def _with_argument_of(wanted: Statement, said: Statement) -> Statement:
    """f(x) = 2x is f(n) = 2n."""
    theirs, ours = _FUNCTION.fullmatch(wanted.variable), _FUNCTION.fullmatch(said.variable)
    if not (theirs and ours) or any(theirs[2] in _letters(side) for side in said.sides):
        return said
    name, *sides = (_renamed(side, ours[2], theirs[2]) for side in _sides(said))
    return replace(said, name=name, sides=tuple(sides))


def _with_counter_of(expected: str, given: str) -> str:
    """In a general solution such as kπ, any letter may count the turns."""
    theirs, ours = _letters(expected), _letters(given)
    if r"\pi" in expected and len(theirs) == len(ours) == 1 and theirs | ours <= set("kmn"):
        return _renamed(given, ours.pop(), theirs.pop())
    return given


def _letters(text: str) -> set[str]:
    return set(filter(None, _LETTER.findall(text)))


def _renamed(text: str, old: str, new: str) -> str:
    return _LETTER.sub(lambda found: new if found[1] == old else found[0], text)


def _slot(text: str, value_count: int) -> str:
    boxed = boxed_answer(text, value_count)
    if boxed is not None:
        text = boxed
        if not re.fullmatch(r"\$.+\$", text, re.DOTALL):
            return text
    text = re.sub(BOLD, "", text).strip()
    spans = list(_SPAN.finditer(text))
    values = list(dict.fromkeys(next(filter(None, span.groups())).strip() for span in spans))
    gaps = (text[left.end() : right.start()] for left, right in pairwise(spans))
    is_list = all(_JOINT.fullmatch(gap) for gap in gaps)
    if (values[1:] and not is_list) or (values and re.search(r"\d", _SPAN.sub("", text))):
        raise UnclearAnswer(f"{quoted(text)} holds several different values.")
    lead = _LEAD.match(text)
    start, end = spans[-1].span() if spans else (lead.end() if lead else 0, len(text))
    if is_hedged(text, spans[0].start() if values[1:] else start, end):
        raise UnclearAnswer(f"{quoted(text)} denies or only bounds its value.")
    if not values:
        return text[start:].removeprefix("$")
    unit = _UNIT_AFTER.match(text, end)
    return ", ".join(values) + (unit[0] if unit else "")
