import base64
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from environments.code import (
    Code,
    FunctionNode,
    PythonName,
    check_parameters,
    find_definition,
    parameter_names,
)
from environments.common import jsondata, limits
from environments.common.config import code_editor
from environments.common.errors import InputError, field_error
from environments.common.files import as_text, matches_patterns
from environments.common.text import make_storable
from environments.formats.messages.chat import to_messages
from environments.sandboxes.inside.reward_functions import is_verls
from environments.sandboxes.spec import Script
from environments.sandboxes.user_code import UserCode, UserCodeError, UserCodeTimeout
from environments.storage.diffs import is_gits
from environments.storage.snapshots import Tree
from environments.trajectory import Step, Trajectory
from rewards.graders.base import Between, ContextGrader, GraderFamily, describe_out_of_bounds
from rewards.graders.code import function_results, trainer_functions
from rewards.graders.context import GradingContext
from rewards.measurement import (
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
_OWN_NAME = "grade"
_READING_SETTINGS = {"key", "between", "on_error", "if_none"}  # these do not change the call
_SAMPLE = """def grade(task, trajectory, files, state):
    return {"value": len(trajectory.steps) <= 10, "explanation": f"{len(files)} files."}
"""


class PythonGrader(ContextGrader, Code):
    """Your own function, or a reward function for TRL or verl, in a warm sandbox with no network.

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
        "credits by step number. For several parts, it returns values by key.",
        json_schema_extra={**code_editor("python"), "sample": _SAMPLE},
    )
    function: PythonName = Field(
        _OWN_NAME, description="It may be a reward function for TRL or verl, as it is."
    )
    key: str = Field(
        "",
        max_length=200,
        description="Which of its values to take. Parts that differ only in this share one call.",
    )
    between: Between | None = Field(
        None,
        title="Least and most value",
        description="Empty: 0 to 1 for grade(), and any value for a function of another name.",
    )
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
    if_none: Literal["unscored", "zero"] = Field(
        "unscored",
        title="If it returns None",
        description="Choose zero for a TRL function that returns None for tasks of another kind.",
    )
    completions: Literal["auto", "messages", "text"] = Field(
        "auto",
        title="A TRL function gets",
        description="Auto gives messages if the prompt is messages or the function needs them.",
    )
    arguments: dict[str, Any] = Field(
        {}, title="More keyword arguments", description="For a TRL or verl function."
    )

    @model_validator(mode="after")
    def _has_worst_value(self) -> Self:
        if self.function == _OWN_NAME and self.between == (0, 1):
            object.__setattr__(self, "between", None)  # one spelling for each config
        if self.on_error == "failed" and not self._bounds:
            raise field_error((("between",), "this is required, since a failure gets the least"))
        return self

    @classmethod
    def is_unbounded(cls, settings: Mapping[str, Any]) -> bool:
        return "function" in settings and "between" not in settings

    @property
    def _bounds(self) -> tuple[float, float] | None:
        return self.between or ((0, 1) if self.function == _OWN_NAME else None)

    def check_source(self) -> None:
        _ = self._parameters

    @cached_property
    def _parameters(self) -> list[str] | None:
        """Those of ours that it takes. None for a trainer's function."""
        node = find_definition(self.source, self.function)
        if isinstance(node, FunctionNode):
            names = parameter_names(node)
            if {"completions", "prompts"} & {*names} or is_verls(names):
                return None
            if node.args.kwarg and self.function != _OWN_NAME and not {*names} & {*OFFERED}:
                return None
        elif node and self.function != _OWN_NAME:
            return None
        elif self.function != _OWN_NAME:
            raise InputError(f"there is no function {self.function}")
        elif node is None:
            wanted = f"{_OWN_NAME}({', '.join(OFFERED)})"
            raise InputError(f"should define {wanted}, unless “function” names another")
        return check_parameters(self.source, self.function, OFFERED)

    def examine(self, context: GradingContext) -> Measurement:
        try:
            returned, image = self._shared_call(context)
        except UserCodeTimeout as error:
            late = f"The function ran longer than {self.seconds:g} s."
            if self._bounds:
                raise PolicyFault(late) from error
            raise GraderError(f"{late} To count that as a failure, give “between”.") from error
        except UserCodeError as raised:
            details = {"output": raised.trace, OWN_FAULT: True, LASTING: True}
            return Measurement(Status(self.on_error), None, str(raised), details=details)
        try:
            found = self._read(returned, len(context.trajectory.steps))
            return replace(found, details={IMAGE: image}) if image else found
        except GraderError as error:
            details = {OWN_FAULT: True, LASTING: True}
            return Measurement(Status.ERROR, None, make_storable(str(error)), details=details)

    @cached_property
    def _call_key(self) -> str:
        others = self.model_dump(mode="json", exclude={*Code.model_fields, *_READING_SETTINGS})
        return jsondata.digest([self.digest, others])

    def _shared_call(self, context: GradingContext) -> tuple[Any, list[str]]:
        """What the function returned, and the image that it ran in."""
        if self._call_key not in context.shared:
            try:
                context.shared[self._call_key] = self._call(context)
            except (UserCodeError, UserCodeTimeout) as error:
                context.shared[self._call_key] = error
        outcome: tuple[Any, list[str]] | Exception = context.shared[self._call_key]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def constants_used(self, context: GradingContext) -> list[Any]:
        """The texts and numbers in the functions that it runs, its packages' among them."""
        try:
            return list(self._call(context, wants_constants=True)[0])
        except (UserCodeError, UserCodeTimeout, GraderError, PolicyFault):
            return []

    def _call(
        self, context: GradingContext, wants_constants: bool = False
    ) -> tuple[Any, list[str]]:
        functions = UserCode(context.setup.session, self, "grader.py")
        functions.wants_constants = wants_constants
        if self._parameters is None:
            return self._call_as_trainer(functions, context), functions.image
        makers: dict[str, Callable[[], Any]] = {
            "task": lambda: context.task.columns | context.task.model_dump(mode="json"),
            "trajectory": lambda: _as_data(context.trajectory),
            "files": lambda: self._files(context),
            "state": lambda: context.state,
        }
        given = {name: makers[name]() for name in self._parameters}
        returned, _ = functions.call(self.function, given, self.seconds, records=list(given))
        return returned, functions.image

    def _call_as_trainer(self, functions: UserCode, context: GradingContext) -> Any:
        def call(as_messages: bool) -> Any:
            attempt = trainer_functions.attempt_of(context, as_messages)
            given = {"attempt": attempt, "options": self.arguments}
            return functions.call(self.function, given, self.seconds, is_trainers=True)[0]

        if self.completions != "auto":
            return call(as_messages=self.completions == "messages")
        if isinstance(context.task.prompt, list) or self._reads_messages:
            return call(as_messages=True)
        try:
            return call(as_messages=False)
        except UserCodeError as raised:
            if not trainer_functions.expected_messages(raised):
                raise
        return call(as_messages=True)

    @cached_property
    def _reads_messages(self) -> bool:
        return trainer_functions.reads_messages(find_definition(self.source, self.function))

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
        name = f"{self.function}()"
        if self._parameters is None:
            returned = trainer_functions.as_our_result(returned, name, self.key)
        found = function_results.read(returned, name, self.key, steps)
        if found is None and self.if_none == "unscored":
            raise GraderError(f"{name} returned no value.")
        found = found or measured(0, f"{name} returned None, which counts as 0.")
        fault = describe_out_of_bounds(found.value or 0, self._bounds) if self._bounds else ""
        if fault:
            raise GraderError(fault)
        return found


def _as_data(trajectory: Trajectory) -> dict[str, Any]:
    def step(number: int, each: Step) -> dict[str, Any]:
        said, thought = each.said_and_thought()
        calls, results = list(map(vars, each.tool_calls)), list(map(vars, each.results))
        turn = {"number": number, "content": said, "reasoning": thought, "user": each.user}
        turn |= {} if each.reward is None else {"reward": each.reward}
        turn |= {"thread": each.thread} if each.thread else {}
        if each.discarded:
            turn["discarded"], calls = True, []
        return {**turn, "tool_calls": calls, "results": results}

    return {
        "reply": trajectory.reply,
        "stop": trajectory.stop.value,
        "steps": [step(number, each) for number, each in enumerate(trajectory.steps, 1)],
        "messages": to_messages(trajectory),
    }
