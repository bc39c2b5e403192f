"""Parquet, read a batch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow
import pyarrow.parquet

from environments import jsondata
from environments.errors import InputError, located
from environments.formats.tables.base import Record, check_row_size, check_size, is_empty, seekable


def count(path: Path) -> int:
    with _opened(path) as file:
        return int(file.metadata.num_rows)


def rows(path: Path) -> Iterator[Record]:
    with _opened(path) as file:
        items = (item for batch in file.iter_batches(256) for item in batch.to_pylist())
        total = 0
        for number, item in enumerate(items, 1):
            with located(f"row {number}"):
                values = jsondata.clean(item)
            size = len(jsondata.dump(values))
            check_row_size(size, f"row {number}")
            check_size(total := total + size)
            if not is_empty(values):
                yield f"row {number}", values


@contextmanager
def _opened(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    with seekable(path) as source:
        try:
            file = pyarrow.parquet.ParquetFile(source)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_size(sum(group.total_byte_size for group in groups))
            yield file
        except pyarrow.ArrowException as error:
            raise InputError("not a Parquet file, or a damaged one") from error
