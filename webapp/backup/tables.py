"""A database's tables as lines of JSON, which mean the same on SQLite and on PostgreSQL."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django.apps.registry import Apps
from django.db import connection, models, transaction
from django.db.models.functions import Cast

from webapp.database import JsonText, insert_rows

Model = type[models.Model]

# Their tables are made anew, or hold what is only of the moment.
_LEFT_OUT = ("auth", "axes", "contenttypes", "pages", "sessions", "work")
_AS_TEXT = ("DateTimeField", "UUIDField")


def backed_up_models(apps: Apps) -> dict[str, Model]:
    return {
        model._meta.db_table: model
        for model in apps.get_models(include_auto_created=True)
        if model._meta.app_label not in _LEFT_OUT
        and not any(_leads_out(field) for field in model._meta.concrete_fields)
    }


def _leads_out(field: Any) -> bool:
    return bool(field.related_model and field.related_model._meta.app_label in _LEFT_OUT)


@contextmanager
def consistent_read() -> Iterator[None]:
    """All that is read in it is of one moment, and nobody has to wait to write."""
    is_sqlite = connection.vendor == "sqlite"
    with connection.cursor() as cursor:
        if not is_sqlite:
            cursor.execute("SET idle_in_transaction_session_timeout = 0")
        cursor.execute("BEGIN DEFERRED" if is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def dump_rows(model: Model) -> Iterator[str]:
    """The names of the columns, and then each row."""
    fields = model._meta.concrete_fields
    yield json.dumps([field.column for field in fields])
    plain = [
        Cast(f.name, models.TextField()) if isinstance(f, JsonText) else f.attname for f in fields
    ]
    rows = model._base_manager.order_by("pk").values_list(*plain)
    place = fields.index(model._meta.pk)
    page = list(rows[:200])
    while page:
        yield from (json.dumps(row, default=_as_text) for row in page)
        page = list(rows.filter(pk__gt=page[-1][place])[:200])


def _as_text(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes | memoryview) else str(value)


def load_rows(model: Model, given: Iterable[str]) -> None:
    assert transaction.get_connection().in_atomic_block
    rows = map(json.loads, given)
    by_column = {field.column: field for field in model._meta.concrete_fields}
    columns = next(rows)
    all_readers = enumerate(_reader(by_column[column]) for column in columns)
    readers = [(place, read) for place, read in all_readers if read]

    def ready(row: list[Any]) -> list[Any]:
        for place, read in readers:
            row[place] = None if row[place] is None else read(row[place])
        return row

    insert_rows(model, columns, map(ready, rows), at_once=200)


def _reader(field: Any) -> Callable[[str], Any] | None:
    if field.get_internal_type() == "BinaryField":
        return base64.b64decode
    if field.get_internal_type() in _AS_TEXT:
        return lambda text: field.get_db_prep_save(field.to_python(text), connection)
    return None


def last_id(model: Model) -> int:
    """Ever given out. An id that came back could inherit a deleted rollout's annotations."""
    if not model._meta.auto_field:
        return 0
    query = {
        "sqlite": "SELECT MAX(seq) FROM sqlite_sequence WHERE name = %s",
        "postgresql": "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, 'id'))",
    }
    with connection.cursor() as cursor:
        cursor.execute(query[connection.vendor], [model._meta.db_table])
        return int(cursor.fetchone()[0] or 0)


def set_last_id(model: Model, last: int) -> None:
    table = model._meta.db_table
    with connection.cursor() as cursor:
        if last and connection.vendor == "sqlite":
            cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
            cursor.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [table, last])
        elif last:
            cursor.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [table, last])
