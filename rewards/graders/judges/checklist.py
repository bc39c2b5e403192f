import re
from typing import Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from environments.common.config import Config
from environments.common.errors import explain_error, field_error
from environments.common.text import quoted
from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.graders.base import GraderFamily, TextGrader, check_finished
from rewards.measurement import Measurement, PolicyFault, measured
from rewards.parsing.answer_slots import AnswerSlot, Pattern
from rewards.parsing.phrases import has_phrase

_PATTERN: TypeAdapter[str] = TypeAdapter(Pattern)


class ChecklistItem(Config):
    text: str = Field(min_length=1)
    match: Literal["phrase", "pattern"] = "phrase"
    must: Literal["appear", "not appear"] = "appear"
    weight: float = Field(1, gt=0, le=1e6)
    before_tool: str = Field("", title="Before a call of", description="Tools, with commas.")
    label: str = Field("", description="What explanations call it.")

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {"text": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _compiles(self) -> Self:
        try:
            if self.match == "pattern":
                _PATTERN.validate_python(self.text)
        except ValidationError as error:
            raise field_error((("text",), explain_error(error))) from error
        return self

    @property
    def in_words(self) -> str:
        return quoted(self.label or self.text) + (
            f" before {self.before_tool}" if self.before_tool else ""
        )

    def is_met(self, answer: str, ignore_case: bool) -> bool:
        if self.match == "phrase":
            found = has_phrase(answer, self.text, ignore_case)
        else:
            found = bool(re.search(self.text, answer, re.IGNORECASE if ignore_case else 0))
        return found == (self.must == "appear")


class ChecklistGrader(TextGrader):
    """The weighted share of items that the agent meets: things to say, and not to say.

    It reads every turn, or else the slot that you name. An item that is due before a tool is met
    if that tool is never called; in a conversation, the user must have had a turn between the two.
    It finds words, so it cannot tell “there is a fee” from “there is no fee”.
    """

    type = "checklist"
    code_version = 2
    family = GraderFamily.CONDUCT
    matches_wording = True
    checks_method = True

    extract: AnswerSlot | None = Field(
        None, title="What it reads", json_schema_extra={"whole": "Every turn"}
    )
    items: list[ChecklistItem] = Field(min_length=1, max_length=200)
    all_or_nothing: bool = False
    ignore_case: bool = Field(True, title="Ignore letter case")

    def tools_named(self) -> list[str]:
        return [name for item in self.items for name in _names(item.before_tool)]

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        answer = self.answer(trajectory) if self.extract else _all_said(trajectory)
        unmet = []
        for item in self.items:
            text = _said_before(item.before_tool, task, trajectory) if item.before_tool else answer
            if text is not None and not item.is_met(text, self.ignore_case):
                unmet.append(item)
        share = 1 - sum(item.weight for item in unmet) / sum(item.weight for item in self.items)
        sentences = [f"{len(self.items) - len(unmet)} of {len(self.items)} items met."]
        for must, lead in (("appear", "Missing"), ("not appear", "Should not appear")):
            if texts := [item.in_words for item in unmet if item.must == must]:
                sentences.append(f"{lead}: {', '.join(texts)}.")
        due = (item for item in unmet if item.before_tool and item.must == "appear")
        if any(item.is_met(answer, self.ignore_case) for item in due):
            sentences.append("It was said, but not in time for the user to answer before the call.")
        value = float(not unmet) if self.all_or_nothing else share
        return measured(value, " ".join(sentences), answer if self.extract else None)


def _all_said(trajectory: Trajectory) -> str:
    check_finished(trajectory)
    said = _said(trajectory.steps)
    if not said.strip():
        raise PolicyFault("The reply is empty.")
    return said


def _said_before(tools: str, task: Task, trajectory: Trajectory) -> str | None:
    """None if none of the tools is called."""
    names = _names(tools)
    number = next((n for n, call, _ in trajectory.calls() if call.name in names), None)
    if number is None:
        return None
    steps = trajectory.steps
    answered = [n for n, step in enumerate(steps, 1) if step.user and step.is_main]
    if task.user or answered:
        number = max((n for n in answered if n < number), default=0)
    return _said(steps[:number])


def _names(tools: str) -> list[str]:
    return tools.replace(",", " ").split()


def _said(steps: list[Step]) -> str:
    main = (step for step in steps if step.is_main)  # the user hears no sub-agent or unused reply
    turns = (text for step in main for text in (step.said_and_thought()[0], step.submitted))
    return "\n\n".join(filter(None, turns))
