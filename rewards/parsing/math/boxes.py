"""The answer that a reply gives in \\boxed{}.

The last box counts, together with those that stand right before it, or that "and", "or" or a
comma join to it.
"""

import re
from dataclasses import dataclass
from fractions import Fraction

from environments.common.text import quoted
from rewards.measurement import UnclearAnswer
from rewards.parsing.hedges import is_denied
from rewards.parsing.markup import TEXT_COMMAND
from rewards.parsing.math.notation import normalize_notation
from rewards.parsing.math.statements import read_statements
from rewards.parsing.numbers import read_number
from rewards.parsing.scales import SCALE_WORD
from rewards.parsing.units import is_known, unit_name

MAX_BOXES = 100
NEARBY = 200  # characters around a box in which words can be about it

_OPENING = re.compile(r"\\(?:boxed|fbox|framebox)(?:\s*\{| +(-?\d+(?:\.\d+)?|[A-Z]\b))")
_BRACE = re.compile(r"\\.|[{}]")
_DELIMITERS = re.compile(r"\\[()\[\],;! ]|\\q?quad|\\displaystyle|[$*]")
_NAME = r"(?:[A-Za-z]|\\[a-z]+)(?:_\{?\w+\}?)?"
_LABEL = re.compile(rf"(?<![\w+^/-])({_NAME}) ?= ?\Z")
_LIST_JOINT = re.compile(
    rf"(?:[a-z%°]+ ?)?(?:[,;/&，、和•-]|,? ?\b(?:and|to|vs\.?)) ?(?:{_NAME} ?=)?"
)
_OFFERS_ANOTHER = re.compile(
    r"(?:^(?:\S+ ){0,3}|[.,;(/] ?)or\b|\bor (?:\S+ ){0,3}$|; if\b|或"
    r"|^(?:if|assuming)\b[^.]*(?:,|\band|\bbut) $"
    r"|\b(?:alternatively|maybe|perhaps|possibly|otherwise|(?:could|might|may) (?:also )?be"
    r"|also possible|another possib\w+)\b",
    re.IGNORECASE,
)
_NO_DENIAL = re.compile(  # "what x cannot be is", "defined for all reals except"
    r"\b(?:No|(?:be|not|equal) is|(?:reals|numbers|integers|values|x) except) \Z"
)
_CORRECTS = re.compile(
    r"\b(?:wait|no|oops|sorry|actually|rather|instead|mistake|slip|wrong|incorrect|error"
    r"|correct(?:ion|ed|ing)?|re-?check\w*|final answer)\b",
    re.IGNORECASE,
)
_CONCLUDES = re.compile(r"[.\n] ?(?:so|thus|therefore|hence)\b", re.IGNORECASE)
_ONLY_A_BOUND = re.compile(
    r"\banswer (?:is|must be|would be) (?:at (?:least|most)|\w+ than|over|under|above|below) ?\Z",
    re.IGNORECASE,
)
_NUMBER = r"-?(?:\d{1,30}/\d{1,30}|\d{1,30}(?:\.\d{1,30})?|\\[dt]?frac(?:\d\d|\{\d+\}\{\d+\}))"
_GOES_ON = rf"[\d/%°^]|[.,: ]\d| ?[-+×=\\]| (?:out of|to|in|percent)\b| (?:{SCALE_WORD})"
_WHOLE_NUMBER = rf"({_NUMBER})(?!{_GOES_ON})"
_RIVAL_BEFORE = re.compile(rf"(?:^|\b(?:is|be|either|answer:) )({_NUMBER}) or (?:maybe )?\Z", re.I)
_RIVAL_AFTER = re.compile(
    rf"[ ,(]*or (?:(?:maybe|perhaps|possibly) )?{_WHOLE_NUMBER} ?(?P<unit>[a-z]*)", re.IGNORECASE
)
_RESTATED = re.compile(
    r"(?:\b(?:correct|final|actual|real|actually,? the) answer(?: is| should be|:)"
    r"|^[ .]*(?:(?:actually|wait|no|sorry)[ ,.!]+)+it(?:['’]s| is| should be))"
    rf" {_WHOLE_NUMBER}",
    re.IGNORECASE,
)
_TAKEN_BACK = re.compile(
    r"[ .,(-]*(?:(?:but|wait|no|actually|however)[ ,.!]+)*(?:which|that|this)(?: answer)?"
    r"(?: is| was|['’]s) (?:wrong|incorrect|a (?:mistake|slip)|not (?:right|correct))\b"
    r"|is a (?:\w+ )?(?:mistake|slip|trap|error)\b|\? No\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Box:
    content: str
    before: str  # the words since the box before it, without math delimiters
    after: str  # and those up to the next


def boxed_answer(text: str, values: int = 1) -> str | None:
    """None if there is no box, or the last is never closed. Joined boxes come as one list.

    Where the right answer has several `values`, boxes in separate sentences join up to that count.
    Raises `UnclearAnswer` if the reply takes its answer back.
    """
    boxes = _boxes(text)
    if not boxes:
        return None
    denied = set()
    while boxes and (_is_denied(boxes[-1]) or boxes[-1].content in denied):
        denied.add(boxes.pop().content)
    if not boxes:
        raise UnclearAnswer(f"The reply denies or only bounds its answer, {quoted(min(denied))}.")
    chosen = [boxes.pop()]
    while boxes and not _is_denied(boxes[-1]):
        wants_more = (
            values > 1 and len(read_statements(normalize_notation(_listed(chosen)))) < values
        )
        is_adjacent = not chosen[0].before.strip() and "=" not in boxes[-1].content
        if not (is_adjacent or _joins(chosen[0].before, wants_more)):
            break
        chosen.insert(0, boxes.pop())
    is_repeated = len({box.content for box in chosen}) == 1 and len(chosen) != values
    if len(chosen) == 1 or is_repeated:
        _check_no_rival(chosen[-1])
        return chosen[-1].content
    return _listed(chosen)


def box_spans(text: str) -> list[tuple[int, int, str]]:
    """The start, end and content of each box. There are none if the last is never closed."""
    spans: list[tuple[int, int, str]] = []
    is_closed = True
    for opening in list(_OPENING.finditer(text))[-MAX_BOXES:]:
        if spans and opening.start() < spans[-1][1]:
            continue  # a box inside a box
        end = opening.end() if opening[1] else _closing(text, opening.end())
        is_closed = end is not None
        if end is not None:
            content = opening[1] or text[opening.end() : end - 1]
            spans.append((opening.start(), end, _unnested(content).strip()))
    return spans if is_closed else []


def _boxes(text: str) -> list[Box]:
    spans = box_spans(text)
    spans = [span for span in spans if span[2]] or spans  # a remark may mention \boxed{}
    boxes = []
    for place, (start, end, content) in enumerate(spans):
        previous = spans[place - 1][1] if place else 0
        following = spans[place + 1][0] if spans[place + 1 :] else len(text)
        before = text[max(previous, start - NEARBY) : start]
        after = text[end : min(following, end + NEARBY)]
        boxes.append(Box(content, _words(before), _words(after)))
    return boxes


def _closing(text: str, start: int) -> int | None:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            return brace.end()
    return None


def _unnested(content: str) -> str:
    content = content.strip()
    inner = _OPENING.match(content)
    if inner and _closing(content, inner.end()) == len(content):
        return content[inner.end() : -1]
    return content


def _words(text: str) -> str:
    text = _DELIMITERS.sub(" ", re.sub(TEXT_COMMAND, r" \1 ", text))
    return " ".join(text.split()) + " "


def _is_denied(box: Box) -> bool:
    before = _NO_DENIAL.sub(". ", _LABEL.sub("", box.before))
    before = re.sub(r"(?<=\bis not): \Z", " ", before)
    around = f"{before}□ {box.after}"
    return bool(
        is_denied(around, len(before), len(before) + 1)
        or _ONLY_A_BOUND.search(before)
        or _TAKEN_BACK.match(box.after)
    )


def _joins(gap: str, wants_more: bool) -> bool:
    """Whether the words between two boxes make them one answer, and not a second try."""
    if _CORRECTS.search(gap):
        return False
    if wants_more or _LIST_JOINT.fullmatch(gap.strip()):
        return True
    return len(gap) < 100 and bool(_OFFERS_ANOTHER.search(gap)) and not _CONCLUDES.search(gap)


def _listed(boxes: list[Box]) -> str:
    offers_choice = any(_OFFERS_ANOTHER.search(box.before) for box in boxes[1:])
    return (" or " if offers_choice else ", ").join(map(_labelled, boxes))


def _labelled(box: Box) -> str:
    label = _LABEL.search(box.before)
    return f"{label[1]} = {box.content}" if label and "=" not in box.content else box.content


def _check_no_rival(box: Box) -> None:
    """A bare number that is offered beside the box, or put in its place afterwards."""
    if not re.fullmatch(_NUMBER, box.content):
        return
    after = _RIVAL_AFTER.match(box.after)
    if after and is_known(unit_name(after["unit"])):
        after = None  # "\boxed{150} or 2.5 hours" says one thing twice
    for rival in (_RIVAL_BEFORE.search(box.before), after, _RESTATED.search(box.after)):
        if rival and not _say_the_same(box.content, rival[1]):
            raise UnclearAnswer(
                f"The reply gives both {quoted(box.content)} and {quoted(rival[1])}."
            )


def _say_the_same(one: str, other: str) -> bool:
    """A decimal may be the other number, rounded."""
    gap = abs(read_number(one).value - read_number(other).value)
    places = [len(number.partition(".")[2]) for number in (one, other) if "." in number]
    is_rounded = bool(places) and gap <= Fraction(1, 2 * 10 ** min(places))
    return gap == 0 or is_rounded
