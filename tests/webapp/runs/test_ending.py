import threading
import time
from concurrent.futures import ThreadPoolExecutor

from django.db import connection

from webapp.runs.execution.run_store import end_run
from webapp.runs.launch import control
from webapp.work import leases


def test_a_cancel_that_meets_a_worker_s_end_does_not_deadlock(environment, launch, monkeypatch):
    run, is_ending = launch(environment), threading.Event()

    def slowly(work, revoke=leases.revoke):
        if not is_ending.is_set():
            is_ending.set()
            time.sleep(0.3)
        revoke(work)

    def cancel():
        is_ending.wait(30)
        control.cancel(run)
        connection.close()

    monkeypatch.setattr(leases, "revoke", slowly)
    with (
        leases.hold(leases.helper_of(run.work)),
        leases.hold(run.work) as held,
        ThreadPoolExecutor() as pool,
    ):
        cancelled = pool.submit(cancel)
        end_run(run, held, "failed", "The key was refused.")
        cancelled.result()
    assert (run.state, run.unscored) == ("failed", 3)
