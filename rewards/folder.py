"""An environment as a folder, so that it can live in git, or as a zip of that folder."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import InputError, field_error
from environments.common.text import make_storable, quoted
from environments.formats import archives, harbor, yaml
from environments.formats.tables import Table
from environments.formats.tables.writing import write_jsonl
from environments.formats.task_mapping import TaskMapping, map_tasks
from environments.generators import TaskGenerator
from environments.harness import Harness
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from environments.tasks import Task
from rewards.audit.report import AcceptedFinding
from rewards.grader_spec import GraderSpec
from rewards.reward_tests import RewardTest, read_tests
from rewards.spec import Part, Reward

MANIFEST = "environment.yaml"

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120)]


class TaskSource(TaskMapping):
    file: str | None = Field(None, min_length=1)
    generator: TaskGenerator | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.file and self.generator:
            raise field_error((("generator",), "give a file or a generator, not both"))
        return self


class TestSource(Config):
    __test__ = False

    file: str = Field(min_length=1)


class Manifest(Config):
    format: Literal[1]
    name: Name
    description: str = ""
    tasks: TaskSource
    harness: Harness = Harness()
    reward: Reward = Reward()
    reward_tests: TestSource | None = None
    accepted_findings: list[AcceptedFinding] = Field([], max_length=500)


@dataclass(frozen=True)
class EnvironmentFolder:
    path: Path
    manifest: Manifest
    harbor_tasks: list[Path] = field(default_factory=list)

    @classmethod
    def open(cls, path: Path) -> Self:
        """A folder, or a manifest in one, which may have any name."""
        is_manifest = path.name == MANIFEST or (path.suffix == ".yaml" and path.is_file())
        path, name = (path.parent, path.name) if is_manifest else (path, MANIFEST)
        if (path / name).is_file():
            return cls(path, yaml.load(path / name, Manifest))
        if path.suffix == ".yaml" and not path.exists():
            raise InputError(f"there is no file {path}")
        if path.suffix.lower() == ".zip":
            raise InputError(f"{path.name} is a zip: unpack it, or import it in the browser")
        return cls._of_harbor(path, path.resolve().name, f"there is no {MANIFEST} in {path}")

    @classmethod
    def _of_harbor(cls, path: Path, name: str, if_none: str) -> Self:
        if not (folders := harbor.task_folders(path)):
            if any(path.glob("task.yaml")) or any(path.glob("*/task.yaml")):
                if_none = "these are Terminal-Bench 1 tasks: convert them to Harbor's format first"
            raise InputError(if_none)
        manifest = Manifest(
            format=1,
            name=make_storable(name)[:120].strip() or "Harbor tasks",
            tasks=TaskSource(),
            harness=harbor.HARNESS,
            reward=Reward(parts=(Part(name="tests", grader=GraderSpec(type="verifier")),)),
        )
        return cls(path, manifest, folders)

    @classmethod
    def unzip(cls, archive: Path, into: Path, name: str = "") -> Self:
        """The folder in a zip. It may not name a file outside itself, as a local folder may."""
        into = into / (Path(name).stem.strip(".")[:60] or "tasks")
        archives.extract(archive, into)
        found = sorted(into.rglob(MANIFEST), key=lambda path: len(path.parts))
        if not found:
            inner, wanted = archives.unwrap_folder(into), f"an {MANIFEST}, or Harbor tasks"
            return cls._of_harbor(
                inner, inner.name, f"the zip should hold one folder with {wanted}"
            )
        if found[1:] and len(found[0].parts) == len(found[1].parts):
            raise InputError(f"the zip should hold one folder with an {MANIFEST}")
        folder = cls.open(found[0])
        for kind, table in (("task", folder.table), ("test", folder._tests_table)):
            if table and not table.path.resolve().is_relative_to(into.resolve()):
                name = quoted(table.name)
                raise InputError(f"{MANIFEST}: the {kind} file {name} is outside the zip")
        return folder

    @property
    def table(self) -> Table | None:
        name = self.manifest.tasks.file
        return Table(self.path / name, name) if name else None

    @property
    def _tests_table(self) -> Table | None:
        source = self.manifest.reward_tests
        return Table(self.path / source.file, source.file) if source else None

    def reward_tests(self) -> list[RewardTest]:
        return read_tests(self._tests_table.rows()) if self._tests_table else []

    def count(self) -> int:
        """About how many tasks there are. Refuses a file that is past the limits."""
        if generator := self.manifest.tasks.generator:
            return generator.count
        return self.table.count() if self.table else len(self.harbor_tasks)

    def tasks(self, runtime: SandboxRuntime | None = None) -> Iterator[Task]:
        """A generator runs in `runtime`, or else in one that is thrown away."""
        source = self.manifest.tasks
        if source.generator:
            with (
                nullcontext(runtime) if runtime else SandboxRuntime.temporary() as used,
                SandboxSession(used) as session,
            ):
                rows = source.generator.rows(session, needs_prompt=source.prompt is None)
                yield from map_tasks(source, rows)
        elif self.table:
            yield from map_tasks(source, self.table.rows())
        else:
            yield from harbor.read_tasks(self.path, self.harbor_tasks)


def write_zip(
    file: IO[bytes],
    folder: str,
    manifest: Manifest,
    tasks: Iterable[Task],
    tests: Sequence[RewardTest] = (),
) -> None:
    """Tasks are written as they stand, so no text in them is ever taken for a template."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        name = f"{folder}/tasks.jsonl"
        with archive.open(name, "w", force_zip64=True) as entry:
            write_jsonl(entry, (task.plain() for task in tasks))
        source = TaskSource(file="tasks.jsonl" if archive.getinfo(name).file_size else None)
        tested = TestSource(file="reward_tests.jsonl") if tests else None
        if tested:
            lines = (jsondata.dump({"name": test.name, **test.plain()}) + "\n" for test in tests)
            archive.writestr(f"{folder}/{tested.file}", "".join(lines))
        written = manifest.model_copy(update={"tasks": source, "reward_tests": tested}).plain()
        archive.writestr(f"{folder}/{MANIFEST}", yaml.dump(written))
