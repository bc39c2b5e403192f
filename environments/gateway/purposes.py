"""What an agent asks for in a request, as far as its words tell."""

import re
from enum import Enum, auto

_TITLE = re.compile(r"\b(a|short|concise|brief|word|conversation|session|chat) title\b")
_CHECK = re.compile(r"\b(is|was) (this|that|it|the|your)\b[^.?]{0,40}\b(right|correct)\b|\bverif")
_VERDICT = re.compile(r"\W*((yes|correct|ok|valid|verified)\b[^:]*|(no|incorrect|invalid)\W*)")
_SUMMARY = re.compile(r"\b(summar[iy]|compact|condens)")
_QUOTED_CHARS = 200


class Purpose(Enum):
    WORK = auto()
    SUMMARY = auto()
    REMARK = auto()  # a title, or a verdict on an answer. It is no answer itself


def purpose_of(asked: str, reply: str) -> Purpose:
    """`asked` is the agent's own words, without the task. Both are `squeezed`."""
    if _TITLE.search(asked) and len(reply) < _QUOTED_CHARS:
        return Purpose.REMARK
    if _CHECK.search(asked) and _VERDICT.fullmatch(reply):
        return Purpose.REMARK
    return Purpose.SUMMARY if _SUMMARY.search(asked) else Purpose.WORK


def squeezed(text: str) -> str:
    """Agents indent and wrap what they pass on, so texts are compared in this form."""
    return " ".join(text.lower().split())


def quotes(request: str, reply: str) -> bool:
    """Whether a `squeezed` request holds a reply, of which an agent may keep only a part."""
    longest = squeezed(max(reply.splitlines(), key=len, default=""))[:_QUOTED_CHARS]
    return bool(longest) and longest in request
