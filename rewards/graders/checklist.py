import re
from typing import Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from environments.config import Config
from environments.errors import explain, invalid
from environments.tasks import Task
from environments.text import quoted
from environments.trajectory import Trajectory
from rewards.graders.base import TextGrader
from rewards.measurement import Measurement, measured
from rewards.reading.phrases import has_phrase
from rewards.reading.slots import Pattern

_PATTERN: TypeAdapter[str] = TypeAdapter(Pattern)


class Item(Config):
    text: str = Field(min_length=1)
    match: Literal["phrase", "pattern"] = "phrase"
    must: Literal["appear", "not appear"] = "appear"
    weight: float = Field(1, gt=0, le=1e6)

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
            raise invalid((("text",), explain(error))) from error
        return self

    def is_met(self, answer: str, ignore_case: bool) -> bool:
        if self.match == "phrase":
            found = has_phrase(answer, self.text, ignore_case)
        else:
            found = bool(re.search(self.text, answer, re.IGNORECASE if ignore_case else 0))
        return found == (self.must == "appear")


class Checklist(TextGrader):
    """The weighted share of items that the answer meets: things to say, and not to say."""

    type = "checklist"

    items: list[Item] = Field(min_length=1, max_length=200)
    all_or_nothing: bool = False
    ignore_case: bool = Field(True, title="Ignore letter case")

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        answer = self.answer(trajectory)
        unmet = [item for item in self.items if not item.is_met(answer, self.ignore_case)]
        share = 1 - sum(item.weight for item in unmet) / sum(item.weight for item in self.items)
        sentences = [f"{len(self.items) - len(unmet)} of {len(self.items)} items met."]
        for must, lead in (("appear", "Missing"), ("not appear", "Should not appear")):
            if texts := [quoted(item.text) for item in unmet if item.must == must]:
                sentences.append(f"{lead}: {', '.join(texts)}.")
        value = float(not unmet) if self.all_or_nothing else share
        return measured(value, " ".join(sentences), answer if self.extract else None)
