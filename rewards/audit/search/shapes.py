"""Reading an answer as a number, a record, a list, a grid, an expression or words."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from environments.common import jsondata
from rewards.audit import answers

NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:[eE][-+]?\d+)?(?![\w.]\d)")
_QUANTITY = re.compile(rf"[$€£]?({NUMBER.pattern}) ?(?:%|°|[A-Za-z]+(?: [A-Za-z]+)?)?")
_EXPRESSION = re.compile(r"[\w)}] ?(?:[-+*/^=<>:∧∨→↔&|]|\*\*) ?[\w({\\¬-]|\\[a-z]+\{")
_SEPARATORS = ("\n", ", ", ",", "; ", " -> ", " → ", "→", " × ", " ")


@dataclass(frozen=True)
class Items:
    """The members of a list or the rows of a grid, and how they are written together."""

    members: Sequence[str]
    separator: str
    before: str = ""
    after: str = ""

    def written(self, members: Sequence[str]) -> str:
        return self.before + self.separator.join(members) + self.after

    @property
    def is_prose(self) -> bool:
        """Whether they are the words of a phrase, which may lose one and mean the same."""
        words = [each for each in self.members if re.search("[A-Za-z]{2}", each)]
        is_varied = len(set(self.members)) > len(self.members) * 0.7
        return self.separator == " " and bool(words) and is_varied


def quantity_in(answer: str) -> re.Match[str] | None:
    """If the answer is one number, perhaps with a unit. Its first group is the number."""
    found = _QUANTITY.fullmatch(answer.strip())
    return found if found and not re.match(r"0\d", found[1]) else None


def value_of(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def data_in(answer: str) -> Any:
    """The list or record that the answer is, as JSON or as Python writes it. Or else None."""
    if (data := answers.parse_structured(answer)) is not None:
        return data
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if answer.lstrip()[:1] in ("[", "{"):
            return answers.parse_structured(jsondata.dump(ast.literal_eval(answer)))
    return None


def is_expression(answer: str) -> bool:
    is_one = "\n" not in answer.strip() and "," not in answer and "->" not in answer
    has_words = len(re.findall(r"(?<![\\\w])[A-Za-z]{4,}(?![\w(])", answer)) > 1
    return is_one and not has_words and bool(_EXPRESSION.search(answer))


def items_in(answer: str) -> Items | None:
    answer, data = answer.strip(), data_in(answer)
    if isinstance(data, list):
        write = jsondata.dump if jsondata.is_valid(answer) else repr
        return Items([write(each) for each in data], ", ", "[", "]") if data else None
    if data is not None or quantity_in(answer) or is_expression(answer):
        return None
    is_enclosed = answer[:1] + answer[-1:] in ("()", "[]", "{}") and answer.count(answer[0]) == 1
    before, inner, after = (
        (answer[0], answer[1:-1], answer[-1]) if is_enclosed else ("", answer, "")
    )
    for separator in _SEPARATORS:
        members = [each for each in inner.split(separator) if each.strip()]
        if len(members) > 1:
            return Items(members, separator, before, after)
    return None


def with_number(text: str, found: re.Match[str], number: str, group: int = 0) -> str:
    return text[: found.start(group)] + number + text[found.end(group) :]
