"""A task: one problem."""

import re
from functools import lru_cache
from itertools import dropwhile, takewhile
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from environments.common import jsondata, limits
from environments.common.columns import normalize_columns, normalize_name, parse_list
from environments.common.config import MULTILINE, Config, code_editor
from environments.common.errors import field_error
from environments.common.files import File, FileChanges, Files, FilesAnywhere
from environments.common.text import holds_phrase, quoted
from environments.formats import tool_schemas
from environments.formats.messages import prompts
from environments.formats.messages.normalize import Message
from environments.sandboxes.services import (
    MAX_SERVICES,
    HealthCheck,
    Service,
    TaskMcpServer,
    host_names,
)
from environments.sandboxes.spec import SandboxSpec, Script, Variables
from environments.trajectory import ToolSpec

Split = Literal["train", "held_out"]

_SPLITS = {
    "train": ("", "train", "training"),
    "held_out": ("held_out", "heldout", "holdout", "test", "eval", "val", "validation", "dev"),
}


def split_named(name: str) -> str | None:
    spelling = normalize_name(name)
    return next((split for split, spellings in _SPLITS.items() if spelling in spellings), None)


def task_id(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("should be text or a number")
    text = str(value).strip()
    if not text or len(text) > limits.ID_CHARS or not text.isprintable():
        raise ValueError(f"should be 1 to {limits.ID_CHARS} characters on one line")
    return text


TaskId = Annotated[str, BeforeValidator(task_id)]


Data = Annotated[dict[str, Any] | None, BeforeValidator(jsondata.from_text)]
_FROM_TEXT = BeforeValidator(lambda given: jsondata.from_text(given) or [])


class Action(Config):
    """One turn: something said, a call, or both."""

    say: str = ""
    tool: str = ""
    arguments: Data = None


class ReferenceTurn(Action):
    user: str = Field("", title="The user answers")


class Reference(Config):
    """A solution that should earn the full reward. Its parts are played in this order."""

    files: FileChanges = Field({}, title="Files that it writes")
    patch: str = Field("", title="Patch that it applies", json_schema_extra=code_editor("diff"))
    script: Script = Field("", title="Script that it runs", json_schema_extra=code_editor("sh"))
    calls: Annotated[list[ReferenceTurn], _FROM_TEXT] = Field(
        [], title="Turns that it takes", description="Or play the task, and save your attempt."
    )
    completion: str = Field(
        "",
        title="Reference reply",
        description="A whole reply that should earn the full reward.",
        json_schema_extra=MULTILINE,
    )


class Repository(Config):
    url: str = Field(min_length=1, max_length=2000, title="Address or local path")
    commit: str = Field(description="Its hash. The agent sees no other commit.")

    @field_validator("url")
    @classmethod
    def _is_plain(cls, url: str) -> str:
        url = url.strip()
        if not re.fullmatch(r"(https?://[^\s@]+|(file://)?/.+)", url):
            raise ValueError("should be a full path, or an http(s) address without a password")
        return url

    @field_validator("commit")
    @classmethod
    def _is_hash(cls, commit: str) -> str:
        commit = commit.strip().lower()
        if not re.fullmatch("[0-9a-f]{7,40}", commit):
            raise ValueError("should be a hash, since a branch can move: git rev-parse HEAD")
        return commit


class ScriptLine(Config):
    say: str = Field(min_length=1)
    when: str = Field(
        "", title="If the agent says", description="Phrases with | between them. Empty: anything."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {"say": data} if isinstance(data, str) else data


class UserSpec(Config):
    """The other side of a conversation. The prompt is its first message."""

    brief: str = Field(
        "",
        title="Private brief",
        description="Who the user is and what they want. Only a simulating model sees it.",
        json_schema_extra=MULTILINE,
    )
    script: Annotated[list[ScriptLine], _FROM_TEXT] = Field(
        [], description="A scripted user says the first unused line that fits, or else leaves."
    )


class VerifierSpec(Config):
    """Tests that need the agent's own sandbox, as Harbor's do."""

    run: Script = Field(min_length=1)
    seconds: float = Field(600, gt=0, le=86_400)
    variables: Variables = {}
    processes: Literal["auto", "keep", "stop"] = Field(
        "auto",
        title="The agent's processes",
        description="Auto keeps them only where the tests need one, such as a server.",
    )
    stage_rewards: Literal["mean", "final"] = Field(
        "mean", description="For a task with stages: their mean, or the last that was reached."
    )


class Stage(Config):
    """One of the parts in which a task is given and tested. Harbor calls them steps."""

    name: str = Field(min_length=1, max_length=200)
    prompt: str = Field(
        "",
        title="Instruction",
        description="Empty for the first stage, which has the task's prompt.",
        json_schema_extra=MULTILINE,
    )
    files: Files = Field({}, description="Put in the working directory when it begins.")
    setup: Script = Field("", title="Set-up script", json_schema_extra=code_editor("sh"))
    healthcheck: HealthCheck | None = None
    max_seconds: float | None = Field(None, gt=0, title="The agent's time (s)")
    hidden_files: FilesAnywhere = Field({}, description="On top of the task's.")
    test_seconds: float | None = Field(None, gt=0, le=86_400, title="The tests' time (s)")
    test_variables: Variables = Field({}, title="The tests' variables")
    min_reward: dict[str, float] = Field(
        {}, title="Least reward", description='Below it the episode ends, such as {"reward": 0.5}.'
    )

    @field_validator("min_reward", mode="before")
    @classmethod
    def _by_name(cls, least: Any) -> Any:
        return {"reward": least} if isinstance(least, int | float) else least


class TestSets(Config):
    __test__ = False

    must_fix: list[str] = []
    must_not_break: list[str] = []
    left_out: list[str] = Field([], description="The reference does not pass them either.")


class DeclaredTool(Config):
    """A tool that the model is told of, and that nothing runs. A call of it ends the episode."""

    name: str = Field(min_length=1, max_length=200)
    description: str = ""
    parameters: dict[str, Any] = Field({}, description="A JSON schema.")

    @model_validator(mode="before")
    @classmethod
    def _from_any_shape(cls, given: Any) -> Any:
        return tool_schemas.read_tool(given)


class Task(Config):
    id: TaskId
    prompt: str | list[Message] = Field(description="Text, or a list of chat messages.")
    system: str = Field("", description="A system prompt, in place of the harness's.")
    tools: list[DeclaredTool] = Field(default_factory=list, max_length=limits.TASK_TOOLS)
    target: str | None = None
    reference: Reference | None = None
    split: Split = "train"
    tags: tuple[str, ...] = ()
    columns: dict[str, Any] = Field(
        default_factory=dict, description="The task's row; graders can read it."
    )
    files: Files = Field(default_factory=dict)
    repository: Repository | None = None
    sandbox: dict[str, Any] = Field(
        default_factory=dict, description="Settings that replace the harness's."
    )
    state: Data = Field(None, description="What the tools start from.")
    user: UserSpec | None = None
    max_seconds: float | None = Field(None, gt=0, description="Replaces the harness's limit.")
    hidden_files: FilesAnywhere = Field(default_factory=dict)
    test_patch: str = Field("", description="What it changes counts as hidden files.")
    goal_state: Data = Field(None, description="By default, where the reference's calls lead.")
    verifier: VerifierSpec | None = None
    stages: Annotated[list[Stage], _FROM_TEXT] = Field(default_factory=list, max_length=100)
    services: Annotated[list[Service], _FROM_TEXT] = Field(
        default_factory=list, max_length=MAX_SERVICES
    )
    mcp_servers: Annotated[list[TaskMcpServer], _FROM_TEXT] = Field(
        default_factory=list, max_length=20
    )
    healthcheck: HealthCheck | None = Field(None, description="Must pass before the agent acts.")
    test_sets: dict[str, TestSets] = Field(
        default_factory=dict, description="By test command. Validate fills it."
    )
    test_sets_from: dict[str, str] = Field(
        default_factory=dict,
        description="By test command, a digest of the tests and files that its sets came from.",
    )
    set_aside: str = Field("", description="Why launches leave it out.")

    @field_validator("prompt", mode="before")
    @classmethod
    def _text_or_messages(cls, prompt: Any) -> Any:
        if isinstance(prompt, list):
            return prompts.read_prompt(prompt)
        if isinstance(prompt, bool) or not isinstance(prompt, str | int | float):
            raise ValueError("should be text, or a list of messages")
        if not str(prompt).strip():
            raise ValueError("is empty")
        return prompt

    @field_validator("system", mode="before")
    @classmethod
    def _blank_is_empty(cls, system: Any) -> Any:
        return system if jsondata.as_text(system).strip() else ""

    @field_validator("tools", mode="before")
    @classmethod
    def _tool_list(cls, tools: Any) -> Any:
        tools = jsondata.from_text(tools) or []
        return [tools] if isinstance(tools, dict) else tools

    @field_validator("tools")
    @classmethod
    def _tool_names_differ(cls, tools: list[DeclaredTool]) -> list[DeclaredTool]:
        by_name: dict[str, DeclaredTool] = {}
        for tool in tools:
            if by_name.setdefault(tool.name, tool) != tool:
                raise ValueError(f"two tools are called {quoted(tool.name)}")
        return list(by_name.values())

    @field_validator("target", mode="before")
    @classmethod
    def _target_as_text(cls, target: Any) -> str | None:
        text = jsondata.as_text(target)
        return text if text.strip() else None

    @field_validator("reference", mode="before")
    @classmethod
    def _reference_as_reply(cls, reference: Any) -> Any:
        return {"completion": reference} if isinstance(reference, str) else reference

    @field_validator(
        "repository",
        "user",
        "verifier",
        "healthcheck",
        "test_sets",
        "test_sets_from",
        mode="before",
    )
    @classmethod
    def _from_cell(cls, value: Any) -> Any:
        is_blank = isinstance(value, dict) and set(map(repr, value.values())) == {"''"}
        return None if is_blank else jsondata.from_text(value)

    @field_validator("max_seconds", mode="before")
    @classmethod
    def _blank_is_none(cls, seconds: Any) -> Any:
        return seconds.strip() or None if isinstance(seconds, str) else seconds

    @field_validator("reference", "user")
    @classmethod
    def _none_if_empty(cls, value: Config | None) -> Config | None:
        return value if value and any(vars(value).values()) else None

    @field_validator("sandbox", mode="before")
    @classmethod
    def _known_settings(cls, settings: Any) -> dict[str, Any]:
        given = jsondata.from_text(settings) or {}
        if isinstance(given, dict):
            given = {key: value for key, value in given.items() if value not in ("", {})}
        spec = SandboxSpec.model_validate(given)
        return spec.model_dump(mode="json", include=set(given)) | spec.plain()

    @field_validator("split", mode="before")
    @classmethod
    def _known_split(cls, split: Any) -> str:
        name = jsondata.as_text(split)
        if known := split_named(name):
            return known
        raise ValueError(f"{quoted(name)} is neither “train” nor “held_out”")

    @field_validator("tags", mode="before")
    @classmethod
    def _tag_list(cls, tags: Any) -> tuple[str, ...]:
        return tag_list(tags)

    @field_validator("columns")
    @classmethod
    def _normal_columns(cls, columns: dict[str, Any]) -> dict[str, Any]:
        return normalize_columns(columns)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if not (self.stages or self.services or self.mcp_servers):
            return self
        if self.stages and not self.verifier:
            raise field_error((("stages",), "they need a verifier, which tests each of them"))
        for index, stage in enumerate(self.stages):
            if bool(stage.prompt.strip()) != bool(index):
                fault = "is empty" if index else "leave it empty: the task's prompt is given first"
                raise field_error((("stages", index, "prompt"), fault))
        for field in ("stages", "services", "mcp_servers"):
            names = [each.name for each in getattr(self, field)]
            for index, name in enumerate(names):
                if name in names[:index]:
                    raise field_error(((field, index, "name"), "an earlier one has this name"))
        return self

    @property
    def messages(self) -> list[Message]:
        """The prompt as chat messages, without the system prompt that it may begin with."""
        if isinstance(self.prompt, str):
            return [{"role": "user", "content": self.prompt}]
        return list(dropwhile(_is_system, self.prompt))

    @property
    def system_prompt(self) -> str:
        """Its `system`, and the system messages that its prompt begins with."""
        if isinstance(self.prompt, str):
            return self.system
        leading = (message["content"] for message in takewhile(_is_system, self.prompt))
        return "\n\n".join(filter(None, dict.fromkeys([self.system, *leading])))

    @property
    def prompt_text(self) -> str:
        """All of `messages`, as one text."""
        return self.prompt if isinstance(self.prompt, str) else prompts.as_one_text(self.messages)

    @property
    def question(self) -> str:
        """The last thing that the user says."""
        if isinstance(self.prompt, str):
            return self.prompt
        return prompts.shown_text([each for each in self.prompt if each["role"] == "user"][-1])

    @property
    def images(self) -> list[str]:
        return [] if isinstance(self.prompt, str) else prompts.image_urls(self.prompt)

    @property
    def tool_specs(self) -> list[ToolSpec]:
        return [ToolSpec(tool.name, tool.description, tool.parameters) for tool in self.tools]

    def as_argument(self) -> dict[str, Any]:
        """As an environment class gets it: its fields, and its columns beside them."""
        filing = {"tags", "split", "set_aside", "reference", "test_sets", "test_sets_from"}
        return self.columns | self.model_dump(mode="json", exclude={*filing, *CONTAINER_FIELDS})

    @property
    def uses_sandbox_env(self) -> bool:
        has_files = self.files or self.repository or self.sandbox or self.verifier
        return bool(
            has_files or self.state or self.services or self.mcp_servers or self.healthcheck
        )

    @property
    def all_hidden_files(self) -> list[tuple[str, File]]:
        """Its own and its stages', which may have the same paths."""
        sets = [self.hidden_files, *(stage.hidden_files for stage in self.stages)]
        return [pair for files in sets for pair in files.items()]

    def is_own_server(self, server: TaskMcpServer) -> bool:
        """Whether it runs in the task's sandbox or in one of its services."""
        return server.is_in_sandbox or server.host in host_names(self.services)

    @property
    def has_own_network(self) -> bool:
        """Whether other containers share the sandbox's network, which takes Docker."""
        return bool(self.services) or any(map(self.is_own_server, self.mcp_servers))

    @property
    def start_digest(self) -> str:
        """The same for tasks that are one problem, however their prompts are spaced."""
        digest = prompt_digest(self.prompt_text)
        if self.system_prompt or self.tools or self.images:
            tools = [tool.plain() for tool in self.tools]
            digest = jsondata.digest([digest, self.system_prompt, tools, self.images])
        if not (self.uses_sandbox_env or self.user):
            return digest
        if any(getattr(self, name) for name in CONTAINER_FIELDS):
            digest = jsondata.digest(
                [digest, self.model_dump(mode="json", include={*CONTAINER_FIELDS})]
            )
        return jsondata.digest([digest, self.model_dump(mode="json", include={*_SURROUNDINGS})])

    def starts_like(self, other: "Task") -> bool:
        """Whether an agent could not tell the two apart."""
        if [each.model_dump(exclude=_OF_TESTS) for each in self.stages] != [
            each.model_dump(exclude=_OF_TESTS) for each in other.stages
        ]:
            return False
        return all(getattr(self, name) == getattr(other, name) for name in _MET_BY_AGENT)

    def differs_only_in_filing(self, other: "Task") -> bool:
        """So that a result on one holds for the other."""
        filing = {name: getattr(other, name) for name in ("tags", "split", "set_aside")}
        return self.model_copy(update=filing) == other

    @property
    def holds_target(self) -> bool:
        """Whether a policy could find the target by reading the prompt."""
        target = (self.target or "").strip().casefold()
        is_an_option = "options" in self.columns or (len(target) == 1 and "a" <= target <= "z")
        if is_an_option:
            return False
        prompt = self.prompt_text.casefold()
        if not target.startswith("["):
            return holds_phrase(prompt, target)
        accepted = [each for each in parse_list(target) or [] if isinstance(each, str)]
        return any(holds_phrase(prompt, each) for each in accepted or [target])


_SURROUNDINGS = ("files", "repository", "sandbox", "state", "user")
_MET_BY_AGENT = ("prompt", "system", "tools", "services", "mcp_servers", *_SURROUNDINGS)
_OF_TESTS = {"hidden_files", "test_seconds", "test_variables"}
CONTAINER_FIELDS = ("stages", "services", "mcp_servers", "healthcheck")


def _is_system(message: Message) -> bool:
    return bool(message["role"] == "system")


@lru_cache(maxsize=1)  # a task that is stored asks twice in a row
def prompt_digest(prompt: str) -> str:
    """The same for prompts that differ only in letter case or spacing."""
    return jsondata.digest(" ".join(prompt.casefold().split()))


def tag_list(tags: Any) -> tuple[str, ...]:
    """Tags from a list, a JSON list, or text with commas or semicolons between them."""
    listed = parse_list(tags) if isinstance(tags, str) else None
    if listed is not None:
        tags = listed
    items = tags if isinstance(tags, list | tuple) else [tags]
    pieces = (piece for item in items for piece in re.split("[,;\n]", jsondata.as_text(item)))
    return tuple(dict.fromkeys(filter(None, map(str.strip, pieces))))
