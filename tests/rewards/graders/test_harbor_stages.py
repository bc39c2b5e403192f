"""Harbor tasks with several steps, Compose services, MCP servers and health checks."""

import asyncio
import os
from pathlib import Path

import pytest

from environments.episodes import stages
from environments.formats import harbor
from environments.formats.tables import TableRow
from environments.formats.task_mapping import TaskMapping, map_tasks
from environments.policies.base import EpisodeSpec
from environments.policies.noop import NoopPolicy
from environments.policies.reference import ReferencePolicy
from environments.sandboxes.backends.docker import RUNTIME
from environments.sandboxes.spec import SandboxSpec
from environments.trajectory import Step, without_verdicts
from rewards.folder import EnvironmentFolder
from rewards.grading.runner import RolloutRunner
from rewards.spec import Reward
from tests.agents import DEBIAN, bash, call, measure, outputs, play, task_with
from tests.harbor_tasks import COUNTER, REWARD, write_files, write_shop

COMPOSE = "environment/docker-compose.yaml"


def read(folder):
    [task] = EnvironmentFolder.open(folder).tasks()
    return task


def write_plain(folder, settings, **others):
    files = {
        "task.toml": f'[environment]\ndocker_image = "{DEBIAN}"\n{settings}',
        "instruction.md": "Do it.",
        "tests/test.sh": f"(cat total || echo 0) >{REWARD}",
        **{f"steps/{name}/instruction.md": f"Do {name}." for name in "abc"},
    }
    return write_files(folder, files | others)


def test_the_tests_compiled_modules_do_not_stay_for_the_next_stage(runtime_on, tmp_path):
    steps = "".join(f'[[steps]]\nname = "{name}"\n' for name in "ab")
    script = f"mkdir __pycache__; echo 42 >__pycache__/expected.pyc; echo 1 >{REWARD}"
    task = read(write_plain(tmp_path, steps, **{"tests/test.sh": script}))
    played = play(runtime_on("docker"), [Step("Done."), bash("ls -A; echo end"), Step("No.")], task)
    assert played.steps[0].stage_verdict["values"] == {"reward": 1}
    assert outputs(played) == ["end\n"]


def test_a_later_stage_s_files_are_not_the_agent_s_changes(runtime_on, tmp_path):
    steps = "".join(f'[[steps]]\nname = "{name}"\n' for name in "ab")
    task = read(write_plain(tmp_path, steps, **{"steps/b/workdir/given": "Keep me."}))
    grader, runtime = {"type": "files", "protected": ["given"]}, runtime_on("docker")
    attempts = [[Step("Done."), bash(command), Step("Done.")] for command in ("true", "rm given")]
    assert [measure(runtime, grader, each, task).value for each in attempts] == [1, 0]


def test_a_fork_has_what_was_written_outside_the_workspace(runtime_on, tmp_path):
    script = {"tests/test.sh": f"(cat /usr/local/made || echo 0) >{REWARD}"}
    runtime, task = runtime_on("docker"), read(write_plain(tmp_path, "", **script))
    played = play(runtime, [bash("echo 1 >/usr/local/made"), Step("Done.")], task)
    fork = EpisodeSpec(task, earlier=played.steps[:1])
    runner = RolloutRunner(runtime, harbor.HARNESS, Reward())
    forked = asyncio.run(runner.play(fork, NoopPolicy())).trajectory
    assert forked.steps[-1].verdict["values"] == {"reward": 1}


def test_stages_are_given_one_at_a_time_and_a_fork_finds_the_service_as_it_was(
    runtime_on, tmp_path
):
    runtime, task = runtime_on("docker"), read(write_shop(tmp_path))
    look = bash("find . /tests /logs -type f 2>/dev/null | sort; cat /shared/opened")
    played = play(runtime, [look, bash("bash ask tea"), Step("Done."), look, Step("No.")], task)
    assert "stage_verdict" not in without_verdicts(played.steps[2].plain())
    first, _, second = outputs(played)
    assert (first, second) == ("./ask\n./notes\nWelcome", "./amount\n./ask\n./notes\nWelcome")
    assert "receipt" not in played.prompt
    assert played.steps[2].user == "Write the amount and the order to receipt."
    assert played.steps[2].stage_verdict["values"] == {"reward": 1}
    assert played.steps[-1].verdict["values"] == {"reward": 0.5}

    fork = EpisodeSpec(task, earlier=played.steps[:4])
    runner = RolloutRunner(runtime, harbor.HARNESS, Reward())
    forked = asyncio.run(runner.play(fork, ReferencePolicy())).trajectory
    assert forked.steps[-1].verdict["values"] == {"reward": 1}

    docker = runtime.backend("docker")
    ours = {"label": f"{RUNTIME}={docker.runtime}"}
    assert not docker.api.volumes(ours)["Volumes"]


