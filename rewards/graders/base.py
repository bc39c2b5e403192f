"""What a grader is: a config, whose docstring and fields are its manual, and one method."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field, field_validator

from environments import jsondata
from environments.config import Config
from environments.tasks import Task
from environments.trajectory import Stop, Trajectory
from rewards.measurement import CannotGrade, Measurement, NoAnswer, Unclear, measured
from rewards.reading.slots import Extract

_LIMITS = {
    Stop.TOKEN_LIMIT: "The reply was cut off at the token limit.",
    Stop.TURN_LIMIT: "The turn limit was reached before a final reply.",
}


class Grader(Config):
    type: ClassVar[str]
    code_version: ClassVar[int] = 1  # raise it when results change, so that none is reused
    bounds: ClassVar[tuple[float, float]] = (0.0, 1.0)

    @abstractmethod
    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        """May raise `NoAnswer` or `CannotGrade`. Runs in the guarded pool."""

    def doubts(self, tasks: Sequence[Task]) -> list[str]:
        """Settings that look like a slip, given tasks that it can grade. It must not hang."""
        return []


def final_reply(trajectory: Trajectory) -> str:
    if trajectory.stop in _LIMITS:
        raise NoAnswer(_LIMITS[trajectory.stop])
    if not trajectory.reply.strip():
        raise NoAnswer("The reply is empty.")
    return trajectory.reply


class TextGrader(Grader):
    """Reads the final reply, or a slot in it."""

    extract: Extract | None = Field(None, title="Where the answer is")

    def answer(self, trajectory: Trajectory) -> str:
        reply = final_reply(trajectory)
        return self.extract.slot(reply) if self.extract else reply


class TargetGrader(TextGrader):
    """Compares the answer with the task's target."""

    expected: str | None = Field(None, description="By default, the task's target.")

    @field_validator("expected", mode="before")
    @classmethod
    def _as_text(cls, expected: Any) -> str | None:
        return None if expected is None else jsondata.as_text(expected)

    @abstractmethod
    def compare(self, answer: str, target: str) -> Measurement:
        """May also raise `Unclear`."""

    def check_target(self, target: str) -> None:
        """Raise `CannotGrade` for a target that no answer can be compared with."""

    def target(self, task: Task) -> str:
        target = task.target if self.expected is None else self.expected
        if target is None or not target.strip():
            raise CannotGrade("The task has no target.")
        return target.strip()

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        target = self.target(task)
        self.check_target(target)  # first, so that a broken task scores none of its rollouts
        answer = self.answer(trajectory).strip()
        try:
            measurement = self.compare(answer, target)
        except Unclear as unclear:
            hint = "" if self.extract else " To allow working too, say where the answer is."
            measurement = measured(0, f"{unclear}{hint}")
        return measurement if measurement.extracted else replace(measurement, extracted=answer)
