"""Zip and tar files that users bring."""

import lzma
import shutil
import sys
import tarfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from environments.common.errors import InputError
from environments.common.text import make_storable, quoted
from environments.formats.tables.base import check_packing, check_size

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:  # which reads zstd, and unlike the older one unpacks every method a piece at a time
    from backports.zstd import ZstdError, zipfile

__all__ = [
    "DAMAGED",
    "check_unpacked_size",
    "extract",
    "extract_tar",
    "is_tar",
    "unwrap_folder",
    "zipfile",
]

MAX_ENTRIES = 500_000
DAMAGED = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, ZstdError),
    *(OSError, EOFError, RuntimeError, ValueError),
)


def check_unpacked_size(entries: list[Any], most_bytes: int = 0) -> None:
    """By what the entries state. None is read past that."""
    if len(entries) > MAX_ENTRIES:
        raise InputError(f"the zip holds more than {MAX_ENTRIES:,} files, the limit")
    size = sum(entry.file_size for entry in entries)
    check_size(size, most_bytes)
    check_packing(size, sum(entry.compress_size for entry in entries))


def extract(archive: Path | IO[bytes], into: Path, most_bytes: int = 0) -> None:
    """Nothing lands outside `into`, and no links are made."""
    into.mkdir(parents=True, exist_ok=True)
    try:
        with zipfile.ZipFile(archive) as file:
            check_unpacked_size(file.infolist(), most_bytes)
            for name in file.namelist():
                place = PureWindowsPath(name)
                if place.root or ".." in place.parts:
                    raise InputError(f"{quoted(make_storable(name))} would lie outside the zip")
            for entry in file.infolist():
                entry.filename = entry.filename.replace("\\", "/")  # as PowerShell writes folders
                path = Path(file.extract(entry, into))
                if entry.external_attr >> 16 & 0o100:
                    path.chmod(0o755)
    except InputError:
        raise
    except DAMAGED as error:
        raise InputError(f"not a zip file, or a damaged or locked one ({error})") from error
    shutil.rmtree(into / "__MACOSX", ignore_errors=True)


def is_tar(path: Path) -> bool:
    """Also one that is compressed."""
    try:
        with tarfile.open(path) as archive:
            return archive.next() is not None
    except DAMAGED:
        return False


def extract_tar(path: Path, into: Path) -> None:
    """Its plain files. Nothing lands outside `into`, and no links are made."""
    into.mkdir(parents=True, exist_ok=True)
    size, packed = 0, path.stat().st_size
    with tarfile.open(path) as archive:
        for count, member in enumerate(archive, 1):
            size += member.size
            check_size(size)
            check_packing(size, packed)
            if count > MAX_ENTRIES:
                raise InputError(f"it holds more than {MAX_ENTRIES:,} files, the limit")
            place = PureWindowsPath(member.name)
            if place.root or ".." in place.parts:
                raise InputError(f"{quoted(make_storable(member.name))} would lie outside it")
            if member.isfile() and (content := archive.extractfile(member)):
                target = into / member.name
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)


def unwrap_folder(folder: Path) -> Path:
    """The folder that a zip holds as its only entry, or else `folder` itself."""
    inside = [path for path in folder.iterdir() if path.name != ".DS_Store"]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
