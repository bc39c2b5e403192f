"""The formula in an answer, with its unit set apart.

Left to itself, math-verify takes the last number of any sentence, and drops units and words.
"""

import re
from dataclasses import dataclass, replace

from environments.text import quoted
from rewards.measurement import NoAnswer, Unclear
from rewards.reading.hedges import is_hedged
from rewards.reading.markup import BOLD, TEXT_COMMAND, undressed
from rewards.reading.slots import last_box
from rewards.reading.symbolic import are_equal
from rewards.reading.units import is_known, unit_name, units_clash

_SPAN = re.compile(r"(?<!\\)\$\$?(.+?)(?<!\\)\$\$?|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_LEAD = re.compile(r"^[A-Za-z ,'’]*\b(?:(?:is|are|equals|answer)\b:?|A:)\s*", re.IGNORECASE)
_UNIT = re.compile(  # after a value: a sign, words in \text{}, or words after a number
    rf"(?<=[\d}})a-z]) ?(?:(%|° ?[CF]?)|{TEXT_COMMAND}(\^\{{?[23]\}}?)?)$"
    r"|(?<=\d) ([A-Za-z]+(?:[ /][A-Za-z]+)*(?:\^[23])?)$"
)
_NO_UNIT = re.compile(
    r"hundred|thousand|[mb]illion|trillion|dozen|half|squared|cubed|factorial|wrong|incorrect"
    r"|\b(?:or|not|pi|[ap]\.?m)\b|(?<!\^)\d",
    re.IGNORECASE,
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"^\\text\w*\{ ?(-?[$€£]?\d[^{}]*)\}$": r"\1",  # a number, all in \text{}
        r"^(?:[$€£]|\\text\{[$€£]\})": "",
        r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?(-?\d+)\b": r"\1\\times 10^{\2}",
        r"\\mathrm\{([ie])\}": r" \1",
        r"\}/\\(?:text|mathrm)\{(?=[a-z]+\}$)": "/",  # \text{m}/\text{s}
    }.items()
]
_BASE = re.compile(r"(?<=\d)_\{?(\d+)\}?$")
_PLAIN = r"-?[\d.,]+"


@dataclass(frozen=True)
class Formula:
    written: str
    text: str  # without its unit
    unit: str = ""

    @property
    def words(self) -> str:
        text = re.sub(r"(?<!\d,)\s", "", re.sub(TEXT_COMMAND, r"\1", self.text))
        return re.sub(r"^\((\w)\)$", r"\1", text)

    @property
    def is_wording(self) -> bool:
        in_text = "\\text" in self.text and re.search(r"[A-Za-z]{2}", self.words)
        return bool(in_text or (self.words.isalpha() and len(self.words) > 2))

    @property
    def is_plain_number(self) -> bool:
        return bool(re.fullmatch(rf"{_PLAIN}(/\d+)?|-?\\[dt]?frac\{{\d+\}}\{{\d+\}}", self.text))

    @property
    def is_arithmetic(self) -> bool:
        """A sum or product still to be worked out. Scientific notation is not."""
        text = re.sub(r"\s|(\\times|\\cdot)\s*10\^\{?-?\d+\}?$", "", self.text.rpartition("=")[2])
        return bool(re.search(r"[\d})](?:[-+*×÷·]|\\times|\\cdot|\\div)", text))


def read_formula(text: str) -> Formula:
    body = undressed(_slot(text)).strip().removesuffix(".")
    for pattern, replacement in _REWRITES:
        body = pattern.sub(replacement, body).strip()
    if not body:
        raise NoAnswer("The answer is empty.")
    if found := _UNIT.search(body):
        sign, named, power, bare = found.groups(default="")
        unit = unit_name(sign or (named or bare).strip() + power)
        is_symbols = len(bare) in (1, 2, 3) and not (bare.islower() and is_known(unit))
        if unit and not is_symbols and not _NO_UNIT.search(named or bare):
            return Formula(body, body[: found.start()].strip(), unit)
    return Formula(body, body)


def same_formula(expected: Formula, given: Formula, tolerance: float) -> bool:
    if "=" in given.text and not re.search(r"[=<>]|\\(in|[lg]e)", expected.text):
        name, *values = given.text.split("=")  # as in AB = 12
        if re.search(r"[<>!+]|\\not", name):
            return False
        again = re.compile(
            rf"(?:,|\\text\{{ ?(?:or|and) ?\}}| or | and ) *{re.escape(name.strip())} *="
        )
        values = again.sub(",", "=".join(values)).split("=")  # x = 1, x = 2 is a list
        return all(
            same_formula(expected, replace(given, text=v.strip()), tolerance) for v in values
        )
    base, given_base = (_BASE.findall(side.text) for side in (expected, given))
    if units_clash(expected.unit, given.unit) or (given_base and given_base != base):
        return False
    if re.search(r"\d +\d+(?![\d/])", given.text):  # the parser would add them up
        return expected.text == given.text
    if expected.words in (given.words, given.words + given.unit):
        return True
    if expected.is_wording:  # its letters do not commute
        return expected.words.lower() == given.words.lower()
    if _is_set(expected) != _is_set(given) and "(" in expected.text + given.text:
        return False
    return are_equal(expected.text, given.text, tolerance)


def _is_set(formula: Formula) -> bool:
    return bool(re.match(r"(\\left)?\\\{", formula.text))


def _slot(text: str) -> str:
    if (boxed := last_box(text)) is not None:
        return boxed
    text = re.sub(BOLD, "", text).strip()
    spans = list(_SPAN.finditer(text))
    values = {next(filter(None, span.groups())).strip() for span in spans}
    outside = _SPAN.sub("", text)
    if len(values) > 1 or (values and re.search(r"\d", outside)):
        raise Unclear(f"{quoted(text)} holds several different values.")
    lead = _LEAD.match(text)
    start, end = spans[-1].span() if spans else (lead.end() if lead else 0, len(text))
    if is_hedged(text, start, end):
        raise Unclear(f"{quoted(text)} denies or only bounds its value.")
    return values.pop() if values else text[start:].removeprefix("$")
