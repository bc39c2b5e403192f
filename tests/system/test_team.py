"""PostgreSQL, Redis and several workers, as they should work and under faults."""

import signal
import threading
import time
import uuid

import psutil
import psycopg
import pytest
from celery import Celery

from tests import standin as models
from tests.agents import DEBIAN
from tests.installation import is_gone
from tests.samples import REWARD, wait_for
from tests.services import Postgres, Redis
from tests.team import Team, connect, ended, launch, scored

MADE = {"parts": [{"name": "made", "grader": {"type": "command", "run": "test -f made"}}]}
BASH = {"tools": ["bash"]}


@pytest.fixture(scope="module")
def servers():
    with Postgres("fsync=off") as postgres, Redis() as redis:
        yield postgres, redis


@pytest.fixture(scope="module")
def _team(servers, tmp_path_factory, runtime_on):
    runtime_on("bubblewrap")
    quick = {"LEASE_SECONDS": "4", "REQUEST_SECONDS": "100", "SANDBOX_IMAGE": DEBIAN}
    variables = {f"REWARDLAB_{name}": value for name, value in quick.items()}
    addresses = servers[0].new_database(), servers[1].url
    with Team(tmp_path_factory.mktemp("team"), *addresses, **variables) as team:
        yield team.begin()


@pytest.fixture
def team(_team):
    """With two workers. Afterwards they have no sandbox left."""
    _team.have_workers(2)
    yield _team

    def is_sandbox(process):
        return not is_gone(process) and "bwrap" in process.name()

    wait_for(lambda: not any(map(is_sandbox, _team.family())))


@pytest.fixture
def held_run(team, standin):
    """Of 200 sums, with 40 stored and the next requests held back."""
    standin.hold_after(40)
    run = launch(team, connect(team, standin), 200)
    wait_for(lambda: scored(team, run) == 40)
    return run


def assert_all_right(team, run, count=200, reward=1.1):
    summary = ended(team, run)
    assert (summary["state"], summary["scored"]) == ("finished", count)
    assert summary["mean_reward"] == pytest.approx(reward)


class Crowd:
    """Answers slowly, and notes the most requests that were open at once."""

    def __init__(self, seconds, answer=models.solve):
        self.answer = answer
        self.seconds, self.open, self.most, self.lock = seconds, 0, 0, threading.Lock()

    def __call__(self, request):
        with self.lock:
            self.open += 1
            self.most = max(self.most, self.open)
        time.sleep(self.seconds)
        with self.lock:
            self.open -= 1
        return (models.judge if '"seal"' in request.prompt else self.answer)(request)


def holders(team, run):
    return team.sql(f"SELECT COUNT(DISTINCT holder) FROM runs_rollout WHERE run_id = {run}")[0][0]


def test_workers_share_a_run_and_its_concurrency(team, standin):
    standin.respond = crowd = Crowd(0.2)
    run = launch(team, connect(team, standin), 200, concurrency=8)
    assert_all_right(team, run)
    assert (holders(team, run), crowd.most, len(standin.requests)) == (2, 8, 200)


def test_they_rank_whole_groups_and_keep_to_one_budget(team, standin):
    standin.respond, connection = Crowd(0.1, models.wordy), connect(team, standin)
    judge = {"type": "ranking", "model": "wise", "connection": connection["name"]}
    reward = {"parts": [*REWARD["parts"], {"name": "rank", "grader": judge}]}
    run = launch(team, connection, 40, reward, group_size=4, concurrency=8)
    assert (ended(team, run)["scored"], holders(team, run)) == (160, 2)
    asked = [each for each in standin.requests if '"seal"' in each.prompt]
    assert {len(models.judged(each)[1]) for each in asked} == {4}

    run = launch(team, connection, 400, concurrency=8, token_budget=240 * 15)
    summary = ended(team, run)
    assert (summary["state"], holders(team, run)) == ("stopped", 2)
    assert 240 <= summary["scored"] < 300


def test_a_connection_s_limit_holds_over_workers_and_a_small_run_gets_its_share(team, standin):
    standin.respond = crowd = Crowd(0.05)
    connection = connect(team, standin, concurrency=5)
    large = launch(team, connection, 100, concurrency=200, group_size=50)
    wait_for(lambda: holders(team, large) == 2 and scored(team, large))
    small = launch(team, connection, 20)
    wait_for(lambda: scored(team, small) == 20)
    running = team.api(f"runs/{large}/")
    assert (running["state"], crowd.most) == ("running", 5)
    assert [each["limit"] for each in team.api("system/")["limits"]] == [5]
    team.api(f"runs/{large}/cancel/", {})
    assert ended(team, large)["state"] == "cancelled"


