"""How the installation is doing: its workers, their work, and the room on its disks."""

import shutil
from collections import Counter
from datetime import datetime

from django.conf import settings
from django.db import connection
from django.db.models import F, Sum
from django.db.models.functions import Now
from pydantic import BaseModel, Field

from environments.common.errors import InputError
from webapp import jobs
from webapp.accounts.models import Connection
from webapp.runs.execution import helper_workers
from webapp.runs.launch import control
from webapp.work import broker, garbage_collection, leases, storage, workers
from webapp.work.models import CleanupRequest, LimitShare, Worker


class WorkerState(BaseModel):
    name: str
    is_alive: bool
    seen: datetime
    work: list[str] = Field([], description='Such as "run:12", or "help:12" for a part of it.')
    sandboxes: int = 0
    sandbox_places: int = 0
    sandbox_trouble: str = ""
    store_trouble: str = ""
    key_trouble: str = ""
    stands_back: bool = Field(False, description="Because of its trouble, it takes no work.")
    disk_free: int | None = Field(None, description="Bytes, where its data folder is.")
    disk_size: int | None = None


class QueueState(BaseModel):
    kind: str
    title: str
    working: int
    waiting: int
    places: int = Field(description="Over all workers.")


class LimitState(BaseModel):
    connection: int
    name: str
    project: str
    limit: int
    holders: int = Field(description="Runs and judges that share it, once for each worker.")


class StoreState(BaseModel):
    place: str
    trouble: str
    other_databases: int = Field(description="That have used it. With any, nothing is cleared.")
    cleared: datetime | None
    is_clearing_due: bool
    files: int = Field(description="Snapshots and their contents, when it was last cleared.")
    size: int
    freed: int


class SystemState(BaseModel):
    workers: list[WorkerState]
    queues: list[QueueState]
    open_rollouts: int
    limits: list[LimitState]
    database: str
    database_size: int
    broker: str
    broker_trouble: str
    store: StoreState
    disk_free: int = Field(description="Bytes, where the web app's data folder is.")
    disk_size: int


def system_state() -> SystemState:
    alive, disk = (
        set(workers.alive_workers().values_list("pk", flat=True)),
        shutil.disk_usage(settings.DATA),
    )
    rows = sorted(Worker.objects.order_by("name"), key=lambda row: row.pk not in alive)
    sums = control.active_runs().aggregate(
        open=Sum(F("total") - F("scored") - F("unscored"), default=0)
    )
    return SystemState(
        workers=[_worker(row, row.pk in alive) for row in rows],
        queues=_queues(len(alive)),
        open_rollouts=sums["open"],
        limits=_limits(),
        database=connection.display_name,
        database_size=_database_size(),
        broker="Redis" if settings.BROKER_URL else "the data folder",
        broker_trouble=broker.unavailable_reason(),
        store=_store(),
        disk_free=disk.free,
        disk_size=disk.total,
    )


def clear_store(adopt: bool = False) -> None:
    """`adopt` says that this store is the right one, and that no other database needs it."""
    if adopt:
        try:
            storage.adopt()
        except OSError as error:
            raise InputError(f"The store cannot be used: {error}") from error
    garbage_collection.request_collection()


def _worker(row: Worker, is_alive: bool) -> WorkerState:
    facts = row.facts | {"sandbox_trouble": row.sandbox_trouble} if is_alive else {}
    return WorkerState(name=row.name, is_alive=is_alive, seen=row.seen, **facts)


def _queues(count: int) -> list[QueueState]:
    held, found = {name.partition("/")[0] for name in leases.held_work()}, []
    for kind, job in jobs.JOBS.items():
        if kind != helper_workers.KIND:
            found.append(
                QueueState(
                    kind=kind,
                    title=job.title,
                    working=sum(name.startswith(f"{kind}:") for name in held),
                    waiting=sum(work not in held for work in jobs.waiting(kind)),
                    places=job.slots * count if kind != "clearing" else min(1, count),
                )
            )
    return found


def _limits() -> list[LimitState]:
    holders = Counter(LimitShare.objects.filter(expires__gt=Now()).values_list("name", flat=True))
    return [
        LimitState(
            connection=each.pk,
            name=each.name,
            project=each.project.name,
            limit=each.concurrency,
            holders=holders[each.limit_name],
        )
        for each in Connection.objects.filter(concurrency__gt=0).select_related("project")
        if each.concurrency
    ]


def _database_size() -> int:
    query = {
        "sqlite": "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()",
        "postgresql": "SELECT pg_database_size(current_database())",
    }
    with connection.cursor() as cursor:
        cursor.execute(query[connection.vendor])
        return int(cursor.fetchone()[0])


def _store() -> StoreState:
    trouble, store_status = storage.unavailable_reason(), storage.get_store_status()
    return StoreState(
        place=settings.STORE or str(settings.DATA / "lab"),
        trouble=trouble,
        other_databases=0 if trouble else len(storage.other_databases()),
        is_clearing_due=CleanupRequest.objects.exists(),
        **{name: getattr(store_status, name) for name in ("cleared", "files", "size", "freed")},
    )
