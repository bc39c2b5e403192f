"""Making a folder hold what was pulled, with as few changes to its files as will do."""

import codecs
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError
from environments.formats import task_edits, yaml, yaml_editing
from environments.sandboxes.runtime import SandboxRuntime
from rewards.folder import TASKS, TESTS, EnvironmentFolder, Manifest
from rewards.reward_tests import RewardTest
from rewards.sync import task_files
from rewards.sync.code_writer import CodeWriter
from rewards.sync.contents import Definition, PlainTask, SyncedContents
from rewards.sync.file_writer import FileWriter
from rewards.sync.merge import digests_of
from rewards.sync.task_files import as_jsonl

EDITS = "task_edits.jsonl"


class FolderWriter:
    """Each step is checked by reading the folder again. If one fails, all are undone."""

    def __init__(self, manifest: Path, runtime: SandboxRuntime) -> None:
        self.manifest, self.runtime = manifest, runtime
        self.files = FileWriter(manifest.parent)
        self.notes: list[str] = []  # for the user

    def write(self, old: SyncedContents | None, new: SyncedContents) -> list[str]:
        """`old` is what the folder holds, if it has a manifest. Returns its tasks' new order."""
        with self.files.undone_on_error():
            if old is None:
                old = SyncedContents(Definition(name=new.definition.name))
                self._start(new)
            before, after = old.definition, new.definition
            if set(_digests(before.reward_tests)) != set(_digests(after.reward_tests)):
                self._write_tests(before, after)
            self._edit_manifest(lambda manifest: _with_definition(manifest, after))
            is_same = list(digests_of(old.tasks).items()) == list(digests_of(new.tasks).items())
            if not is_same or before.generator != after.generator:
                order = self._write_tasks(old.tasks, new.tasks)
            elif self.files.changed:  # a grader may include the file of tasks
                order = self._checked_order(new.tasks)
            else:
                return list(new.tasks)
            _check(set(_digests(self._open().reward_tests())) == set(_digests(after.reward_tests)))
            return order

    def _start(self, new: SyncedContents) -> None:
        definition = new.definition
        start: dict[str, Any] = {"format": 1, "name": definition.name}
        if definition.description:
            start["description"] = definition.description
        start["tasks"] = {"file": self._write_new(TASKS, new.tasks.values())} if new.tasks else {}
        self.files.write(self.manifest.name, yaml.dump(start).encode())

    def _open(self) -> EnvironmentFolder:
        return EnvironmentFolder.open(self.manifest)

    def _write_new(self, name: str, rows: Iterable[Any]) -> str:
        self.files.write(name := self.files.free_name(name), as_jsonl(rows).encode())
        return name

    def _is_jsonl_here(self, name: str | None) -> bool:
        return bool(name and name.lower().endswith(".jsonl") and self.files.is_inside(name))

    def _edit_manifest(self, change: Callable[[dict[str, Any]], None]) -> None:
        old = self._open().manifest.plain()
        change(new := deepcopy(old))
        wanted = jsondata.digest(new := Manifest.model_validate(new).plain())
        if wanted == jsondata.digest(old):
            return
        text = self._read(self.manifest.name)
        CodeWriter(self.files, old, yaml.parse(text)).write(new)
        for form in yaml_editing.edited(text, old, new):
            with suppress(InputError), self.files.undone_on_error():
                self._rewrite(self.manifest.name, form)
                _check(jsondata.digest(self._open().manifest.plain()) == wanted)
                if yaml_editing.has_lost_comments(text, form):
                    self.notes.append(f"{self.manifest.name} could not keep its comments.")
                return
        _check(False)

    def _set_task_source(self, **fields: str | None) -> None:
        self._edit_manifest(lambda manifest: manifest["tasks"].update(fields))

    def _write_tests(self, old: Definition, new: Definition) -> None:
        source, tests = self._open().manifest.reward_tests, new.reward_tests
        rows = [{"name": test.name, **test.plain()} for test in tests]
        if source and not rows:  # a file with no rows would be refused
            self._edit_manifest(lambda manifest: manifest.update(reward_tests=None))
            self.files.remove(source.file)
        elif source and self._is_jsonl_here(source.file):
            typed = zip(
                _digests(old.reward_tests),
                task_files.jsonl_lines(self._read(source.file)),
                strict=False,
            )
            named = {key: line for key, line in typed if task_files.has_key(line, "name")}
            lines = (named.get(jsondata.digest(row)) or as_jsonl([row]) for row in rows)
            self._rewrite(source.file, "".join(lines))
        else:
            name = self._write_new(TESTS, rows)
            self._edit_manifest(lambda manifest: manifest.update(reward_tests={"file": name}))
            if source:
                self.notes.append(f"The reward tests are now in {name}, and not in {source.file}.")
        _check(_digests(self._open().reward_tests()) == _digests(tests))

    def _read(self, name: str) -> str:
        try:
            return (self.files.folder / name).read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError(f"{name} is not UTF-8 text") from error

    def _write_tasks(self, old: dict[str, PlainTask], new: dict[str, PlainTask]) -> list[str]:
        source = self._open().manifest.tasks
        if new and not (source.file or source.generator):
            self._set_task_source(file=self._write_new(TASKS, new.values()))
            source = self._open().manifest.tasks
        editor = task_files.EDITORS.get(Path(source.file or "").suffix.lower())
        if source.file and editor and not (source.given() or source.join or source.edits):
            with suppress(InputError):
                for form in editor(self._read(source.file), old, new):
                    with suppress(InputError), self.files.undone_on_error():
                        self._rewrite(source.file, form)
                        return self._checked_order(new)
        self._write_edits(new)
        return self._checked_order(new)

    def _rewrite(self, name: str, text: str) -> None:
        """A byte order mark stays, since Excel needs it."""
        has_mark = (self.files.folder / name).read_bytes().startswith(codecs.BOM_UTF8)
        self.files.write(name, text.encode("utf-8-sig" if has_mark else "utf-8"))

    def _write_edits(self, new: dict[str, PlainTask]) -> None:
        folder = self._open()
        source, name = folder.manifest.tasks, folder.manifest.tasks.edits
        unedited = folder.manifest.model_copy(
            update={"tasks": source.model_copy(update={"edits": None})}
        )
        tasks = replace(folder, manifest=unedited).tasks(self.runtime)
        edits = task_edits.edits_between({task.id: task.plain() for task in tasks}, new)
        rows = [edit.plain() for edit in edits]
        if name and not rows:
            self._set_task_source(edits=None)
            self.files.remove(name)
        elif name and self._is_jsonl_here(name):
            self.files.write(name, as_jsonl(rows).encode())
        elif rows:
            self._set_task_source(edits=(name := self._write_new(EDITS, rows)))
            stays = source.file or "The generator"
            self.notes.append(f"{stays} stays as it is. The edits to its tasks are in {name}.")

    def _checked_order(self, wanted: dict[str, PlainTask]) -> list[str]:
        found: dict[str, PlainTask] = {}
        with suppress(InputError):
            found = {task.id: task.plain() for task in self._open().tasks(self.runtime)}
        _check(digests_of(found) == digests_of(wanted))
        return list(found)


def _with_definition(manifest: dict[str, Any], definition: Definition) -> None:
    plain = definition.model_dump(mode="json", include={"name", "description", "tags"})
    manifest.update(plain, harness=definition.harness.plain(), reward=definition.reward.plain())
    manifest["accepted_findings"] = [finding.plain() for finding in definition.accepted_findings]
    if "generator" not in manifest["tasks"]:
        manifest["tasks"]["made_by"] = definition.generator and definition.generator.plain()
    elif definition.generator:
        manifest["tasks"]["generator"] = definition.generator.plain()


def _check(is_as_wanted: bool) -> None:
    if not is_as_wanted:
        raise InputError(
            "The server’s edits cannot be written into this folder’s files, so nothing was "
            "changed. Pull into a new folder, and copy them from there."
        )


def _digests(tests: Iterable[RewardTest]) -> list[str]:
    return [jsondata.digest(test.plain()) for test in tests]
