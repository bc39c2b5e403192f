"""What becomes of each kind of job when it breaks, or when its worker keeps dying."""

import uuid
from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone

from webapp import jobs
from webapp.catalog.models import Upload
from webapp.runs.launch import control
from webapp.runs.models import Run
from webapp.work import job_runner, leases
from webapp.work.models import Lease, WorkerCall


def crash(work, times):
    """Leave the lease as that many workers in a row would, who died holding it."""
    for _ in range(times):
        with leases.hold(work):
            Lease.objects.filter(work=work).update(
                token=uuid.uuid4(), expires=timezone.now() - timedelta(seconds=1)
            )


def test_a_run_that_kills_its_worker_outside_any_rollout_fails_and_can_be_retried(
    environment, launch, work
):
    run = launch(environment, "reference")
    crash(run.work, 3)
    leases.fence_expired()
    crash(run.work, 3)
    assert (work(run).state, run.reason) == ("failed", "Its worker died 6 times.")
    control.retry(run)
    assert (work(run).state, run.scored) == ("finished", 3)


def test_crashes_that_count_against_rollouts_do_not_count_against_their_run(
    environment, launch, monkeypatch
):
    run, seen = launch(environment, "reference"), []
    run.rollouts.filter(group=1).update(state="running")
    crash(run.work, 5)
    hooks = jobs.driver.RunHooks(before=lambda _: seen.append(Lease.objects.get().crashes))
    monkeypatch.setitem(jobs.RUN_HOOKS, run.kind, hooks)
    jobs.do(run.work)
    assert seen == [0]


def test_a_request_that_waits_is_told_of_the_crashes(work):
    call = WorkerCall.objects.create(kind="score", order={})
    crash(call.work, job_runner.MAX_CRASHES)
    assert work(call).answer == {"error": "Its worker died 6 times."}


def test_an_import_gets_three_tries(project, work):
    upload = project.uploads.create(purpose=Upload.Purpose.TASKS, state=Upload.State.QUEUED)
    crash(upload.work, 3)
    assert (work(upload).state, upload.message) == ("failed", "Its worker died 3 times.")


def test_removing_deleted_data_pauses_and_then_goes_on(environment, launch, work):
    run = launch(environment, "reference")
    control.delete(run)
    crash(run.work, job_runner.MAX_CRASHES)
    work()
    jobs.do(run.work)  # as a stray message would
    assert Run.with_deleted.exists()
    assert run.work not in jobs.unclaimed_work()
    Lease.objects.update(paused_until=timezone.now() - timedelta(seconds=1))
    work()
    assert not Run.with_deleted.exists()


@pytest.mark.parametrize("kind", ["run", "help"])
def test_a_fault_of_ours_ends_a_run_and_names_no_detail(environment, launch, monkeypatch, kind):
    run = launch(environment, "reference")
    monkeypatch.setitem(jobs.JOBS, kind, replace(jobs.JOBS[kind], do=lambda *_: {}["secret"]))
    jobs.do(f"{kind}:{run.pk}")
    run.refresh_from_db()
    assert (run.state, run.reason) == ("failed", "That is a fault in Rewardlab (KeyError).")
