"""Real Celery workers, killed and paused in the middle of a run."""

import signal

import psutil
import pytest

from tests.installation import is_gone
from tests.samples import wait_for, write_folder

TASKS, GROUP = 100, 4


def scored(installation):
    return sum(
        count
        for (count,) in installation.sql("SELECT scored FROM runs_run WHERE policy LIKE 'openai%'")
    )


@pytest.fixture
def start_run(installation, standin, tmp_path):
    """Gives the waiting command once 150 rollouts are stored and 16 are in flight."""

    def start():
        wait_for(lambda: installation.sql("SELECT 1 FROM work_worker"))
        standin.hold_after(150)
        folder = write_folder(tmp_path / "sums", TASKS)
        model = ("--policy", "openai:tiny", "--base-url", standin.url, "--group-size", GROUP)
        command = installation.start("run", folder, *model)
        wait_for(lambda: scored(installation) == 150 and len(standin.requests) == 166)
        return command

    return start


def assert_each_rollout_is_there_once(installation, standin):
    rows = installation.sql(
        """SELECT task_key, attempt, reward,
                  (SELECT COUNT(*) FROM runs_step WHERE rollout_id = r.id),
                  (SELECT COUNT(*) FROM runs_measurement WHERE rollout_id = r.id)
           FROM runs_rollout r WHERE run_id = (SELECT MAX(id) FROM runs_run) ORDER BY id"""
    )
    assert rows == [
        (str(t), a, 1.1, 1, 3) for t in range(1, TASKS + 1) for a in range(1, GROUP + 1)
    ]
    assert scored(installation) == TASKS * GROUP
    assert len(standin.requests) >= TASKS * GROUP + 16  # those in flight were asked again


def test_kill_9_of_the_worker_then_a_restart(installation, standin, start_run):
    worker = installation.start("worker")
    command = start_run()
    graders = psutil.Process(worker.pid).children(recursive=True)
    worker.send_signal(signal.SIGKILL)
    wait_for(lambda: graders and all(map(is_gone, graders)))
    standin.gate.set()
    installation.start("worker")
    assert command.wait(120) == 0
    assert_each_rollout_is_there_once(installation, standin)
    assert len(standin.requests) == TASKS * GROUP + 16


def test_up_replaces_a_killed_worker(installation, standin, start_run):
    server = installation.serve()
    command = start_run()
    [worker] = [p for p in psutil.Process(server.pid).children() if "worker" in p.cmdline()]
    worker.kill()
    standin.gate.set()
    assert command.wait(120) == 0
    assert_each_rollout_is_there_once(installation, standin)
    family = psutil.Process(server.pid).children(recursive=True)
    server.kill()
    wait_for(lambda: all(map(is_gone, family)))


def test_a_worker_paused_past_its_lease_cannot_write(installation, standin, start_run):
    sleeper = installation.start("worker")
    command = start_run()
    installation.pause_outside_a_transaction(sleeper)
    standin.gate.set()
    installation.start("worker")
    wait_for(lambda: scored(installation) > 150)
    sleeper.send_signal(signal.SIGCONT)
    assert command.wait(120) == 0
    sleeper.terminate()
    assert sleeper.wait(60) == 0
    assert_each_rollout_is_there_once(installation, standin)


def test_ctrl_c_cancels_the_run(installation, start_run):
    installation.start("worker")
    command = start_run()
    command.send_signal(signal.SIGINT)
    assert command.wait(60) == 130
    assert installation.sql("SELECT state, scored, unscored FROM runs_run") == [
        ("cancelled", 150, 250)
    ]
