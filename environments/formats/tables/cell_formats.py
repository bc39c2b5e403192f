"""A spreadsheet's number or date as its cell shows it: 7 in the format 000 is 007."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

_TOKEN = re.compile(
    r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|General|AM/PM|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL
)
_DIGITS = ("0", "#", "?")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)

Tokens = tuple[str, ...]


def number_as_shown(value: float, code: str) -> str:
    """A negative number always has a minus sign, and a scientific format keeps every digit."""
    tokens = _tokens(code)
    general = str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel keeps 15 digits
    places = [place for place, token in enumerate(tokens) if token in _DIGITS]
    if not places or re.search(r"[0#][Ee][-+]|\[[<>=]", code) or not Decimal(general).is_finite():
        return general
    first = places[0] - (tokens[: places[0]][-1:] == (".",))
    digits, after = tokens[first : places[-1] + 1], tokens[places[-1] + 1 :]
    size = abs(Decimal(general)) * 100 ** tokens.count("%")
    while after[:1] == (",",):  # shown in thousands
        size, after = size / 1000, after[1:]
    if re.search(r"[?#0]/[?#0-9]", "".join(tokens)):
        body, after = _as_fraction(size, "".join(tokens[first:])), ()
    else:
        body = _as_decimal(size, digits)
    sign = "-" if value < 0 and re.search("[1-9]", body) else ""
    return (sign + _literal(tokens[:first]).lstrip() + body + _literal(after)).strip()


def date_as_shown(value: date | time | timedelta, code: str) -> str:
    """A whole date in digits becomes 2027-03-04, as their order depends on the country."""
    tokens = _tokens(code)
    kinds = [token.lower() for token in tokens]
    moment = _as_moment(value)
    if {"y", "d"} <= {kind[0] for kind in kinds} and not {"mmm", "mmmm"} & set(kinds):
        has_time = any(kind[0] == "h" for kind in kinds) and moment.time() != time()
        seconds = ":%S" if any(kind[0] == "s" for kind in kinds) else ""
        return moment.date().isoformat() + (moment.strftime(f" %H:%M{seconds}") if has_time else "")
    elapsed = round(value.total_seconds()) if isinstance(value, timedelta) else 0
    fields = _fields(moment, elapsed, has_am_pm="am/pm" in kinds)
    shown = []
    for place, kind in enumerate(kinds):
        if kind in ("m", "mm") and _is_minutes(kinds, place):
            shown.append(f"{moment.minute:0{len(kind)}}")
        elif kind == "0":  # a digit of the seconds' fraction
            shown.append(f"{moment.microsecond:06}"[min(5, kinds[:place].count("0"))])
        else:
            shown.append(fields.get(kind) or _literal(tokens[place : place + 1]))
    return "".join(shown).strip()


@lru_cache(maxsize=256)
def _tokens(code: str) -> Tokens:
    """Of the format's first section, which is the one for positive numbers."""
    tokens = _TOKEN.findall(code[:255])
    return tuple(tokens[: tokens.index(";")] if ";" in tokens else tokens)


def _literal(tokens: Tokens) -> str:
    def shown(token: str) -> str:
        if token[0] == "[":  # a colour, or a currency such as [$€-407]
            return token[2:-1].partition("-")[0] if token[1] == "$" else ""
        if token[0] in "_*" and token[1:]:  # padding
            return ""
        return token[1:-1] if token[0] == '"' else token.removeprefix("\\")

    return "".join(map(shown, tokens))


def _as_decimal(size: Decimal, tokens: Tokens) -> str:
    point = tokens.index(".") if "." in tokens else len(tokens)
    before = tokens[:point]
    after = [token for token in tokens[point:] if token in _DIGITS]
    rounded = size.quantize(Decimal(1).scaleb(-len(after)), context=_ROUNDING)
    whole, _, fraction = f"{rounded:f}".partition(".")
    whole = whole.zfill(before.count("0"))
    fraction = fraction.rstrip("0").ljust(after.count("0"), "0")
    if "," in before:
        whole = f"{int(whole):,}"
    elif not set(before) <= set(_DIGITS):
        whole = _in_mask(whole, before)
    return f"{whole}.{fraction}" if fraction else whole


def _in_mask(digits: str, mask: Tokens) -> str:
    """As in 000-0000, filled from the right."""
    left, shown = list(digits), []
    for token in reversed(mask):
        if token not in _DIGITS:
            shown.append(_literal((token,)))
        elif left:
            shown.append(left.pop())
    return "".join([*left, *reversed(shown)])


def _as_fraction(size: Decimal, code: str) -> str:
    above, _, below = code.partition("/")
    if fixed := re.match(r"[1-9]\d*", below):
        bottom = int(fixed[0])
        top = round(size * bottom)
    else:
        most = 10 ** max(1, sum(map(below.count, _DIGITS))) - 1
        top, bottom = Fraction(size).limit_denominator(most).as_integer_ratio()
    whole, top = divmod(top, bottom) if " " in above else (0, top)
    return " ".join(filter(None, [str(whole or ""), f"{top}/{bottom}" if top else ""])) or "0"


def _as_moment(value: date | time | timedelta) -> datetime:
    if isinstance(value, timedelta):
        return datetime.min + abs(value) % timedelta(days=1)
    if isinstance(value, time):
        return datetime.combine(date.min, value)
    return value if isinstance(value, datetime) else datetime.combine(value, time())


def _fields(moment: datetime, elapsed: int, has_am_pm: bool) -> dict[str, str]:
    hour = (moment.hour % 12 or 12) if has_am_pm else moment.hour
    numbers = {"m": moment.month, "d": moment.day, "h": hour, "s": moment.second}
    totals = {"h": elapsed // 3600, "m": elapsed // 60, "s": elapsed}
    month, day = _MONTHS[moment.month - 1], _DAYS[moment.weekday()]
    return {
        **{kind * n: f"{number:0{n}}" for kind, number in numbers.items() for n in (1, 2)},
        **{f"[{kind * n}]": f"{total:0{n}}" for kind, total in totals.items() for n in (1, 2)},
        "yy": f"{moment.year % 100:02}",
        "yyyy": str(moment.year),
        "mmm": month[:3],
        "mmmm": month,
        "mmmmm": month[0],
        "ddd": day[:3],
        "dddd": day,
        "am/pm": "AM" if moment.hour < 12 else "PM",
    }


def _is_minutes(kinds: list[str], place: int) -> bool:
    """Next to hours or seconds, "mm" is not the month."""
    fields = [
        (n, kind.strip("[")[0]) for n, kind in enumerate(kinds) if re.match(r"\[?[ymdhs]", kind)
    ]
    before = [letter for n, letter in fields if n < place]
    after = [letter for n, letter in fields if n > place]
    return before[-1:] == ["h"] or after[:1] == ["s"]
