"""Units after a number. They are compared by name and never converted."""

import re
from fractions import Fraction

_SPELLINGS = {
    "%": "percent pct",
    "‰": "permille",
    "$": "dollar usd buck",
    "€": "euro eur",
    "£": "gbp",
    "°": "degree deg 度",
    "rad": "radian",
    "cent": "¢",
    "ohm": "omega ω",
    "mm": "millimeter millimetre",
    "cm": "centimeter centimetre",
    "m": "meter metre",
    "km": "kilometer kilometre",
    "in": "inch inche",
    "ft": "foot feet",
    "yd": "yard",
    "mi": "mile",
    "mg": "milligram",
    "g": "gram",
    "kg": "kilogram kilo",
    "lb": "pound",
    "oz": "ounce",
    "ml": "milliliter millilitre",
    "l": "liter litre",
    "ms": "millisecond",
    "s": "sec second",
    "min": "minute",
    "h": "hr hour",
    "day": "",
    "week": "wk",
    "month": "",
    "year": "yr",
    "mi/h": "mph",
    "km/h": "kph",
}
_UNITS = {name: unit for unit, names in _SPELLINGS.items() for name in (unit, *names.split())}

SHARES = {"%": Fraction(1, 100), "‰": Fraction(1, 1000)}

_SYMBOL = re.compile(r"°[cf]|[a-z]{1,3}\b")
_NOUN = re.compile(r"[^aeiou]+[aeiou][^aeiou]|egg|toy|pie|bee|ant")  # cow, box, pen
_WORD = r"(?:° ?[CFcf]\b|[%‰$€£°¢]|[^\W\d_]+)"
_JOINING = "a|an|and|are|as|at|because|each|every|for|is|left|of|on|or|per|so|to|total|was|which"
_NO_UNIT = rf"in \w|(?:{_JOINING})\b"
UNIT = re.compile(
    rf" ?(?:(?:more|extra|full|whole|US) )?+(?!{_NO_UNIT})"
    rf"((?:square |cubic )?{_WORD}(?:(?:/| per ){_WORD})?)"
)
"""Matches at the end of a number."""


def unit_name(text: str) -> str:
    """One spelling for each unit: "Metres per second" is "m/s"."""
    text = re.sub(r"[{}]", "", text.strip().lower()).replace("²", "^2").replace("³", "^3")
    text = re.sub(r"^square (\w+)", r"\1^2", re.sub(r"^cubic (\w+)", r"\1^3", text))
    text = re.sub(r"^per (?=cent\b|mille\b)", "per", text)
    name = re.sub(_WORD, _one_spelling, text.replace(" per ", "/"))
    is_sign = name.startswith(("$", "€", "£", "%"))  # $18 is 18 dollars per day
    return name[0] if is_sign else name


def units_clash(expected: str, given: str) -> bool:
    """A unit may be left out, and a noun may differ: 5 m is 5, and 5 cows is 5 animals."""
    if not expected or not given or expected == given:
        return False
    if "°" in (expected, given):  # 25 degrees is 25 °C
        return expected[0] != given[0]
    return _is_unit(expected) or _is_unit(given)


def conversion_factors(expected: str, given: str, is_share: bool) -> list[Fraction]:
    """What a value in the unit `given` may be multiplied by, to be in the unit `expected`.

    25% is 0.25. It is also right for a bare 25, which counts percent. But a bare target that
    `is_share`, being below 1, counts none: 0.25% is not 0.25.
    """
    if units_clash(expected, given):
        return []
    one = Fraction(1)
    if given in SHARES and not expected:
        return [SHARES[given]] if is_share else [one, SHARES[given]]
    if expected in SHARES and not given:
        return [one, 1 / SHARES[expected]]
    return [one]


def is_known(name: str) -> bool:
    return re.split("[/^]", name)[0] in _UNITS


def _is_unit(name: str) -> bool:
    """One that we know by name, or a short symbol such as kJ."""
    return is_known(name) or bool(_SYMBOL.match(name) and not _NOUN.fullmatch(name))


def _one_spelling(word: re.Match[str]) -> str:
    singular = word[0].removesuffix("s") if len(word[0]) > 2 else word[0]
    return _UNITS.get(word[0]) or _UNITS.get(singular) or singular.replace(" ", "")
