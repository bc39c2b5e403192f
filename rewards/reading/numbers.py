"""The one number that a piece of text states, read exactly."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from environments.text import quoted
from rewards.measurement import NoAnswer, Unclear
from rewards.reading.hedges import is_hedged
from rewards.reading.markup import TEXT_COMMAND, undressed
from rewards.reading.units import UNIT, unit_name, units_clash

_DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<!\.)\.\d+)"
_SCALES = {
    "hundred": 2,
    "thousand": 3,
    "million": 6,
    "billion": 9,
    "trillion": 12,
    "lakh": 5,
    "crore": 7,
    "bn": 9,
}
_SUFFIXES = {"k": 3, "K": 3, "M": 6, "B": 9}  # only straight after the digits: 18 K is in kelvin
_NUMBER = re.compile(
    rf"""(?<![A-Za-z\d])
    (?P<sign>-|\b(?:minus|negative)\ )?(?P<currency>[$€£]\ ?)?(?P<inner_sign>-)?
    (?:(?P<whole>\d+)\ (?=\d+/\d))?
    (?P<top>{_DECIMAL})(?:\ ?/\ ?(?P<bottom>{_DECIMAL}))?
    (?:e(?P<exponent>[-+]?\d{{1,4}})(?!\d)
      |\ ?[x×*]\ ?10\^\{{?(?P<power>-?\d{{1,4}})(?!\d)\}}?)?
    (?P<half>\ and\ a\ half)?
    (?:[ -]?(?P<scale>{"|".join(_SCALES)})s?\b
      |(?P<suffix>(?-i:[kKMB]))\b)?""",
    re.VERBOSE | re.IGNORECASE,
)
_FORMULA = re.compile(  # in a text whose numbers are all written as 0
    r"\\(?:sqrt|pi|pm|log|ln|sin|cos|tan|[dt]?frac|overline)|[√π±∞]|\b(?:sqrt|pi|squared|cubed)\b"
    r"|0 ?[+^] ?[\w{(]|0[*/][a-gi-rt-z]\b|[a-z][+^] ?0|0[²³]"
    r"|0 ?[-x×*:÷] ?0|0 0|0_"
    r"|0\+|\^ ?[{(]? ?0|0[eixyzn]\b|\b[xyzn] ?[-+*/] ?0"
    r"|0 (?:and a|dozen|hundred|thousand|[mb]illion)"
)
_LATEX = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"(\d) ?(?=\\[dt]?frac)": r"\1 ",
        r"\\[dt]?frac ?\{ ?(-?[\d.,]+) ?\} ?\{ ?([\d.,]+) ?\}": r"\1/\2",
        r"\\[dt]?frac ?(\d)(\d)": r"\1/\2",
        r"\\times|\\cdot": "×",
        r"\b(USD|EUR|GBP)(?=\d)": r"\1 ",
        TEXT_COMMAND: r"\1",
        r"\\boxed ?\{([^{}]*)\}": r"\1",
        r"\\[()\[\]]": " ",
        r"\$([^$]*\S)\$(?!\d)": r"\1",
        r"(^|=) ?- (?=[$\d])": r"\1-",
        r"(?<=[A-Za-z])\^\{?2\}?": "²",
        r"(?<=[A-Za-z])\^\{?3\}?": "³",
        r" +": " ",
    }.items()
]


@dataclass(frozen=True)
class Number:
    value: Fraction
    text: str
    unit: str = ""


def read_number(text: str) -> Number:
    """Raises `NoAnswer` where `text` holds no number, and `Unclear` where it is not one number."""
    if text.isascii() and text.isdigit():
        return Number(_exact(text), text)
    text = undressed(re.sub("[¼-¾⅐-⅞]", _spelt_fraction, text))
    for pattern, replacement in _LATEX:
        text = pattern.sub(replacement, text)
    matches = list(_NUMBER.finditer(text))
    if not matches:
        raise NoAnswer(f"There is no number in {quoted(text)}.")
    first = _number(matches[0])
    for match in matches:
        if (other := _number(match)).value != first.value or units_clash(first.unit, other.unit):
            both = f"{quoted(first.text)} and {quoted(other.text)}"
            raise Unclear(f"{quoted(text)} holds several different values, such as {both}.")
        if is_hedged(text, *match.span()):
            raise Unclear(f"{quoted(text)} denies or only bounds its number.")
    if _FORMULA.search(_NUMBER.sub("0", text)):
        raise Unclear(f"{quoted(text)} is a formula, not a number.")
    return first


def _spelt_fraction(glyph: re.Match[str]) -> str:
    return " " + unicodedata.normalize("NFKD", glyph[0]).replace("⁄", "/")


def _number(match: re.Match[str]) -> Number:
    value = _exact(match["top"])
    if match["bottom"]:
        if not (bottom := _exact(match["bottom"])):
            raise Unclear(f"{quoted(match[0])} divides by zero.")
        value = value / bottom + _exact(match["whole"] or "0")
    value += Fraction(1, 2) if match["half"] else 0
    power = int(match["exponent"] or match["power"] or 0)
    power += _SCALES.get((match["scale"] or "").lower(), 0) + _SUFFIXES.get(match["suffix"], 0)
    value *= Fraction(10) ** power
    unit = UNIT.match(match.string, match.end())
    return Number(
        -value if match["sign"] or match["inner_sign"] else value,
        match[0],
        unit_name(match["currency"] or (unit[1] if unit else "")),
    )


def _exact(digits: str) -> Fraction:
    return Fraction(Decimal(digits.replace(",", "")))
