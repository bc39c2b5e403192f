"""What a worker does: the one Celery task, and the sweep that finds work that nobody holds."""

import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from celery import signals
from django.db import connection
from django.db.models import QuerySet

from environments import pool
from webapp.catalog import importing, uploads
from webapp.runs import control, driver
from webapp.work import broker, leases, workers

logger = logging.getLogger(__name__)

THREADS = 16  # runs and imports that one worker has in hand at once

_busy: set[int] = set()


@dataclass(frozen=True)
class Job:
    active: Callable[[], QuerySet[Any]]
    do: Callable[[int, leases.Hold], None]


JOBS = {
    "upload": Job(uploads.active, importing.import_upload),
    "run": Job(control.to_work_on, driver.drive),
}


def do(work: str) -> None:
    kind, _, number = work.partition(":")
    if not workers.stopping.is_set():
        with leases.hold(work) as held:
            if held:
                JOBS[kind].do(int(number), held)


def unheld() -> list[str]:
    held = leases.live()
    waiting = (item.work for job in JOBS.values() for item in job.active().order_by("pk"))
    return [work for work in waiting if work not in held]


@broker.app.task(name=broker.TASK)
def task(work: str) -> None:
    _busy.add(thread := threading.get_ident())
    try:
        do(work)
    finally:
        _busy.discard(thread)
        connection.close()


def serve() -> None:
    """Be a worker until a signal ends it."""
    keeper = threading.Thread(target=_keep_house, daemon=True)

    def start(**_: Any) -> None:
        keeper.start()

    def stop(**_: Any) -> None:
        workers.stopping.set()

    signals.worker_ready.connect(start)
    signals.worker_shutting_down.connect(stop)
    options = ["--pool=threads", f"--concurrency={THREADS}", "--loglevel=WARNING"]
    without = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    try:
        broker.app.worker_main(["--quiet", "worker", *options, *without])
    finally:
        workers.stopping.set()
        if keeper.is_alive():
            keeper.join()
        workers.forget(workers.name_of(os.getpid()))
        pool.shut_down()


def _keep_house() -> None:
    while not workers.stopping.is_set():
        try:
            workers.report(workers.name_of(os.getpid()))
            for work in unheld()[: THREADS - len(_busy)]:  # or hints would pile up
                broker.hint(work)
            uploads.discard_stale()
        except Exception:  # this thread must outlive a busy or restarting database
            logger.exception("The sweep failed; trying again.")
            connection.close()
        workers.stopping.wait(workers.BEAT_SECONDS)
