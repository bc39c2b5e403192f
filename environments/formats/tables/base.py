"""What the table readers share."""

import gzip
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from environments.common import limits
from environments.common.columns import normalize_columns
from environments.common.errors import InputError

Record = tuple[str, dict[str, Any]]
"""Where a row is in its file, such as "line 7", and its values."""

UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class TableRow:
    number: int
    place: str
    values: dict[str, Any]

    @classmethod
    def of(cls, number: int, file: str, place: str, values: dict[str, Any]) -> "TableRow":
        try:
            return cls(number, f"{file}: {place}", normalize_columns(values))
        except InputError as error:
            raise InputError(f"{place}: {error}") from error


def is_empty(values: dict[str, Any]) -> bool:
    return all(value in (None, "") for value in values.values())


def check_size(size: int, limit: int = 0) -> None:
    limit = limit or limits.FILE_BYTES
    if size > limit:
        raise InputError(f"larger than {limits.format_size(limit)}, which is the limit")


def check_packing(size: int, packed: int, always: int = limits.ALWAYS_UNPACKED) -> None:
    if size > max(always, limits.PACKING * packed):
        raise InputError(
            f"it unpacks to more than {limits.PACKING} times its size, the limit; if that is "
            "meant, give it unpacked"
        )


def check_row_size(size: int, place: str, limit: int = 0) -> None:
    limit = limit or limits.ROW_BYTES
    if size > limit:
        raise InputError(f"{place}: longer than {limits.format_size(limit)}, the limit")


class _Gzip(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        if size is not None and 0 <= size <= limits.MB:
            return self._checked(super().read(size))
        whole, left = io.BytesIO(), math.inf if size is None or size < 0 else size
        while left:
            piece = self.read(int(min(left, limits.MB)))
            if not piece:
                break
            left -= whole.write(piece)
        return whole.getvalue()

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1(size))

    def _checked(self, piece: bytes) -> bytes:
        check_packing(self.tell(), cast(IO[bytes], self.fileobj).tell())
        return piece


@contextmanager
def open_unpacked(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        is_packed = file.peek(2)[:2] == b"\x1f\x8b"
        yield cast(IO[bytes], _Gzip(fileobj=file)) if is_packed else file


@contextmanager
def open_seekable(path: Path) -> Iterator[IO[bytes]]:
    """For formats that are read from the end, which is slow through gzip."""
    with open_unpacked(path) as file:
        if isinstance(file, gzip.GzipFile):
            content = file.read(limits.FILE_BYTES + 1)
            check_size(len(content))
            yield io.BytesIO(content)
        else:
            yield file


def read_lines(path: Path, longest: int = 0) -> Iterator[str]:
    """The lines of a UTF-8 file, each ending in a plain line feed."""
    total = 0
    with (
        open_unpacked(path) as file,
        io.TextIOWrapper(file, "utf-8-sig", "surrogateescape") as text,
    ):
        reading = iter(lambda: text.readline((longest or limits.ROW_BYTES) + 1), "")
        for number, line in enumerate(reading, 1):
            total += len(line)
            check_size(total, longest)
            if not longest:
                check_row_size(len(line), f"line {number}")
            if not line.isascii() and UNDECODED.search(line):
                raise InputError(f"line {number}: not UTF-8 text; save the file as UTF-8")
            yield line
