"""Freeing what nothing refers to in the store: after a run is deleted, and once a day.

Runs share content, so only a look at everything can tell. Whatever digest any text in the database
holds is kept, with all that it leads to. So is all that work still under way may have written.
The rest waits in the trash for a week, in case that look was wrong.

After an environment is deleted, nothing waits. First the caches give up their claims, and once all
work that may have relied on those has ended, the content is erased, from the trash too.
"""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import models
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Min, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from environments.storage.blobs import LocalBlobStore
from environments.storage.snapshots import DIGEST, StoreFailed
from webapp.database import batches, plain_rows
from webapp.work import leases, storage
from webapp.work.leases import HeldLease
from webapp.work.models import CleanupRequest, Lease, StoreStatus
from webapp.work.runtime import get_runtime

logger = logging.getLogger(__name__)

Step = CleanupRequest.Step

WORK = "clearing:1"
IN_TRASH = timedelta(days=7)
EVERY = timedelta(days=1)
LONGEST_UNSTORED = timedelta(hours=6)  # from writing to the store until the database says so
RETRY_AFTER = timedelta(minutes=10)
ROWS = 500
ERASING = (
    "Its files and cached judge verdicts are erased from the store within minutes, or when the "
    "work in hand has ended. Backups that you have made keep them."
)

Checkouts = Callable[[], set[str]]
ClearDatabase = Callable[[datetime, bool, HeldLease], bool]


def request_collection(until: datetime | None = None) -> None:
    CleanupRequest.objects.create(until=until or Now())


def request_erasure() -> None:
    CleanupRequest.objects.create(until=Now(), step=CleanupRequest.Step.FORGET)


def due() -> QuerySet[StoreStatus]:
    has_leftovers = CleanupRequest.objects.exists() and _ripe(_horizon()[1]).exists()
    recent = models.Q(cleared__gt=Now() - EVERY)
    return StoreStatus.objects.all() if has_leftovers else StoreStatus.objects.exclude(recent)


def collect(clear_database: ClearDatabase, checkouts: Checkouts, _: int, held: HeldLease) -> None:
    if not due().exists():
        return
    held.renew()
    # Or one who wakes late could still store steps that refer to what is freed here.
    leases.fence_expired()
    now, horizon = _horizon()
    served = dict(_ripe(horizon).values_list("pk", "step"))
    asked = (step for step in (Step.FORGET, Step.ERASE) if step in served.values())
    step = next(asked, Step.TRASH)
    is_database_clear = clear_database(horizon, step != Step.TRASH, held)
    figures, is_store_clear = dict[str, Any](), False
    try:
        if storage.check_in():
            figures = _clear(now, horizon, step, checkouts, held)
            is_store_clear = not storage.other_databases()
    except (OSError, StoreFailed) as error:
        logger.warning("The store was not cleared: %s", error)
    with held.writing():
        StoreStatus.objects.update(cleared=Now(), **figures)
        for batch in batches(served):
            CleanupRequest.objects.filter(pk__in=batch).delete()
        if step != Step.TRASH and not is_store_clear:
            CleanupRequest.objects.create(until=now + RETRY_AFTER, step=step)
        elif step == Step.FORGET:
            CleanupRequest.objects.create(until=Now(), step=Step.ERASE)
        elif not is_database_clear:
            CleanupRequest.objects.create(until=Now(), step=step)


def drop_local_caches() -> None:
    """Each worker's part in erasing: the set-ups, and the copies from S3, on its own disk."""
    if erased := StoreStatus.objects.values_list("erased", flat=True).first():
        get_runtime().forget(erased.timestamp())
        _drop_copies(erased)


@lru_cache(maxsize=1)  # once for each erasing
def _drop_copies(erased: datetime) -> None:
    for kind in ("lab", "uploads"):
        LocalBlobStore(settings.DATA / kind / "copies").drop_unused(
            time.time() - erased.timestamp()
        )


def _horizon() -> tuple[datetime, datetime]:
    """The database's time, and that before which nothing was written by work still under way."""
    now = StoreStatus.objects.values_list(Now(), flat=True).first() or timezone.now()
    others = Lease.objects.filter(expires__gt=Now()).exclude(work=WORK)
    oldest = others.aggregate(first=Min("taken"))["first"] or now
    return now, max(oldest, now - LONGEST_UNSTORED) - timedelta(seconds=settings.CLEAR_SECONDS)


def _ripe(horizon: datetime) -> QuerySet[CleanupRequest]:
    return CleanupRequest.objects.filter(until__lt=horizon - timedelta(seconds=1))


