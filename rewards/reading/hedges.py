"""Words around a value that take it back: "not 42", "at least 42", "42 or more"."""

import re

_FILLER = r"(?:equal|to|be|exactly|really|the|an?|answer|option|think|believe|it|it['’]s|that|is|=)"
_DENIED_BEFORE = re.compile(
    rf"(?:\b(?:not?|never|cannot|neither|nor|except|anything but)|n['’]t|≠|!=|\\neq?)"
    rf"(?: {_FILLER})*[ $€£*(\"“]*\Z",
    re.IGNORECASE,
)
_BOUND_BEFORE = re.compile(
    r"(?:\b(?:than|at least|at most|(?<!adds )(?<!add )(?<!sums )up to"
    r"|(?<!left )over|under|above|below)"
    r"|(?<![-=])(?<!^)[<>≤≥]=?|^[<≤≥]=?|^>=?(?! )|\\[lg]eq?)[ $€£*]*\Z",
    re.IGNORECASE | re.MULTILINE,
)
_DENIED_AFTER = re.compile(
    r"[\s*$)]*(?:(?:is|was)(?: not|n['’]t| wrong| incorrect)\b"
    r"|or (?:more|less|fewer|higher|lower|above|below|something|any|maybe|one|two|three|four|five"
    r"|six|seven|eight|nine|ten|eleven|twelve|\w+teen|\w+ty|[a-j])\b)",
    re.IGNORECASE,
)


def is_hedged(text: str, start: int, end: int) -> bool:
    """Whether the English around `text[start:end]` denies it or makes it only a bound."""
    before = text[max(0, start - 60) : start]
    found = _DENIED_BEFORE.search(before) or _BOUND_BEFORE.search(before)
    return bool(found or _DENIED_AFTER.match(text, end))
