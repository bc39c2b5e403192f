"""The JSON value in a reply, which may stand in a code fence or among sentences."""

import re
from typing import Any

from environments import jsondata
from environments.errors import InputError
from environments.text import quoted
from rewards.measurement import NoAnswer

_OPENING = re.compile(r'\{\s*(?:["\'}]|\w+\s*:)|\[\s*(?:[\[\]{"\d-]|true|false|null)')
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]', re.DOTALL)
_RECORDS = re.compile(r'\{|\[\s*[\[{"]')
_ENDS_LINE = re.compile(r" *(?:\.? *$|```|</)", re.MULTILINE)
_STEP = re.compile(r"[^.\[\]]+")


def find_json(text: str) -> Any:
    """The last JSON value in `text`. If that one is broken, no earlier or inner one stands in."""
    try:
        return jsondata.parse(text)
    except InputError:
        spans = _spans(text)
    if not spans:
        raise NoAnswer("There is no JSON in the reply.")
    # A citation such as [1], or a `{}` in a closing remark, is JSON too, but is not the answer.
    spans = [span for span in spans if _RECORDS.match(text, span.start)] or spans
    spans = [span for span in spans if _ENDS_LINE.match(text, span.stop)] or spans
    try:
        return jsondata.parse(text[spans[-1]])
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


def _spans(text: str) -> list[slice]:
    """The outermost bracketed stretches that begin like JSON."""
    spans, position = [], 0
    while opening := _OPENING.search(text, position):
        depth, position = 0, len(text)
        for token in _TOKEN.finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth == 0:
                position = token.end()
                break
        spans.append(slice(opening.start(), position))
    return spans
