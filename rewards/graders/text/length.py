from typing import Literal, Self

from pydantic import Field, model_validator

from environments.common.errors import field_error
from environments.tasks import Task
from environments.trajectory import Trajectory
from rewards.graders.base import TextGrader
from rewards.measurement import GraderError, Measurement, measured


class LengthGrader(TextGrader):
    """1 for a short answer, falling in a straight line to 0 for a long one."""

    type = "length"
    code_version = 2
    checks_format = True
    is_cost = True
    rewards_brevity = True

    unit: Literal["chars", "words", "lines", "tokens"] = Field(
        "chars", description="Tokens are all that the policy wrote, as its server counted them."
    )
    full_until: int = Field(ge=0, title="Full value up to")
    zero_at: int = Field(ge=0, title="Zero from")
    with_reasoning: bool = Field(False, title="Count reasoning too")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.zero_at < self.full_until:
            raise field_error((("zero_at",), f"should be at least {self.full_until}"))
        return self

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        count = self._count(trajectory)
        slope = (self.zero_at - count) / max(1, self.zero_at - self.full_until)
        return measured(
            1 if count <= self.full_until else max(0, slope),
            f"{count:,} {'characters' if self.unit == 'chars' else self.unit}: "
            f"1 up to {self.full_until:,}, 0 from {self.zero_at:,}.",
        )

    def _count(self, trajectory: Trajectory) -> int:
        if self.unit == "tokens":
            return self._tokens(trajectory)
        texts = [self.answer(trajectory)]
        if self.with_reasoning:
            texts += [step.said_and_thought()[1] for step in trajectory.steps]
        if self.unit == "chars":
            return sum(map(len, texts))
        return sum(len(t.split() if self.unit == "words" else t.splitlines()) for t in texts)

    def _tokens(self, trajectory: Trajectory) -> int:
        self.answer(trajectory)
        if any(step.output_tokens is None for step in trajectory.steps):
            raise GraderError("This policy reports no token counts. Count characters or words.")
        return sum(step.output_tokens or 0 for step in trajectory.steps)
