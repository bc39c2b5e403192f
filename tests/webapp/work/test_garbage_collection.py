import hashlib
import os
import shutil
import time
from datetime import timedelta
from pathlib import Path

import pytest
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from environments.common.errors import InputError
from environments.storage.snapshots import SnapshotMissing, blob_name
from tests import standin as models
from tests.agents import bash, task_with
from webapp import system
from webapp.backup import archive
from webapp.runs.launch import control
from webapp.work import garbage_collection, leases, storage
from webapp.work.models import CleanupRequest, Lease, StoreStatus
from webapp.work.runtime import get_runtime

MADE = {"parts": [{"name": "made", "grader": {"type": "command", "run": "test -f made"}}]}
HOUR = timedelta(hours=1)

pytestmark = pytest.mark.usefixtures("runtime")


@pytest.fixture(autouse=True)
def _old_database(_database):
    MigrationRecorder.Migration.objects.update(applied=timezone.now() - 100 * HOUR)
    shutil.rmtree(get_runtime().folder / "databases", ignore_errors=True)
    storage.mark()


@pytest.fixture
def clear(work):
    """As if `age` had passed since anything was written or deleted."""

    def do(age=HOUR):
        work()
        for path in get_runtime().store.folder.rglob("*"):
            os.utime(path, (time.time() - age.total_seconds(),) * 2)
        CleanupRequest.objects.update(until=timezone.now() - age)
        work()

    return do


def holds(content):
    digest = hashlib.sha256(content).hexdigest()[:40]
    return bool(get_runtime().store.blobs.look(blob_name(digest)))


def test_deleting_a_run_frees_what_no_other_needs(make_environment, recorded, api, work, clear):
    harness = {"tools": ["bash"], "sandbox": {"setup": "echo prepared >ready"}}
    environment = make_environment([task_with(files={"given": "the task's"})], MADE, **harness)
    first = recorded(environment, {1: [[bash("echo both >made"), bash("echo first >own")]]})
    second = recorded(environment, {1: [[bash("echo both >made"), bash("echo second >own")]]})
    again = api("post", f"runs/{second.pk}/regrade/")["id"]
    work()
    contents = (b"prepared\n", b"the task's", b"both\n", b"first\n", b"second\n")

    for run in (first, second):
        control.delete(run)
    clear()
    assert list(map(holds, contents)) == [True, True, True, False, True]
    assert system.system_state().store.freed > 0
    last = api("post", f"runs/{again}/regrade/")["id"]
    work()
    assert api("get", f"runs/{last}/")["mean_reward"] == 1

    for run in (again, last):
        api("delete", f"runs/{run}/")
    clear()
    assert list(map(holds, contents)) == [True, True, False, False, False]  # the set-up is cached
    assert recorded(environment, {1: [[bash("cp ready made")]]}).mean_reward == 1


def test_the_trash_gives_back_what_is_needed_and_is_emptied_after_a_week(clear):
    store, large = get_runtime().store, os.urandom(1_200_000)
    read, lost = store.put(b"read again"), store.put(b"lost")
    entry = store.entry(0o100644, large)
    snapshot = store.commit("", {"large": entry})
    garbage_collection.request_collection()
    clear()
    assert (holds(b"read again"), store.get(read), holds(b"read again")) == (
        False,
        b"read again",
        True,
    )
    get_runtime().pin(snapshot)
    for path in (get_runtime().folder / "trash").rglob("*"):
        os.utime(path, (time.time() - 8 * 24 * 3600,) * 2)
    garbage_collection.request_collection()
    clear()
    assert (store.get(entry.digest), store.get(read)) == (large, b"read again")
    with pytest.raises(SnapshotMissing):
        store.get(lost)


def test_a_copy_of_the_database_is_noticed_before_anything_is_freed(clear):
    copy = StoreStatus.objects.values().get()
    assert storage.check_in()  # as the original's worker does when it starts
    get_runtime().store.put(b"the original's")
    StoreStatus.objects.update(**copy)
    garbage_collection.request_collection()
    clear()
    assert (holds(b"the original's"), storage.other_databases()) == (True, [copy["name"].hex])


def test_a_judge_s_verdicts_outlive_their_run(
    make_environment, recorded, connection, standin, clear
):
    standin.respond = models.judge
    judge = {"type": "rubric", "model": "wise", "criteria": ["It says yes"]}
    environment = make_environment(reward={"parts": [{"name": "good", "grader": judge}]})
    control.delete(recorded(environment, {1: ["yes"]}))
    clear()
    assert (recorded(environment, {1: ["yes"]}).mean_reward, len(standin.requests)) == (1, 1)


def test_what_work_under_way_may_have_written_stays(clear, work):
    get_runtime().store.put(b"a step that is not stored yet")
    with leases.hold("run:1"):
        Lease.objects.update(taken=timezone.now() - 2 * HOUR)
        garbage_collection.request_collection()
        clear()
        assert (holds(b"a step that is not stored yet"), CleanupRequest.objects.count()) == (
            True,
            1,
        )
    work()
    assert (holds(b"a step that is not stored yet"), CleanupRequest.objects.count()) == (False, 0)


def test_what_is_put_again_during_the_look_stays(clear, monkeypatch):
    def named():
        get_runtime().store.put(b"old, and wanted again")
        yield set()

    monkeypatch.setattr(garbage_collection, "_named", named)
    for content in (b"old, and wanted again", b"old"):
        get_runtime().store.put(content)
    garbage_collection.request_collection()
    clear()
    assert (holds(b"old, and wanted again"), holds(b"old")) == (True, False)


def test_what_is_put_again_just_before_its_removal_stays(clear, monkeypatch):
    def rename(path, target, real=Path.rename):
        if path.name == digest[2:]:
            get_runtime().store.put(b"wanted again")
        return real(path, target)

    digest = get_runtime().store.put(b"wanted again")
    monkeypatch.setattr(Path, "rename", rename)
    garbage_collection.request_collection()
    clear()
    assert holds(b"wanted again")


def test_a_worker_that_slept_through_a_clearing_can_no_longer_write(clear):
    with leases.hold("run:1") as held:
        Lease.objects.update(taken=timezone.now() - 2 * HOUR, expires=timezone.now() - HOUR)
        garbage_collection.request_collection()
        clear()
        assert not held.renew()


def test_nothing_of_another_database_is_freed(clear, person, project):
    get_runtime().store.put(b"theirs")
    garbage_collection.request_collection()
    clear(200 * HOUR)  # it is older than this database
    storage.open_blob_store("databases").write("another", b"")
    garbage_collection.request_collection()
    clear()
    administrator = person("admin", "administrator")
    assert holds(b"theirs")
    assert "Another database" in administrator.pages.get(f"/projects/{project.pk}/system/").text
    administrator("post", "system/clear/", {"adopt": True})
    clear()
    assert not holds(b"theirs")


def test_a_process_with_the_wrong_store_says_so_and_frees_and_backs_up_nothing(clear, tmp_path):
    get_runtime().store.put(b"in the wrong store")
    shutil.rmtree(get_runtime().folder / "databases")
    garbage_collection.request_collection()
    clear()
    assert holds(b"in the wrong store")
    assert "REWARDLAB_STORE" in system.system_state().store.trouble
    with pytest.raises(InputError, match="would lack the snapshots"):
        archive.write(tmp_path / "lab.zip")
