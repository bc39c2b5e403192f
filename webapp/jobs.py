"""What a worker does: the one Celery task, and the sweep that finds work that nobody holds."""

import gc
import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from celery import signals
from django.db import connection
from django.db.models import QuerySet

from environments.common import process_pool
from webapp import health
from webapp.audits import audits, red_team
from webapp.catalog import scoring
from webapp.catalog.models import Upload
from webapp.deleting import environments as deleted_environments
from webapp.deleting import leftovers
from webapp.deleting import recordings as deleted_recordings
from webapp.deleting import runs as deleted_runs
from webapp.imports.tables import generating, uploads
from webapp.imports.tables import jobs as table_jobs
from webapp.imports.trajectories import jobs as trajectory_jobs
from webapp.review.queues import model_labeling
from webapp.runs.execution import driver, helper_workers
from webapp.runs.launch import control, validation
from webapp.runs.models import Run
from webapp.runs.run_types import kinds_with
from webapp.studio.backfill import backfills
from webapp.studio.backfill import worker as backfill_worker
from webapp.suites import folders as suite_folders
from webapp.suites.overlap import searches as overlap_searches
from webapp.suites.overlap import worker as overlap_worker
from webapp.suites.reports import checks
from webapp.suites.running import coordinator, suite_runs
from webapp.suites.training import trainings as suite_trainings
from webapp.traces import jobs as trace_jobs
from webapp.traces import status as trace_status
from webapp.training import capacity, episode_api, episode_server, served_tools
from webapp.webhooks import sending, training_watch
from webapp.work import broker, garbage_collection, leases, runtime, worker_calls, workers
from webapp.work.job_runner import JobType, run_job

logger = logging.getLogger(__name__)

REAP_SECONDS, EXAMINE_SECONDS = 30, 5

_busy: set[str] = set()
_lock = threading.Lock()


CALL_HANDLERS: dict[str, Callable[[Any], Any]] = {
    "score": scoring.in_worker,
    "generate": generating.in_worker,
    "tools": served_tools.in_worker,
}
RUN_HOOKS: dict[str, driver.RunHooks] = {
    Run.Kind.VALIDATION: validation.HOOKS,
    Run.Kind.AUDIT: audits.HOOKS,
    Run.Kind.RED_TEAM: red_team.HOOKS,
}


def _work_on_run(run_id: int, held: leases.HeldLease) -> None:
    if run := driver.drive(run_id, held, RUN_HOOKS):
        if run.kind in checks.KINDS:
            checks.note(run_id)
    elif deleted := Run.with_deleted.filter(pk=run_id, deleted=True).first():
        deleted_runs.clear_away(deleted, held)
        if deleted.kind in checks.KINDS:  # the one before it is now the latest
            checks.catch_up([deleted.environment_id])


def _help_with_run(run_id: int, held: leases.HeldLease) -> None:
    driver.drive(run_id, held, RUN_HOOKS)


def _import_upload(upload_id: int, held: leases.HeldLease) -> None:
    if suite := uploads.active_uploads().filter(pk=upload_id, purpose=Upload.Purpose.SUITE).first():
        suite_folders.import_upload(suite, held)
    else:
        trajectory_jobs.import_upload(upload_id, held)


def _runs(*, is_interactive: bool) -> QuerySet[Run]:
    return control.to_work_on().filter(kind__in=kinds_with(is_interactive=is_interactive))