def test_judges_keep_to_the_run_s_concurrency_over_workers(team, standin):
    crowd, connection = Crowd(0.2), connect(team, standin)
    standin.respond = lambda r: (crowd if '"seal"' in r.prompt else models.solve)(r)
    judge = {"type": "rubric", "model": "wise", "connection": connection["name"]}
    reward = {"parts": [{"name": "good", "grader": judge | {"criteria": ["It answers"]}}]}
    run = launch(team, connection, 200, reward, concurrency=8)
    assert (ended(team, run)["scored"], holders(team, run), crowd.most) == (200, 2, 8)


def test_a_worker_that_is_set_up_wrongly_says_so_and_leaves_the_work_to_others(team, standin):
    connection = connect(team, standin, key="sk-secret")
    wrong = {"DATA": team.folder / "stray", "STORE": team.folder / "other", "SECRET_KEY": "x" * 50}
    stray = team.start("worker", **{f"REWARDLAB_{k}": str(v) for k, v in wrong.items()})
    [shown] = wait_for(lambda: [w for w in team.api("system/")["workers"] if w["stands_back"]])
    assert "REWARDLAB_STORE" in shown["store_trouble"]
    assert connection["name"] in shown["key_trouble"]
    standin.respond = Crowd(0.2)
    assert_all_right(team, launch(team, connection, 200))
    stray.terminate()
    assert stray.wait(60) == 0


def act(command):
    """A model that runs one command, and then says that it is done."""

    def respond(request):
        if request.body["messages"][-1]["role"] == "tool":
            return models.reply("Done.")
        return models.tool_call("bash", f'{{"command": "{command}"}}')

    return respond


def sleepers(team, seconds):
    found = []
    for process in team.family():
        try:
            found += [process] * (process.cmdline() == ["sleep", seconds])
        except psutil.Error:
            continue
    return found


def test_a_run_that_fills_every_sandbox_holds_up_no_player_and_no_trial(team, standin):
    standin.respond = act("sleep 921")
    large = launch(team, connect(team, standin), 100, MADE, BASH, concurrency=100)
    places = sum(each["sandbox_places"] for each in team.api("system/")["workers"])
    wait_for(lambda: len(sleepers(team, "921")) == min(100, places))
    environment = team.api(f"runs/{large}/")["environment"]
    attempts = {"attempts": [{"task": 1, "files": {"made": ""}}]}
    assert team.api(f"environments/{environment}/score/", attempts)["results"][0]["reward"] == 1
    play = team.api("runs/", {"environment": environment, "policy": "person", "limit": 1})["id"]
    [rollout] = team.api(f"runs/{play}/rollouts/")["results"]
    move = {"step": 1, "tool": "bash", "arguments": {"command": "touch made"}}
    team.api(f"rollouts/{rollout['id']}/act/", move)
    wait_for(lambda: team.api(f"rollouts/{rollout['id']}/")["steps"])
    team.api(f"rollouts/{rollout['id']}/act/", {"step": 2, "say": "Done."})
    wait_for(lambda: scored(team, play) == 1)
    assert scored(team, large) == 0
    team.api(f"runs/{large}/cancel/", {})
    assert ended(team, large)["unscored"] == 100


@pytest.mark.parametrize("role", ["run", "help"])
def test_kill_9_of_the_leader_or_a_helper(team, standin, role):
    def respond(request):
        if request.body["messages"][1:]:
            standin.gate.wait(120 if is_shared.is_set() else 0.5)
        return act("touch made; setsid sleep 922 &")(request)

    standin.respond, is_shared = respond, threading.Event()
    run = launch(team, connect(team, standin), 48, MADE, BASH, concurrency=8)
    wait_for(
        lambda: (
            len(team.sql("SELECT DISTINCT holder FROM runs_rollout WHERE state = 'running'")) == 2
        )
    )
    is_shared.set()
    victim = team.holder_of(f"{role}:{run}")
    wait_for(lambda: len(sleepers(team, "922")) == 8)
    family = psutil.Process(victim.pid).children(recursive=True)
    assert set(family) & set(sleepers(team, "922"))
    victim.kill()
    victim.wait()
    wait_for(lambda: all(map(is_gone, family)))
    standin.gate.set()
    assert_all_right(team, run, 48, 1)


