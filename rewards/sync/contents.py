"""All that a folder and a server both hold of an environment, and the file that carries it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, Self

from pydantic import Field

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import InputError, errors_at
from environments.generators import TaskGenerator
from environments.harness import Harness
from environments.sandboxes.runtime import SandboxRuntime
from rewards.audit.report import AcceptedFinding
from rewards.folder import EnvironmentFolder, Name, Tags
from rewards.reward_tests import MAX_TESTS, RewardTest
from rewards.spec import Reward

PlainTask = dict[str, Any]
Items = dict[str, Any]
"""What is compared and merged whole, as plain data: "reward", "task 7" and so on."""

TASK, _TEST, _FINDING = "task ", "reward test ", "accepted finding "


class Definition(Config):
    """All but the tasks."""

    name: Name
    description: str = ""
    tags: Tags = []
    harness: Harness = Harness()
    reward: Reward = Reward()
    generator: TaskGenerator | None = None
    reward_tests: list[RewardTest] = Field([], max_length=MAX_TESTS)
    accepted_findings: list[AcceptedFinding] = Field([], max_length=500)

    @classmethod
    def of_folder(cls, folder: EnvironmentFolder) -> Self:
        manifest = folder.manifest
        return cls(
            name=manifest.name,
            description=manifest.description,
            tags=manifest.tags,
            harness=manifest.harness,
            reward=manifest.reward,
            generator=manifest.tasks.generator or manifest.tasks.made_by,
            reward_tests=folder.reward_tests(),
            accepted_findings=manifest.accepted_findings,
        )

    def items(self) -> Items:
        items: Items = {"name": self.name, "description": self.description}
        items |= {"harness": self.harness.plain(), "reward": self.reward.plain()}
        if self.tags:
            items["tags"] = self.tags
        if self.generator:
            items["generator"] = self.generator.plain()
        for finding in self.accepted_findings:
            name = f"{finding.probe} {finding.part} {finding.change}".strip()
            items[_FINDING + name] = finding.plain()
        for test in self.reward_tests:  # they have no id, and two may share a name
            items[_TEST + jsondata.digest(test.plain())[:8]] = test.plain()
        return items


class ContentsHeader(Definition):
    """The first line of the file. Each further line is a task."""

    revision: str = Field("", description="Stands for what the server held when it was read.")
    note: str = Field("", max_length=2000, description="For the new version.")
    task_ids: list[str] | None = Field(
        None, description="All of them, in order. With these, unchanged tasks need no line."
    )


@dataclass(frozen=True)
class SyncedContents:
    definition: Definition
    tasks: dict[str, PlainTask] = field(default_factory=dict)  # by id, in order

    @classmethod
    def of_folder(cls, folder: EnvironmentFolder, runtime: SandboxRuntime) -> Self:
        folder.count()
        tasks = {task.id: task.plain() for task in folder.tasks(runtime)}
        return cls(Definition.of_folder(folder), tasks)

    @classmethod
    def of_items(cls, items: Items) -> Self:
        def starting(prefix: str) -> list[Any]:
            return [value for key, value in items.items() if key.startswith(prefix)]

        fields = {name: items[name] for name in Definition.model_fields if name in items}
        lists = {"reward_tests": starting(_TEST), "accepted_findings": starting(_FINDING)}
        tasks = {task["id"]: task for task in starting(TASK)}
        return cls(Definition.model_validate(fields | lists), tasks)

    def items(self) -> Items:
        return self.definition.items() | {TASK + key: task for key, task in self.tasks.items()}


def write_contents(file: IO[bytes], header: ContentsHeader, tasks: Iterable[PlainTask]) -> None:
    file.write(jsondata.dump(header.plain()).encode() + b"\n")
    for task in tasks:
        file.write(jsondata.dump(task).encode() + b"\n")


def read_contents(lines: Iterable[bytes]) -> tuple[ContentsHeader, Iterator[tuple[str, Any]]]:
    """The header, and each task with its place. The tasks are not validated."""
    rows = _parsed(lines)
    place, first = next(rows, ("line 1", {}))
    with errors_at(place):
        return ContentsHeader.model_validate(first), rows


def _parsed(lines: Iterable[bytes]) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            with errors_at(place := f"line {number}"):
                try:
                    value = jsondata.parse(line.decode())
                except UnicodeDecodeError as error:
                    raise InputError("not UTF-8 text") from error
            yield place, value
