"""Asking a worker for something and waiting, since the web process opens no sandbox."""

import threading
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cache
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from environments.common.errors import InputError
from webapp.database import aside
from webapp.work import broker, workers
from webapp.work.leases import INTERRUPTIONS, Hold
from webapp.work.models import Errand
from webapp.work.runtime import lab

MOST_SECONDS = 1800


def ask(kind: str, order: Any) -> Any:
    errand = Errand.objects.create(kind=kind, order=order)
    row, began = Errand.objects.filter(pk=errand.pk), time.monotonic()
    try:
        broker.hint(errand.work)
        while not (answer := row.values_list("answer", flat=True).first()):
            workers.require()
            if time.monotonic() > began + MOST_SECONDS:
                raise workers.Unavailable(f"No worker has done it in {MOST_SECONDS // 60} minutes.")
            with aside():
                time.sleep(min(0.25, max(workers.POLL_SECONDS, (time.monotonic() - began) / 20)))
    finally:
        row.delete()
    if "error" in answer:
        raise InputError(answer["error"])
    return answer["value"]


@cache
def sandbox_slots() -> threading.Semaphore:
    """For all of this worker's errands. They are as many as runs have, but no run can take one."""
    return threading.Semaphore(lab().settings.sandboxes)


def waiting() -> QuerySet[Errand]:
    return Errand.objects.filter(answer__isnull=True).only("id")


def do(handlers: Mapping[str, Callable[[Any], Any]], errand_id: int, held: Hold) -> None:
    if errand := waiting().filter(pk=errand_id).first():
        try:
            answer = {"value": handlers[errand.kind](errand.order)}
        except INTERRUPTIONS:
            raise
        except InputError as error:
            answer = {"error": str(error)}
        except Exception as error:
            answer = {"error": held.broke(error)}
        with held.writing():
            Errand.objects.filter(pk=errand_id).update(answer=answer)


def discard_stale() -> None:
    """Those of a web process that died."""
    stale = Errand.objects.filter(created__lt=timezone.now() - timedelta(seconds=2 * MOST_SECONDS))
    if stale.exists():
        stale.delete()
