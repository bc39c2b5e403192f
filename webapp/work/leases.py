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
from django.db.models import Case, Expression, F, Q, QuerySet, When
from django.db.models.functions import Now

from webapp.work import workers
from webapp.work.models import Lease

logger = logging.getLogger(__name__)

CRASHES_KEPT = timedelta(days=1)


class LeaseLost(Exception):
    """The work was cancelled, or passed to another worker."""


INTERRUPTIONS = (LeaseLost, OperationalError, InterfaceError)
"""No fault of the work itself: the sweep offers it again, if it is still wanted."""


@dataclass(frozen=True)
class HeldLease:
    work: str
    token: uuid.UUID
    crashes: int = 0  # how many workers in a row have died holding it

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

    def reset_crashes(self) -> None:
        """For work that has put the blame on one of its parts, and so will get past it."""
        self.row().update(crashes=0)

    def pause(self, duration: timedelta) -> None:
        """Give up the lease, and keep workers from the work for a while."""
        until = Now() + duration
        self.row().update(token=uuid.uuid4(), expires=Now(), paused_until=until)

    def renew(self) -> bool:
        return bool(self.row().update(expires=expiry()))

    def row(self) -> QuerySet[Lease]:
        return Lease.objects.filter(work=self.work, token=self.token)


@contextmanager
def hold(work: str) -> Iterator[HeldLease | None]:
    """The lease on `work`, kept alive until the block ends; None if someone else has it."""
    held = _take(work)
    if held is None:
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


def unavailable_work() -> set[str]:
    """What is held or paused."""
    found = Lease.objects.filter(Q(expires__gt=Now()) | Q(paused_until__gt=Now()))
    return set(found.values_list("work", flat=True))


def is_paused(work: str) -> bool:
    return Lease.objects.filter(work=work, paused_until__gt=Now()).exists()


def fence_expired() -> None:
    """Keep the holders of expired leases from writing, should they wake up."""
    Lease.objects.filter(expires__lt=Now() - CRASHES_KEPT).delete()
    Lease.objects.filter(expires__lte=Now()).update(token=uuid.uuid4())


def _take(work: str) -> HeldLease | None:
    """A holder deletes its lease when it is done, so one that has expired stands for a crash."""
    token = uuid.uuid4()
    expired = Lease.objects.filter(work=work, expires__lte=Now())
    crashes = Case(When(paused_until=None, then=F("crashes") + 1), default=0)
    if expired.update(
        token=token, taken=Now(), expires=expiry(), crashes=crashes, paused_until=None
    ):
        lease = Lease.objects.filter(work=work, token=token).first()
        return HeldLease(work, token, lease.crashes) if lease else None
    try:
        with transaction.atomic():
            Lease.objects.create(work=work, token=token, expires=expiry())
    except IntegrityError:
        return None
    return HeldLease(work, token)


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
