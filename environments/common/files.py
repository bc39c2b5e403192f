"""Files as a task holds them, their paths, and patterns of paths."""

import base64
import binascii
import fnmatch
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from environments.common import jsondata, limits
from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import quoted

Item = TypeVar("Item")

LITTER = ("__MACOSX", ".DS_Store", "__pycache__", ".pytest_cache")
"""Names that no task and no snapshot holds."""


class SpecialFile(Config):
    """A file that is more than plain text."""

    text: str | None = None
    base64: str | None = None
    link: str | None = Field(None, min_length=1, max_length=limits.PATH_CHARS)
    executable: bool = False

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        if [self.text, self.base64, self.link].count(None) != 2:
            raise ValueError("should have one of “text”, “base64” and “link”")
        try:
            content_of(self)
        except binascii.Error as error:
            raise ValueError(f"is not base64 ({error})") from error
        return self


File = str | SpecialFile


def content_of(file: File) -> bytes:
    if isinstance(file, str):
        return file.encode()
    if file.base64 is not None:
        return base64.b64decode("".join(file.base64.split()), validate=True)
    return (file.link or file.text or "").encode()


def as_text(content: bytes) -> str | None:
    """None for a binary file."""
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def file_of(content: bytes, executable: bool = False) -> File:
    text = as_text(content)
    if text is None:
        return SpecialFile(base64=base64.b64encode(content).decode(), executable=executable)
    return SpecialFile(text=text, executable=True) if executable else text


def clean_path(path: str, *, absolute: bool = False) -> str:
    """One spelling for each path. With `absolute`, it may start at the sandbox's root."""
    pure = PurePosixPath(re.sub("^/+", "/", path.strip()))
    if not pure.name or ".." in pure.parts or (pure.is_absolute() and not absolute):
        raise InputError(f"{quoted(path)} is not a path inside the workspace")
    if len(path) > limits.PATH_CHARS or any(len(part.encode()) > 255 for part in pure.parts):
        raise InputError(f"the path {quoted(path)} is too long")
    return str(pure)


def parent_folders(path: str) -> Iterable[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _given(files: Any) -> Any:
    files = jsondata.from_text(files) or {}
    if not isinstance(files, dict):
        raise ValueError("should map each file's path to its content")
    return {
        path: SpecialFile.model_validate(file) if isinstance(file, dict) else file
        for path, file in files.items()
    }


def _checked(files: dict[str, Item], absolute: bool) -> dict[str, Item]:
    if len(files) > limits.WORKSPACE_FILES:
        raise ValueError(f"more than {limits.WORKSPACE_FILES:,} files, which is the limit")
    found: dict[str, Item] = {}
    for path, file in files.items():
        path = clean_path(path, absolute=absolute)
        if path in found:
            raise ValueError(f"{quoted(path)} is there twice")
        found[path] = file
    if clash := next((p for path in found for p in parent_folders(path) if p in found), None):
        raise ValueError(f"{quoted(clash)} is both a file and a folder")
    return found


_TREE = Field(json_schema_extra={"files": True})  # forms give it a file tree
_ANYWHERE = AfterValidator(partial(_checked, absolute=True))
Files = Annotated[
    dict[str, File],
    BeforeValidator(_given),
    AfterValidator(partial(_checked, absolute=False)),
    _TREE,
]
FilesAnywhere = Annotated[dict[str, File], BeforeValidator(_given), _ANYWHERE, _TREE]
FileChanges = Annotated[dict[str, File | None], BeforeValidator(_given), _ANYWHERE, _TREE]
"""None deletes the file."""


def matches_patterns(path: str, patterns: Iterable[str]) -> bool:
    """Much as in .gitignore: a name matches at any depth, and a folder matches all inside it."""
    for_names, for_places = _compiled(tuple(patterns))
    if any(map(for_names.match, path.split("/"))):
        return True
    return any(map(for_places.match, [path, *parent_folders(path)]))


@lru_cache(maxsize=256)
def _compiled(patterns: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """One expression for the patterns without a slash, and one for the others."""
    names, places = [], []
    for pattern in patterns:
        pattern = pattern.strip().rstrip("/")
        if pattern.startswith("./"):
            pattern = pattern[1:]
        if "/" in pattern:
            places += [pattern.lstrip("/"), pattern.lstrip("/").replace("**/", "")]
        else:
            names.append(pattern)
    return _any_of(names), _any_of(places)


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def read_folder(folder: Path, left_out: tuple[str, ...] = ()) -> dict[str, File]:
    """Links are kept as links, and never followed."""
    files: dict[str, File] = {}
    size = 0
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if matches_patterns(name, LITTER + left_out):
            continue
        if path.is_symlink():
            files[name] = SpecialFile(link=str(path.readlink()))
        elif path.is_file():
            size = size + path.stat().st_size
            if size > limits.ROW_BYTES:
                raise InputError(too_large_message())
            files[name] = file_of(path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return files


def too_large_message() -> str:
    return (
        f"the files pass {limits.format_size(limits.ROW_BYTES)}, the limit for one task. Bring "
        "more through a git repository, an image or the set-up script"
    )


def plain_files(files: Mapping[str, File | None]) -> dict[str, Any]:
    return {
        path: file.plain() if isinstance(file, SpecialFile) else file
        for path, file in files.items()
    }
