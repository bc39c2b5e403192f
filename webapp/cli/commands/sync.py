"""`rewardlab push` and `rewardlab pull`. They do not load Django."""

import fcntl
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import rewardlab
from environments.common.errors import InputError
from environments.common.text import pluralize, quoted
from environments.formats import harbor
from environments.sandboxes import user_cache
from environments.sandboxes.runtime import SandboxRuntime
from rewards.folder import MANIFEST, EnvironmentFolder
from rewards.sync import merge
from rewards.sync.contents import TASK, ContentsHeader, Definition, Items, SyncedContents
from rewards.sync.folder_writer import FolderWriter
from rewards.sync.state import SyncLink, SyncState
from webapp.cli.remote_contents import RemoteContents, send_contents

CONFLICT = 1  # the exit status
ADVICE = (
    "To keep the folder’s side of these, push with --overwrite. To keep the server’s, pull with "
    "--overwrite."
)
TRIES = 8  # of a push, while others keep saving first


def push(arguments: Namespace) -> None:
    with opened(arguments) as (server, runtime):
        FolderSync(server, runtime, arguments).push()


def pull(arguments: Namespace) -> None:
    with opened(arguments) as (server, runtime):
        FolderSync(server, runtime, arguments).pull()


class SyncConflict(Exception):
    """Both sides have edited the same thing, and nothing was changed."""


def _manifest_at(path: Path) -> Path:
    return path if path.suffix == ".yaml" and not path.is_dir() else path / MANIFEST


@contextmanager
def opened(arguments: Namespace) -> Iterator[tuple[rewardlab.Server, SandboxRuntime]]:
    """It exits on a conflict."""
    if not (arguments.url or os.environ.get("REWARDLAB_URL")):
        raise InputError("give the server’s address with --url, or set REWARDLAB_URL")
    path: Path = arguments.folder
    manifest = _manifest_at(path)
    try:
        with ExitStack() as stack:
            server = rewardlab.connect(arguments.url)
            if manifest.parent.exists():  # commands in one folder take turns
                stack.callback(os.close, lock := os.open(manifest.parent, os.O_DIRECTORY))
                fcntl.flock(lock, fcntl.LOCK_EX)
            runtime = stack.enter_context(user_cache.open_runtime())
            yield server, runtime
    except SyncConflict as conflict:
        print(_printable(f"rewardlab: Conflict. {conflict} {ADVICE}"), file=sys.stderr)
        sys.exit(CONFLICT)
    except rewardlab.RewardlabError as error:
        raise InputError(str(error)) from error
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error


