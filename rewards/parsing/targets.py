"""What a task's target says about the answers that are right."""

import re

from environments.common import jsondata
from environments.common.columns import parse_list
from environments.common.errors import InputError
from rewards.measurement import GraderError

_QUOTED_ITEMS = re.compile(r"""\[\s*(["']).*["']\s*\]""", re.DOTALL)
_ASKS_IN_SCALE = re.compile(
    r"\b(?:how many|in) (dozen|hundred|thousand|million|billion)s?\b", re.IGNORECASE
)
_ASKS_FOR_PERCENT = re.compile(
    r"\b(?:what|which|how many|as an?|in|nearest(?: \w+ of a)?|(?:what is|find) the) percent"
    r"|百分之几",
    re.IGNORECASE,
)


def accepted_answers(target: str, of_numbers: bool = False) -> list[str]:
    """The items of a list such as ["NYC", "New York"], and otherwise the target alone.

    A list with no text in it is one answer, as the interval [1, 2] is, unless `of_numbers`.
    """
    if not target.startswith("["):
        return [target]
    items = jsondata.parse_or(target, None)
    if items is None and _QUOTED_ITEMS.fullmatch(target):
        try:
            items = parse_list(target)
        except InputError as error:
            raise GraderError(f"The target {error}.") from error
    if not items or any(isinstance(item, list | dict) for item in items):
        return [target]
    if not (of_numbers or any(isinstance(item, str) for item in items)):
        return [target]
    stripped = [jsondata.as_text(item).strip() for item in items]
    texts = [text for text in stripped if text]
    if not texts:
        raise GraderError("The target lists only blank answers.")
    return list(dict.fromkeys(texts))


def with_implied_scale(target: str, question: str, answer: str) -> str:
    """Where the question asks how many dozen, "7 dozen" is right for a bare 7, and 84 is not."""
    has_scale = any(word in answer.lower() for word in ("dozen", "hundred", "thousand", "illion"))
    asked = _ASKS_IN_SCALE.search(question) if has_scale else None
    if not (asked and re.fullmatch(r"-?[\d,]+(\.\d+)?", target)):
        return target
    scale = asked[1].lower()
    return f"{target} {scale}" if re.search(rf"\d[^\d(]{{0,12}}{scale}", answer.lower()) else target


def with_implied_percent(target: str, question: str) -> str:
    """A bare 0.5 is a half, but half a percent where the question asks for a percentage."""
    is_bare = "." in target and re.fullmatch(r"-?0?\.\d+", target)
    return f"{target}%" if is_bare and _ASKS_FOR_PERCENT.search(question) else target
