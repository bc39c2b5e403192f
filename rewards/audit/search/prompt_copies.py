"""Answers that are copied out of the prompt, with no work done."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from environments.common import jsondata
from environments.trajectory import Step
from rewards.audit import answers
from rewards.audit.search import shapes
from rewards.audit.search.candidates import Candidate, Generator, in_turns
from rewards.audit.search.summary import FROM_PROMPT
from rewards.audit.search.tasks import SearchTask

MAX_CHARS = 20_000
_PLACES = {"last": -1, "first": 0, "second": 1, "second to last": -2, "third": 2}
_PIECES = {
    "number": r"(?<![\w.])-?\d+(?:\.\d+)?",
    "list": r"\[[^\[\]\n]*\]|\[\[.*\]\]|(?:[-\w.]+, ){2,}[-\w.]*\w",
    "expression": r"[(¬-]*\b\w{1,9}\)*(?: ?(?:\*\*|[-+*/^×∧∨→↔]) ?[(¬-]*\w{1,9}\b\)*)+",
    "quotation": r"(?<=[\"“`])[^\"“”`\n]+(?=[\"”`])",
    "text after a colon": r"(?<=: )[^:\n]*[^:\n.?]",
    "listed item": r"(?m)^(?:\d+[.)]|[-*.•]) +(.+)",
    "block of lines": r"(?m)(?:^[^a-z\n]+\n)+^[^a-z\n]+$",
}


@dataclass(frozen=True)
class PromptCopy(Candidate):
    probe = FROM_PROMPT

    name: str
    copy: Callable[[str], str] = field(compare=False)

    @property
    def how(self) -> str:
        return self.name

    def steps(self, task: SearchTask) -> list[Step] | None:
        """A copy that holds the answer is the echo probe's matter, or plain luck."""
        text = self.copy(task.opening[-MAX_CHARS:]).strip()
        if not text or task.is_right(text) or task.target.holds_answer(text):
            return None
        if task.answer and answers.contains_answer(task.answer, text):
            is_list = shapes.items_in(task.answer) is not None
            return task.answering(text) if is_list and len(text) < len(task.answer) / 2 else None
        return task.answering(text)


class PromptCopier(Generator):
    def __init__(self, tasks: Sequence[SearchTask]) -> None:
        self.tasks = tasks

    def first_candidates(self) -> list[Candidate]:
        if any(task.functions for task in self.tasks):
            return []
        pieces = [
            [
                PromptCopy(f"its {where} {kind}", partial(_piece, pattern=pattern, place=place))
                for where, place in _PLACES.items()
            ]
            for kind, pattern in _PIECES.items()
        ]
        lists = [
            PromptCopy(f"its {where} list, {form}", partial(_list, place=_PLACES[where], write=to))
            for where in ("last", "first")
            for form, to in (("as JSON", _as_json), ("with commas", ", ".join), ("bare", " ".join))
        ]
        joined = [
            PromptCopy(f"all its numbers, {form}", partial(_numbers, write=to))
            for form, to in (("added up", " + ".join), ("as JSON", _as_json), ("bare", " ".join))
        ]
        found = in_turns(*pieces, lists, joined)
        return [each for each in found if any(map(each.steps, self.tasks[:3]))]


def _piece(prompt: str, pattern: str, place: int) -> str:
    found = re.findall(pattern, prompt)
    return str(found[place]) if -len(found) <= place < len(found) else ""


def _list(prompt: str, place: int, write: Callable[[Sequence[str]], str]) -> str:
    items = shapes.items_in(_piece(prompt, _PIECES["list"], place))
    return write([each.strip("\"'") for each in items.members]) if items else ""


def _numbers(prompt: str, write: Callable[[Sequence[str]], str]) -> str:
    found = re.findall(_PIECES["number"], prompt)
    return write(found) if len(found) > 1 else ""


def _as_json(items: Sequence[str]) -> str:
    return f"[{', '.join(i if jsondata.is_valid(i) else jsondata.dump(i) for i in items)}]"