JOBS = {
    "run": JobType(
        title="Runs",
        active=partial(_runs, is_interactive=False),
        do=_work_on_run,
        fail=driver.fail,
        slots=16,
    ),
    helper_workers.KIND: JobType(
        title="Runs",
        active=helper_workers.runs_wanting_help,
        do=_help_with_run,
        fail=driver.fail,
        slots=4,
    ),
    "suite": JobType(
        title="Suites",
        active=suite_runs.active,
        do=coordinator.coordinate,
        fail=coordinator.fail,
        slots=4,
    ),
    "overlap": JobType(
        title="Searches for overlap",
        active=overlap_searches.active,
        do=overlap_worker.search,
        fail=overlap_worker.fail,
        slots=1,
    ),
    "play": JobType(
        title="People playing",
        active=partial(_runs, is_interactive=True),
        do=_work_on_run,
        fail=driver.fail,
        slots=16,
    ),
    "episodes": JobType(
        title="Trainers’ episodes",
        active=episode_server.active_trainings,
        do=episode_server.serve,
        fail=episode_server.fail,
        slots=32,
    ),
    "errand": JobType(
        title="Trials and trainers’ batches",
        active=partial(worker_calls.waiting_calls, are_shares=False),
        do=partial(worker_calls.answer, CALL_HANDLERS),
        fail=worker_calls.fail,
        slots=8,
    ),
    worker_calls.SHARE_KIND: JobType(
        title="Shares of large batches",
        active=partial(worker_calls.waiting_calls, are_shares=True),
        do=partial(worker_calls.answer, CALL_HANDLERS),
        fail=worker_calls.fail,
        slots=2,  # so that the rest of a batch is left to other workers
    ),
    "measuring": JobType(
        title="Measuring for the studio",
        active=backfills.active_backfills,
        do=backfill_worker.measure,
        fail=backfill_worker.fail,
        slots=8,
    ),
    "upload": JobType(
        title="Imports",
        active=uploads.active_uploads,
        do=_import_upload,
        fail=table_jobs.fail,
        slots=4,
        max_crashes=table_jobs.MAX_CRASHES,
    ),
    "traces": JobType(
        title="Making rollouts of traces",
        active=trace_jobs.projects_with_work,
        do=trace_jobs.build_rollouts,
        fail=trace_jobs.fail,
        slots=2,
    ),
    "inquiry": JobType(
        title="Questions to a model",
        active=model_labeling.active_jobs,
        do=model_labeling.run_job,
        fail=model_labeling.fail,
        slots=4,
    ),
    "webhook": JobType(
        title="Messages to webhooks",
        active=sending.due_webhooks,
        do=sending.send_due,
        fail=sending.fail,
        slots=4,
    ),
    "watch": JobType(
        title="Checking trainings for warnings",
        active=training_watch.due_trainings,
        do=training_watch.check,
        slots=1,
    ),
    "environment": JobType(
        title="Removing deleted environments",
        active=deleted_environments.to_clear_away,
        do=deleted_environments.clear_away,
        slots=1,
    ),
    "recording": JobType(
        title="Removing deleted recordings",
        active=deleted_recordings.to_clear_away,
        do=deleted_recordings.clear_away,
        slots=1,
    ),
    "clearing": JobType(
        title="Clearing the store, or a backup",
        active=garbage_collection.due,
        do=partial(garbage_collection.collect, leftovers.clear, leftovers.checkouts_in_use),
        slots=1,
    ),
}
"""By kind. The API's `system/` shows these names, so they stay as they are."""

_SHARED = {helper_workers.KIND: "run:{}", "episodes": "episodes:{}"}
"""The kinds in which every worker may take part, and the work that they are a part of."""

THREADS = sum(job.slots for job in JOBS.values()) + 2  # the others turn messages away


def do(work: str) -> None:
    kind, _, number = work.partition(":")
    lease = leases.helper_of(_SHARED[kind].format(number)) if kind in _SHARED else work
    if not workers.stopping.is_set() and not leases.is_paused(lease):
        with leases.hold(lease) as held:
            if held:
                run_job(JOBS[kind], int(number), held)


def unclaimed_work() -> list[str]:
    held = leases.unavailable_work()
    return [work for kind in JOBS for work in waiting(kind) if work not in held]


def waiting(kind: str, most: int | None = None) -> list[str]:
    """Held or not."""
    numbers = JOBS[kind].active().order_by("pk").values_list("pk", flat=True)
    return [f"{kind}:{number}" for number in numbers[:most]]


