"""Deciding whether two pieces of LaTeX are equal, with math-verify and SymPy.

math-verify folds letter case and rounds to six decimals, so both are headed off here.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from environments.common.process_pool import pause_time_limit
from rewards.parsing.math.sizes import is_too_large, is_too_large_to_parse

MAX_CHARS = 5000  # of one value. What is longer is an essay, which takes seconds to parse.
_NO_VALUE = (ArithmeticError, TypeError, ValueError, NotImplementedError, AttributeError)


@dataclass(frozen=True)
class _TooLarge:
    """In place of a formula that cannot be worked out. It equals only what is written alike."""

    written: str


def are_equal(expected: str, given: str, tolerance: float) -> bool:
    left, right = map(_parse, _with_case_kept(expected, given))
    if isinstance(left, _TooLarge) or isinstance(right, _TooLarge):
        return bool(left == right)
    return left is not None and right is not None and _same(left, right, tolerance)


def same_equation(expected: Sequence[str], given: Sequence[str]) -> bool:
    """Each is two sides. They are the same if one is a multiple of the other."""
    sides = [_parse(side) for side in _with_case_kept(*expected, *given)]
    sympy = loaded_sympy()
    if not all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in sides):
        return False
    try:
        a, b, c, d = map(_exact, sides)
        ratio = sympy.simplify((a - b) / (c - d))
    except _NO_VALUE:
        return False
    return bool(ratio.is_number and ratio.is_finite and ratio != 0)


def real_value(latex: str) -> Fraction | None:
    """Exact for a rational number, and otherwise to 40 digits. None for anything else."""
    number = _parse(latex)
    if not getattr(number, "is_number", False):
        return None
    try:
        number = _exact(number)
        if number.is_Rational:
            return Fraction(number.p, number.q)
        rounded = number.evalf(60).evalf(40)
        return Fraction(str(rounded)) if rounded.is_Float else None
    except _NO_VALUE:
        return None


def loaded_sympy() -> Any:
    """Its import takes a second, which does not count against the current answer."""
    _library()
    import sympy

    return sympy


def cannot_be_worked_out(latex: str) -> bool:
    return bool(re.search(r"[!^]|binom", latex)) and isinstance(_parse(latex), _TooLarge)


def has_variable(latex: str) -> bool:
    return bool(getattr(_parse(latex), "free_symbols", False))


def _exact(number: Any) -> Any:
    import sympy

    decimals = {decimal: sympy.Rational(str(decimal)) for decimal in number.atoms(sympy.Float)}
    return number.xreplace(decimals).doit()


def _with_case_kept(*texts: str) -> list[str]:
    """The parser folds case, so R gets another name wherever r is in use too."""
    symbol = re.compile(r"\\[A-Za-z]+(?:\{[a-z]*matrix\})?|([A-Za-z])")
    used = {found for text in texts for found in symbol.findall(text)}

    def renamed(found: re.Match[str]) -> str:
        clashes = found[1] and found[1].isupper() and found[1].lower() in used
        return f"{found[1]}_{{999}}" if clashes else found[0]

    return [symbol.sub(renamed, text) for text in texts]


def _same(expected: Any, given: Any, tolerance: float) -> bool:
    if getattr(expected, "is_number", False) and getattr(given, "is_number", False):
        return _same_number(expected, given, tolerance)
    if getattr(expected, "is_number", False) and getattr(given, "free_symbols", False):
        return False  # simplifying it can take seconds, and it would not be worked out anyway
    if not _library().verify(expected, given, float_rounding=14, timeout_seconds=None):
        return False
    members = _numbers_in(given)  # it rounds inside points, sets and matrices as well
    return not members or all(
        any(_same_number(number, member, tolerance) for member in members)
        for number in _numbers_in(expected)
    )


def _numbers_in(value: Any) -> list[Any]:
    import sympy

    if isinstance(value, sympy.Tuple | sympy.Set | sympy.MatrixBase):
        members = list(value) if isinstance(value, sympy.MatrixBase) else value.args
        return [number for member in members for number in _numbers_in(member)]
    return [value] if getattr(value, "is_number", False) else []


def _same_number(expected: Any, given: Any, tolerance: float) -> bool:
    import sympy

    try:
        left, right = _exact(expected), _exact(given)
        if left == right:
            return True
        if not (left.is_finite and right.is_finite):
            return False
        if left.is_Rational and right.is_Rational:
            return bool(abs(left - right) <= abs(left) * sympy.Rational(str(tolerance)))
        if left == 0:
            return bool(right.equals(0))
        gap = abs((left - right).evalf(60, chop=False))
        return bool(gap <= abs(left.evalf(60)) * max(tolerance, 1e-45))
    except _NO_VALUE:
        return False  # the answer has no value that SymPy can find


@lru_cache(maxsize=2048)
def _parse(latex: str) -> Any:
    if re.fullmatch(r"-?(\d{1,3}(,\d{3}){1,1300}|\d{1,4000})(\.\d{1,300})?", latex, re.ASCII):
        return loaded_sympy().Rational(latex.replace(",", ""))
    if len(latex) > MAX_CHARS:
        return None
    if re.search(r"(?<![\\A-Za-z])(?:not|or|either|maybe|than)\b", latex) and not re.search(
        r"[=<>]|\\[lg]e", latex
    ):
        return None
    latex = latex.replace("°", "^\\circ").replace("%", "\\%")
    parsed = None if is_too_large_to_parse(latex) else _parse_latex(_library(), latex)
    if is_too_large_to_parse(latex) or is_too_large(parsed):
        return _TooLarge(re.sub(r"[\s{}]", "", latex))
    return parsed


def _parse_latex(library: Any, latex: str) -> Any:
    from latex2sympy2_extended import NormalizationConfig

    keep_units = NormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="all"
    )
    found = library.parse(
        f"$\\boxed{{{latex}}}$",
        [library.LatexExtractionConfig(normalization_config=keep_units, boxed_match_priority=0)],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,  # its alarm works in the main thread only; the pool sets the limit
    )
    return found[0] if found else None


@cache
def _library() -> Any:
    with pause_time_limit():
        import math_verify

        logging.getLogger("math_verify").setLevel(logging.CRITICAL)
        warm = [_parse_latex(math_verify, text) for text in (r"\frac{x}{2}+1", r"(\sqrt{2},x^2)")]
        math_verify.verify(*warm, timeout_seconds=None)
        math_verify.verify(warm[0], warm[0] + 1, timeout_seconds=None)
    return math_verify
