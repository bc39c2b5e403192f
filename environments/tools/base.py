"""What a built-in tool is: its arguments as a config, whose docstring the model reads."""

import inspect
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol

from environments.common.config import Config
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.workspace import Workspace
from environments.storage.snapshots import Changes, Tree
from environments.trajectory import ToolSpec


class ToolContext(Protocol):
    """What a tool may use of the episode."""

    session: SandboxSession
    tree: Tree
    seconds: float  # that this call may take
    submitted: str | None

    @property
    def workspace(self) -> Workspace: ...

    def put(self, changes: Changes) -> None: ...


@dataclass(frozen=True)
class ToolOutput:
    text: str
    error: bool = False
    status: int | None = None
    ending: str = ""  # stays whole where the text is cut
    left_out: int = 0  # of the text's middle, already
    trace: str = ""
    seconds: float = 0  # that count against the time limit: none of our own work


class Tool(Config):
    name: ClassVar[str]
    uses_workspace: ClassVar[bool] = True
    may_write: ClassVar[bool] = True
    is_offered: ClassVar[bool] = True  # else only for reference solutions and recordings

    @abstractmethod
    def use(self, context: ToolContext) -> ToolOutput:
        """Raises `InputError` for a mistake that the agent can correct."""

    @classmethod
    def spec(cls) -> ToolSpec:
        schema = cls.model_json_schema()
        properties = {
            name: {key: value for key, value in field.items() if key != "title"}
            for name, field in schema["properties"].items()
        }
        required = schema.get("required", [])
        parameters = {"type": "object", "properties": properties, "required": required}
        return ToolSpec(cls.name, " ".join((inspect.getdoc(cls) or "").split()), parameters)