def _clear(
    now: datetime, horizon: datetime, step: str, checkouts: Checkouts, held: HeldLease
) -> dict[str, Any]:
    blobs, trash = get_runtime().store.blobs, storage.open_blob_store("trash")
    mark = storage.open_blob_store("databases").look(
        storage.get_store_status().name.hex
    )  # written just now
    skew = (mark.written if mark else 0) - now.timestamp()
    # What is older than this database was written for another.
    born = MigrationRecorder.Migration.objects.aggregate(first=Min("applied"))["first"] or now
    earliest, latest = born.timestamp() + skew - 2, horizon.timestamp() + min(0, skew)
    is_shared, files, size, old = bool(storage.other_databases()), 0, 0, set[str]()
    if step == Step.FORGET and not is_shared:
        _forget(earliest, latest, checkouts(), held)
        return {"erased": Now()}
    for each in blobs:
        files, size = files + 1, size + each.size
        if earliest < each.written < latest and not is_shared:
            old.add(each.name)
    trashed = {each.name for each in trash}

    freed = 0
    with ThreadPoolExecutor(8) as pool:
        for digest in _in_use_or_cached(pool, held) if old or trashed else ():
            name = f"{digest[:2]}/{digest[2:]}"
            old.discard(name)
            if name in trashed:
                trashed.discard(name)
                blobs.read(name)  # which brings it back
        for batch in batches(old, ROWS):
            held.check()
            gone = list(filter(None, pool.map(partial(blobs.remove_older, cutoff=latest), batch)))
            files, freed = files - len(gone), freed + sum(each.size for each in gone)
            if step == Step.ERASE:
                list(pool.map(trash.remove, (each.name for each in gone)))
        purge = partial(trash.remove_older, cutoff=latest - IN_TRASH.total_seconds())
        for batch in batches(() if is_shared else trashed, ROWS):
            held.check()
            list(pool.map(trash.remove if step == Step.ERASE else purge, batch))
    figures = {"files": files, "size": size - freed, "freed": freed}
    return {**figures, "erased": Now()} if step == Step.ERASE else figures


def _forget(earliest: float, latest: float, checkouts: set[str], held: HeldLease) -> None:
    """The caches do not say whose an entry is, so all go that no row leads to.

    The `checkouts` of remaining tasks stay, since this worker may be unable to read them again.
    """
    runtime = get_runtime()
    with ThreadPoolExecutor(8) as pool:
        in_use = set(_reached(_named(), pool, held)) | checkouts
        old_notes = (each.name for each in runtime.verdicts if earliest < each.written < latest)
        for names in batches(old_notes, ROWS):
            held.check()
            notes = zip(names, pool.map(runtime.verdicts.read, names), strict=True)
            unused = [name for name, note in notes if note and note.decode() not in in_use]
            list(pool.map(runtime.verdicts.remove, unused))
    for pin in list(runtime.pins):
        if earliest < pin.written < latest and pin.name not in in_use:
            runtime.unpin(pin.name)


def _in_use_or_cached(pool: ThreadPoolExecutor, held: HeldLease) -> Iterator[str]:
    runtime = get_runtime()
    for batch in batches(runtime.verdicts, ROWS):
        notes = pool.map(runtime.verdicts.read, (each.name for each in batch))
        yield from (note.decode() for note in notes if note)
    yield from _reached(_named_or_pinned(), pool, held)


def _named_or_pinned() -> Iterator[set[str]]:
    yield from _named()
    yield {each.name for each in get_runtime().pins}


def _reached(
    starts: Iterable[set[str]], pool: ThreadPoolExecutor, held: HeldLease
) -> Iterator[str]:
    """These digests, and all that they lead to."""
    runtime, seen = get_runtime(), set[str]()
    for found in starts:
        while found := found - seen - {""}:
            held.check()
            seen |= found
            yield from found
            links = list(pool.map(runtime.store.links, found))
            yield from (digest for _, named in links for digest in named)
            found = {parent for parent, _ in links}


def _named() -> Iterator[set[str]]:
    """A table's rows come in order, so a copy made meanwhile is met if its source was not."""
    for model in apps.get_models():
        texts = [f.attname for f in model._meta.concrete_fields if _can_hold_digest(f)]
        rows = model._base_manager.order_by("pk").values_list("pk", *texts)
        page = plain_rows(rows[:ROWS]) if texts and model._meta.label != "runs.SearchText" else []
        while page:
            text = " ".join(cell for row in page for cell in row[1:] if cell)
            yield set(re.findall(rf"\b{DIGEST}\b", text))
            page = plain_rows(rows.filter(pk__gt=page[-1][0])[:ROWS])


def _can_hold_digest(field: models.Field) -> bool:
    return (
        field.get_internal_type() in ("TextField", "CharField") and (field.max_length or 40) >= 40
    )
