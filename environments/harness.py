"""The harness: what the agent works with."""

from functools import cached_property
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from environments.common.config import MULTILINE, Config
from environments.common.errors import field_error
from environments.common.text import quoted
from environments.sandboxes.spec import SandboxSpec
from environments.tasks import Task
from environments.tools import tool_types
from environments.tools.sets import ToolSet
from environments.trajectory import ToolSpec


class Harness(Config):
    system: str = Field(
        "",
        title="System prompt",
        description="Sent before every task. Say here what form the answer must take.",
        json_schema_extra=MULTILINE,
    )
    tools: list[str] = Field([], description="Built-in tools, by name.")
    tool_sets: list[ToolSet] = Field([], max_length=20)
    tool_calls: Literal["native", "text"] = Field(
        "native",
        title="How the model calls tools",
        description="Text is for models and servers without tool calls.",
    )
    sandbox: SandboxSpec = SandboxSpec()
    user: Literal["none", "scripted", "model"] = Field(
        "none",
        title="User simulator",
        description="Answers each turn without a call. The model is chosen at launch.",
    )
    max_turns: int = Field(
        30,
        ge=1,
        le=10_000,
        title="Turn limit",
        description="A model that is still going after this many turns is stopped.",
    )
    max_tokens: int | None = Field(
        None, ge=1, title="Token limit", description="Of the model's output, over all turns."
    )
    max_seconds: float | None = Field(
        None, gt=0, title="Time limit (s)", description="Of model and tools, over all turns."
    )
    command_seconds: float = Field(60, gt=0, le=86_400, title="Seconds for each call")
    output_chars: int = Field(
        16_000,
        ge=200,
        le=500_000,
        title="Characters of each result",
        description="A longer one keeps its start and its end.",
    )
    context_tokens: int | None = Field(
        None,
        ge=1,
        title="Context size (tokens)",
        description="Empty: full when the server says so.",
    )
    on_overflow: Literal["stop", "drop_old_output"] = Field(
        "stop", title="When the context is full"
    )

    @field_validator("tools")
    @classmethod
    def _are_built_in(cls, names: list[str]) -> list[str]:
        offered = [name for name, tool in tool_types().items() if tool.is_offered]
        for name in names:
            if name not in offered:
                raise ValueError(f"there is no tool {quoted(name)}. Tools: {', '.join(offered)}")
        return list(dict.fromkeys(names))

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        taken = set(self.tools) | {name for name, t in tool_types().items() if not t.is_offered}
        for index, tool_set in enumerate(self.tool_sets):
            for spec in tool_set.specs:
                if spec.name in taken:
                    raise field_error((("tool_sets", index, "source"), f"“{spec.name}” is taken"))
                taken.add(spec.name)
        return self

    @cached_property
    def tool_specs(self) -> list[ToolSpec]:
        own = [spec for tool_set in self.tool_sets for spec in tool_set.specs]
        return [*(tool_types()[name].spec() for name in self.tools), *own]

    @property
    def uses_workspace(self) -> bool:
        return any(tool_types()[name].uses_workspace for name in self.tools)

    @cached_property
    def uses_sandbox_env(self) -> bool:
        return bool(self.tools or self.tool_sets or self.sandbox.plain())

    def sandbox_for(self, task: Task) -> SandboxSpec:
        if not task.sandbox:
            return self.sandbox
        shared = self.sandbox.plain()
        if task.sandbox.keys() & {"image", "dockerfile"}:
            shared |= {"image": "", "dockerfile": "", "build_files": {}}
        variables = self.sandbox.variables | task.sandbox.get("variables", {})
        return SandboxSpec.model_validate({**shared, **task.sandbox, "variables": variables})