class FolderSync:
    def __init__(
        self,
        server: rewardlab.Server,
        runtime: SandboxRuntime,
        flags: Namespace,
        listed: list[dict[str, Any]] | None = None,
        owners: dict[int, Path] | None = None,
    ) -> None:
        """For a suite: `listed` holds the server's environments, and `owners` their folders."""
        self._owners = owners or {}
        self.server, self.runtime, self.flags, self._listed = server, runtime, flags, listed
        self.manifest = _manifest_at(flags.folder)
        self.state = SyncState.read(self.manifest)
        self.environment_id = 0  # on the server, once that is known

    def push(self) -> None:
        local = SyncedContents.of_folder(EnvironmentFolder.open(self.flags.folder), self.runtime)
        for tries_left in reversed(range(TRIES)):
            try:
                remote = self._find(local.definition.name)
                return self._update(remote, local) if remote else self._create(local)
            except rewardlab.Refused as error:
                if error.status != 409 or not tries_left:
                    raise
                self._listed = None
        return None

    def _create(self, local: SyncedContents) -> None:
        header = self._header(local.definition)
        saved = send_contents(self.server, "environments/contents/", header, local.tasks.values())
        remote = RemoteContents.at(self.server, saved["environment"])
        self._record(remote, local.items())
        tasks = pluralize(len(local.tasks), "task")
        _say(f"Created {quoted(header.name)} with {tasks}: {remote.link}", saved["warning"])

    def _update(self, remote: RemoteContents, local: SyncedContents) -> None:
        theirs, revision = remote.read()
        items = local.items()
        result = self._merge(remote, items, theirs.items(), is_push=True)
        said = ["There is nothing to push."]
        if result.has_changes:
            merged = SyncedContents.of_items(result.items)
            header = self._header(merged.definition, revision=revision, task_ids=list(merged.tasks))
            changed = [items[key] for key in merge.task_keys(result.taken) if key in items]
            path = f"environments/{remote.id}/contents/"
            saved = send_contents(self.server, path, header, changed)
            where = f"{quoted(header.name)} is at version {saved['version']}: {remote.link}"
            said = [f"Pushed {result.summary}. {where}", saved["warning"]]
        self._record(remote, items)
        _say(*said, result.kept and f"To pull from the server: {merge.summarize(result.kept)}.")

    def _header(self, definition: Definition, **more: Any) -> ContentsHeader:
        return ContentsHeader(**dict(definition), note=self.flags.note, **more)

    def pull(self) -> None:
        folder = self.manifest.parent
        is_harbor = not self.manifest.exists() and folder.is_dir() and harbor.task_folders(folder)
        local = None
        if self.manifest.exists() or is_harbor:
            opened = EnvironmentFolder.open(self.flags.folder)
            local = SyncedContents.of_folder(opened, self.runtime)
        remote = self._find(local.definition.name if local else None)
        if remote is None:
            names = ", ".join(quoted(each["name"]) for each in self.server.environments()[:20])
            raise InputError(
                f"name the environment with --environment. The server has: {names or 'none'}"
            )
        theirs = remote.read()[0]
        items, writer = theirs.items(), FolderWriter(self.manifest, self.runtime)
        if local is None:
            folder.mkdir(parents=True, exist_ok=True)
            writer.write(None, theirs)
            self._record(remote, items)
            tasks = pluralize(len(theirs.tasks), "task")
            _say(f"Pulled {quoted(theirs.definition.name)} with {tasks} into {folder}.")
            return
        result = self._merge(remote, items, local.items(), is_push=False)
        if result.has_changes and is_harbor:
            raise InputError(
                f"the server has edits ({result.summary}), and Harbor’s folders cannot hold them. "
                f"Pull into a new folder, with --environment {remote.id}"
            )
        if result.has_changes:
            order = [
                TASK + key for key in writer.write(local, SyncedContents.of_items(result.items))
            ]
            if order != merge.task_keys(result.items):  # so that no push takes this for an edit
                others = {key: value for key, value in items.items() if not key.startswith(TASK)}
                items = others | {key: items[key] for key in order if key in items} | items
        self._record(remote, items)
        changed = ", ".join(writer.files.changed)
        _say(
            f"Pulled {result.summary}. Changed: {changed}."
            if changed
            else "There is nothing to pull.",
            *writer.notes,
            result.kept and f"To push from the folder: {merge.summarize(result.kept)}.",
        )

    def _find(self, name: str | None) -> RemoteContents | None:
        """By the flag, by the last time, or by its name. A new folder goes by its own name."""
        if isinstance(self.flags.environment, int):
            return RemoteContents.at(self.server, self.flags.environment)
        if self.flags.environment:
            return RemoteContents.at(self.server, self.server.find(self.flags.environment)["id"])
        if linked := RemoteContents.linked(self.server, self.state):
            return linked
        listed = self.server.environments() if self._listed is None else self._listed
        if name is None:
            own = _letters(self.manifest.resolve().parent.name)
            found = [each for each in listed if _letters(each["name"]) == own]
        else:
            found = [each for each in listed if each["name"] == name]
        if len(found) > 1:
            ids = ", ".join(str(each["id"]) for each in found)
            raise InputError(
                f"several environments have this name. Choose with --environment: {ids}"
            )
        return RemoteContents.at(self.server, found[0]["id"]) if found else None

    def _merge(
        self, remote: RemoteContents, source: Items, target: Items, *, is_push: bool
    ) -> merge.MergeResult:
        if (owner := self._owners.get(remote.id, self.flags.folder)) != self.flags.folder:
            raise InputError(
                f"it leads to the same environment as {owner}. If it is a copy, give it a name "
                f"of its own and delete its {self.state.path.name}"
            )
        self.environment_id = remote.id
        link = self.state.find(remote.id, remote.created)
        base = link.digests if link else None
        result = merge.merge(base, source, target, overwrite=self.flags.overwrite)
        if not result.conflicts:
            return result
        on_server, in_folder = (target, source) if is_push else (source, target)
        _say(*merge.show_conflicts(result.conflicts, on_server, in_folder))
        what = merge.summarize(result.conflicts)
        cause = f"The folder and the server both have edits to: {what}."
        if link is None:
            cause = f"The folder was never in step with {remote.link}, and they differ in: {what}."
        raise SyncConflict(f"{cause} Nothing was changed.")

    def _record(self, remote: RemoteContents, items: Items) -> None:
        """The other side now has these items, or its own later edits of them."""
        self.environment_id, digests = remote.id, merge.digests_of(items)
        self.state.record(SyncLink(environment=remote.id, created=remote.created, digests=digests))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _say(*lines: Any) -> None:
    for line in filter(None, lines):
        print(_printable(line))


def _printable(line: str) -> str:
    return "".join(filter(str.isprintable, line))
