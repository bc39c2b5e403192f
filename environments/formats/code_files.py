"""Users' code between files in an environment's folder, and the configs that hold their content."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from environments.code import too_large_to_include
from environments.common import limits
from environments.common.errors import InputError, Location, field_error
from environments.common.files import (
    LITTER,
    File,
    SpecialFile,
    file_of,
    matches_patterns,
    parent_folders,
    plain_files,
)
from environments.common.text import quoted

Settings = dict[str, Any]
"""Of a grader, a tool set or any other config with code, as plain data."""

_NEVER_INCLUDED = (*LITTER, ".git", ".venv", ".env", ".env.*", "node_modules", ".rewardlab*")


def read_into(settings: Settings, folder: Path, location: Location) -> None:
    """Replace the paths in `settings` with what those files hold."""
    if "folder" in settings:
        with _errors_at(*location, "folder"):
            folder = _inside(folder, str(settings.pop("folder")))
    file = settings.get("file")
    if isinstance(file, str) and "source" not in settings:
        with _errors_at(*location, "file"):
            settings["source"] = _read_text(folder, file)
    setup = settings.get("setup")
    if isinstance(setup, str) and _is_file(folder, setup.strip()):
        with _errors_at(*location, "setup"):
            settings["setup"] = _read_text(folder, setup.strip())
    names = settings.get("include") or []
    if isinstance(names, dict):
        return
    names = list(names) if isinstance(names, list) else [names]
    if "include" not in settings:
        names += files_in_command(folder, settings.get("command"))
    with _errors_at(*location, "include"):
        files = read_files(folder, [str(name) for name in names])
    files.pop(Path(str(file)).as_posix(), None)
    if files or "include" in settings:
        settings["include"] = plain_files(files)


@contextmanager
def _errors_at(*location: str | int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise field_error((location, str(error))) from error
    except OSError as error:
        raise field_error((location, f"cannot be read ({error.strerror})")) from error


def files_in_command(folder: Path, command: Any) -> list[str]:
    """These are included, unless the config has an `include`."""
    return [word for word in _words(command) if _is_file(folder, word)]


def _words(command: Any) -> list[str]:
    with suppress(ValueError):
        return list(map(str, command)) if isinstance(command, list) else shlex.split(command or "")
    return []


def _is_file(folder: Path, name: str) -> bool:
    with suppress(OSError, ValueError):
        is_outside = name.startswith("/") or ".." in Path(name).parts
        return not is_outside and (folder / name).is_file()
    return False


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    is_outside = ".." in Path(name).parts or Path(name).is_absolute() or "\0" in name
    if is_outside or not path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{quoted(name)} is outside the environment’s folder. Copy it in")
    if not path.exists():
        raise InputError(f"there is no {quoted(name)} in the environment’s folder")
    return path


def _read_text(folder: Path, name: str) -> str:
    path = _inside(folder, name)
    if not path.is_file():
        raise InputError(f"{quoted(name)} is not a file")
    if path.stat().st_size > 4 * limits.SOURCE_CHARS:
        raise InputError(f"{quoted(name)} has over {limits.SOURCE_CHARS:,} characters, the limit")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{quoted(name)} is not UTF-8 text") from error


def read_files(folder: Path, names: Sequence[str]) -> dict[str, File]:
    files: dict[str, File] = {}
    size = 0
    for name in names:
        given = _inside(folder, name)
        for path in sorted(given.rglob("*")) if given.is_dir() else [given]:
            relative = path.relative_to(folder).as_posix()
            is_litter = path != given and matches_patterns(relative, _NEVER_INCLUDED)
            if is_litter or relative in files or not _inside(folder, relative).is_file():
                continue
            size += path.stat().st_size
            if size > limits.ROW_BYTES:
                raise InputError(too_large_to_include())
            files[relative] = file_of(path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return files


def write_out(configs: Sequence[Settings], taken: Sequence[str]) -> dict[str, File]:
    """The reverse of `read_into`. Returns the files to write, none of which has a `taken` path.

    Where two configs have other content under one path, the later gets a folder of its own.
    """
    written: dict[str, File | None] = dict.fromkeys(taken)
    moved = []
    for settings in configs:
        include = as_files(settings.get("include", {}))
        if any(isinstance(file, SpecialFile) and file.link for file in include.values()):
            continue  # a link stays in the YAML
        has_file = isinstance(settings.get("file"), str) and isinstance(settings["source"], str)
        own = include | ({settings["file"]: settings.pop("source")} if has_file else {})
        prefix, number = "", 1
        while _clashes(own, prefix, written):
            number += 1
            prefix = f"code-{number}/"
        if prefix:
            settings["folder"] = prefix.rstrip("/")
        written |= {prefix + path: file for path, file in own.items()}
        if include:
            moved.append((settings, own, prefix))
    for settings, own, prefix in moved:
        others = [path.removeprefix(prefix) for path in written if path.startswith(prefix)]
        settings["include"] = _shortened(settings["include"], set(others) - own.keys())
    return {path: file for path, file in written.items() if file is not None}


def as_files(plain: dict[str, Any]) -> dict[str, File]:
    return {path: f if isinstance(f, str) else SpecialFile(**f) for path, f in plain.items()}


def _clashes(own: dict[str, File], prefix: str, written: dict[str, File | None]) -> bool:
    folders = {folder for path in written for folder in parent_folders(path)}
    for name, file in own.items():
        path = prefix + name
        is_below_a_file = any(folder in written for folder in parent_folders(path))
        if written.get(path, file) != file or path in folders or is_below_a_file:
            return True
    return False


def _shortened(paths: Sequence[str], others: set[str]) -> list[str]:
    """A whole folder goes by its name, unless reading it would give other files."""
    unclear = others | {path for path in paths if matches_patterns(path, _NEVER_INCLUDED)}
    mixed = {path.partition("/")[0] for path in unclear}
    names = []
    for path in paths:
        top, slash, _ = path.partition("/")
        names.append(path if top in mixed else top + slash)
    return list(dict.fromkeys(names))


def as_prefix(name: str) -> str:
    """What the paths below a folder of this name begin with."""
    return f"{Path(name).as_posix()}/".removeprefix("./")


def names_for(folder: Path, paths: Sequence[str], main: str, typed: Sequence[str]) -> list[str]:
    """An `include` that reads just these files. Names that were `typed` before stay if they fit."""
    names, left = [], dict.fromkeys(paths)
    tops = [path.partition("/")[0] + "/" for path in paths if "/" in path]
    for name in dict.fromkeys([*typed, *tops]):
        with suppress(InputError, OSError):
            read = read_files(folder, [name]).keys() - {main}
            if read & left.keys() and read <= set(paths):
                names.append(name)
                left = {path: None for path in left if path not in read}
    return [*names, *left]
