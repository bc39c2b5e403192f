"""The one number that a piece of text states, read exactly."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from environments.common.text import quoted
from rewards.measurement import PolicyFault, UnclearAnswer
from rewards.parsing.hedges import is_hedged
from rewards.parsing.markup import TEXT_COMMAND, strip_markup
from rewards.parsing.number_words import number_in_words
from rewards.parsing.scales import SCALE_WORD, scale_of, with_digits_for_cjk_scales
from rewards.parsing.units import SHARES, UNIT, conversion_factors, unit_name, units_clash

_DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<!\.)\.\d+)"
_SUFFIXES = {"k": 3, "K": 3, "M": 6, "B": 9}  # only straight after the digits: 18 K is in kelvin
_NUMBER = re.compile(
    rf"""(?<![A-Za-z\d])
    (?P<sign>-|\b(?:minus|negative)\ |(?:[负負]|零下|マイナス|마이너스)\ ?)?
    (?P<currency>[$€£]\ ?)?(?P<inner_sign>-)?
    (?:(?P<whole>\d+)\ (?=\d+/\d))?
    (?P<top>{_DECIMAL})(?:\ ?/\ ?(?P<bottom>{_DECIMAL}))?
    (?:e(?P<exponent>[-+]?\d{{1,4}})(?!\d)
      |\ ?[x×*]\ ?10\^\{{?(?P<power>-?\d{{1,4}})(?!\d)\}}?)?
    (?P<half>\ and\ a\ half)?
    (?:(?P<scales>(?:[ -]?(?:{SCALE_WORD})){{1,3}})
      |(?P<suffix>(?-i:[kKMB]))\b)?
    (?P<below_zero>(?=(?:\ ?°[CF]?|\ degrees)?\ below\ zero))?""",
    re.VERBOSE | re.IGNORECASE,
)
_FORMULA = re.compile(  # in a text whose numbers are all written as 0
    r"\\(?:sqrt|pi|pm|log|ln|sin|cos|tan|[dt]?frac|overline)|[√π±∞]|\b(?:sqrt|pi|squared|cubed)\b"
    r"|0 ?[+^] ?[\w{(]|0[*/][a-gi-rt-z]\b|[a-z][+^] ?0|0[²³]"
    r"|0 ?[-x×*:÷] ?0|0 0|0_|(?<![\w-])-\(0\)"
    r"|0\+|\^ ?[{(]? ?0|0[eixyzn]\b|\b[xyzn] ?[-+*/] ?0"
    r"|0 (?:and (?:a|\w+ (?:quarters|\w+ths|thirds))"
    r"|dozen|hundred|thousand|[mb]illion|factorial|to the power)"
    r"|0[多余]|0成$|(?:doubl|tripl|halv)ed$|0 negative$"
    r"|\b(?:root|half|twice|double|square|cube|reciprocal|negative|opposite) of 0|\btwice 0"
)
_UNSOLVED = re.compile(r"\d[a-z] ?=|\b[a-z][²³] ?=|\|[a-z]\| ?=|\b[a-z] ?[-+*/] ?[a-z] ?=")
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
        r"\$\$": " ",
        r"\bper cent\b": "percent",
        r"百分之 ?([\d.]+)": r"\1%",
        r"(?<!\d)(\d+) ?分之 ?(\d+)": r"\2/\1",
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

    @property
    def amount(self) -> Fraction:
        """With a percent sign applied."""
        return self.value * SHARES.get(self.unit, 1)

    @property
    def shown(self) -> str:
        return self.text + self.unit if self.unit in SHARES else self.text


def distance(expected: Number, given: Number) -> Fraction:
    """In the unit of `expected`, with which that of `given` must not clash."""
    if not (expected.unit or given.unit):
        return abs(given.value - expected.value)
    ways = conversion_factors(expected.unit, given.unit, is_share=0 < abs(expected.value) < 1)
    return min(abs(given.value * factor - expected.value) for factor in ways)


def read_number(text: str) -> Number:
    """Raises `PolicyFault` if `text` holds no number, and `UnclearAnswer` if not just one."""
    digits = text.strip()
    if digits.isascii() and digits.isdigit():
        return Number(_exact(digits), digits)
    text = re.sub(r"~~[^~]*~~", " ", text)  # struck out
    text = strip_markup(re.sub("[¼-¾⅐-⅞]", _spelt_fraction, text))
    for pattern, replacement in _LATEX:
        text = pattern.sub(replacement, text)
    spelt = number_in_words(text)
    if spelt is not None:
        return Number(Fraction(spelt), str(spelt))
    text = with_digits_for_cjk_scales(text)
    matches = list(_NUMBER.finditer(text))
    if not matches:
        raise PolicyFault(f"There is no number in {quoted(text)}.")
    first = _number(matches[0])
    for match in matches:
        other = _number(match)
        is_same = other.amount == first.amount or other.value == first.value
        if not is_same or units_clash(first.unit, other.unit):
            both = f"{quoted(first.text)} and {quoted(other.text)}"
            raise UnclearAnswer(f"{quoted(text)} holds several different values, such as {both}.")
        if is_hedged(text, *match.span()):
            raise UnclearAnswer(f"{quoted(text)} denies or only bounds its number.")
    if _FORMULA.search(_NUMBER.sub("0", text)) or _UNSOLVED.search(text):
        raise UnclearAnswer(f"{quoted(text)} is a formula, not a number.")
    return first


def _spelt_fraction(glyph: re.Match[str]) -> str:
    return " " + unicodedata.normalize("NFKD", glyph[0]).replace("⁄", "/")


def _number(match: re.Match[str]) -> Number:
    value = _exact(match["top"])
    if match["bottom"]:
        if not (bottom := _exact(match["bottom"])):
            raise UnclearAnswer(f"{quoted(match[0])} divides by zero.")
        value = value / bottom + _exact(match["whole"] or "0")
    value += Fraction(1, 2) if match["half"] else 0
    power = int(match["exponent"] or match["power"] or 0)
    power += _SUFFIXES.get(match["suffix"], 0)
    value *= Fraction(10) ** power * scale_of(match["scales"] or "")
    is_negative = match["sign"] or match["inner_sign"] or match["below_zero"] is not None
    unit = UNIT.match(match.string, match.end())
    return Number(
        -value if is_negative else value,
        match[0],
        unit_name(match["currency"] or (unit[1] if unit else "")),
    )


def _exact(digits: str) -> Fraction:
    if len(digits) < 20 and digits.isdecimal():
        return Fraction(int(digits))
    return Fraction(Decimal(digits.replace(",", "")))
