import re

from pydantic import Field

from environments.common.text import quoted
from environments.tasks import Task
from rewards.graders.base import TargetGrader
from rewards.measurement import Measurement, measured
from rewards.parsing.markup import TEXT_COMMAND
from rewards.parsing.phrases import normalize_text


class ExactGrader(TargetGrader):
    """1 if the answer is the target, apart from spacing."""

    type = "exact"
    code_version = 2
    reads_one_value = True
    compares_whole_text = True

    also: list[str] = Field([], title="Also accept", description="Other right answers.")
    ignore_case: bool = Field(False, title="Ignore letter case")
    ignore_marks: bool = Field(
        False,
        title="Ignore marks around it",
        description="Quotes, bold and a closing full stop.",
    )

    def accepted(self, task: Task) -> list[str]:
        """A list may also be the very answer, as where the task is to sort words."""
        return list(dict.fromkeys([*super().accepted(task), self.target(task)]))

    def compare(self, answer: str, target: str) -> Measurement:
        for accepted in (target, *self.also):
            if self._normal(answer) == self._normal(accepted) != "":
                return measured(1, f"The answer is {quoted(accepted)}.")
        return measured(0, f"{quoted(answer)} is not {quoted(target)}.")

    def _normal(self, text: str) -> str:
        if self.extract and self.extract.boxed:  # words in a box need \text{}
            text = re.sub(TEXT_COMMAND, r"\1", text)
        text = normalize_text(text, self.ignore_case)
        return text.lstrip("\"'“‘*_` ").rstrip("\"'”*_`.! ") if self.ignore_marks else text
