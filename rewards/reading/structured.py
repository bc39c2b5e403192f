"""The JSON value in a reply, which may stand in a code fence or among sentences."""

import re
from typing import Any

from environments import jsondata
from environments.errors import InputError
from environments.text import quoted
from rewards.measurement import NoAnswer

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
        raise NoAnswer("There is no JSON in the reply.")
    best = max(reversed(spans), key=lambda span: _prominence(text, span))
    try:
        return jsondata.parse(text[best])
    except InputError as error:
        raise NoAnswer(f"The answer cannot be read: {error}.") from error


def follow(value: Any, path: str) -> Any:
    """The value at a path such as `order.items[0].name`. `$` is the whole value."""
    for step in _STEP.findall(path.strip().removeprefix("$")):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step in map(str, range(-len(value), len(value))):
            value = value[int(step)]
        else:
            raise NoAnswer(f"The JSON has nothing at {quoted(path)}.")
    return value


def _prominence(text: str, span: slice) -> int:
    """A citation such as [1], or a `{}` in a remark, is JSON too, but is not the answer."""
    lead = text[max(0, span.start - 200) : span.start].rpartition("\n")[2]
    begins = bool(_BEGINS_LINE.search(lead))
    ends = bool(_ENDS_LINE.match(text, span.stop))
    is_introduced = bool(_INTRODUCES.search(lead) and not _REMARK.search(lead))
    if _RECORDS.match(text, span.start):
        return 6 + 2 * ends if begins or is_introduced else 3 + ends
    if _CITATION.fullmatch(text[span]):
        return 2 if ends and (begins or is_introduced) else 0
    if begins:
        return 8 if ends else 2
    return 5 if is_introduced and ends else 1 + is_introduced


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
