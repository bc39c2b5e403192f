"""Telling, before any of it is worked out, that a formula such as 9^{9^{9^9}} is too large."""

import math
import re
from typing import Any

MAX_DIGITS = 100_000
MAX_TERMS = 10_000

_WORKED_OUT_BY_PARSER = re.compile(
    r"(?:\\binom|\\choose|\\gcd|\\lcm|operatorname).{0,100}"
    r"(?:\^[^,]{0,20}\^|\^\{?\d{6}|\d{6}\}? ?!)"
    r"|\\binom ?\{[^{}]*\} ?\{\d{6}|\\choose ?\d{6}"
)


def is_too_large_to_parse(latex: str) -> bool:
    return bool(_WORKED_OUT_BY_PARSER.search(latex))


def is_too_large(expression: Any) -> bool:
    return _digits(expression) > MAX_DIGITS


def _digits(expression: Any) -> float:
    """Roughly the most digits that it has when it is written out."""
    if getattr(expression, "is_Rational", False):
        return math.log10(max(abs(expression.p), expression.q))
    if getattr(expression, "is_Float", False):
        return max(1.0, len(str(expression).rstrip("0")) - 2)
    is_matrix = getattr(expression, "is_Matrix", False) and hasattr(expression, "flat")
    parts: Any = expression.flat() if is_matrix else getattr(expression, "args", ())
    sizes = [_digits(part) for part in parts]
    if not sizes:
        return 0.5  # a variable, or a constant such as π
    if max(sizes) > MAX_DIGITS:
        return math.inf
    kind = type(expression).__name__
    if kind == "Pow":
        return sizes[0] * _magnitude(parts[1]) if sizes[0] else 0
    if kind in ("exp", "sinh", "cosh"):
        return _magnitude(parts[0]) / 2
    if kind in ("factorial", "factorial2", "gamma"):
        return _magnitude(parts[0]) * max(1.0, sizes[0])
    if kind == "binomial":
        return _magnitude(parts[1]) * max(1.0, sizes[0])
    if kind in ("Sum", "Product"):
        ends = (end for limit in parts[1:] for end in limit[1:] if end.is_finite)
        return math.inf if max(map(_magnitude, ends), default=0) > MAX_TERMS else sum(sizes)
    return sum(sizes) if kind == "Mul" else max(sizes) + 0.3


def _magnitude(expression: Any) -> float:
    """Of something that is known not to be too large itself."""
    if not getattr(expression, "is_number", False):
        return 1
    try:
        size = abs(complex(expression.evalf(5)))
    except (ArithmeticError, TypeError, ValueError):
        return 1
    return 1 if math.isnan(size) else size