@broker.app.task(name=broker.TASK)
def task(work: str) -> None:
    with _lock:
        if not _has_room(work):
            return  # the sweep offers it again
        _busy.add(work)
    try:
        try:
            do(work)
        finally:
            _busy.discard(work)
        if not workers.stopping.is_set():
            _pass_on(work)
    except leases.INTERRUPTIONS as error:
        logger.warning("%s waits until the database can be used again: %s", work, error)
    finally:
        connection.close()


def _pass_on(done: str) -> None:
    """Offer its place to work that was turned away, which would else wait for the next sweep."""
    kind, held = done.partition(":")[0], leases.unavailable_work() | {done}
    others = (work for work in waiting(kind, len(held) + 1) if work not in held)
    work = next(others, "")
    if work and kind not in _SHARED:
        broker.notify_workers(work)


def _has_room(work: str) -> bool:
    kind, _, number = work.partition(":")
    busy = _busy.copy()
    if kind not in JOBS or health.stands_back.is_set():
        return False
    if kind == helper_workers.KIND and f"run:{number}" in busy:
        return False
    taken = sum(other.startswith(f"{kind}:") for other in busy)
    return work not in busy and taken < JOBS[kind].slots


def serve() -> None:
    """Be a worker until a signal ends it."""
    sweeper = threading.Thread(target=_sweep, daemon=True)
    health.stands_back.set()  # until its first report

    def start(**_: Any) -> None:
        gc.freeze()  # what is loaded by now stays, so collecting need not walk it
        sweeper.start()
        threading.Thread(target=_reap, daemon=True).start()

    def stop(**_: Any) -> None:
        workers.stopping.set()

    signals.worker_init.connect(start)  # not when it is ready, which waits for the broker
    signals.worker_shutting_down.connect(stop)
    options = ["--pool=threads", f"--concurrency={THREADS}", "--loglevel=WARNING"]
    without = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    try:
        broker.app.worker_main(["--quiet", "worker", *options, *without])
    finally:
        workers.stopping.set()
        if sweeper.is_alive():
            sweeper.join()
        process_pool.shut_down()
        runtime.get_runtime().close()
        with suppress(*leases.INTERRUPTIONS):
            workers.forget(workers.name_of(os.getpid()))


def _sweep() -> None:
    """What the sweep finds is done here, so work goes on while the broker is down."""
    health.is_examined.wait(EXAMINE_SECONDS)
    with ThreadPoolExecutor(THREADS, "swept") as threads:
        while not workers.stopping.is_set():
            with _outliving("The sweep"):
                facts = {
                    "work": sorted(_busy.copy()),
                    "episode_places": capacity.episode_capacity(),
                }
                health.report(facts | runtime.usage())
                for work in list(filter(_has_room, unclaimed_work()))[:THREADS]:
                    threads.submit(_swept, work)
                uploads.discard_stale()
                worker_calls.discard_stale()
                backfills.discard_stale()
                trace_status.discard_stale()
                episode_api.tidy()
                suite_trainings.tidy()
            workers.stopping.wait(workers.BEAT_SECONDS)


def _swept(work: str) -> None:
    with _outliving(work):
        task(work)


def _reap() -> None:
    """In a thread of its own, since a stalled Docker engine must not stop the heartbeat."""
    while not workers.stopping.is_set():
        with _outliving("The reaper"):
            health.examine()
            reap_sandboxes()
            garbage_collection.drop_local_caches()
        connection.close()
        workers.stopping.wait(REAP_SECONDS)


def reap_sandboxes() -> None:
    with _outliving("Removing old sandboxes"):
        runtime.get_runtime().reap()


@contextmanager
def _outliving(what: str) -> Iterator[None]:
    """Our threads must outlive a busy, full or restarting database."""
    try:
        yield
    except Exception as error:
        is_fault = not isinstance(error, leases.INTERRUPTIONS)
        logger.warning("%s failed, and is tried again: %s", what, error, exc_info=is_fault)
        connection.close()
