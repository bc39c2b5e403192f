"""Freeing what nothing refers to in the store: after a run is deleted, and once a day.

Runs share content, so only a look at everything can tell. Whatever digest any text in the database
holds is kept, with all that it leads to. So is all that work still under way may have written.
The rest waits in the trash for a week, in case that look was wrong.
"""

import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial

from django.apps import apps
from django.conf import settings
from django.db import models
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Min, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from environments.snapshots import DIGEST, StoreFailed
from webapp.database import batches, plain_rows
from webapp.work import storage
from webapp.work.lab import lab
from webapp.work.leases import Hold
from webapp.work.models import Lease, Leftover, Stock

logger = logging.getLogger(__name__)

WORK = "clearing:1"
IN_TRASH = timedelta(days=7)
EVERY = timedelta(days=1)
LONGEST_UNSTORED = timedelta(hours=6)  # from writing to the store until the database says so
ROWS = 500


def ask(until: datetime | None = None) -> None:
    Leftover.objects.create(until=until or Now())


def due() -> QuerySet[Stock]:
    has_leftovers = Leftover.objects.exists() and _ripe(_horizon()[1]).exists()
    recent = models.Q(cleared__gt=Now() - EVERY)
    return Stock.objects.all() if has_leftovers else Stock.objects.exclude(recent)


def clear(_: int, held: Hold) -> None:
    if not due().exists():
        return
    # Or one who wakes late could still store steps that refer to what is freed here.
    Lease.objects.filter(expires__lte=Now()).exclude(work=WORK).delete()
    now, horizon = _horizon()
    served, figures = list(_ripe(horizon).values_list("pk", flat=True)), {}
    try:
        if storage.check_in():
            figures = _clear(now, horizon, held)
    except (OSError, StoreFailed) as error:
        logger.warning("The store was not cleared: %s", error)
    with held.writing():
        Stock.objects.update(cleared=Now(), **figures)
        for batch in batches(served):
            Leftover.objects.filter(pk__in=batch).delete()


def _horizon() -> tuple[datetime, datetime]:
    """The database's time, and that before which nothing was written by work still under way."""
    now = Stock.objects.values_list(Now(), flat=True).first() or timezone.now()
    others = Lease.objects.filter(expires__gt=Now()).exclude(work=WORK)
    oldest = others.aggregate(first=Min("taken"))["first"] or now
    return now, max(oldest, now - LONGEST_UNSTORED) - timedelta(seconds=settings.CLEAR_SECONDS)


def _ripe(horizon: datetime) -> QuerySet[Leftover]:
    return Leftover.objects.filter(until__lt=horizon - timedelta(seconds=1))


def _clear(now: datetime, horizon: datetime, held: Hold) -> dict[str, int]:
    shelf, trash = lab().store.shelf, storage.shelf("trash")
    mark = storage.shelf("databases").look(storage.stock().name.hex)  # written just now
    skew = (mark.written if mark else 0) - now.timestamp()
    # What is older than this database was written for another.
    born = MigrationRecorder.Migration.objects.aggregate(first=Min("applied"))["first"] or now
    earliest, latest = born.timestamp() + skew - 2, horizon.timestamp() + min(0, skew)
    is_shared, files, size, old = bool(storage.other_databases()), 0, 0, set[str]()
    for each in shelf:
        files, size = files + 1, size + each.size
        if earliest < each.written < latest and not is_shared:
            old.add(each.name)
    trashed = {each.name for each in trash}

    freed = 0
    with ThreadPoolExecutor(8) as pool:
        for digest in _in_use(pool, held) if old or trashed else ():
            old.discard(name := f"{digest[:2]}/{digest[2:]}")
            if name in trashed:
                trashed.discard(name)
                shelf.read(name)  # which brings it back
        for batch in batches(old, ROWS):
            held.check()
            gone = list(filter(None, pool.map(partial(shelf.remove_older, moment=latest), batch)))
            files, freed = files - len(gone), freed + sum(each.size for each in gone)
        purge = partial(trash.remove_older, moment=latest - IN_TRASH.total_seconds())
        for batch in batches(() if is_shared else trashed, ROWS):
            held.check()
            list(pool.map(purge, batch))
    return {"files": files, "size": size - freed, "freed": freed}


def _in_use(pool: ThreadPoolExecutor, held: Hold) -> Iterator[str]:
    shelves, seen = lab(), set[str]()
    for batch in batches(shelves.verdicts, ROWS):
        notes = pool.map(shelves.verdicts.read, (each.name for each in batch))
        yield from (note.decode() for note in notes if note)
    for found in _named():
        while found := found - seen - {""}:
            held.check()
            seen |= found
            yield from found
            links = list(pool.map(shelves.store.links, found))
            yield from (digest for _, named in links for digest in named)
            found = {parent for parent, _ in links}


def _named() -> Iterator[set[str]]:
    """A table's rows come in order, so a copy made meanwhile is met if its source was not."""
    for model in apps.get_models():
        texts = [f.attname for f in model._meta.concrete_fields if _can_hold_digest(f)]
        rows = model._base_manager.order_by("pk").values_list("pk", *texts)
        page = plain_rows(rows[:ROWS]) if texts and model._meta.label != "runs.Words" else []
        while page:
            text = " ".join(cell for row in page for cell in row[1:] if cell)
            yield set(re.findall(rf"\b{DIGEST}\b", text))
            page = plain_rows(rows.filter(pk__gt=page[-1][0])[:ROWS])
    yield {each.name for each in lab().pins}


def _can_hold_digest(field: models.Field) -> bool:
    return (
        field.get_internal_type() in ("TextField", "CharField") and (field.max_length or 40) >= 40
    )
