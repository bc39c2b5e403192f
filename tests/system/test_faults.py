"""Real workers on SQLite and the data folder's broker, with faults in the middle of a run."""

import random
import signal
import time

import psutil
import pytest

from tests import team
from tests.installation import Installation, is_gone
from tests.samples import wait_for, write_folder
from tests.services import fill_up, small_disk
from tests.standin import failure, solve, tool_call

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
    wait_for(lambda: scored(installation) == TASKS * GROUP)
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


@pytest.fixture(scope="module")
def site(tmp_path_factory, runtime_on):
    """On small disks: one for the data folder, and one for the store."""
    runtime_on("bubblewrap")
    folder = tmp_path_factory.mktemp("site")
    quick = {"LEASE_SECONDS": "2", "REQUEST_SECONDS": "2", "STORE": str(folder / "store")}
    variables = {f"REWARDLAB_{name}": value for name, value in quick.items()}
    with (
        small_disk(folder / "data", 200),
        small_disk(folder / "store", 50),
        Installation(folder, **variables) as site,
    ):
        site.server = site.migrated().serve()
        site.become_administrator()
        yield site


def worker_of(site):
    return wait_for(
        lambda: [p for p in psutil.Process(site.server.pid).children() if "worker" in p.cmdline()]
    )[0]


def test_a_provider_that_stalls_refuses_breaks_and_talks_nonsense(site, standin):
    def stall(request):
        time.sleep(3)
        return solve(request)

    faults = {
        1: lambda _: failure(429, "Slow down.", retry_after="0.01"),
        2: lambda _: failure(500, "It broke."),
        3: lambda _: (200, b"<html>\xff\x00"),
        4: lambda _: (200, {"choices": [{"message": 7}]}),
        5: stall,
    }
    met, chance = set(), random.Random(0)

    def respond(request):
        """The first five tasks always fail, and each other fails once."""
        task = int(request.prompt.split()[2])
        if task in met and task not in faults:
            return solve(request)
        met.add(task)
        return (faults.get(task) or chance.choice([*faults.values()]))(request)

    standin.respond = respond
    run = team.launch(site, team.connect(site, standin), 60)
    summary = team.ended(site, run)
    assert (summary["scored"], summary["mean_reward"]) == (55, pytest.approx(1.1))
    causes = ("429: Slow down.", "500: It broke.", "<html>", '"message":7', "no reply in 2 s")
    reasons = site.sql(f"SELECT reason FROM runs_rollout WHERE run_id = {run} ORDER BY id LIMIT 5")
    assert [cause in reason for cause, (reason,) in zip(causes, reasons, strict=True)] == [True] * 5


def test_a_full_store_ends_the_run_with_its_cause_and_a_retry_finishes_it(site, standin):
    def respond(request):
        if request.body["messages"][1:]:
            return solve(request)
        return tool_call("bash", f'{{"command": "echo {request.number} >own"}}')

    standin.respond, connection = respond, team.connect(site, standin)
    team.ended(site, team.launch(site, connection, 1, harness={"tools": ["bash"]}))
    ballast = fill_up(site.folder / "store")
    run = team.launch(site, connection, 30, harness={"tools": ["bash"]}, concurrency=2)
    summary, cause = team.ended(site, run), "The snapshot store cannot be used: No space left"
    assert (summary["state"], summary["scored"]) == ("failed", 0)
    assert [reason.startswith(cause) for reason in summary["unscored_reasons"]] == [True]
    assert len(standin.requests) < 10
    ballast.unlink()
    site.api(f"runs/{run}/retry/", {})
    assert team.ended(site, run)["scored"] == 30
    assert [each for each in worker_of(site).children(True) if "bwrap" in each.name()] == []


def test_a_run_outlasts_a_full_disk_under_the_database(site, standin):
    standin.hold_after(20, lambda request: solve(request, "So. " * 20_000 + "\n"))
    run = team.launch(site, team.connect(site, standin), 100)
    wait_for(lambda: team.scored(site, run) == 20)
    ballast = fill_up(site.data)
    standin.gate.set()
    wait_for(lambda: "disk is full" in site.log.read_text())
    ballast.unlink()
    summary = team.ended(site, run)
    assert (summary["scored"], summary["successes"], len(standin.requests)) == (100, 100, 100)


def test_a_rollout_that_kills_its_worker_every_time_is_given_up_on_and_no_other(site, standin):
    def respond(request):
        if " 3 plus" in request.prompt:
            killed.append(worker := worker_of(site))
            worker.kill()
        return solve(request)

    standin.respond, killed = respond, []
    summary = team.ended(site, team.launch(site, team.connect(site, standin), 8))
    assert (summary["scored"], summary["unscored_reasons"]) == (7, {"Its worker died 5 times.": 1})
    assert len(killed) == 5
