"""Words around a value that take it back: "not 42", "at least 42", "42 or more"."""

import re

_FILLER = (
    r"(?:equals?|to|be|exactly|really|the|an?|answer|option|think|believe|it|it['’]s|that|is|="
    r"|say|sure|correct|right|final|simply|just|actually|longer|would)"
)
_DENIED_BEFORE = re.compile(
    r"(?:\b(?:not?|never|cannot|neither|nor|except|(?:anything|all) but|instead of"
    r"|rather than|other than|rule[sd]? out"
    r"|(?:wrong|incorrect) (?:answer|to)|I doubt)"
    r"|n['’]t|≠|(?<![\d)}])!=|\\neq?|不是|不等于|不为|并非|不选)"
    rf"(?: {_FILLER})*[ $€£*(\"“]*\Z",
    re.IGNORECASE,
)
_BOUND_BEFORE = re.compile(
    r"(?:\b(?:than|at least|at most|(?<!adds )(?<!add )(?<!sums )up to"
    r"|(?<!left )over|under|above|below)|至少|至多|最多|大于|小于|超过|不到"
    r"|(?<![-=])(?<!^)[<>≤≥]=?|^[<≤≥]=?|^>=?(?! )|\\[lg]eq?)[ $€£*]*\Z",
    re.IGNORECASE | re.MULTILINE,
)
_DENIED_AFTER = re.compile(
    r"[\s*$)]*(?:(?:is|was)(?: not|n['’]t| wrong| incorrect)\b"
    r"|(?:can(?:not|['’]t)|would(?: not|n['’]t)) be\b|would be (?:wrong|incorrect)\b"
    r"|or (?:more|less|fewer|higher|lower|greater|above|below|something|any|maybe|one|two|three"
    r"|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|\w+ty|[a-j](?! ?[=_]))\b"
    r"|以上|以下|是错|不对)",
    re.IGNORECASE,
)


def is_denied(text: str, start: int, end: int) -> bool:
    """Whether the words around `text[start:end]` say that it is not, or not alone, the answer."""
    before = text[max(0, start - 60) : start]
    return bool(_DENIED_BEFORE.search(before) or _DENIED_AFTER.match(text, end))


def is_hedged(text: str, start: int, end: int) -> bool:
    """Whether they deny it or make it only a bound."""
    before = text[max(0, start - 60) : start]
    return is_denied(text, start, end) or bool(_BOUND_BEFORE.search(before))
