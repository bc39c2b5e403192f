"""verifiers: `results.jsonl` beside `metadata.json`, and the later `traces.jsonl`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from environments.errors import InputError
from environments.formats.trajectories.base import (
    TOTAL,
    Format,
    Id,
    Loose,
    NoTrajectory,
    Record,
    Text,
    facts,
    limit_named,
    numbers,
)
from environments.formats.trajectories.conversation import Conversation, as_object, objects
from environments.formats.trajectories.sources import Entry, Source
from environments.jsondata import as_text
from environments.trajectory import Score, Step, Stop

_NO_SCORES = (TOTAL, "id", "example_id", "answer", "task", "advantage", "prompt", "completion")


class _Row(Loose):
    id: Id = Field("", validation_alias=AliasChoices("example_id", "id"))
    prompt: Any = ""
    completion: Any = ""
    answer: Any = None
    reward: Any = None
    metrics: dict[str, Any] = {}
    tools: Any = Field(
        None,
        validation_alias=AliasChoices("tool_defs", "oai_tools", AliasPath("info", "oai_tools")),
    )
    error: Text = ""
    is_truncated: bool = False
    stop_condition: Text = ""


class Results(Format):
    name = "verifiers"
    rank = 1

    def fits(self, entry: Entry) -> bool:
        return entry.has("prompt", "completion")

    def read(self, entry: Entry, source: Source) -> Iterator[Record]:
        row, about = _Row.model_validate(entry.value), _metadata(source)
        talk = Conversation().set_scene(row.prompt).offer(row.tools)
        if isinstance(row.completion, list):
            talk.extend(row.completion)
        else:
            talk.act(Step(as_text(row.completion)))
        given = numbers(entry.value | row.metrics)
        record = Record(
            talk,
            row.id or None,
            target=row.answer,
            collection=as_text(about.get("env") or about.get("env_id")),
            policy=as_text(about.get("model")),
            scores={
                name: score
                for name, score in given.items()
                if name.strip().lower() not in _NO_SCORES and not name.lower().endswith("_ms")
            },
            stop=limit_named(row.stop_condition) or Stop.FINISHED,
            error=row.error,
        )
        record.stop = Stop.TOKEN_LIMIT if row.is_truncated else record.stop
        yield record.paid(row.reward)


def _metadata(source: Source) -> dict[str, Any]:
    """Its mean reward is wrong in some runs, so only the names are taken from it."""
    notes, path = source.bundle.notes, source.path.with_name("metadata.json")
    if source not in notes:
        beside = source.bundle.by_path.get(path) or Source(path, path.name, source.bundle, False)
        notes[source] = notes[beside] = {}
        with suppress(InputError):
            notes[source] = as_object(beside.document())
    return dict(notes[source])


class Metadata(Format):
    name = "verifiers metadata"

    def fits(self, entry: Entry) -> bool:
        return entry.has("rollouts_per_example", "model")

    def read(self, entry: Entry, source: Source) -> Iterator[Record]:
        raise NoTrajectory("verifiers’ metadata holds no trajectory; import the results.jsonl")


class _Node(Loose):
    parent: int | None = None
    message: dict[str, Any]


class _Paid(Loose):
    score: float | None = None
    weight: float = Field(1, ge=-1e6, le=1e6)


class _Failure(Loose):
    message: Text = ""


class _Trace(Loose):
    id: Text = ""
    nodes: list[_Node] = []
    tools: Any = None
    rewards: dict[str, _Paid | None] = {}
    metrics: dict[str, Any] = {}
    errors: list[_Failure] = []
    stop_condition: Text = ""
    model: Text = Field("", validation_alias=AliasPath("agent", "config", "model"))


class _Episode(Loose):
    id: Text = ""
    traces: list[_Trace] = []
    errors: list[_Failure] = []
    group: Text = Field("", validation_alias=AliasPath("group", "id"))
    environment: Text = Field("", validation_alias=AliasPath("env", "id"))
    task: Any = Field(None, validation_alias=AliasPath("task", "data"))


class Traces(Format):
    name = "verifiers traces"

    def fits(self, entry: Entry) -> bool:
        return entry.has("traces", "task")

    def read(self, entry: Entry, source: Source) -> Iterator[Record]:
        episode = _Episode.model_validate(entry.value)
        task = as_object(episode.task)
        id_ = next((task[key] for key in ("id", "name", "idx") if task.get(key) is not None), None)
        for trace in episode.traces or [_Trace()]:
            branch, errors = _last_branch(trace.nodes), [*trace.errors, *episode.errors]
            paid = {name: each or _Paid() for name, each in trace.rewards.items()}
            yield Record(
                Conversation().extend(objects(branch, "the nodes")).offer(trace.tools),
                None if id_ is None else as_text(id_),
                statement=task["prompt"] if isinstance(task.get("prompt"), str) else "",
                target=task.get("answer"),
                collection=episode.environment,
                group=episode.group,
                policy=trace.model,
                scores={name: Score(each.score) for name, each in paid.items()}
                | {k: v for k, v in numbers(trace.metrics).items() if k not in paid},
                weights={name: each.weight for name, each in paid.items()},
                stop=limit_named(trace.stop_condition) or Stop.FINISHED,
                error=errors[-1].message if errors else "",
                facts=facts(
                    ended=trace.stop_condition,
                    messages_in_other_branches=len(trace.nodes) - len(branch) or None,
                ),
                source_id=trace.id or episode.id,
            )


def _last_branch(nodes: list[_Node]) -> list[dict[str, Any]]:
    branch, place = [], len(nodes) - 1
    while place >= 0:
        branch.append(nodes[place].message)
        parent = nodes[place].parent
        if parent is not None and not 0 <= parent < place:
            raise InputError(f"node {place} has the parent {parent}, which does not come before it")
        place = -1 if parent is None else parent
    return branch[::-1]
