"""Limits that hold across workers: a connection's requests at once, and a run's rollouts.

A database row for each request would cost more than the request. So each holder says a few times
a second how many places it wants, and is allowed a fair share. It gives places up only as they
fall free, and another gets them only then, so the limit is never passed.
"""

import asyncio
import logging
import math
import time
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection, transaction
from django.db.models.functions import Now

from environments.policies.model import RequestLimiter
from webapp import database
from webapp.work.leases import expiry
from webapp.work.models import LimitShare

logger = logging.getLogger(__name__)

BUSY_POLL_SECONDS, IDLE_POLL_SECONDS, UNLIMITED_POLL_SECONDS = 0.05, 0.25, 2.0
TURN_SECONDS = 2  # where there are more holders than places

_thread = ThreadPoolExecutor(1, "allowances")  # and so one connection for the process
_open: set[uuid.UUID] = set()


def fair_shares(wanted: Sequence[int], limit: int, turn: int = 0) -> list[int]:
    """Nobody gets less than another unless it wants less. What nobody wants is spread evenly."""
    asking = [index for index, count in enumerate(wanted) if count]
    first = turn % len(asking) if len(asking) > limit else 0
    served = sorted((asking[first:] + asking[:first])[:limit], key=wanted.__getitem__)
    shares, left = [0] * len(wanted), limit
    for slot, index in enumerate(served):
        shares[index] = min(wanted[index], left // (len(served) - slot))
        left -= shares[index]
    each, odd = divmod(left, len(wanted))
    return [share + each + (index < odd) for index, share in enumerate(shares)]


class SharedLimit(RequestLimiter):
    """One holder's places. It belongs to one event loop, and lets go when that ends."""

    def __init__(
        self, name: str, limit: int | None, reread: Callable[[], int | None] | None = None
    ) -> None:
        """`reread` gives the limit as it is now. None is no limit."""
        self.name, self.limit, self.reread = name, limit, reread
        self.holder = uuid.uuid4()
        self.granted: float = 0 if limit else math.inf
        self.reserved = 0  # places that it wants before anyone asks for them
        self._demand = self._used = self._fair_share = 0
        self._valid_until = 0 if limit else math.inf
        self._queue_lock, self._changed = asyncio.Lock(), asyncio.Event()
        self._renewal: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        self._demand += 1
        self._renewal = self._renewal or asyncio.create_task(self._keep_renewing())
        try:
            async with self._queue_lock:
                while self._used >= self.granted or time.monotonic() > self._valid_until:
                    self._changed.clear()
                    await self._changed.wait()
                self._used += 1
            try:
                yield
            finally:
                self._used -= 1
                self._changed.set()
        finally:
            self._demand -= 1

    async def open(self) -> None:
        """Wait for the first share, which may be none."""
        self._renewal = self._renewal or asyncio.create_task(self._keep_renewing())
        await self._changed.wait()

    def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            self._renewal = None

    async def _keep_renewing(self) -> None:
        loop = asyncio.get_running_loop()
        _open.add(self.holder)
        try:
            while True:
                wanted, asked = max(self._demand, self.reserved), time.monotonic()
                holding = max(self._used, int(min(self.granted, self.limit or 0)))
                if answer := await loop.run_in_executor(_thread, self._renew, wanted, holding):
                    self.granted, lasts = answer
                    self._valid_until = asked + lasts
                self.is_full = self._demand > self.granted
                self._changed.set()
                is_owed = self.granted < min(self._demand, self._fair_share)
                is_changing = is_owed or holding > self.granted
                pause = BUSY_POLL_SECONDS if is_changing else IDLE_POLL_SECONDS
                await asyncio.sleep(pause if self.limit else UNLIMITED_POLL_SECONDS)
        finally:
            await asyncio.shield(loop.run_in_executor(_thread, self._release))

    def _renew(self, wanted: int, holding: int) -> tuple[float, float] | None:
        """The places that it may use, and for how many seconds."""
        try:
            self.limit = self.reread() if self.reread else self.limit
            if not self.limit:
                return math.inf, math.inf
            granted, is_stored = self._compute_share(self.limit, wanted, holding)
            if not is_stored:
                with transaction.atomic():
                    database.lock(self.name)
                    granted, _ = self._compute_share(self.limit, wanted, holding)
                    self._store(wanted, max(holding, granted))
        except (DatabaseError, InterfaceError) as error:
            logger.info("The share of %s could not be renewed: %s", self.name, error)
            connection.close()
            return None
        return granted, settings.LEASE_SECONDS / 2

    def _compute_share(self, limit: int, wanted: int, holding: int) -> tuple[int, bool]:
        """Its places, and whether its row says so already, for long enough."""
        live = LimitShare.objects.filter(name=self.name, expires__gt=Now()).annotate(now=Now())
        others = {share.holder: share for share in live}
        turn = next((int(each.now.timestamp()) // TURN_SECONDS for each in others.values()), 0)
        own = others.pop(self.holder, None)
        wants = {self.holder: wanted, **{key: each.wanted for key, each in others.items()}}
        order = sorted(wants)
        fair = fair_shares([wants[key] for key in order], limit, turn)[order.index(self.holder)]
        self._fair_share = fair
        granted = max(0, min(fair, limit - sum(each.held for each in others.values())))
        if not own or own.expires - own.now < timedelta(seconds=settings.LEASE_SECONDS * 2 / 3):
            return granted, False
        return granted, own.held == max(holding, granted) and (not others or own.wanted == wanted)

    def _store(self, wanted: int, held: int) -> None:
        values = {"wanted": wanted, "held": held, "expires": expiry()}
        if not LimitShare.objects.filter(holder=self.holder).update(**values):
            LimitShare.objects.filter(name=self.name, expires__lte=Now()).delete()
            LimitShare.objects.create(name=self.name, holder=self.holder, **values)

    def _release(self) -> None:
        with suppress(DatabaseError, InterfaceError):  # then it runs out
            own = LimitShare.objects.filter(holder=self.holder)
            if own.exists():
                own.delete()
        _open.discard(self.holder)
        if not _open:
            connection.close()
