"""What a trainer is given and what it sends back, with a server or without."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import pluralize, quoted
from environments.episodes.loop import initial_trajectory
from environments.formats.attempts import Attempt
from environments.formats.messages import chat, prompts, text_calls
from environments.harness import Harness
from environments.policies.base import EpisodeSpec
from environments.tasks import Task
from environments.trajectory import Step, Stop

NOT_THE_POLICY = ("system", "developer", "user", "tool")
GroupName = Annotated[
    str | int,
    BeforeValidator(jsondata.as_text),
    Field(max_length=200, description="Tells apart the groups of one task in one step."),
]
Tokens = Annotated[int | None, Field(ge=0, le=10**9, description="That the policy wrote.")]
Truncated = Annotated[bool, Field(description="It was cut off at the token limit.")]
Seed = Annotated[int | None, Field(ge=0, lt=2**63)]
Digest = Annotated[str, Field(description="From the task set. Another task or prompt is refused.")]


class TrainerAttempt(Attempt):
    """A completion, a conversation or files; or an episode, perhaps with its conversation."""

    model_config = ConfigDict(extra="forbid")

    episode: int | None = Field(None, ge=1, lt=2**63, description="One that was deferred.")
    group: GroupName = ""
    tokens: Tokens = None
    truncated: Truncated = False
    digest: Digest = ""
    seed: Seed = Field(
        None, description="For set-up scripts and tools. Empty: its episode's, or the training's."
    )

    @model_validator(mode="before")
    @classmethod
    def _has_content(cls, data: Any) -> Any:
        keys = ("completion", "messages", "calls", "files", "episode")
        if isinstance(data, dict) and all(data.get(key) is None for key in keys):
            raise ValueError('needs “completion”, “messages”, “files” or “episode”; "" is a reply')
        return data

    @model_validator(mode="after")
    def _has_reply(self) -> Self:
        said = self.messages or self.completion
        if isinstance(said, list) and said and all(m.get("role") in NOT_THE_POLICY for m in said):
            raise ValueError("has no message of the assistant")
        return self

    def turns(self, harness: Harness) -> list[Step]:
        steps = self.steps()
        for number, step in enumerate(steps, 1):
            read_calls(step, number, harness)
            step.output_tokens = None if self.tokens is None else 0
        steps[-1].output_tokens = self.tokens
        if self.truncated or (self.tokens or 0) > (harness.max_tokens or self.tokens or 0):
            steps[-1].stop = Stop.TOKEN_LIMIT
        return steps

    def episode_spec(self, harness: Harness, task: Task) -> EpisodeSpec:
        """For one that was not played in a live episode."""
        told = initial_trajectory(harness, task, self.turns(harness))
        tools = ("put_files",) if self.files else ()
        return EpisodeSpec(task, recording=told.steps, own_tools=tools, environment_seed=self.seed)


def dataset_row(harness: Harness, task: Task) -> dict[str, Any]:
    """It holds no target and no hidden file."""
    told = initial_trajectory(harness, task)
    if task.tools:  # a trainer offers all its rows the same tools, so these go as text
        told = text_calls.with_calls_as_text(replace(told, tools=task.tool_specs))
    digest = digest_of(harness, task)
    return {
        "prompt": chat.to_messages(told),
        "task": task.id,
        "split": task.split,
        "digest": digest,
    }


def with_prompt_in_parts(row: dict[str, Any]) -> dict[str, Any]:
    """A dataset's column has one type, so where any prompt has an image, all need parts."""
    return row | {"prompt": list(map(_in_parts, row["prompt"]))}


def _in_parts(message: chat.Message) -> chat.Message:
    """As the processors of transformers take them."""
    parts = [
        part if part["type"] == "text" else {"type": "image", "image": part["image_url"]["url"]}
        for part in prompts.parts_of(message)
    ]
    return {**message, "content": parts}


def number_groups(names: Sequence[Hashable], size: int) -> list[int]:
    """A number for each attempt's group. Attempts with one name fill groups of `size` in turn."""
    seen, numbers, groups = Counter[Hashable](), dict[Hashable, int](), []
    for name in names:
        groups.append(numbers.setdefault((name, seen[name] // size), len(numbers)))
        seen[name] += 1
    return groups


def check_whole_groups(tasks: Sequence[Task], groups: Sequence[int], size: int | None) -> None:
    """For a reward that ranks. `tasks` and `groups` have an entry for each attempt."""
    sizes = Counter(groups)
    for task, group in zip(tasks, groups, strict=True):
        if task.split != "held_out" and sizes[group] < (size or 2):
            has = pluralize(sizes[group], "attempt")
            raise InputError(
                "This reward ranks the attempts of a group, so each group must come whole in "
                f"one request. That of task {quoted(task.id)} has {has}."
            )


def check_trainable(task: Task) -> None:
    if task.split == "held_out":
        raise InputError(
            f"Task {quoted(task.id)} is held out, so it cannot be trained on. "
            "An evaluation has to say that it is one, with “trains”: false."
        )


def digest_of(harness: Harness, task: Task) -> str:
    told: list[Any] = [harness.system_for(task), task.prompt]
    told += [tool.plain() for tool in task.tools]
    return jsondata.digest(told)[:12]


def check_digest(given: str, harness: Harness, task: Task) -> None:
    if given and given != digest_of(harness, task):
        raise InputError(
            f"The prompt of task {quoted(task.id)} is not the one in this version. "
            "Download the task set and the client together."
        )


def read_calls(step: Step, number: int, harness: Harness) -> None:
    """Those in its text, if the harness has them there. Each gets an id, which TRL leaves out."""
    if (
        harness.tool_calls == "text"
        and (harness.tool_specs or harness.has_instances)
        and not step.tool_calls
    ):
        text_calls.parse_calls(step, number)
        step.user = None if step.tool_calls else step.user  # that was their results
    ids = [call.id or f"call_{number}_{n}" for n, call in enumerate(step.tool_calls, 1)]
    step.tool_calls = [replace(c, id=id_) for c, id_ in zip(step.tool_calls, ids, strict=True)]
    step.results[: len(ids)] = [
        replace(result, call_id=result.call_id or id_)
        for result, id_ in zip(step.results, ids, strict=False)
    ]