def test_a_worker_frozen_inside_a_transaction_blocks_nobody_and_writes_nothing(team, standin):
    """Its steps are more than a socket holds, so it may be frozen while it is sending them."""
    standin.hold_after(0, lambda request: models.solve(request, "So" * 500_000 + "\n"))
    run = launch(team, connect(team, standin), 4, concurrency=4)
    wait_for(lambda: len(standin.requests) == 4)
    sleeper = team.holder_of(f"run:{run}")
    with psycopg.connect(team.variables["DATABASE_URL"]) as database:
        database.execute("LOCK TABLE runs_step IN SHARE MODE")
        standin.gate.set()
        wait_for(lambda: team.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'relation'"))
        sleeper.send_signal(signal.SIGSTOP)
        wait_for(lambda: psutil.Process(sleeper.pid).status() == psutil.STATUS_STOPPED)
    try:
        wait_for(lambda: scored(team, run) == 4)
    finally:
        sleeper.send_signal(signal.SIGCONT)
    wait_for(lambda: team.doing().get(sleeper) == [])
    assert_all_right(team, run, 4, 1)


def test_redis_is_restarted_empty(team, standin, servers, held_run):
    redis = servers[1]
    redis.stop()
    try:
        standin.gate.set()
        meanwhile = launch(team, connect(team, standin), 5)
        assert team.api("system/")["broker_trouble"]
        assert_all_right(team, held_run)
        assert_all_right(team, meanwhile, 5)
        team.workers[0].terminate()  # a worker can also be restarted meanwhile
        assert team.workers[0].wait(60) == 0
        team.have_workers(2)
    finally:
        redis.start()
    assert len(standin.requests) == 205
    wait_for(lambda: [c["cmd"] for c in redis.client.client_list()].count("brpop") == 2)
    assert not team.api("system/")["broker_trouble"]


def test_postgresql_is_restarted(team, standin, servers, held_run):
    servers[0].stop()
    try:
        standin.gate.set()
        wait_for(lambda: "waits until the database" in team.log.read_text())
        status, answer = team.fetch(
            "/api/v1/runs/", None, {"Authorization": f"Bearer {team.token}"}
        )
        assert (status, b'{"detail": "The database' in answer) == (503, True)
    finally:
        servers[0].start()
    assert_all_right(team, held_run)
    assert [worker.poll() for worker in team.workers] == [None, None]


def test_messages_are_repeated(team, standin, servers, held_run):
    app = Celery(broker=servers[1].url, set_as_current=False)
    for work in [f"run:{held_run}", f"help:{held_run}", "run:999999", "gone:1"] * 50:
        app.send_task("rewardlab.work", [work], queue="rewardlab")
    wait_for(lambda: not servers[1].client.llen("rewardlab"))
    standin.gate.set()
    assert_all_right(team, held_run)
    assert len(standin.requests) == 200


def test_a_sandbox_is_killed_from_outside(team, standin):
    def kill(seconds):
        [sleeper] = wait_for(lambda: sleepers(team, seconds))
        outermost = [each for each in sleeper.parents() if "bwrap" in each.name()][-1]
        outermost.kill()

    standin.respond, connection = act("touch made; sleep 923"), connect(team, standin)
    run = launch(team, connection, 1, MADE, BASH)
    kill("923")
    assert ended(team, run)["scored"] == 1
    assert "The sandbox broke" in standin.requests[-1].body["messages"][-1]["content"]

    standin.respond = act("touch made")
    slow = {"parts": [{"name": "slow", "grader": {"type": "command", "run": "sleep 2.924"}}]}
    run = launch(team, connection, 1, slow, BASH)
    kill("2.924")
    assert_all_right(team, run, 1, 1)  # the grader began again


@pytest.mark.parametrize("phase", ["queue", "set-up", "model", "tool", "grader", "judge"])
def test_cancel_in_each_phase_and_then_retry(team, standin, phase):
    """Until the stand-in's gate opens, the rollouts are stuck in that phase."""
    connection, stuck = connect(team, standin), "sleep 925"
    judge = {"type": "rubric", "model": "wise", "connection": connection["name"]}
    judge["criteria"] = ["It says Done"]
    check = {"type": "command", "run": stuck if phase == "grader" else "true"}
    reward = {"parts": [{"name": "ran", "grader": check}, {"name": "good", "grader": judge}]}
    harness = {
        **BASH,
        "sandbox": {"setup": f"{stuck} # {uuid.uuid4()}"} if phase == "set-up" else {},
    }

    def respond(request):
        is_judge = '"seal"' in request.prompt
        if phase == ("judge" if is_judge else "model"):
            waiting.append(request)
            standin.gate.wait(120)
        is_stuck = phase == "tool" and not standin.gate.is_set()
        return (models.judge if is_judge else act(stuck if is_stuck else "true"))(request)

    standin.respond, waiting = respond, []
    for worker in team.workers * (phase == "queue"):
        worker.send_signal(signal.SIGSTOP)
    run = launch(team, connection, 3, reward, harness)
    wait_for(lambda: phase == "queue" or waiting or sleepers(team, "925"))
    team.api(f"runs/{run}/cancel/", {})
    for worker in team.workers:
        worker.send_signal(signal.SIGCONT)
    assert ended(team, run)["unscored_reasons"] == {"The run was cancelled.": 3}
    wait_for(lambda: not sleepers(team, "925"))
    standin.gate.set()
    if phase not in ("set-up", "grader"):  # those would be stuck again
        team.api(f"runs/{run}/retry/", {})
        assert_all_right(team, run, 3, 2)


def test_the_log_holds_no_fault_of_ours(team):
    faults = [each for each in team.log.read_text().split("\n20") if "Traceback" in each]
    assert [each for each in faults if " celery." not in each.partition("\n")[0]] == []
