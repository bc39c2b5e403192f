"""Attempts that were made elsewhere: as records, or mapped from the columns of any table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from environments.common import jsondata
from environments.common.columns import get_column, no_such_column
from environments.common.config import Config
from environments.common.errors import InputError, errors_at
from environments.common.files import FileChanges
from environments.common.text import excerpt
from environments.formats.dataset_rows import conversation_in
from environments.formats.messages.chat import check_whole, to_steps
from environments.formats.messages.normalize import is_message
from environments.formats.tables import TableRow
from environments.policies.reference import steps_of
from environments.tasks import Reference, ReferenceTurn, Task, task_id
from environments.trajectory import Step

GivenTaskId = Annotated[
    str | int, BeforeValidator(lambda given: given if type(given) is int else task_id(given))
]


def _text_or_nothing(value: Any) -> str:
    """Under the same key, some files say whether thinking was on."""
    return value if isinstance(value, str) else ""


class Attempt(Config):
    """One attempt at one task: a reply, a conversation or files. Other keys are passed over."""

    model_config = ConfigDict(extra="ignore")

    task: GivenTaskId = Field(description="The task's id. Results repeat it as it is given.")
    completion: str | list[dict[str, Any]] | None = Field(None, description="The reply.")
    messages: list[dict[str, Any]] | None = Field(None, description="Chat messages.")
    thinking: Annotated[str, BeforeValidator(_text_or_nothing)] = Field(
        "", description="The reply's reasoning, where it stands apart."
    )
    calls: list[ReferenceTurn] | None = Field(
        None, description="Turns before the reply, in short form."
    )
    files: FileChanges | None = Field(None, description="Written over the task's; null deletes.")
    label: Annotated[str, BeforeValidator(jsondata.as_text)] = Field(
        "", description="Who or what made the attempt."
    )

    @model_validator(mode="before")
    @classmethod
    def _has_content(cls, data: Any) -> Any:
        keys = ("completion", "messages", "calls", "files")
        if isinstance(data, dict) and all(data.get(key) is None for key in keys):
            raise ValueError('needs “completion”, “messages” or “files”; "" is an empty reply')
        return data

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        if self.completion and self.messages:
            raise ValueError("has both “completion” and “messages”; keep one")
        self.steps()
        return self

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        said = self.messages or self.completion
        if said and isinstance(said, list):
            check_whole(said)
        return self

    @property
    def task_id(self) -> str:
        return str(self.task)

    def steps(self) -> list[Step]:
        reply = self.messages or self.completion or ""
        steps = [Step(content=reply)] if isinstance(reply, str) else to_steps(reply)
        steps[-1].reasoning = steps[-1].reasoning or self.thinking
        if not (self.files or self.calls):
            return steps
        before = steps_of(Reference(files=self.files or {}, calls=self.calls or []))
        return before + (steps if reply else [])


class AttemptMapping(Config):
    """Columns are named by path: `model_a.solution` reaches into a nested object."""

    task: str | None = Field(None, description="The column that holds the task's id.")
    prompt: str | None = Field(
        None,
        description="Or the one with its prompt. With neither: a row a task, in order.",
    )
    replies: list[str] = Field(
        min_length=1, description="Columns that hold a reply, a list of replies, or messages."
    )
    label: str | None = Field(None, description="By default, the reply column's name.")
    file: str | None = Field(
        None, title="Each is the content of the file", description="Empty: each is a reply."
    )


@dataclass(frozen=True)
class ParsedAttempt:
    place: str
    task: str | int | None  # None where `prompt` identifies it, or else `position`
    prompt: str
    label: str
    steps: list[Step]
    position: int | None = None  # from 1


def read_attempts(rows: Iterable[TableRow]) -> Iterator[ParsedAttempt]:
    for row in rows:
        with errors_at(row.place):
            attempt = Attempt.model_validate(row.values)
        label = excerpt(attempt.label, 100)
        yield ParsedAttempt(row.place, attempt.task, "", label, attempt.steps())


def map_attempts(mapping: AttemptMapping, rows: Iterable[TableRow]) -> Iterator[ParsedAttempt]:
    labels = _labels(mapping.replies)
    for row in rows:
        with errors_at(row.place):
            task = at_path(row.values, mapping.task) if mapping.task else row.number
            prompt = _prompt_text(at_path(row.values, mapping.prompt)) if mapping.prompt else ""
            stated = jsondata.as_text(at_path(row.values, mapping.label)) if mapping.label else ""
            attempts = [
                (_attempt(task, reply, mapping.file), excerpt(stated or label, 100))
                for path, label in zip(mapping.replies, labels, strict=True)
                for reply in _replies(at_path(row.values, path))
            ]
        for attempt, label in attempts:
            given = attempt.task if mapping.task else None
            position = None if mapping.task or mapping.prompt else row.number
            yield ParsedAttempt(row.place, given, prompt, label, attempt.steps(), position)


def _prompt_text(cell: Any) -> str:
    conversation = conversation_in(cell)
    return Task(id="-", prompt=conversation).prompt_text if conversation else jsondata.as_text(cell)


def _attempt(task: Any, reply: Any, file: str | None) -> Attempt:
    return Attempt(task=task, files={file: reply}) if file else Attempt(task=task, completion=reply)


def at_path(values: dict[str, Any], path: str) -> Any:
    try:
        return get_column(values, path)
    except InputError:
        for name, value in values.items():
            if isinstance(value, dict) and path.lower().startswith(f"{name}.".lower()):
                return at_path(value, path[len(name) + 1 :])
    raise InputError(no_such_column(path, values))


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_message, value))


def _replies(value: Any) -> list[Any]:
    """A list of texts or conversations is several attempts, and null is none.

    Any other data is one reply, in JSON.
    """
    if is_conversation(value):
        return [value]
    if is_conversation([value]):
        return [[value]]
    items = [item for item in value if item is not None] if isinstance(value, list) else []
    if items and all(isinstance(item, str) or is_conversation(item) for item in items):
        return items
    return [] if value is None else [jsondata.as_text(value)]


def _labels(paths: list[str]) -> list[str]:
    """What tells the reply columns apart: `a.solution` and `b.solution` are a and b."""
    if len(paths) == 1:
        return [""]
    heads = [path.rpartition(".")[0] for path in paths]
    return heads if all(heads) and len(set(heads)) == len(paths) else paths
