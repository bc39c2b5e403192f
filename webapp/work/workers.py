"""Which workers are alive."""

import logging
import socket
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from django.db import OperationalError
from django.db.models import QuerySet
from django.db.models.functions import Now

from environments.common.errors import InputError
from webapp import database
from webapp.work.models import Worker

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

BEAT_SECONDS = 2.0
POLL_SECONDS = 0.02  # for work that someone is waiting for
RETRY_AFTER = {"Retry-After": "5"}  # the headers of an answer with the status 503

stopping = threading.Event()
"""Set when this process is asked to end. Unfinished work goes back to the queue."""


class WorkerUnavailable(InputError):
    """Nothing is wrong with the request, which may be made again."""


def name_of(process_id: int) -> str:
    return f"{socket.gethostname()}:{process_id}"


def report(name: str, sandbox_trouble: str = "", facts: dict[str, Any] | None = None) -> None:
    values = {"seen": Now(), "sandbox_trouble": sandbox_trouble, "facts": facts or {}}
    if not Worker.objects.filter(name=name).update(**values):
        Worker.objects.filter(seen__lt=Now() - timedelta(days=1)).delete()
        Worker.objects.create(name=name, **values)


def forget(name: str) -> None:
    Worker.objects.filter(name=name).delete()


def any_alive() -> bool:
    """And taking work."""
    return any(
        not each.get("stands_back") for each in alive_workers().values_list("facts", flat=True)
    )


def require() -> None:
    if not any_alive():
        raise WorkerUnavailable("This needs a worker, and none is running: rewardlab worker")


def sandbox_trouble() -> str:
    """What to install, if no worker has a sandbox."""
    return min(alive_workers().values_list("sandbox_trouble", flat=True), default="")


def alive_workers() -> QuerySet[Worker]:
    return Worker.objects.filter(seen__gt=Now() - timedelta(seconds=5 * BEAT_SECONDS))


def retry_while_disk_is_full(write: Callable[[], Result]) -> Result:
    """Try a transaction again while the database's disk is full. Its results were paid for."""
    while True:
        try:
            return write()
        except OperationalError as error:
            if not database.is_full(error) or stopping.wait(BEAT_SECONDS):
                raise
            logger.warning("Results wait until they can be stored: %s", error)
