"""The harness: what the agent works with."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from environments.common.config import MULTILINE, Config
from environments.common.errors import field_error
from environments.common.text import quoted
from environments.env_class import EnvClass
from environments.sandboxes.spec import SandboxSpec
from environments.tasks import Task
from environments.tools import tool_types
from environments.tools.mcp import McpServer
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
    mcp_servers: list[McpServer] = Field([], max_length=20, title="MCP servers")
    env: EnvClass | None = Field(None, title="Environment class")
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
        names = [server.name for server in self.mcp_servers]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise field_error((("mcp_servers", index, "name"), "another server has this name"))
        if self.env and self.user != "none":
            raise field_error((("user",), "the environment class answers each reply already"))
        return self

    @cached_property
    def tool_specs(self) -> list[ToolSpec]:
        own = [spec for tool_set in self.tool_sets for spec in tool_set.specs]
        return [*(tool_types()[name].spec() for name in self.tools), *own]

    def system_for(self, task: Task) -> str:
        return task.system_prompt or self.system

    def tools_for(self, task: Task, served: Sequence[ToolSpec] = ()) -> list[ToolSpec]:
        """Its own, those that its environment and servers have `served`, and the task's.

        A task may declare a tool that runs here. The model then reads the task's description.
        """
        if not (task.tools or served):
            return self.tool_specs
        return list({t.name: t for t in (*self.tool_specs, *served, *task.tool_specs)}.values())

    @property
    def shows_whole_start(self) -> bool:
        """Whether tasks that start alike are one problem. A class can make many of one prompt."""
        return self.env is None

    @property
    def uses_workspace(self) -> bool:
        return any(tool_types()[name].uses_workspace for name in self.tools)

    @property
    def limits_instances(self) -> bool:
        return bool(self.env and self.env.max_concurrent)

    @property
    def has_instances(self) -> bool:
        """Whether programs run beside each episode, and hold its state."""
        return bool(self.env or self.mcp_servers)

    def has_instances_for(self, task: Task) -> bool:
        return self.has_instances or bool(task.mcp_servers)

    @property
    def holds_sandbox(self) -> bool:
        """Whether each episode keeps a sandbox to itself."""
        return self.uses_workspace or self.has_instances

    @property
    def answers_replies(self) -> bool:
        """Whether a reply without a call may get an answer, and so need not end the episode."""
        return bool(self.env) or self.user != "none"

    @cached_property
    def uses_sandbox_env(self) -> bool:
        return bool(self.tools or self.tool_sets or self.has_instances or self.sandbox.plain())

    def sandbox_for(self, task: Task) -> SandboxSpec:
        if not task.sandbox:
            return self.sandbox
        shared = self.sandbox.plain()
        if task.sandbox.keys() & {"image", "dockerfile"}:
            shared |= {"image": "", "dockerfile": "", "build_files": {}}
        variables = self.sandbox.variables | task.sandbox.get("variables", {})
        return SandboxSpec.model_validate({**shared, **task.sandbox, "variables": variables})
