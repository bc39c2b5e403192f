"""git, for a task's repository and its patches. No hook, filter or user setting ever runs."""

import io
import os
import socket
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from environments.common import limits
from environments.common.errors import InputError
from environments.common.files import LITTER, clean_path, matches_patterns, parent_folders
from environments.common.text import excerpt_end, make_storable
from environments.sandboxes import proxy
from environments.sandboxes.base import SandboxError
from environments.sandboxes.runtime import SandboxRuntime
from environments.storage.snapshots import LINK_MODE, FileEntry, SnapshotStore, Tree
from environments.tasks import Repository

FETCH_SECONDS = 1800

_PASSED_ON = ("PATH", "GIT_SSL_CAINFO", "SSL_CERT_FILE")
_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY")
_VARIABLES = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ALLOW_PROTOCOL": "file:http:https",
    "LC_ALL": "C",
    **{
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in {"NAME": "Rewardlab", "EMAIL": "", "DATE": "2000-01-01T00:00Z"}.items()
    },
}


def checkout(repository: Repository, runtime: SandboxRuntime) -> dict[str, FileEntry]:
    """The commit's files, with a `.git` that holds them as its only commit."""
    store = runtime.store
    with tempfile.TemporaryDirectory(dir=runtime.owner.folder) as name:
        source, fresh = Path(name, "source"), Path(name, "fresh")
        url = _allowed(repository.url, runtime.settings.repositories)
        Path(name, ".gitconfig").write_text("[safe]\ndirectory = *\n")  # for another user's folder
        for folder in (source, fresh):
            folder.mkdir()
            _git(folder, "init", "--quiet", "--template=", "--initial-branch=main")
        _fetch(source, url, repository.commit, runtime)
        try:
            tree = _git(source, "rev-parse", "--verify", f"{repository.commit}^{{tree}}").strip()
        except InputError as error:
            raise InputError(f"it has no commit {repository.commit}") from error
        pack = _git(source, "pack-objects", "--revs", "--stdout", "--threads=1", stdin=tree + b"\n")
        _git(fresh, "index-pack", "--stdin", stdin=pack)
        commit = _git(fresh, "commit-tree", "-m", "Start", tree.decode()).strip().decode()
        _git(fresh, "-c", "core.logAllRefUpdates=false", "update-ref", "HEAD", commit)
        _git(fresh, "read-tree", "HEAD")
        for key in ("name", "email"):
            _git(fresh, "config", f"user.{key}", "agent")
        return _tracked(fresh, store) | _read(fresh, store)


def _fetch(folder: Path, url: str, commit: str, runtime: SandboxRuntime) -> None:
    """Through our proxy, which checks the address of each redirect too."""
    proxies = {key: value for key, value in os.environ.items() if key.upper() in _PROXIES}
    rules, listener = runtime.network(proxies), socket.create_server(("127.0.0.1", 0))
    fetch = ["-c", f"http.proxy=http://127.0.0.1:{listener.getsockname()[1]}", "fetch", "--quiet"]
    with proxy.serving(listener, rules):
        try:
            _git(folder, *fetch, "--depth=1", "--", url, commit)
        except InputError:  # a short hash, or a server that gives only whole branches
            rules.check(url)
            _git(folder, *fetch, "--", url, "+refs/*:refs/all/*")


def _allowed(url: str, roots: Sequence[str]) -> str:
    if url.startswith("http"):
        return url
    path = Path(url.removeprefix("file://")).resolve()
    if not any(path.is_relative_to(Path(root).resolve()) for root in roots):
        raise SandboxError(
            "This worker reads local repositories only in the folders that "
            "REWARDLAB_REPOSITORIES names, and this one is in none."
        )
    return str(path)


def _tracked(folder: Path, store: SnapshotStore) -> dict[str, FileEntry]:
    """Read from the objects, since a checkout or an archive would obey .gitattributes."""
    rows = [row.split(None, 4) for row in _git(folder, "ls-tree", "-rzl", "HEAD").split(b"\0")[:-1]]
    blobs = [row for row in rows if row[1] == b"blob"]  # a submodule is left out
    if len(blobs) > limits.WORKSPACE_FILES or sum(int(r[3]) for r in blobs) > limits.FILE_BYTES:
        most = f"{limits.WORKSPACE_FILES:,} files or {limits.format_size(limits.FILE_BYTES)}"
        raise InputError(f"it holds more than {most}, the limit")
    contents = io.BytesIO(
        _git(folder, "cat-file", "--batch", stdin=b"".join(row[2] + b"\n" for row in blobs))
    )
    tree = {}
    for mode, _, _, size, name in blobs:
        contents.readline()
        content, path = contents.read(int(size) + 1)[:-1], os.fsdecode(name)
        if not matches_patterns(path, LITTER):
            tree[path] = store.entry(LINK_MODE if mode == b"120000" else int(mode, 8), content)
    return tree


def apply_patch(
    tree: Tree, patch: str, store: SnapshotStore, scratch: Path
) -> dict[str, FileEntry | None]:
    """What `patch` changes in `tree`."""
    text = (patch if patch.endswith("\n") else patch + "\n").encode()
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name, "tree")
        folder.mkdir()
        before = {}
        for way in ([], ["--reverse"]):  # a rename is listed under its new name only
            for row in _git(folder, "apply", *way, "--numstat", "-z", stdin=text).split(b"\0")[:-1]:
                path = clean_path(os.fsdecode(row.split(b"\t", 2)[-1]))
                entry = tree.get(path)
                if entry and not entry.is_folder:
                    before[path] = entry
        for path, entry in before.items():
            if before.keys() & parent_folders(path):
                raise InputError(f"{path} lies under a file")
            file = folder / path
            file.parent.mkdir(parents=True, exist_ok=True)
            if entry.is_link:
                file.symlink_to(store.link_target(entry))
            else:
                file.write_bytes(store.get(entry.digest))
                file.chmod(stat.S_IMODE(entry.mode) | 0o600)
        _git(folder, "apply", "--whitespace=nowarn", stdin=text)
        return {**dict.fromkeys(before), **_read(folder, store)}


def _read(folder: Path, store: SnapshotStore) -> dict[str, FileEntry]:
    found = {}
    for file in folder.rglob("*"):
        path = file.relative_to(folder).as_posix()
        if file.is_symlink():
            found[path] = store.entry(LINK_MODE, os.fsencode(file.readlink()))
        elif file.is_file():
            mode = 0o755 if file.stat().st_mode & 0o100 else 0o644
            found[path] = store.entry(stat.S_IFREG | mode, file.read_bytes())
    return found


def _git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    variables = {key: value for key, value in os.environ.items() if key.upper() in _PASSED_ON}
    outside = str(folder.parent)
    variables |= {**_VARIABLES, "HOME": outside, "GIT_CEILING_DIRECTORIES": outside}
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=variables,
            input=stdin,
            capture_output=True,
            timeout=FETCH_SECONDS,
        )
    except FileNotFoundError as error:
        raise SandboxError("Repositories and patches need git, and the worker has none.") from error
    except subprocess.TimeoutExpired as error:
        raise SandboxError(f"git took more than {FETCH_SECONDS} s.") from error
    if done.returncode:
        raise InputError(make_storable(excerpt_end(done.stderr.decode(errors="replace"), 300)))
    return done.stdout
