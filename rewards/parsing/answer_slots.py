"""The slot in a reply that holds the answer. Where there are several, only the last counts."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from environments.common import jsondata
from environments.common.config import Config
from environments.common.text import quoted
from rewards.measurement import PolicyFault
from rewards.parsing.markers import after_marker
from rewards.parsing.math.boxes import boxed_answer
from rewards.parsing.structured.json_values import find_json, value_at_path


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return pattern


def _tag_name(name: str) -> str:
    name = name.strip().strip("</>")
    if not re.fullmatch(r"[\w.:-]+", name):
        raise ValueError("should be the name of a tag, such as answer")
    return name


Pattern = Annotated[str, Field(min_length=1, max_length=5000), AfterValidator(_compiles)]
TagName = Annotated[str, AfterValidator(_tag_name)]


class AnswerSlot(Config):
    """Exactly one way to find the slot."""

    after: str | None = Field(None, min_length=1, title="The rest of the line after")
    tag: TagName | None = Field(None, title="Inside the tag")
    boxed: Literal[True] | None = Field(None, title="Inside \\boxed{}")
    regex: Pattern | None = Field(None, title="The match of a pattern")
    json_path: str | None = Field(None, alias="json", title="The JSON value at")

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if len(self.plain()) != 1:
            raise ValueError("choose exactly one of after, tag, boxed, regex and json")
        return self

    @property
    def place(self) -> str:
        if self.after is not None:
            return f"after {quoted(self.after)}"
        if self.regex is not None:
            return f"matching {quoted(self.regex)}"
        if self.tag is not None:
            return f"in <{self.tag}>"
        return "in \\boxed{}" if self.boxed else f"at JSON path {quoted(self.json_path or '$')}"

    def slot(self, reply: str, values: int = 1) -> str:
        """May raise `PolicyFault` or `Unclear`. The right answer has `values` values."""
        found = self._find(reply, values)
        if found is None or not found.strip():
            raise PolicyFault(f"The reply has no answer {self.place}.")
        return found.strip()

    def _find(self, reply: str, values: int) -> str | None:
        if self.after is not None:
            return after_marker(reply, self.after)
        if self.tag is not None:
            return _inside_tag(reply, self.tag)
        if self.regex is not None:
            matches = list(re.finditer(self.regex, reply))
            return _first_group(matches[-1]) if matches else None
        if self.boxed:
            return boxed_answer(reply, values)
        return jsondata.as_text(value_at_path(find_json(reply), self.json_path or ""))


def _inside_tag(reply: str, tag: str) -> str | None:
    name = re.escape(tag)
    openings = list(re.finditer(rf"<{name}(?:\s[^<>]{{0,200}})?>", reply, re.IGNORECASE))
    if not openings:
        return None
    start = openings[-1].end()
    closing = re.compile(rf"</{name}\s*>", re.IGNORECASE).search(reply, start)
    return reply[start : closing.start()] if closing else None


def _first_group(match: re.Match[str]) -> str | None:
    if not match.groups():
        return match[0]
    return next((group for group in match.groups() if group is not None), None)
