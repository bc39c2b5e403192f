"""The form for one task."""

from typing import Annotated, Any

from django.http import HttpRequest
from pydantic import Field, create_model

from environments.common import jsondata, limits
from environments.common.config import MULTILINE, Config, code_editor
from environments.common.errors import field_error
from environments.common.files import Files, FilesAnywhere
from environments.formats.messages.prompts import image_part
from environments.sandboxes.services import TaskMcpServer
from environments.sandboxes.spec import SandboxSpec
from environments.tasks import CONTAINER_FIELDS, Reference, Repository, Split, Task, UserSpec
from webapp.pages.display.markup import pretty_json
from webapp.pages.display.viewer import message_context
from webapp.pages.forms.base import ConfigForm
from webapp.pages.forms.catalog import task_prompt
from webapp.pages.forms.catalog.task_parts import HEALTH_CHECK, ServiceFields, StageFields
from webapp.pages.forms.catalog.task_prompt import EarlierMessage
from webapp.pages.forms.controls import Draft

_OWN = ("image", "workdir", "setup", "dockerfile", "build_files")
_FIELDS: dict[str, Any] = {
    name: Annotated[SandboxSpec.model_fields[name].annotation, SandboxSpec.model_fields[name]]
    for name in _OWN
}
_Sandbox: Any = create_model("_Sandbox", __base__=Config, **_FIELDS)


class ColumnValue(Config):
    name: str
    value: str = ""


class TaskFields(Config):
    id: str
    split: Split = "train"
    tags: str = Field("", description="With commas between them.")
    prompt: str = Field("", json_schema_extra=MULTILINE)
    system: str = Field(
        "",
        title="System prompt",
        description="In place of the harness's.",
        json_schema_extra=MULTILINE,
    )
    earlier: list[EarlierMessage] = Field([], title="Earlier messages")
    images: Files = Field({}, description="They go before the words of the prompt.")
    tools: str = Field(
        "",
        title="Declared tools",
        description="A JSON list of tool schemas. Nothing runs them, so a call ends the episode.",
        json_schema_extra=code_editor("json"),
    )
    target: str = Field(
        "", description="What graders compare the answer with.", json_schema_extra=MULTILINE
    )
    target_fields: list[ColumnValue] = Field(
        [],
        title="Or a structured target, field by field",
        description="Saved as JSON. Nest with dots, and number a list's items: items.1.name",
    )
    reference: Reference | None = None
    columns: list[ColumnValue] = Field(
        [], description="Any grader setting can take its value from one."
    )
    files: Files = Field(
        {}, title="Starting files", description="The agent finds them in its workspace."
    )
    hidden_files: FilesAnywhere = Field(
        {}, description="Only graders get them, in a fresh sandbox, on top of the agent's files."
    )
    repository: Repository | None = None
    test_patch: str = Field(
        "",
        description="What it changes counts as hidden files.",
        json_schema_extra=code_editor("diff"),
    )
    sandbox: _Sandbox = _Sandbox()
    more: dict[str, Any] = Field(
        {},
        title="Other sandbox settings",
        description='In place of the harness’s, such as {"memory_mb": 4096}.',
    )
    max_seconds: float | None = Field(
        None, title="Time limit (s)", description="Empty: the harness's."
    )
    verifier: dict[str, Any] | None = Field(
        None, title="Tests in the agent's own sandbox", description="For the verifier grader."
    )
    stages: list[StageFields] = []
    services: list[ServiceFields] = []
    mcp_servers: list[TaskMcpServer] = []
    healthcheck: dict[str, Any] | None = Field(None, **HEALTH_CHECK)
    state: str = Field(
        "",
        title="Starting state",
        description="A JSON object, which only the harness's own tools can reach.",
        json_schema_extra=code_editor("json"),
    )
    goal_state: str = Field(
        "",
        description="Empty: where the reference's turns lead.",
        json_schema_extra=code_editor("json"),
    )
    user: UserSpec | None = None
    set_aside: str = Field("", title="Set aside, because", description="Empty: runs include it.")
    keep_sets: bool = Field(
        True,
        title="Keep the test sets that Validate derived",
        description="If the tests or the reference change, grading works them out again.",
    )


