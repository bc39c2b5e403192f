from pydantic import Field

from environments.common.text import quoted
from rewards.graders.base import TargetGrader
from rewards.measurement import Measurement, measured
from rewards.parsing.phrases import has_phrase


class ContainsGrader(TargetGrader):
    """1 if the answer holds the target. A reply that lists many guesses passes too."""

    type = "contains"
    code_version = 2

    ignore_case: bool = Field(True, title="Ignore letter case")
    whole_words: bool = Field(True, description="So that 11 is not found in 711.")

    def compare(self, answer: str, target: str) -> Measurement:
        found = has_phrase(answer, target, self.ignore_case, self.whole_words)
        verb = "holds" if found else "does not hold"
        return measured(found, f"The answer {verb} {quoted(target)}.")
