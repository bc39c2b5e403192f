"""An agent: its command, and what that needs."""

import shlex
from typing import Annotated

from pydantic import Field, StringConstraints, field_validator

from environments.code import Dependencies
from environments.common.config import LAST, code_editor
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.harness import Harness
from environments.sandboxes.spec import Script, Variables
from environments.tasks import Task

GIVEN_VARIABLES = (
    *("OPENAI_BASE_URL", "OPENAI_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    *("REWARDLAB_MODEL", "REWARDLAB_PROMPT_FILE", "REWARDLAB_ANSWER_FILE", "REWARDLAB_AGENT_DIR"),
)


class AgentSpec(Dependencies):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    command: Script = Field(
        description="Runs in the task’s workspace, such as: python3 agent.py",
        json_schema_extra=code_editor("sh"),
    )
    variables: Variables = Field(
        {},
        title="Environment variables",
        description="Everyone in the project can read them, and so can the model.",
        json_schema_extra=LAST,
    )
    idle_seconds: float = Field(
        600,
        gt=0,
        le=86_400,
        title="Seconds between requests",
        description="An agent that takes longer to call the model again, or to end, is stopped.",
        json_schema_extra=LAST,
    )

    @field_validator("command")
    @classmethod
    def _is_given(cls, command: str) -> str:
        if not command:
            raise ValueError("this is required")
        return command

    @field_validator("variables")
    @classmethod
    def _are_its_own(cls, variables: dict[str, str]) -> dict[str, str]:
        if taken := [name for name in GIVEN_VARIABLES if name in variables]:
            raise ValueError(f"{quoted(taken[0])} is set for each rollout")
        return variables

    @property
    def install_script(self) -> str:
        if not self.packages:
            return self.setup
        return f"pip install --no-input {shlex.join(self.packages)}\n{self.setup}"


def check_harness(harness: Harness) -> None:
    """An agent brings its own tools, and would never meet what only our loop offers."""
    parts = {
        "tools of its own": harness.tool_sets,
        "MCP servers": harness.mcp_servers,
        "an environment class": harness.env,
        "a simulated user": harness.user != "none",
    }
    _refuse_any("This harness", parts)


def check_task(task: Task) -> None:
    has_images = any(not isinstance(message["content"], str) for message in task.messages)
    parts = {
        "tools of its own": task.tools,
        "MCP servers": task.mcp_servers,
        "stages": task.stages,
        "an image in its prompt": has_images,
    }
    _refuse_any(f"The task {quoted(task.id)}", parts)


def _refuse_any(owner: str, parts: dict[str, object]) -> None:
    if found := next((name for name, part in parts.items() if part), None):
        raise InputError(f"{owner} has {found}, which an agent with its own loop cannot be given.")


def prompt_for(harness: Harness, task: Task) -> str:
    """The system prompt comes first, since it may say what the reward expects."""
    return "\n\n".join(filter(None, [harness.system_for(task), task.prompt_text]))
