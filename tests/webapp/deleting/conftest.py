import os
import shutil
import time
from datetime import timedelta

import pytest
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from webapp import jobs
from webapp.catalog.models import StoredTask
from webapp.work import garbage_collection, storage
from webapp.work.models import CleanupRequest
from webapp.work.runtime import get_runtime

HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True)
def _old_database(_database):
    MigrationRecorder.Migration.objects.update(applied=timezone.now() - 100 * HOUR)
    shutil.rmtree(get_runtime().folder / "databases", ignore_errors=True)
    storage.mark()


@pytest.fixture
def settle(work):
    """Does all that workers would, as if an hour passed between their rounds."""

    def do():
        for _ in range(8):
            layers = get_runtime().setups.folder.glob("*.json")
            stored = (
                path for kind in storage.KINDS for path in (get_runtime().folder / kind).rglob("*")
            )
            for path in (*layers, *stored):
                os.utime(path, (time.time() - HOUR.total_seconds(),) * 2)
            CleanupRequest.objects.update(until=timezone.now() - HOUR)
            StoredTask.objects.update(last_stored=timezone.now() - HOUR)
            if not jobs.unclaimed_work():
                garbage_collection.drop_local_caches()
                return
            work()
        raise AssertionError(f"This work does not end: {jobs.unclaimed_work()}")

    return do


@pytest.fixture
def owner(person):
    return person("olga", "owner")


@pytest.fixture
def run(environment, recorded):
    return recorded(environment, {n: [f"A: {n + 1}", f"A: {n}0"] for n in (1, 2, 3)})


@pytest.fixture
def ids(run):
    return list(run.rollouts.order_by("id").values_list("id", flat=True))
