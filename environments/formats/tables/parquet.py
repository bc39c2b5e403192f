"""Parquet, read a batch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow
import pyarrow.parquet

from environments import jsondata, limits
from environments.errors import InputError, located
from environments.formats.tables.base import (
    Record,
    check_packing,
    check_row_size,
    check_size,
    is_empty,
    seekable,
)


def count(path: Path) -> int:
    with _opened(path) as file:
        return int(file.metadata.num_rows)


def rows(path: Path) -> Iterator[Record]:
    with _opened(path) as file:
        batches = file.iter_batches(256)  # a long text that every row repeats is written out singly
        items = (batch.slice(n, 1).to_pylist()[0] for batch in batches for n in range(len(batch)))
        total, packed = 0, path.stat().st_size
        for number, item in enumerate(items, 1):
            with located(f"row {number}"):
                values = jsondata.clean(item)
            size = len(jsondata.dump(values))
            check_row_size(size, f"row {number}")
            check_size(total := total + size)
            check_packing(total, packed, 8 * limits.ALWAYS_UNPACKED)
            if not is_empty(values):
                yield f"row {number}", values


@contextmanager
def _opened(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    with seekable(path) as source:
        try:
            about = pyarrow.parquet.read_metadata(source)
            groups = [about.row_group(n) for n in range(about.num_row_groups)]
            chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
            sizes = (max(each.total_uncompressed_size, each.num_values) for each in chunks)
            check_size(size := sum(sizes))
            check_packing(size, path.stat().st_size)
            texts = {each.path_in_schema for each in chunks if each.physical_type == "BYTE_ARRAY"}
            yield pyarrow.parquet.ParquetFile(source, metadata=about, read_dictionary=list(texts))
        except InputError:
            raise
        except (pyarrow.ArrowException, LookupError, ValueError, OverflowError) as error:
            raise InputError("not a Parquet file, or a damaged one") from error