def test_stopping_early_or_breaking_a_later_stage_gains_nothing(runtime_on, tmp_path):
    settings = """
        [[steps]]
        name = "a"
        agent.timeout_sec = 0.3
        [[steps]]
        name = "b"
        min_reward = 0.5
        healthcheck = { command = "test ! -e broken", retries = 1 }
        [[steps]]
        name = "c"
    """
    last = {"steps/c/tests/test.sh": f"echo 0 >{REWARD}"}
    task = read(write_plain(tmp_path, settings, **last))

    def played(*steps):
        return play(runtime_on("docker"), steps, task).steps

    def rewarded(text):
        return call("write_file", path="total", content=text)

    assert played(rewarded("0.75"))[-1].verdict["values"] == {"reward": 0.5}
    breaking = call("write_file", path="broken", content="")
    assert played(rewarded("0.75"), breaking)[-1].verdict["values"] == {"reward": 0.25}
    late, gated = played(bash("sleep 600"), Step("Done."), Step("Never said."))
    assert (late.user, gated.user, gated.ends) == ("Do b.", None, True)
    assert [each["stage"] for each in gated.verdict["stages"]] == ["a", "b"]


@pytest.mark.parametrize(
    ("strategy", "second", "expected"),
    [
        ("mean", {"values": {"b": 0.5}}, {"values": {"a": 0.5, "b": 0.25}}),
        ("final", {"values": {"b": 0.5}}, {"values": {"b": 0.5}}),
        ("mean", {"failed": "Late."}, {"values": {"a": 0.5}}),
        ("final", {"failed": "Late."}, {"failed": "Stage “2”: Late."}),
        ("mean", {"error": "Broken."}, {"error": "Stage “2”: Broken."}),
    ],
)
def test_what_stages_earn_together(strategy, second, expected):
    listed = [{"name": "1"}, {"name": "2", "prompt": "Go on."}]
    task = task_with(verifier={"run": "true", "stage_rewards": strategy}, stages=listed)
    verdict = stages.combine(task, [{"stage": "1", "values": {"a": 1}}, {"stage": "2", **second}])
    assert {key: verdict[key] for key in verdict.keys() - {"tests", "stages", "output"}} == expected


def test_a_service_that_does_not_start_leaves_the_rollout_unscored(runtime_on, tmp_path):
    service = f"{{image: {DEBIAN}, command: cat /gone, healthcheck: {{test: exit 1}}}}"
    task = read(write_plain(tmp_path, "", **{COMPOSE: f"services: {{db: {service}}}"}))
    error = play(runtime_on("docker"), [bash("true")], task).error
    assert "“db” exited with status 1. cat: /gone: No such file" in error


@pytest.fixture
def runtime_with_pip(runtime_on, monkeypatch):
    """Its default image trusts the certificates that this machine's pip is told to trust."""
    runtime = runtime_on("docker")
    if certificates := os.environ.get("PIP_CERT"):
        dockerfile = f"FROM {DEBIAN}\nCOPY trusted.pem /\nENV PIP_CERT=/trusted.pem"
        files = {"trusted.pem": Path(certificates).read_text()}
        layer = runtime.backend("docker").base(
            SandboxSpec(dockerfile=dockerfile, build_files=files), print
        )
        settings = runtime.settings.model_copy(update={"sandbox_image": layer.image})
        monkeypatch.setattr(runtime.backend("docker"), "settings", settings)
    return runtime


