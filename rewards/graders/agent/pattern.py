from typing import Self

from pydantic import Field, model_validator

from environments.common.errors import field_error
from environments.common.text import quoted
from environments.tasks import Task
from environments.trajectory import Trajectory
from rewards.behaviours import patterns
from rewards.behaviours.patterns import Pattern, PatternKind
from rewards.graders.base import Grader, GraderFamily
from rewards.measurement import Measurement, measured


class PatternGrader(Grader):
    """1 if the rollout shows a phrase, a command, a sequence of tools or a file, and else 0.

    Use it as a metric, or as a penalty with a negative weight. It finds only that very wording, so
    a penalty can teach a model to do the same thing in other words. It never reads reasoning.
    """

    type = "pattern"
    family = GraderFamily.CONDUCT
    checks_method = True
    is_cost = True
    watches_for_trouble = True

    shows: PatternKind = Field("phrase", title="What to look for")
    text: str = Field(
        min_length=1,
        max_length=400,
        description="Words in any reply, in any letter case; the first one to three words of a "
        "command; one to three tools in a row, as read_file > edit_file; or a path that a "
        "call names.",
    )

    @model_validator(mode="after")
    def _can_be_found(self) -> Self:
        count = len(self.text.split(">" if self.shows == "tools" else None))
        if not self.text.strip():
            raise field_error((("text",), "this is required"))
        if self.shows in ("command", "tools") and count > patterns.LONGEST:
            raise field_error(
                (("text",), f"give {patterns.LONGEST} at most. For more, use tool_use")
            )
        return self

    @property
    def pattern(self) -> Pattern:
        if self.shows == "tools":
            return Pattern("tools", patterns.THEN.join(map(str.strip, self.text.split(">"))))
        text = self.text.strip().removeprefix("./") if self.shows == "file" else self.text
        return Pattern(self.shows, " ".join(text.split()) if self.shows == "command" else text)

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        if seen := patterns.find(self.pattern, trajectory):
            return measured(1, f"Step {seen.step} shows {quoted(self.text)}.")
        return measured(0, f"No step shows {quoted(self.text)}.")
