"""The JSON value in a reply, which may stand in a code fence or among sentences."""

import re
from enum import IntEnum, auto
from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import quoted
from rewards.measurement import PolicyFault

_OPENING = re.compile(r'\{\s*(?:["\'}]|\w+\s*:)|\[\s*(?:[\[\]{"\d-]|true|false|null)')
_HALF_OPEN = re.compile(r"\[[^\[\](){}\"\n]{1,40}\)")  # [0, 1)
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]', re.DOTALL)
_RECORDS = re.compile(r'\{\s*[^\s}]|\[\s*[\[{"]')
_CITATION = re.compile(r"\[\d{1,3}\]")
_ENDS_LINE = re.compile(r"[ \t\r`*]*(?:\.?[ \t\r]*$|(?<=```)|</)", re.MULTILINE)
_BEGINS_LINE = re.compile(r"(?:^[ \t`*]*|```\w* *|<\w+> *)\Z")
_INTRODUCES = re.compile(r"(?::|\b(?:(?:answer|result|output|it) is|be|or))[ `*]*\Z", re.I)
_REMARK = re.compile(
    r"\b(?:note[sd]?|see|sources?|references?|example|such as|like|e\.g|schema|omitted|left out"
    r"|missing|ignored|skipped|excluded|if)\b",
    re.IGNORECASE,
)
_STEP = re.compile(r"[^.\[\]]+")


def find_json(text: str) -> Any:
    """The last JSON value that `text` presents. If it is broken, no other one stands in."""
    try:
        return jsondata.parse(text)
    except InputError:
        spans = _spans(text)
    if not spans:
        raise PolicyFault("There is no JSON in the reply.")
    try:
        return jsondata.parse(text[_presented(text, spans)])
    except InputError as error:
        raise PolicyFault(f"The answer cannot be read: {error}.") from error


def value_at_path(value: Any, path: str) -> Any:
    """The value at a path such as `order.items[0].name`. `$` is the whole value."""
    for step in _STEP.findall(path.strip().removeprefix("$")):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step in map(str, range(-len(value), len(value))):
            value = value[int(step)]
        else:
            raise PolicyFault(f"The JSON has nothing at {quoted(path)}.")
    return value


class _Prominence(IntEnum):
    """A citation such as [1], or a `{}` in a remark, is JSON too, but is not the answer."""

    CITATION = auto()
    PLAIN_IN_SENTENCE = auto()  # plain: empty, or a list of numbers
    PLAIN_AT_START = auto()
    RECORDS_IN_SENTENCE = auto()
    RECORDS_AT_END = auto()
    PLAIN_INTRODUCED = auto()  # as by "The answer is"
    RECORDS_AT_START = auto()
    BY_ITSELF = auto()


def _presented(text: str, spans: list[slice]) -> slice:
    """The last of the most prominent. A list after a colon is a remark on an object above it."""
    best, best_rank = spans[0], 0
    for span in spans:
        is_alike = text[span.start] == text[best.start]
        rank = _prominence(text, span, is_alike or best_rank < _Prominence.RECORDS_AT_START)
        if rank >= best_rank:
            best, best_rank = span, rank
    return best


def _prominence(text: str, span: slice, may_be_introduced: bool) -> _Prominence:
    lead = text[max(0, span.start - 200) : span.start].rpartition("\n")[2]
    begins_line = bool(_BEGINS_LINE.search(lead))
    ends_line = bool(_ENDS_LINE.match(text, span.stop))
    is_introduced = may_be_introduced and _INTRODUCES.search(lead) and not _REMARK.search(lead)
    is_put_first = begins_line or is_introduced
    if _RECORDS.match(text, span.start):
        if is_put_first:
            return _Prominence.BY_ITSELF if ends_line else _Prominence.RECORDS_AT_START
        return _Prominence.RECORDS_AT_END if ends_line else _Prominence.RECORDS_IN_SENTENCE
    if _CITATION.fullmatch(text[span]):
        return _Prominence.PLAIN_AT_START if is_put_first and ends_line else _Prominence.CITATION
    if is_put_first and ends_line:
        return _Prominence.BY_ITSELF if begins_line else _Prominence.PLAIN_INTRODUCED
    return _Prominence.PLAIN_AT_START if is_put_first else _Prominence.PLAIN_IN_SENTENCE


def _spans(text: str) -> list[slice]:
    """The outermost bracketed stretches that begin like JSON."""
    spans, position = [], 0
    while opening := _OPENING.search(text, position):
        depth, position = 0, len(text)
        if interval := _HALF_OPEN.match(text, opening.start()):
            position = interval.end()
            continue
        for token in _TOKEN.finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth == 0:
                position = token.end()
                break
        spans.append(slice(opening.start(), position))
    return spans
