"""What the ORM lacks for our volumes: JSON that keeps its key order, and plain bulk writes."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from django.db import connection, models

from environments import jsondata

Item = TypeVar("Item")


class JsonText(models.Field):
    """JSON in a text column. PostgreSQL's jsonb would reorder keys and respell numbers."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else jsondata.dump(value)


def batches(items: Iterable[Item], size: int = 900) -> Iterator[list[Item]]:
    """The default size fits one `IN (...)` on any SQLite."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def insert_rows(
    model: type[models.Model],
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    skip_existing: bool = False,
) -> None:
    """Several times cheaper than `bulk_create`. Values go as they are: dump JSON first."""
    names = ", ".join(map(connection.ops.quote_name, columns))
    marks = ", ".join(["%s"] * len(columns))
    ending = " ON CONFLICT DO NOTHING" if skip_existing else ""
    _execute(f"INSERT INTO {model._meta.db_table} ({names}) VALUES ({marks}){ending}", rows)


def update_rows(
    model: type[models.Model], columns: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Each row holds the values of `columns`, then the id."""
    changes = ", ".join(f"{connection.ops.quote_name(name)} = %s" for name in columns)
    _execute(f"UPDATE {model._meta.db_table} SET {changes} WHERE id = %s", rows)


def _execute(statement: str, rows: Iterable[Sequence[Any]]) -> None:
    with connection.cursor() as cursor:
        for batch in batches(rows, 10_000):
            cursor.executemany(statement, batch)
