from pydantic import Field

from rewards.graders.base import TargetGrader
from rewards.measurement import Measurement, measured


class AnagramGrader(TargetGrader):
    """1 if the answer has the same letters as the target, in another order."""

    type = "anagram"

    allow_same: bool = Field(False, title="Accept the target itself")

    def compare(self, answer: str, target: str) -> Measurement:
        answer, target = answer.lower(), target.lower()
        if sorted(answer) != sorted(target):
            return measured(0, "The letters differ.")
        if answer == target and not self.allow_same:
            return measured(0, "The letters were not moved.")
        return measured(1, "It is an anagram.")
