from typing import Any, Literal

from pydantic import Field, field_validator

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import pluralize
from environments.tasks import Task
from environments.trajectory import Trajectory
from rewards.graders.base import Grader, GraderFamily, check_finished
from rewards.measurement import GraderError, Measurement, PolicyFault, measured
from rewards.parsing.structured.expected_calls import ExpectedCall, match_calls, read_expected_calls


class CallsGrader(Grader):
    """1 if the agent makes the calls that the target lists, in any order, and no others.

    The target is a list such as `[{"name": "add", "arguments": {"a": 1}}]`, whose arguments must be
    equal as JSON. Or it is BFCL's list, such as `[{"add": {"a": [1, 2], "b": ["", 0]}}]`, where
    each parameter has its allowed values, and `""` allows leaving it out. As in BFCL, texts in such
    a list match whatever their letter case, spaces and punctuation. `[]` expects no call.
    """

    type = "calls"
    family = GraderFamily.ANSWER
    reads_tool_calls = True

    expected: str | None = Field(None, description="By default, the task's target.")
    credit: Literal["all", "share"] = Field(
        "all",
        title="Credit for",
        description="A share is the right calls, of those expected or made, whichever are more.",
    )
    ignore: list[str] = Field([], title="Tools to ignore", description="Their calls do not count.")

    @field_validator("expected", mode="before")
    @classmethod
    def _as_text(cls, expected: Any) -> str | None:
        return None if expected is None else jsondata.as_text(expected)

    def expected_calls(self, task: Task) -> list[ExpectedCall]:
        target = task.target if self.expected is None else self.expected
        if not target:
            raise GraderError("The task has no target. To expect no call, give [].")
        try:
            return read_expected_calls(target, task.tool_specs)
        except InputError as error:
            raise GraderError(f"The target is not a list of calls: {error}.") from error

    def check(self, task: Task) -> None:
        self.expected_calls(task)

    def tools_named(self) -> list[str]:
        return self.ignore

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        expected = self.expected_calls(task)
        check_finished(trajectory)
        ignored = {"submit", *self.ignore} - {each.name for each in expected}
        made = [call for _, call, _ in trajectory.calls() if call.name not in ignored]
        if not (expected or made):
            if not trajectory.reply.strip():
                raise PolicyFault("The reply is empty.")
            return measured(1, "No call is expected, and it made none.")
        right, faults = match_calls(expected, made)
        share = right / max(len(expected), len(made))
        said = f"It made {right} of {pluralize(len(expected), 'expected call')}."
        written = "\n".join(f"{call.name} {call.arguments}" for call in made)
        value = share if self.credit == "share" else share == 1
        return measured(value, " ".join([said, *faults[:5]]), written or None)
