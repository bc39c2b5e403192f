"""An environment as a folder, so that it can live in git, or as a zip of that folder."""

import time
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from environments.code import Dependencies
from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import InputError, Location, field_error
from environments.common.files import File, content_of
from environments.common.text import make_storable, quoted
from environments.formats import archives, code_files, harbor, yaml
from environments.formats.tables import Table
from environments.formats.tables.writing import write_jsonl
from environments.formats.task_edits import with_edits
from environments.formats.task_mapping import TaskMapping, joined_by_id, map_tasks
from environments.generators import TaskGenerator
from environments.harness import Harness
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from environments.tasks import Task, tag_list
from rewards.audit.report import AcceptedFinding
from rewards.grader_spec import GraderSpec
from rewards.graders import grader_types
from rewards.reward_tests import RewardTest, read_tests
from rewards.spec import Part, Reward

MANIFEST = "environment.yaml"
TASKS = "tasks.jsonl"
TESTS = "reward_tests.jsonl"

_CODE_PLACES = (
    ("tasks", "generator"),
    ("tasks", "made_by"),
    ("harness", "env"),
    ("harness", "tool_sets", "*"),
    ("harness", "mcp_servers", "*"),
    ("reward", "parts", "*", "grader"),
    ("reward", "parts", "*", "grader", "grader"),
)

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120)]
Tags = Annotated[
    list[Name],
    AfterValidator(lambda tags: list(tag_list(tags))),
    Field(max_length=50, description="By which a suite can take it in. One on each line."),
]


class TaskSource(TaskMapping):
    file: str | None = Field(None, min_length=1)
    generator: TaskGenerator | None = None
    join: str | None = Field(
        None, min_length=1, description="A second file, whose rows add columns by their id."
    )
    edits: str | None = Field(
        None, min_length=1, description="A file of changes to single tasks, which `pull` writes."
    )
    made_by: TaskGenerator | None = Field(
        None, description="The generator that the file's tasks came from. It is kept, and not run."
    )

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
    tags: Tags = []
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
            return cls(path, yaml.load(path / name, Manifest, partial(_with_code_read, path)))
        if (path / "suite.yaml").is_file():
            raise InputError(f"{path} is a suite: name one of its environments")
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
        folder.check_inside(into)
        return folder

    def check_inside(self, unpacked: Path) -> None:
        """For a folder that came in a zip."""
        for kind, table in (
            ("task", self.table),
            ("task", self._joined_table),
            ("task", self._edits_table),
            ("test", self._tests_table),
        ):
            if table and not table.path.resolve().is_relative_to(unpacked.resolve()):
                name = quoted(table.name)
                raise InputError(f"{MANIFEST}: the {kind} file {name} is outside the zip")

    @property
    def table(self) -> Table | None:
        name = self.manifest.tasks.file
        return Table(self.path / name, name) if name else None

    @property
    def _joined_table(self) -> Table | None:
        name = self.manifest.tasks.join
        return Table(self.path / name, name) if name else None

    @property
    def _edits_table(self) -> Table | None:
        name = self.manifest.tasks.edits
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
        tasks, edits = self._unedited_tasks(runtime), self._edits_table
        return with_edits(tasks, edits.rows()) if edits else tasks

    def _unedited_tasks(self, runtime: SandboxRuntime | None) -> Iterator[Task]:
        source = self.manifest.tasks
        if source.generator:
            with (
                nullcontext(runtime) if runtime else SandboxRuntime.temporary() as used,
                SandboxSession(used) as session,
            ):
                rows = source.generator.rows(session, needs_prompt=source.prompt is None)
                yield from map_tasks(source, rows)
        elif self.table:
            rows = self.table.rows()
            if self._joined_table:
                rows = joined_by_id(rows, self._joined_table)
            yield from map_tasks(source, rows, self.path)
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
        name = f"{folder}/{TASKS}"
        with archive.open(name, "w", force_zip64=True) as entry:
            write_jsonl(entry, (task.plain() for task in tasks))
        has_tasks = archive.getinfo(name).file_size
        source = TaskSource(file=TASKS if has_tasks else None, made_by=manifest.tasks.made_by)
        tested = TestSource(file=TESTS) if tests else None
        if tested:
            lines = (jsondata.dump({"name": test.name, **test.plain()}) + "\n" for test in tests)
            archive.writestr(f"{folder}/{tested.file}", "".join(lines))
        written = manifest.model_copy(update={"tasks": source, "reward_tests": tested}).plain()
        for path, code in take_out_code(written).items():
            member = zipfile.ZipInfo(f"{folder}/{path}", time.localtime()[:6])
            member.external_attr = (
                0o100755 if getattr(code, "executable", False) else 0o100644
            ) << 16
            archive.writestr(member, content_of(code), zipfile.ZIP_DEFLATED)
        archive.writestr(f"{folder}/{MANIFEST}", yaml.dump(written))


def take_out_code(manifest: dict[str, Any]) -> dict[str, File]:
    """Put paths in place of the code that has files of its own, and return those files."""
    configs = [settings for _, settings in code_settings(manifest)]
    return code_files.write_out(configs, taken=[MANIFEST, TASKS, TESTS])


def _with_code_read(folder: Path, manifest: Any) -> Any:
    for location, settings in code_settings(manifest):
        code_files.read_into(settings, folder, location)
    return manifest


def code_settings(manifest: Any) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Each config with code, in data that has not been validated."""
    for place in _CODE_PLACES:
        for location, settings in _found_at(manifest, place):
            kind = grader_types().get(str(settings.get("type")))
            if place[0] != "reward" or (kind and issubclass(kind, Dependencies)):
                yield location, settings


def _found_at(
    value: Any, place: Location, location: Location = ()
) -> Iterator[tuple[Location, Any]]:
    if not place:
        if isinstance(value, dict):
            yield location, value
    elif place[0] == "*":
        for index, item in enumerate(value if isinstance(value, list) else ()):
            yield from _found_at(item, place[1:], (*location, index))
    elif isinstance(value, dict):
        yield from _found_at(value.get(place[0]), place[1:], (*location, place[0]))
