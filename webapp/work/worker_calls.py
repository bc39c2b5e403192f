"""Jobs that a request waits for, since the web process opens no sandbox."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import cache
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from environments.common.errors import InputError
from webapp.database import while_waiting
from webapp.work import broker, workers
from webapp.work.leases import HeldLease
from webapp.work.models import WorkerCall
from webapp.work.runtime import get_runtime

MAX_SECONDS = 1800
SHARE_KIND = "share"


def call_worker(kind: str, order: Any) -> Any:
    return call_workers(kind, [order])[0]


def call_workers(kind: str, orders: Sequence[Any]) -> list[Any]:
    """Several orders are the shares of one batch, and spread over the workers."""
    calls = [WorkerCall(kind=kind, order=order, is_share=len(orders) > 1) for order in orders]
    rows = WorkerCall.objects.filter(pk__in=[c.pk for c in WorkerCall.objects.bulk_create(calls)])
    began = time.monotonic()
    try:
        for each in calls:
            broker.notify_workers(each.work)
        while rows.filter(answer__isnull=True).exists():
            workers.require()
            if time.monotonic() > began + MAX_SECONDS:
                raise workers.WorkerUnavailable(
                    f"No worker has done it in {MAX_SECONDS // 60} minutes."
                )
            with while_waiting():
                time.sleep(min(0.25, max(workers.POLL_SECONDS, (time.monotonic() - began) / 20)))
        answers = dict(rows.values_list("pk", "answer"))
    finally:
        rows.delete()
    if len(answers) < len(calls):
        raise workers.WorkerUnavailable("The work was lost. Send it again.")
    if error := next((each["error"] for each in answers.values() if "error" in each), None):
        raise InputError(error)
    return [answers[each.pk]["value"] for each in calls]


@cache
def sandbox_slots() -> threading.Semaphore:
    """For all of this worker's calls. They are as many as runs have, but no run can take one."""
    return threading.Semaphore(get_runtime().settings.sandboxes)


def waiting_calls(are_shares: bool | None = None) -> QuerySet[WorkerCall]:
    waiting = WorkerCall.objects.filter(answer__isnull=True).only("id")
    return waiting if are_shares is None else waiting.filter(is_share=are_shares)


def answer(
    handlers: Mapping[str, Callable[[Any], Any]], worker_call_id: int, held: HeldLease
) -> None:
    if worker_call := waiting_calls().filter(pk=worker_call_id).first():
        _store(worker_call_id, held, {"value": handlers[worker_call.kind](worker_call.order)})


def fail(worker_call_id: int, held: HeldLease, message: str) -> None:
    _store(worker_call_id, held, {"error": message})


def _store(worker_call_id: int, held: HeldLease, answer: dict[str, Any]) -> None:
    with held.writing():
        waiting_calls().filter(pk=worker_call_id).update(answer=answer)


def discard_stale() -> None:
    """Those of a web process that died."""
    stale = WorkerCall.objects.filter(
        created__lt=timezone.now() - timedelta(seconds=2 * MAX_SECONDS)
    )
    if stale.exists():
        stale.delete()
