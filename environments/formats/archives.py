"""Zip files that users bring."""

import shutil
import zipfile
import zlib
from pathlib import Path
from typing import IO

from environments.errors import InputError
from environments.formats.tables.base import check_size

MOST_ENTRIES = 500_000


def extract(archive: Path | IO[bytes], into: Path, most_bytes: int = 0) -> None:
    """Nothing lands outside `into`: ".." is dropped from names, and no links are made."""
    try:
        with zipfile.ZipFile(archive) as file:
            if len(file.infolist()) > MOST_ENTRIES:
                raise InputError(f"the zip holds more than {MOST_ENTRIES:,} files, the limit")
            check_size(sum(entry.file_size for entry in file.infolist()), most_bytes)
            for entry in file.infolist():
                path = Path(file.extract(entry, into))
                if entry.external_attr >> 16 & 0o100:
                    path.chmod(0o755)
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError) as error:
        raise InputError(f"not a zip file, or a damaged or locked one ({error})") from error
    shutil.rmtree(into / "__MACOSX", ignore_errors=True)


def unwrapped(folder: Path) -> Path:
    """The folder that a zip holds as its only entry, or else `folder` itself."""
    inside = [path for path in folder.iterdir() if path.name != ".DS_Store"]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
