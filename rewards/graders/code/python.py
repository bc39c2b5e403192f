import base64
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from environments.common import limits
from environments.common.config import Config, code_editor
from environments.common.errors import explain_error
from environments.common.files import as_text, matches_patterns
from environments.common.text import excerpt, make_storable
from environments.formats.messages.chat import to_messages
from environments.sandboxes.spec import Script
from environments.sandboxes.user_code import (
    Packages,
    UserCode,
    UserCodeError,
    UserCodeTimeout,
    check_parameters,
)
from environments.storage.diffs import is_gits
from environments.storage.snapshots import Tree
from environments.trajectory import Step, Trajectory
from rewards.graders.base import Between, ContextGrader, GraderFamily, describe_out_of_bounds
from rewards.graders.context import GradingContext
from rewards.measurement import (
    EPSILON,
    IMAGE,
    LASTING,
    OWN_FAULT,
    GraderError,
    Measurement,
    PolicyFault,
    Status,
    measured,
)

OFFERED = ("task", "trajectory", "files", "state")
FILE_BYTES = 32 * limits.MB
_SAMPLE = """def grade(task, trajectory, files, state):
    return {"value": len(trajectory.steps) <= 10, "explanation": f"{len(files)} files."}
"""


class _GradeResult(Config):
    value: float | None = None
    explanation: str = ""
    credits: dict[int, float] = {}


class PythonGrader(ContextGrader):
    """Your own function, in a warm sandbox with no network.

    If it raises, the rollout is unscored by default, so handle whatever a policy may write.
    If it runs the agent's code, that code can do all that the function can.
    """

    type = "python"
    family = GraderFamily.OTHER
    code_version = 2
    runs_code = True
    runs_user_script = True
    is_user_function = True
    can_be_followed = True

    source: Script = Field(
        title="Python",
        description="grade() takes any of task, trajectory (reply, steps, messages, stop), files "
        "(content by path) and state. It returns a number, or a dict of value, explanation and "
        "credits by step number.",
        json_schema_extra={**code_editor("python"), "sample": _SAMPLE},
    )
    packages: Packages = []
    between: Between = (0, 1)
    files: list[str] = Field(
        [], title="Give it only the files", description="Patterns. Empty: all."
    )
    seconds: float = Field(
        30,
        gt=0,
        le=3600,
        description="Past them, the part has failed. Waiting for a busy machine is not counted.",
    )
    on_error: Literal["error", "failed"] = Field(
        "error",
        title="If it raises",
        description="An error leaves the rollout unscored, since it may be the function's bug. "
        "Choose failed, the worst value, if only a bad attempt can make it raise.",
    )

    @field_validator("source")
    @classmethod
    def _defines_grade(cls, source: str) -> str:
        check_parameters(source, "grade", OFFERED)
        return source

    def examine(self, context: GradingContext) -> Measurement:
        makers: dict[str, Callable[[], Any]] = {
            "task": lambda: context.task.model_dump(mode="json"),
            "trajectory": lambda: _as_data(context.trajectory),
            "files": lambda: self._files(context),
            "state": lambda: context.state,
        }
        given = {name: makers[name]() for name in check_parameters(self.source, "grade", OFFERED)}
        functions = UserCode(context.setup.session, "grader.py", self.source, self.packages)
        try:
            returned, _ = functions.call("grade", given, self.seconds, records=list(given))
        except UserCodeTimeout as error:
            raise PolicyFault(f"The function ran longer than {self.seconds:g} s.") from error
        except UserCodeError as raised:
            said = f"grader.py, {raised}" if raised.line else f"grader.py: {raised}"
            details = {"output": raised.trace, OWN_FAULT: True, LASTING: True}
            return Measurement(Status(self.on_error), None, said, details=details)
        try:
            found = self._read(returned, len(context.trajectory.steps))
            return replace(found, details={IMAGE: functions.image}) if functions.image else found
        except GraderError as error:
            details = {OWN_FAULT: True, LASTING: True}
            return Measurement(Status.ERROR, None, make_storable(str(error)), details=details)

    def _files(self, context: GradingContext) -> dict[str, str | list[str]]:
        def chosen(tree: Tree) -> Tree:
            return {
                path: entry
                for path, entry in sorted(tree.items())
                if not (entry.is_folder or entry.is_link or is_gits(path))
                and (not self.files or matches_patterns(path, self.files))
            }

        for tree, blame in ((context.first_tree, GraderError), (context.tree, PolicyFault)):
            if sum(entry.size for entry in chosen(tree).values()) > FILE_BYTES:
                raise blame(
                    f"The files pass {limits.format_size(FILE_BYTES)}, the most that it is given."
                )
        contents = {path: context.store.get(e.digest) for path, e in chosen(context.tree).items()}
        files: dict[str, Any] = {}
        for path, content in contents.items():
            text = as_text(content)
            files[path] = [base64.b64encode(content).decode()] if text is None else text
        return files

    def _read(self, returned: Any, steps: int) -> Measurement:
        data = returned if isinstance(returned, dict) else {"value": returned}
        try:
            found = _GradeResult.model_validate(data)
        except ValidationError as error:
            raise GraderError(
                f"What grade() returned does not fit {explain_error(error)}."
            ) from error
        total = sum(found.credits.values())
        if found.value is None and "credits" not in data:
            raise GraderError("grade() returned no value.")
        value = total if found.value is None else found.value
        if found.credits and abs(total - value) > EPSILON:
            raise GraderError(f"The credits sum to {total:g}, and the value is {value:g}.")
        if stray := [step for step in found.credits if not 1 <= step <= steps]:
            raise GraderError(f"There is a credit for step {stray[0]}; steps go from 1 to {steps}.")
        if fault := describe_out_of_bounds(value, self.between):
            raise GraderError(fault)
        said = excerpt(found.explanation, 2000) or f"grade() returned {value:g}."
        return replace(measured(value, said), credits=found.credits)


def _as_data(trajectory: Trajectory) -> dict[str, Any]:
    def step(number: int, each: Step) -> dict[str, Any]:
        said, thought = each.said_and_thought()
        calls, results = list(map(vars, each.tool_calls)), list(map(vars, each.results))
        turn = {"number": number, "content": said, "reasoning": thought, "user": each.user}
        return {**turn, "tool_calls": calls, "results": results}

    return {
        "reply": trajectory.reply,
        "stop": trajectory.stop.value,
        "steps": [step(number, each) for number, each in enumerate(trajectory.steps, 1)],
        "messages": to_messages(trajectory),
    }
