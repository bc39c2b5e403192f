"""Tools that users write: typed functions over a JSON state, in a sandbox of their own."""

from functools import cached_property
from typing import Any

from pydantic import Field

from environments.code import Code
from environments.common import jsondata, limits
from environments.common.config import code_editor
from environments.common.errors import ErrorKind, InputError, describe
from environments.common.text import excerpt
from environments.sandboxes.base import SandboxError
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.spec import Script
from environments.sandboxes.user_code import UserCode, UserCodeError, UserCodeTimeout
from environments.tools.base import ToolOutput
from environments.tools.signatures import tool_specs
from environments.trajectory import ToolSpec

_SAMPLE = """def get_order(state, order_id: str):
    \"\"\"Look up an order.\"\"\"
    if order_id not in state["orders"]:
        raise ValueError("there is no such order")
    return state["orders"][order_id]
"""


class ToolSet(Code):
    name: str = Field(min_length=1, max_length=60)
    source: Script = Field(
        title="Python",
        description="Each function whose first parameter is state is a tool. The model reads its "
        "docstring and types. To refuse, raise ValueError or LookupError: the state then stays as "
        "it was. Any other exception leaves the rollout unscored.",
        json_schema_extra={**code_editor("python"), "sample": _SAMPLE},
    )
    ends_when: str = Field(
        "",
        max_length=200,
        title="End the episode when",
        description="A key of the state. The episode ends once a call has set it to true.",
    )

    def check_source(self) -> None:
        tool_specs(self.source)

    def is_over(self, state: Any) -> bool:
        return bool(self.ends_when and isinstance(state, dict) and state.get(self.ends_when))

    @cached_property
    def specs(self) -> list[ToolSpec]:
        return tool_specs(self.source)

    def use(
        self,
        session: SandboxSession,
        spec: ToolSpec,
        arguments: dict[str, Any],
        state: Any,
        seconds: float,
        seed: int,
    ) -> tuple[ToolOutput, Any]:
        """The result, and the state after the call."""
        import jsonschema  # slow to import

        validator = jsonschema.Draft202012Validator(spec.parameters)
        if problem := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            raise InputError(describe(tuple(problem.absolute_path), excerpt(problem.message, 300)))
        functions = UserCode(session, self, f"{self.name}.py")
        try:
            value, after = functions.call(
                spec.name,
                {**arguments, "state": state},
                seconds,
                seed=jsondata.digest([seed, spec.name, state]),
                keep="state",
            )
        except UserCodeTimeout:
            text = f"Error: the tool ran longer than {seconds:g} s, the limit"
            return ToolOutput(text, True, seconds=functions.seconds_used), state
        except UserCodeError as raised:
            if not raised.refused:
                message = f"A tool is broken: {raised}"
                raise SandboxError(message, ErrorKind.BROKEN_TOOL, raised.trace) from raised
            text, trace = f"Error: {raised.message or raised.error}", raised.trace
            if raised.error.startswith("ValueError"):
                trace = ""
            return ToolOutput(text, True, trace=trace, seconds=functions.seconds_used), state
        if len(jsondata.dump(after)) > limits.STATE_BYTES:
            raise InputError(
                f"the state would pass {limits.format_size(limits.STATE_BYTES)}, the limit"
            )
        text = "Done." if value is None else jsondata.as_text(value)
        return ToolOutput(text, seconds=functions.seconds_used), after
