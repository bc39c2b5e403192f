"""What the ORM lacks for us: JSON that keeps its key order, plain bulk work, and a thread."""

import asyncio
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain, islice
from typing import Any, TypeVar
from weakref import WeakSet

from django.conf import settings
from django.core.exceptions import EmptyResultSet
from django.db import InterfaceError, OperationalError, connection, connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models.expressions import RawSQL
from django.dispatch import receiver

from environments.common import jsondata

Item = TypeVar("Item")

MESSAGE_CHARS = 250_000

_turns = threading.Semaphore(6)
_own = threading.local()
_set_up = WeakSet[Any]()  # Django also signals each time that its pool lends a connection again


@receiver(connection_created)
def _set_up_session(connection: BaseDatabaseWrapper, **_: Any) -> None:
    """A process that freezes in a transaction must not keep its locks, and no query of ours is long
    enough for compiling it to pay. As options of the connection, PgBouncer would refuse these."""
    if connection.vendor == "postgresql" and connection.connection not in _set_up:
        retry_config = f"idle_in_transaction_session_timeout = {settings.LEASE_SECONDS * 4000:.0f}"
        with connection.cursor() as cursor:
            cursor.execute(f"SET {retry_config}; SET jit = off")
        _set_up.add(connection.connection)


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
    at_once: int = 10_000,
) -> None:
    """Several times cheaper than `bulk_create`. Values go as they are: dump JSON first."""
    names = ", ".join(map(connection.ops.quote_name, columns))
    marks = ", ".join(["%s"] * len(columns))
    ending = " ON CONFLICT DO NOTHING" if skip_existing else ""
    start = f"INSERT INTO {model._meta.db_table} ({names}) VALUES "
    _execute(f"({marks})", rows, at_once, start, ending)


def update_rows(
    model: type[models.Model], columns: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Each row holds the values of `columns`, then the id."""
    changes = ", ".join(f"{connection.ops.quote_name(name)} = %s" for name in columns)
    _execute(f"UPDATE {model._meta.db_table} SET {changes} WHERE id = %s", rows)


def plain_rows(values: models.QuerySet[Any, Any]) -> list[tuple[Any, ...]]:
    """A `values_list` as the database gives it, which for many rows is several times quicker."""
    return list(chain.from_iterable(row_batches(values)))


def row_batches(values: models.QuerySet[Any, Any]) -> Iterator[list[tuple[Any, ...]]]:
    """The same a few at a time, since a row takes ten times the room that it does in an array."""
    with suppress(EmptyResultSet), connection.cursor() as cursor:
        cursor.execute(*values.query.sql_with_params())
        while rows := cursor.fetchmany(5000):
            yield rows


class PolledQuery:
    """A `values_list` that is run many times a second. Compiling it costs more than running it."""

    def __init__(self, values: models.QuerySet[Any, Any]) -> None:
        self._sql, self._parameters = values.query.sql_with_params()

    def rows(self) -> list[tuple[Any, ...]]:
        """As the database gives them."""
        with connection.cursor() as cursor:
            cursor.execute(self._sql, self._parameters)
            return list(cursor.fetchall())


def _execute(
    each: str, rows: Iterable[Sequence[Any]], at_once: int = 10_000, start: str = "", end: str = ""
) -> None:
    """`each` is the SQL for one row: a whole statement, or one of a list after `start`.

    On PostgreSQL `executemany` is a pipeline, and a process that froze in the middle of one would
    keep its locks for ever. So the rows go in whole messages, between which the timeout runs.
    """
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "sqlite":
            for batch in batches(rows, at_once):
                cursor.executemany(start + each + end, batch)
        else:
            for texts in _messages(cursor.mogrify(each, row) for row in rows):
                cursor.execute(start + ("," if start else ";").join(texts) + end)


def _messages(texts: Iterable[str]) -> Iterator[list[str]]:
    batch = []
    size = 0
    for text in texts:
        batch.append(text)
        size = size + len(text)
        if size > MESSAGE_CHARS:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def shrink_cache() -> None:
    """For this thread's connection. SQLite's large cache is for task imports, and would fill up."""
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA cache_size = -8192")


class DatabaseThread:
    """For an event loop, which may not query: one thread, and so one connection."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)

    async def call(self, function: Callable[..., Item], *arguments: Any) -> Item:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, function, *arguments)

    async def close(self) -> None:
        await self.call(connections.close_all)
        self._executor.shutdown()


@contextmanager
def limited_concurrency() -> Iterator[None]:
    """For requests that come by the hundred. All at once, they would only keep a writer waiting."""
    _let_go()
    with _turns:
        _own.has_turn = True
        try:
            yield
        finally:
            _own.has_turn = False


@contextmanager
def while_waiting() -> Iterator[None]:
    """For a request that waits: others get its turn and its connection meanwhile."""
    _let_go()
    if has_turn := getattr(_own, "has_turn", False):
        _turns.release()
    try:
        yield
    finally:
        if has_turn:
            _turns.acquire()


class _WriteQueue:
    """SQLite lets one transaction write at a time, and keeps no order among those that wait.

    They poll, the longest waiting least often, so under steady load some wait until they fail.
    Large transactions therefore queue here. A pause after each lets in those that do not queue,
    such as a worker's heartbeat.
    """

    PAUSE = 0.2  # of the time that the transaction took

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next_start = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._lock:
            time.sleep(max(0.0, self._next_start - time.monotonic()))
            began = time.monotonic()
            try:
                yield
            finally:
                ended = time.monotonic()
                self._next_start = ended + min(1.0, self.PAUSE * (ended - began))


_writers = _WriteQueue()


@contextmanager
def queued_transaction() -> Iterator[None]:
    """For a large write that many requests may make at once. It must not be nested in another."""
    in_turn = _writers.turn() if connection.vendor == "sqlite" else nullcontext()
    with in_turn, transaction.atomic():
        yield


def _let_go() -> None:
    if connection.settings_dict["OPTIONS"].get("pool") and not connection.in_atomic_block:
        connection.close()


def is_full(error: Exception) -> bool:
    """Unlike after a lost connection, it is then certain that nothing was committed."""
    cause = error.__cause__
    codes = getattr(cause, "sqlite_errorname", None), getattr(cause, "sqlstate", None)
    return "SQLITE_FULL" in codes or "53100" in codes


def is_outage(error: Exception) -> bool:
    """SQLite also calls a faulty query an operational error."""
    if connection.vendor == "sqlite":
        return is_full(error) or "BUSY" in getattr(error.__cause__, "sqlite_errorname", "")
    return isinstance(error, OperationalError | InterfaceError)


def lock(name: str) -> None:
    """Until the transaction ends. On SQLite, any transaction shuts out all others already."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [name])


def among(ids: Iterable[int]) -> RawSQL:
    """For `__in`, however many there are."""
    return _listed(list(ids), "bigint")


def among_texts(texts: Iterable[str]) -> RawSQL:
    return _listed(list(texts), "text")


def _listed(values: list[Any], sql_type: str) -> RawSQL:
    if connection.vendor == "sqlite":
        return RawSQL("SELECT value FROM json_each(%s)", [json.dumps(values)])
    return RawSQL(f"SELECT unnest(%s::{sql_type}[])", [values])
