"""Parquet, read a batch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy
import pyarrow
import pyarrow.parquet

from environments.common import jsondata, limits
from environments.common.errors import InputError, errors_at
from environments.formats.tables.base import (
    Record,
    check_packing,
    check_row_size,
    check_size,
    is_empty,
    open_seekable,
)

_NARROW_FLOATS = {pyarrow.float32(): numpy.float32, pyarrow.float16(): numpy.float16}


def count(path: Path) -> int:
    with _opened(path) as file:
        return int(file.metadata.num_rows)


def rows(path: Path) -> Iterator[Record]:
    with _opened(path) as file:
        batches = file.iter_batches(256)  # a long text that every row repeats is written out singly
        items = (batch.slice(n, 1).to_pylist()[0] for batch in batches for n in range(len(batch)))
        narrow = [field for field in file.schema_arrow if _has_narrow_floats(field.type)]
        total, packed = 0, path.stat().st_size
        for number, item in enumerate(items, 1):
            item |= {field.name: _as_written(item[field.name], field.type) for field in narrow}
            with errors_at(f"row {number}"):
                values = jsondata.clean(item)
            size = len(jsondata.dump(values))
            check_row_size(size, f"row {number}")
            total = total + size
            check_size(total)
            check_packing(total, packed, 8 * limits.ALWAYS_UNPACKED)
            if not is_empty(values):
                yield f"row {number}", values


def _has_narrow_floats(kind: Any) -> bool:
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return kind in _NARROW_FLOATS or any(map(_has_narrow_floats, inner))


def _as_written(value: Any, kind: Any) -> Any:
    """0.1 as a float32 is 0.10000000149011612 as a Python float. This gives 0.1 back."""
    if value is None or not _has_narrow_floats(kind):
        return value
    if kind in _NARROW_FLOATS:
        return float(str(_NARROW_FLOATS[kind](value)))
    if isinstance(value, dict):
        return {field.name: _as_written(value[field.name], field.type) for field in kind}
    if isinstance(value, tuple):  # an entry of a map
        return [_as_written(item, field.type) for item, field in zip(value, kind, strict=True)]
    return [_as_written(item, kind.field(0).type) for item in value]


@contextmanager
def _opened(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    with open_seekable(path) as source:
        try:
            about = pyarrow.parquet.read_metadata(source)
            groups = [about.row_group(n) for n in range(about.num_row_groups)]
            chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
            sizes = (max(each.total_uncompressed_size, each.num_values) for each in chunks)
            size = sum(sizes)
            check_size(size)
            check_packing(size, path.stat().st_size)
            texts = {each.path_in_schema for each in chunks if each.physical_type == "BYTE_ARRAY"}
            yield pyarrow.parquet.ParquetFile(source, metadata=about, read_dictionary=list(texts))
        except InputError:
            raise
        except (pyarrow.ArrowException, LookupError, ValueError, OverflowError) as error:
            raise InputError("not a Parquet file, or a damaged one") from error
