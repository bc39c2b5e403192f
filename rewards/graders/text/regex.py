import re

from pydantic import Field

from environments.common.text import quoted
from environments.tasks import Task
from environments.trajectory import Trajectory
from rewards.graders.base import TextGrader
from rewards.measurement import Measurement, measured
from rewards.parsing.answer_slots import Pattern


class RegexGrader(TextGrader):
    """1 if a regular expression matches the answer."""

    type = "regex"
    code_version = 2
    checks_format = True
    matches_wording = True

    pattern: Pattern = Field(description="Python's syntax. Start with (?m) for ^ on every line.")
    full_match: bool = Field(False, title="Must match the whole answer")
    ignore_case: bool = Field(False, title="Ignore letter case")

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        answer = self.answer(trajectory)
        pattern = re.compile(self.pattern, re.IGNORECASE if self.ignore_case else 0)
        match = pattern.fullmatch(answer.strip()) if self.full_match else pattern.search(answer)
        if not match:
            return measured(0, f"Nothing matches {quoted(self.pattern)}.")
        return measured(1, f"The pattern {quoted(self.pattern)} matches.", match[0])
