"""What a worker does: the one Celery task, and the sweep that finds work that nobody holds."""

import gc
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from celery import signals
from django.db import connection
from django.db.models import QuerySet

from environments import pool
from rewards import grading
from webapp.catalog import generating, scoring, uploads
from webapp.review import asking, bringing
from webapp.runs import control, driver
from webapp.runs.models import Run
from webapp.studio import auditing, measurer, measuring, red_teaming, testing
from webapp.training import grading as training_grading
from webapp.training import host, stepping
from webapp.work import broker, errands, lab, leases, workers

logger = logging.getLogger(__name__)

REAP_SECONDS = 30

_busy: set[str] = set()
_sandbox_trouble = ""
_lock = threading.Lock()


@dataclass(frozen=True)
class Job:
    active: Callable[[], QuerySet[Any]]
    do: Callable[[int, leases.Hold], None]
    places: int  # for so many at once in one worker, which no other kind can take


ERRANDS = {
    "score": scoring.in_worker,
    "generate": generating.in_worker,
    "reward_tests": testing.in_worker,
    "training": training_grading.in_worker,
}
STAGES: dict[str, driver.Stages] = {
    Run.Kind.AUDIT: driver.Stages(auditing.fit, auditing.conclude),
    Run.Kind.RED_TEAM: driver.Stages(after=red_teaming.conclude),
}
JOBS = {
    "upload": Job(uploads.active, bringing.import_upload, 4),
    "run": Job(
        lambda: control.to_work_on().exclude(kind=Run.Kind.PLAY),
        partial(driver.drive, stages=STAGES),
        16,
    ),
    "play": Job(lambda: control.to_work_on().filter(kind=Run.Kind.PLAY), driver.drive, 16),
    "measuring": Job(measuring.active, measurer.measure, 8),
    "inquiry": Job(asking.active, asking.ask, 4),
    "episodes": Job(host.active, host.serve, 8),
    "errand": Job(errands.waiting, partial(errands.do, ERRANDS), 8),
}
THREADS = sum(job.places for job in JOBS.values()) + 2  # the others turn messages away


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
    with _lock:
        if not _has_room(work):
            return  # the sweep offers it again
        _busy.add(work)
    try:
        do(work)
        _busy.discard(work)
        if not workers.stopping.is_set():
            _pass_on(work)
    finally:
        _busy.discard(work)
        connection.close()


def _pass_on(done: str) -> None:
    """Offer its place to work that was turned away, which would else wait for the next sweep."""
    held, waiting = leases.live() | {done}, JOBS[done.partition(":")[0]].active().order_by("pk")
    if work := next((item.work for item in waiting[: len(held) + 1] if item.work not in held), ""):
        broker.hint(work)


def _has_room(work: str) -> bool:
    kind = work.partition(":")[0]
    taken = sum(other.startswith(f"{kind}:") for other in _busy.copy())
    return work not in _busy and taken < JOBS[kind].places


def serve() -> None:
    """Be a worker until a signal ends it."""
    keeper = threading.Thread(target=_keep_house, daemon=True)

    def start(**_: Any) -> None:
        grading.warm_up()
        gc.freeze()  # what is loaded by now stays, so collecting need not walk it
        keeper.start()
        threading.Thread(target=_tend_sandboxes, daemon=True).start()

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
        lab.lab().close()


def _keep_house() -> None:
    while not workers.stopping.is_set():
        try:
            workers.report(workers.name_of(os.getpid()), _sandbox_trouble)
            for work in list(filter(_has_room, unheld()))[:THREADS]:  # or hints would pile up
                broker.hint(work)
            uploads.discard_stale()
            errands.discard_stale()
            measuring.discard_stale()
            stepping.tidy()
        except Exception:  # this thread must outlive a busy or restarting database
            logger.exception("The sweep failed; trying again.")
            connection.close()
        workers.stopping.wait(workers.BEAT_SECONDS)


def _tend_sandboxes() -> None:
    """In a thread of its own, since a stalled Docker engine must not stop the heartbeat."""
    global _sandbox_trouble
    while not workers.stopping.is_set():
        try:
            _sandbox_trouble = lab.trouble()
            lab.lab().reap()
        except Exception:
            logger.exception("The reaper failed; trying again.")
        workers.stopping.wait(REAP_SECONDS)