def test_a_task_s_own_mcp_servers(runtime_with_pip, tmp_path):
    settings = """
        [[environment.mcp_servers]]
        name = "near"
        transport = "stdio"
        command = "python3"
        args = ["/workspace/counter.py"]
        [[environment.mcp_servers]]
        name = "far"
        transport = "streamable-http"
        url = "http://counter:8000/mcp"
    """
    service = f"{{image: {DEBIAN}, command: python3 /c.py 8000, volumes: ['./counter.py:/c.py']}}"
    files = {
        COMPOSE: f"services: {{counter: {service}}}",
        "environment/counter.py": COUNTER,
    }
    task = read(write_plain(tmp_path, settings, **files))
    task = task.model_copy(update={"files": {"counter.py": COUNTER}})
    near, far = call("add", amount=1), call("far_add", amount=5)
    played = play(
        runtime_with_pip, [near, far, far, near, bash("kill $(cat pid)"), near, near], task
    )
    *before, _, broken, again = outputs(played)
    assert (before, again) == (["1", "5", "10", "2"], "1")
    assert broken.startswith("Error: the MCP server failed")
    assert played.steps[0].before != played.steps[0].after
    assert played.steps[-1].verdict["values"] == {"reward": 1}


@pytest.mark.parametrize(
    ("services", "reason"),
    [
        ("a: {image: x, privileged: true}", "“privileged” for the service a"),
        ("a: {image: x, network_mode: host}", "“network_mode: host”"),
        ("a: {image: x, cap_add: [SYS_ADMIN]}", "“cap_add”"),
        ("a: {image: x, volumes: ['/var/run/docker.sock:/s']}", "the host's /var/run/docker.sock"),
        ("a: {image: x, volumes: ['./x/../../tests:/t']}", "the host's ../tests"),
        ("a: {build: ..}", "a build from outside"),
        ("a: {image: x, environment: [KEY]}", "the host's variable KEY"),
        ("a: {image: x, networks: [back]}", "a service that main must not reach (a)"),
        ("a: {image: x, expose: [80]}, b: {image: x, ports: ['1:80']}", "two services on port 80"),
        ("a: {image: x, depends_on: [a]}", "docker-compose.yaml: depends_on goes in a circle"),
        ("\n a: {image: [x]}", "docker-compose.yaml: line 2"),
    ],
)
def test_what_compose_asks_for_in_vain(tmp_path, services, reason):
    task = read(write_plain(tmp_path, "", **{COMPOSE: f"services: {{{services}}}"}))
    assert reason in task.set_aside


def test_a_compose_file_is_read_as_compose_reads_it(tmp_path):
    text = """
    x-shared: &shared {image: "db:${TAG:-1}", restart: always}
    services:
      main: {command: sleep infinity, volumes: ["${HOST_VERIFIER_LOGS_PATH}:/logs/verifier"]}
      seed: {build: {context: ., dockerfile: Seed, target: one}, depends_on: [db]}
      api: {<<: *shared, depends_on: {seed: {condition: service_completed_successfully}}}
      db: {<<: *shared, container_name: store, environment: {A: $$a, B: true, C: $FROM_FILE}}
      tool: {image: x, privileged: true, profiles: [debug]}
    """
    files = {"environment/Seed": "FROM a AS one\nFROM b\n", "environment/.env": "FROM_FILE='c'"}
    task = read(write_plain(tmp_path, "", **{COMPOSE: text}, **files))
    db, seed, api = task.services
    assert (task.set_aside, task.files, api.name, api.restarts) == ("", {}, "api", True)
    assert (db.image, db.aliases) == ("db:1", ["store"])
    assert db.variables == {"A": "$a", "B": "true", "C": "c"}
    assert (seed.dockerfile, seed.runs_once) == ("FROM a AS one\n", True)


def test_exported_tasks_come_back_and_a_dataset_s_columns_stay_columns(tmp_path):
    task, other = read(write_shop(tmp_path)), {"prompt": "Book.", "services": ["hotel"]}
    rows = [TableRow(n, f"line {n}", values) for n, values in enumerate([task.plain(), other], 1)]
    same, booking = map_tasks(TaskMapping(), rows)
    assert (same, booking.columns["services"]) == (task, ["hotel"])
