from pydantic import Field

from environments.text import quoted
from rewards.graders.base import TargetGrader
from rewards.measurement import Measurement, measured
from rewards.reading.phrases import normal_text


class Exact(TargetGrader):
    """1 if the answer is the target, apart from spacing."""

    type = "exact"

    also: list[str] = Field([], title="Also accept", description="Other right answers.")
    ignore_case: bool = Field(False, title="Ignore letter case")
    ignore_marks: bool = Field(
        False,
        title="Ignore marks around it",
        description="Quotes, bold and a closing full stop.",
    )

    def compare(self, answer: str, target: str) -> Measurement:
        for accepted in (target, *self.also):
            if self._normal(answer) == self._normal(accepted) != "":
                return measured(1, f"The answer is {quoted(accepted)}.")
        return measured(0, f"{quoted(answer)} is not {quoted(target)}.")

    def _normal(self, text: str) -> str:
        text = normal_text(text, self.ignore_case)
        return text.lstrip("\"'“‘*_` ").rstrip("\"'”*_`.! ") if self.ignore_marks else text
