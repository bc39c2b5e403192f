"""Leases. Work is claimed by a conditional write, and only the holder can store results."""

import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db import (
    DatabaseError,
    IntegrityError,
    InterfaceError,
    OperationalError,
    connection,
    transaction,
)
from django.db.models import Expression, Q, QuerySet
from django.db.models.functions import Now

from webapp.work import workers
from webapp.work.models import Lease

logger = logging.getLogger(__name__)


class LeaseLost(Exception):
    """The work was cancelled, or passed to another worker."""


INTERRUPTIONS = (LeaseLost, OperationalError, InterfaceError)
"""No fault of the work itself: the sweep offers it again, if it is still wanted."""


@dataclass(frozen=True)
class HeldLease:
    work: str
    token: uuid.UUID

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction that happens only if the lease is still ours, and keeps it so."""
        with transaction.atomic():
            if not self.renew():
                raise LeaseLost(self.work)
            yield

    def check(self) -> None:
        """Between two pieces of long work: whether the lease is ours, and this worker stays."""
        if workers.stopping.is_set() or not self.row().exists():
            raise LeaseLost(self.work)

    def broke(self, error: Exception) -> str:
        """Log a fault of ours, and give what users are told. Trying again would not help."""
        logger.error("%s broke.", self.work, exc_info=error)
        return f"That is a fault in Rewardlab ({type(error).__name__})."

    def renew(self) -> bool:
        return bool(self.row().update(expires=expiry()))

    def row(self) -> QuerySet[Lease]:
        return Lease.objects.filter(work=self.work, token=self.token)


@contextmanager
def hold(work: str) -> Iterator[HeldLease | None]:
    """The lease on `work`, kept alive until the block ends; None if someone else has it."""
    held = HeldLease(work, uuid.uuid4())
    if not _take(held):
        yield None
        return
    finished = threading.Event()
    heart = threading.Thread(target=_beat, args=(held, finished), daemon=True)
    heart.start()
    try:
        yield held
    except LeaseLost:
        logger.info("The lease on %s has ended.", work)
    finally:
        finished.set()
        heart.join()
        held.row().delete()


def revoke(work: str) -> None:
    """From its helpers too."""
    Lease.objects.filter(Q(work=work) | _helping(work)).delete()


def helper_of(work: str) -> str:
    """A name for one more worker's part in `work`."""
    return f"{work}/{uuid.uuid4().hex[:12]}"


def holders(work: str) -> set[uuid.UUID]:
    """The tokens of all who may still write for `work`. Helpers that are overdue no longer may."""
    overdue = Lease.objects.filter(_helping(work), expires__lte=Now())
    if overdue.exists():
        overdue.delete()
    return set(Lease.objects.filter(Q(work=work) | _helping(work)).values_list("token", flat=True))


def _helping(work: str) -> Q:
    return Q(work__startswith=f"{work}/")


def held_work() -> set[str]:
    return set(Lease.objects.filter(expires__gt=Now()).values_list("work", flat=True))


def _take(held: HeldLease) -> bool:
    ended = Lease.objects.filter(work=held.work, expires__lte=Now())
    if ended.update(token=held.token, taken=Now(), expires=expiry()):
        return True
    try:
        with transaction.atomic():
            Lease.objects.create(work=held.work, token=held.token, expires=expiry())
    except IntegrityError:
        return False
    return True


def _beat(held: HeldLease, finished: threading.Event) -> None:
    while not finished.wait(settings.LEASE_SECONDS / 3):
        try:
            held.renew()
        except DatabaseError:
            logger.warning("The lease on %s could not be renewed; trying again.", held.work)
        connection.close()  # or each piece of work would keep one more open


def expiry() -> Expression:
    """By the database's clock, which all hosts share."""
    return Now() + timedelta(seconds=settings.LEASE_SECONDS)