_AS_THEY_ARE = (
    *("id", "split", "files", "hidden_files", "repository", "test_patch"),
    *("max_seconds", "verifier", "user", "set_aside", "reference", "system", "target"),
    *CONTAINER_FIELDS,
)


class TaskForm(ConfigForm[TaskFields]):
    def __init__(self, request: HttpRequest, original: Task | None, new_id: str) -> None:
        self.original = original
        super().__init__(TaskFields, request, _draft(original) if original else {"id": new_id})

    @property
    def pictures(self) -> dict[str, Any]:
        """The saved prompt's images, as one message to show."""
        urls = self.original.images if self.original else []
        return message_context({"content": list(map(image_part, urls))})

    def task(self) -> Task:
        fields = self.settings()
        old = self.original
        names = [cell.name.strip() for cell in fields.columns]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise field_error((("columns", index, "name"), "another column has this name"))
        typed = fields.plain()
        data = {name: typed[name] for name in (*_AS_THEY_ARE, "tags") if name in typed}
        data["sandbox"] = fields.more | typed.get("sandbox", {})
        data["prompt"] = task_prompt.from_fields(fields.prompt, fields.earlier, fields.images, old)
        data = _with_line_ends(old.plain() if old else {}, data)
        data["columns"] = {
            name: _kept(old.columns.get(name, "") if old else "", cell.value)
            for name, cell in zip(names, fields.columns, strict=True)
        }
        if fields.target_fields:
            if fields.target.strip():
                raise field_error((("target",), "empty this box to use the fields below it"))
            data["target"] = _nested(fields.target_fields)
        if old and fields.keep_sets:
            data |= {"test_sets": old.test_sets, "test_sets_from": old.test_sets_from}
        return Task(**data, tools=fields.tools, state=fields.state, goal_state=fields.goal_state)


def _nested(cells: list[ColumnValue]) -> Any:
    root: dict[str, Any] = {}
    for index, cell in enumerate(cells):
        *parents, last = (step.strip() for step in cell.name.split(".", limits.NESTING - 2))
        holder: Any = root
        for step in parents:
            holder = holder.setdefault(step, {}) if isinstance(holder, dict) else None
        if not isinstance(holder, dict) or last in holder:
            raise field_error((("target_fields", index, "name"), "an earlier row fills this field"))
        holder[last] = _data(cell.value.strip())
    return _with_lists(root)


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    items = {key: _with_lists(item) for key, item in value.items()}
    return list(items.values()) if items and all(map(str.isdecimal, items)) else items


def _draft(task: Task) -> Draft:
    plain = task.plain()
    states: Draft = {
        name: pretty_json(plain[name]) for name in ("state", "goal_state", "tools") if name in plain
    }
    return {
        **{name: plain[name] for name in _AS_THEY_ARE if name in plain},
        **states,
        **task_prompt.to_fields(task),
        "tags": ", ".join(task.tags),
        "columns": [{"name": k, "value": jsondata.as_text(v)} for k, v in task.columns.items()],
        "sandbox": {key: value for key, value in task.sandbox.items() if key in _OWN},
        "more": {key: value for key, value in task.sandbox.items() if key not in _OWN} or None,
    }


def _with_line_ends(old: Any, new: Any) -> Any:
    """A text box loses carriage returns. Where that is all that differs, they come back."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {
            key: item if key.endswith("files") else _with_line_ends(old.get(key), item)
            for key, item in new.items()
        }
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(_with_line_ends, old, new))
    return _kept(old, new) if isinstance(old, str) and isinstance(new, str) else new


def _kept(old: Any, typed: str) -> Any:
    """A text box loses a value's type and its carriage returns; saving it again must not."""
    if typed == jsondata.as_text(old).replace("\r\n", "\n").replace("\r", "\n"):
        return old
    return typed if old is None or isinstance(old, str) else _data(typed)


def _data(typed: str) -> Any:
    return jsondata.parse_or(typed, typed)
