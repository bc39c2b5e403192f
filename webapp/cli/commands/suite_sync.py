"""`rewardlab push` and `rewardlab pull`, where the folder is a suite's. They do not load Django."""

import io
import json
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML

import rewardlab
from environments.common.errors import InputError
from environments.common.text import pluralize, quoted
from environments.sandboxes.runtime import SandboxRuntime
from rewards.suite_folder import SUITE_MANIFEST, SuiteFolder
from rewards.sync import merge
from rewards.sync.contents import Items
from rewards.sync.file_writer import write_whole
from webapp.cli.commands import sync
from webapp.cli.commands.sync import FolderSync, SyncConflict

STATE = ".rewardlab-suite.json"
_MEMBER = "the weight of environment "  # and its id, as the key of an item


def push(arguments: Namespace) -> None:
    with sync.opened(arguments) as (server, runtime):
        _SuiteSync(server, runtime, arguments).push()


def pull(arguments: Namespace) -> None:
    with sync.opened(arguments) as (server, runtime):
        _SuiteSync(server, runtime, arguments).pull()


class _SuiteLink(BaseModel):
    """What the folder and one server's suite last had in common."""

    digests: merge.Digests
    environments: dict[str, int]  # by path


class _SuiteSync:
    def __init__(self, server: rewardlab.Server, runtime: SandboxRuntime, flags: Namespace) -> None:
        if flags.environment:
            raise InputError("this is a suite: choose it with --suite, and not --environment")
        self.server, self.runtime, self.flags = server, runtime, flags
        self.folder: SuiteFolder | None = flags.suite_folder
        self.path: Path = self.folder.path if self.folder else flags.folder
        self.links = self._read_links()
        self.remote = self._find()
        self.link = self.links.get(_identity(self.remote)) if self.remote else None
        paths = {each.path for each in self.folder.manifest.environments} if self.folder else set()
        linked = self.link.environments.items() if self.link else ()
        self.ids = {p: id_ for p, id_ in linked if p in paths or (self.path / p).exists()}
        self.owners = {id_: self.path / path for path, id_ in self.ids.items() if path in paths}
        self.listed = server.environments()
        self.errors: list[str] = []
        self.conflicts: list[str] = []

    def push(self) -> None:
        if not self.folder:
            raise InputError(f"there is no {SUITE_MANIFEST} in {self.path}")
        for member in self.folder.manifest.environments:
            self._sync_member(member.path, is_push=True)
        local = self._local_items()
        is_unknown = any(each.path not in self.ids for each in self.folder.manifest.environments)
        linked = set(self.link.environments.values()) if self.link else None
        may_remove = self.remote and (linked is None or linked - _weights(local).keys())
        if not _weights(local) or (is_unknown and may_remove):
            self._finish()  # or a member that could not be read would count as removed
        if self.remote is None:
            self.remote = self.server.call("suites/", self._body(local) | _details(local))
        else:
            merged = self._merge(local, _remote_items(self.remote))
            path = f"suites/{self.remote['id']}/"
            body = self._body(merged) | {"base_version": self.remote["version"]}
            self.remote = self.server.call(f"{path}versions/", body | _details(merged))
        self._record(local)
        self._finish()

    def pull(self) -> None:
        if self.remote is None:
            names = ", ".join(quoted(each["name"]) for each in self.server.list_all("suites/")[:20])
            raise InputError(f"name the suite with --suite. The server has: {names or 'none'}")
        if not self.folder and self.path.exists() and any(self.path.iterdir()):
            raise InputError(f"{self.path} holds no {SUITE_MANIFEST}, and is not empty")
        for member in self.folder.manifest.environments if self.folder else ():
            self._sync_member(member.path, is_push=False)
        theirs = _remote_items(self.remote)
        merged = self._merge(theirs, self._local_items()) if self.folder else theirs
        known = set(self.ids.values())
        for member in self.remote["environments"]:
            if f"{_MEMBER}{member['environment']}" in merged and member["environment"] not in known:
                path = self._free_path(member["name"])
                self._sync_member(path, is_push=False, environment=member["environment"])
        if self.folder:  # it may have been edited while its members were fetched
            self.folder = SuiteFolder.find(self.path / SUITE_MANIFEST)
            merged = self._merge(theirs, self._local_items()) if self.folder else theirs
        self._write(merged)
        # One that could not be fetched is no part of what both sides had, or it would count as
        # removed from the folder.
        missing = _weights(merged).keys() - set(self.ids.values())
        unfetched = {f"{_MEMBER}{id_}" for id_ in missing}
        self._record({key: value for key, value in theirs.items() if key not in unfetched})
        self._finish()

    def _sync_member(self, path: str, is_push: bool, environment: int | str = "") -> None:
        """One broken member does not stop the rest."""
        flags = Namespace(**vars(self.flags) | {"folder": self.path / path})
        flags.environment, own = environment, None
        try:
            own = FolderSync(self.server, self.runtime, flags, self.listed, self.owners)
            print(f"{path}:", end=" ", flush=True)
            own.push() if is_push else own.pull()
        except SyncConflict as conflict:
            self.conflicts.append(f"{path}: {conflict}")
        except (InputError, rewardlab.Refused) as error:
            print("It is left as it was.")
            self.errors.append(f"{path}: {error}")
        if own and own.environment_id:
            if self.owners.get(self.ids.get(path, 0)) == flags.folder:
                del self.owners[self.ids[path]]
            self.ids[path], self.owners[own.environment_id] = own.environment_id, flags.folder

    def _local_items(self) -> Items:
        assert self.folder
        manifest = self.folder.manifest
        members = (each for each in manifest.environments if each.path in self.ids)
        weights = {f"{_MEMBER}{self.ids[each.path]}": float(each.weight) for each in members}
        return {"name": manifest.name, "description": manifest.description, **weights}

    def _merge(self, source: Items, target: Items) -> Items:
        base = self.link.digests if self.link else None
        result = merge.merge(base, source, target, overwrite=self.flags.overwrite)
        if result.conflicts:
            what = ", ".join(result.conflicts[:10])
            self.conflicts.append(f"The suite was left as it was. Its two sides differ in: {what}.")
            self._finish()
        return result.items

    def _body(self, items: Items) -> dict[str, Any]:
        members = [{"environment": id_, "weight": w} for id_, w in _weights(items).items()]
        return {"environments": members, "note": self.flags.note}

    def _write(self, items: Items) -> None:
        """Comments stay, and so do the members that the server does not know."""
        file, yaml, weights = self.path / SUITE_MANIFEST, YAML(), _weights(items)
        data: Any = yaml.load(file.read_text("utf-8-sig")) if self.folder else {"format": 1}
        before = json.dumps(data)
        data.update({key: text for key, text in _details(items).items() if text or key in data})
        entries = data.setdefault("environments", [])
        paths = [each if isinstance(each, str) else each["path"] for each in entries]
        listed = {self.ids.get(path) for path in paths}
        new = [path for path, id_ in self.ids.items() if id_ in weights and id_ not in listed]
        entries.extend({"path": path} for path in new)
        for place, path in reversed(list(enumerate([*paths, *new]))):
            if path in self.ids and self.ids[path] not in weights:
                del entries[place]
            elif path in self.ids:
                _set_weight(entries, place, weights[self.ids[path]])
        if json.dumps(data) != before:
            yaml.indent(mapping=2, sequence=4, offset=2)
            yaml.dump(data, text := io.StringIO())
            write_whole(file, text.getvalue().encode())

    def _free_path(self, name: str) -> str:
        start = re.sub(r"[\W_]+", "-", name.lower()).strip("-")[:60] or "environment"
        names = (f"{start}-{number}" if number > 1 else start for number in range(1, 10**6))
        return next(each for each in names if not (self.path / each).exists())

    def _find(self) -> dict[str, Any] | None:
        """By the flag, by the last time, or by its name."""
        listed, wanted = self.server.list_all("suites/"), self.flags.suite
        found = [] if wanted else [each for each in listed if _identity(each) in self.links]
        name = wanted or (self.folder and self.folder.manifest.name)
        found = found[:1] or [each for each in listed if each["name"] == name]
        found = found or [each for each in listed if str(each["id"]) == wanted]
        if len(found) > 1:
            ids = ", ".join(str(each["id"]) for each in found)
            raise InputError(f"several suites have this name. Choose with --suite: {ids}")
        if wanted and not found:
            raise InputError(f"{self.server.url} has no suite {quoted(wanted)}")
        return dict(self.server.call(f"suites/{found[0]['id']}/")) if found else None

    def _read_links(self) -> dict[str, _SuiteLink]:
        try:
            links = json.loads((self.path / STATE).read_bytes())["links"]
            return {key: _SuiteLink.model_validate(link) for key, link in links.items()}
        except FileNotFoundError:
            return {}
        except (ValueError, LookupError, TypeError, AttributeError, ValidationError) as error:
            raise InputError(f"{self.path / STATE} is damaged. Delete it, and try again") from error

    def _record(self, items: Items) -> None:
        assert self.remote
        link = _SuiteLink(digests=merge.digests_of(items), environments=self.ids)
        links = {k: v.model_dump() for k, v in {**self.links, _identity(self.remote): link}.items()}
        text = json.dumps({"format": 1, "links": links}, indent=1, ensure_ascii=False)
        write_whole(self.path / STATE, f"{text}\n".encode())
        count = pluralize(len(self.remote["environments"]), "environment")
        where = f"{self.server.url}/suites/{self.remote['id']}/"
        print(f"The suite is at version {self.remote['version']}, with {count}: {where}")

    def _finish(self) -> None:
        """It exits if a member or the suite was left as it was."""
        for line in [*self.errors[1:], *self.conflicts[1:]]:
            print("".join(filter(str.isprintable, f"rewardlab: {line}")), file=sys.stderr)
        if self.errors and self.conflicts:
            print("".join(filter(str.isprintable, f"rewardlab: {self.errors[0]}")), file=sys.stderr)
        if self.conflicts:
            raise SyncConflict(self.conflicts[0])
        if self.errors:
            raise InputError(self.errors[0])


def _identity(suite: dict[str, Any]) -> str:
    """Its id alone could be another's, on another server."""
    return f"{suite['id']} {suite['created']}"


def _remote_items(suite: dict[str, Any]) -> Items:
    weights = {f"{_MEMBER}{e['environment']}": float(e["weight"]) for e in suite["environments"]}
    return {**_details(suite), **weights}


def _details(items: Items) -> dict[str, str]:
    return {key: items[key] for key in ("name", "description")}


def _weights(items: Items) -> dict[int, float]:
    members = (key for key in items if key.startswith(_MEMBER))
    return {int(key.removeprefix(_MEMBER)): items[key] for key in members}


def _set_weight(entries: list[Any], place: int, weight: float) -> None:
    entry = entries[place]
    if weight != (1 if isinstance(entry, str) else entry.get("weight", 1)):
        entries[place] = entry = {"path": entry} if isinstance(entry, str) else entry
        entry["weight"] = int(weight) if weight.is_integer() else weight
