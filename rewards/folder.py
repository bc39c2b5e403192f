"""An environment as a folder, so that it can live in git, or as a zip of that folder."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Literal, Self

from pydantic import Field, StringConstraints

from environments import jsondata
from environments.config import Config
from environments.errors import InputError
from environments.formats import yaml
from environments.formats.tables import Table
from environments.formats.tables.base import check_size
from environments.formats.task_mapping import TaskMapping, map_tasks
from environments.harness import Harness
from environments.tasks import Task
from environments.text import quoted
from rewards.spec import Reward

MANIFEST = "environment.yaml"
MOST_ZIP_ENTRIES = 10_000

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=120)]


class TaskSource(TaskMapping):
    file: str | None = Field(None, min_length=1)


class Manifest(Config):
    format: Literal[1]
    name: Name
    description: str = ""
    tasks: TaskSource
    harness: Harness = Harness()
    reward: Reward = Reward()


@dataclass(frozen=True)
class Folder:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> Self:
        path = path.parent if path.name == MANIFEST else path
        if not (path / MANIFEST).is_file():
            raise InputError(f"there is no {MANIFEST} in {path}")
        return cls(path, yaml.load(path / MANIFEST, Manifest))

    @classmethod
    def unzip(cls, archive: Path, into: Path) -> Self:
        """The folder in a zip. It may not name a file outside itself, as a local folder may."""
        _extract(archive, into)
        found = sorted(into.rglob(MANIFEST), key=lambda path: len(path.parts))
        if not found or (found[1:] and len(found[0].parts) == len(found[1].parts)):
            raise InputError(f"the zip should hold one folder with an {MANIFEST}")
        folder = cls.open(found[0])
        if (table := folder.table) and not table.path.resolve().is_relative_to(into.resolve()):
            raise InputError(f"{MANIFEST}: the task file {quoted(table.name)} is outside the zip")
        return folder

    @property
    def table(self) -> Table | None:
        name = self.manifest.tasks.file
        return Table(self.path / name, name) if name else None

    def count(self) -> int:
        """About how many tasks there are. Refuses a file that is past the limits."""
        return self.table.count() if self.table else 0

    def tasks(self) -> Iterator[Task]:
        return map_tasks(self.manifest.tasks, self.table.rows() if self.table else [])


def write_zip(file: IO[bytes], folder: str, manifest: Manifest, tasks: Iterable[Task]) -> None:
    """Tasks are written as they stand, so no text in them is ever taken for a template."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        entry = archive.open(f"{folder}/tasks.jsonl", "w", force_zip64=True)
        source = TaskSource()
        with io.TextIOWrapper(entry, "utf-8", newline="\n") as text:
            for task in tasks:
                text.write(jsondata.dump(task.plain()) + "\n")
                source = TaskSource(file="tasks.jsonl") if source.file is None else source
        written = manifest.model_copy(update={"tasks": source}).plain()
        archive.writestr(f"{folder}/{MANIFEST}", yaml.dump(written))


def _extract(archive: Path, into: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as file:
            if len(file.infolist()) > MOST_ZIP_ENTRIES:
                raise InputError(f"the zip holds more than {MOST_ZIP_ENTRIES:,} files, the limit")
            check_size(sum(entry.file_size for entry in file.infolist()))
            file.extractall(into)  # it drops ".." from names, and makes no links
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError) as error:
        raise InputError(f"not a zip file, or a damaged or locked one ({error})") from error
    shutil.rmtree(into / "__MACOSX", ignore_errors=True)
