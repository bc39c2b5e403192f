"""Removing from the database what deletions and failed imports have left there."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import connection
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Now

from environments.sandboxes.task_setup import cached_checkout
from environments.tasks import Repository
from webapp.catalog.models import StoredTask, VersionTask
from webapp.database import batches
from webapp.deleting.base import BATCH_ROWS
from webapp.runs.models import Rollout
from webapp.training.models import LiveEpisode
from webapp.work.leases import HeldLease
from webapp.work.runtime import get_runtime

INDEX_PAGES = 500  # that one transaction rewrites


def clear(horizon: datetime, is_erasing: bool, held: HeldLease) -> bool:
    """False if it must be tried again later. Work under way has stored nothing before `horizon`."""
    unheld = _unheld_tasks()
    lately = Now() - timedelta(seconds=settings.CLEAR_SECONDS)
    if unheld.filter(last_stored__gt=lately).exists():
        return False  # a long save may be about to take in these, and older ones with them
    old = unheld.filter(last_stored__lt=horizon)
    for ids in batches(list(old.values_list("pk", flat=True)), BATCH_ROWS):
        held.check()
        with held.writing():
            locked = old.filter(pk__in=ids).select_for_update().values_list("pk", flat=True)
            StoredTask.objects.filter(pk__in=list(locked)).only("pk").delete()
    if is_erasing and connection.vendor == "sqlite":
        _rewrite_search_index(held)
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log holds pages as they were
    return True


def checkouts_in_use() -> set[str]:
    """The snapshots of the repositories that tasks still name."""
    held = StoredTask.objects.filter(Exists(VersionTask.objects.filter(stored=OuterRef("pk"))))
    settings_of_tasks = held.filter(rest__contains='"repository":').values_list("rest", flat=True)
    named = (each.get("repository") for each in settings_of_tasks.iterator())
    checkouts = {cached_checkout(get_runtime(), Repository(**each)) for each in named if each}
    return set(filter(None, checkouts))


def _unheld_tasks() -> QuerySet[StoredTask]:
    holders = (VersionTask.objects.all(), Rollout.objects.all(), LiveEpisode.objects.all())
    return StoredTask.objects.filter(*(~Exists(h.filter(stored=OuterRef("pk"))) for h in holders))


def _rewrite_search_index(held: HeldLease) -> None:
    """FTS5 keeps the words of deleted rows until it merges its segments.

    A negative number of pages starts merging them all, and a positive one goes on with that.
    """
    pages = -INDEX_PAGES
    while True:
        held.check()
        with held.writing(), connection.cursor() as cursor:
            before = connection.connection.total_changes
            merge = "INSERT INTO runs_search (runs_search, rank) VALUES ('merge', %s)"
            cursor.execute(merge, [pages])
            if connection.connection.total_changes - before < 2:
                return
        pages = INDEX_PAGES
