"""One mathematical value, with its unit set apart.

Left to itself, math-verify takes the last number of any sentence, and drops units and words.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import repeat

from rewards.measurement import PolicyFault, UnclearAnswer
from rewards.parsing.markup import TEXT_COMMAND
from rewards.parsing.math.symbolic import are_equal, real_value
from rewards.parsing.number_words import number_in_words
from rewards.parsing.numbers import read_number
from rewards.parsing.scales import SCALE_WORD
from rewards.parsing.units import SHARES, conversion_factors, is_known, unit_name

_UNIT = re.compile(  # after a value: a sign, words in \text{}, or words after a number
    rf"(?<=[\d}})a-z]) ?(?:([%‰]|° ?[CF]?)(?: ?\\text\{{ ?([CF])\}})?"
    rf"|{TEXT_COMMAND}(\^\{{?[23]\}}?)?)$"
    r"|(?<=\d) ([A-Za-z]+(?:[ /][A-Za-z]+)*(?:\^\{?[23]\}?)?)$|(?<=\d) ?([\u4e00-\u9fff]+)$"
)
_NO_UNIT = re.compile(
    r"hundred|thousand|illion|dozen|half(?!-)|(?:squar|cub|doubl|tripl|halv)ed|factorial|wrong"
    r"|incorrect|[万萬亿億多余]|以[上下]|times (?!an? |per |each |every )|the power|root of"
    r"|\b(?:or|not|pi|[ap]\.?m|than|plus|minus|negative|maybe|least|most)\b|^ ?and "
    r"|(?<!\^)(?<!\^\{)(?<!\^\{-)\d",
    re.IGNORECASE,
)
_SYMBOL_OF_UNIT = r"(?:\\(?:text|mathrm)\{(?:[^{}]|\{-?\d\})*\}|\\Omega|\\mu)(?:\^\{?-?\d\}?)?"
_COMPOUND_UNIT = re.compile(  # such as \text{N}\cdot\text{m}, or \mu\text{m}
    rf"(?<=[\d}}]) ?({_SYMBOL_OF_UNIT}(?: ?(?:\\cdot|/)? ?{_SYMBOL_OF_UNIT}){{0,4}})(?<!\\mu)$"
)
_SCALED = re.compile(
    rf"\d[ -]?(?:{SCALE_WORD}|and a half)|below zero|^(?:minus|negative) \d"
    r"|[十百千万萬亿億兆만억천负負]|零下|分之|^[零一二两三四五六七八九]$",
    re.IGNORECASE,
)
_BASE = re.compile(r"(?<=\d)_\{?(\d+)\}?$")
_CLOCK = re.compile(r"\d\d?:[0-5]\d")
_ROUNDED = re.compile(r"-?(\d*)\.(\d{2,15})")


@dataclass(frozen=True)
class Quantity:
    text: str  # without its unit
    unit: str = ""

    @property
    def words(self) -> str:
        text = re.sub(r"(?<!\d,)\s", "", re.sub(TEXT_COMMAND, r"\1", self.text)).removesuffix(".")
        return re.sub(r"^\((\w)\)$", r"\1", text)

    @property
    def is_wording(self) -> bool:
        in_text = "\\text" in self.text and re.search(r"[A-Za-z]{2}", self.words)
        return bool(in_text or (self.words.isalpha() and len(self.words) > 2))

    @property
    def is_plain_number(self) -> bool:
        return bool(re.fullmatch(r"-?[\d.,]+(/\d+)?|-?\\frac\{\d+\}\{\d+\}", self.text))

    @property
    def is_arithmetic(self) -> bool:
        """A sum or product still to be worked out. Scientific notation is not."""
        text = re.sub(r"\s|(\\times|\\cdot)\s*10\^[{(]?-?\d+[})]?$", "", self.text)
        return bool(re.search(r"[\d})](?:[-+*]|\\times|\\cdot|\\div)", text))


@lru_cache(maxsize=2048)
def read_quantity(text: str) -> Quantity:
    text = re.sub(r"^(-?) ?(?:[$€£¥₹]|\\text\{[$€£]\}) ?", r"\1", text)
    if scaled := scaled_number(text):
        return scaled
    if compound := _COMPOUND_UNIT.search(text):
        symbols = re.sub(r"\\(?:text|mathrm|cdot)|\\", " ", compound[1])
        if re.search(r"\\(?:cdot|mu|Omega)|\^\{?-", compound[1]) and not _NO_UNIT.search(symbols):
            return Quantity(text[: compound.start()].strip(), unit_name(symbols.replace(" ", "")))
    if found := _UNIT.search(text):
        sign, degrees_of, named, power, bare, chinese = found.groups(default="")
        unit = unit_name(sign + degrees_of or (named or bare or chinese).strip() + power)
        is_symbols = len(bare) in (1, 2, 3) and not (bare.islower() and is_known(unit))
        if unit and not is_symbols and not _NO_UNIT.search(named or bare or chinese):
            return Quantity(text[: found.start()].strip(), unit)
    return Quantity(text)


def scaled_number(text: str) -> Quantity | None:
    """A number whose words change its value, as in "2 million", or that is a word."""
    words = " ".join(re.sub(TEXT_COMMAND, r" \1", text).split())
    spelt = number_in_words(words)
    if spelt is not None:
        return Quantity(str(spelt))
    if _SCALED.search(words) or re.search(r"\d\\text\{[kMB]\}$", text):
        with suppress(PolicyFault, UnclearAnswer):
            number = read_number(text)
            return Quantity(str(number.value), number.unit)
    return None


def same_quantity(expected: Quantity, given: Quantity, tolerance: float) -> bool:
    if (expected.unit == "°") != (given.unit == "°"):
        in_degrees, other = (expected, given) if expected.unit == "°" else (given, expected)
        if other.unit == "rad" or (not other.unit and r"\pi" in other.text):
            return are_equal(rf"({in_degrees.text})\cdot\frac{{\pi}}{{180}}", other.text, tolerance)
    is_share = given.unit in SHARES and 0 < abs(real_value(expected.text) or Fraction(0)) < 1
    for factor in conversion_factors(expected.unit, given.unit, is_share):
        scaled = given if factor == 1 else Quantity(rf"({given.text})\cdot({factor})")
        if _same_value(expected, scaled, tolerance) or _rounds_to(expected, given, factor):
            return True
    return False


def is_close(exact: Quantity, rounded: Quantity) -> bool:
    """Whether `rounded` is `exact` to the digits that it shows, as after "≈"."""
    left, right = real_value(exact.text), real_value(rounded.text)
    if left is None or right is None:
        return False
    step = Fraction(1, 10 ** len(rounded.text.partition(".")[2]))
    in_other_units = conversion_factors(rounded.unit, exact.unit, is_share=False)
    return any(abs(left * factor - right) < step for factor in in_other_units)


def _same_value(expected: Quantity, given: Quantity, tolerance: float) -> bool:
    base, given_base = (_BASE.findall(side.text) for side in (expected, given))
    if given_base and given_base != base:
        return False
    if re.search(r"\d +\d+(?![\d/])", given.text):  # the parser would add them up
        return expected.text == given.text
    if expected.words in (given.words, given.words + given.unit):
        return True
    if expected.is_wording:  # its letters do not commute
        return expected.words.lower() == given.words.lower()
    if _CLOCK.fullmatch(expected.text) and _CLOCK.fullmatch(given.text):  # as ratios, 4:30 is 2:15
        return expected.text.lstrip("0") == given.text.lstrip("0")
    if max(expected.text.count(":"), given.text.count(":")) > 1:
        return _same_proportion(expected.text.split(":"), given.text.split(":"), tolerance)
    return are_equal(expected.text, given.text, tolerance)


def _same_proportion(expected: list[str], given: list[str], tolerance: float) -> bool:
    """As 1:2:3 and 2:4:6 are. The parser would divide their terms."""
    left, right = ([f"({term})/({terms[0]})" for term in terms] for terms in (expected, given))
    return len(left) == len(right) and all(map(are_equal, left, right, repeat(tolerance)))


def _rounds_to(expected: Quantity, given: Quantity, factor: Fraction) -> bool:
    """A target such as 6.67 is how an answer key writes 20/3, which no decimal can."""
    rounded = _ROUNDED.fullmatch(expected.text)
    if not rounded or "." in given.text:
        return False
    digits = (rounded[1] + rounded[2]).lstrip("0")
    is_in_eighths = (Fraction(expected.text) * 8).denominator == 1  # 2.50 and 0.125 are exact
    if len(digits) < 3 or is_in_eighths:
        return False
    value = real_value(given.text)
    if value is None or (value * 10**20).denominator == 1:
        return False
    return abs(value * factor - Fraction(expected.text)) < Fraction(1, 2 * 10 ** len(rounded[2]))
