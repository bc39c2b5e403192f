"""JSON as judges write it, with LaTeX in their reasons and words for true and false."""

import re
from typing import Any

_LATEX_LIKE_AN_ESCAPE = (
    r"(?:frac|forall|boxed|begin|beta|binom|bar|bmod|big|text\w*|times|theta|tan|tau|to|tfrac"
    r"|triangle|neq?|nu|nabla|notin|right\w*|rho|rangle|rfloor)(?![a-z])"
)
_BACKSLASH = re.compile(rf'(\\(?!{_LATEX_LIKE_AN_ESCAPE})(?:["\\/bfnrt]|u[0-9a-fA-F]{{4}}))|\\')
_PYTHON_WORD = re.compile(r'(?<=":)\s*(True|False)(?=\s*[,}])')
_LAST_COMMA = re.compile(r",(?=\s*\}\s*(?:[\],}`]|$)|\s*\]\s*[,}])")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def as_strict_json(reply: str) -> str:
    """A backslash that starts no JSON escape, or starts a LaTeX command, stands for itself."""
    reply = _BACKSLASH.sub(lambda found: found[1] or "\\\\", reply)
    return _LAST_COMMA.sub("", _PYTHON_WORD.sub(lambda found: found[1].lower(), reply))


def read_truth(value: Any) -> bool | None:
    return _TRUTHS.get(str(value).strip().lower())


def read_rank(value: Any) -> float | None:
    text = str(value).strip()
    return float(text) if re.fullmatch(r"-?\d{1,9}(\.\d+)?", text) else None
