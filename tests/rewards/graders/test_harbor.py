import shutil

import pytest

from environments.common.errors import InputError
from environments.policies.reference import ReferencePolicy
from environments.sandboxes.backends.build_context import needs_buildkit
from environments.trajectory import Step
from rewards.folder import EnvironmentFolder
from rewards.measurement import Status
from tests.agents import DEBIAN, bash, measure, outputs, play
from tests.harbor_tasks import write_files

CHECK = """#!/bin/bash
if [ "$(cat /app/out /usr/local/made)" = donemade ]; then ok=1; else ok=0; fi
echo "{\\"right\\": $ok, \\"style\\": $STYLE}" >/logs/verifier/reward.json
"""
PRIVILEGED = "services: {main: {privileged: true}}"
SETTINGS = (
    '[verifier.env]\nSTYLE = "${STYLE:-0.5}"\n[environment]\nallow_internet = false\nmemory = "1G"'
)


def write_task(folder, settings=SETTINGS, **others):
    files = {
        "task.toml": settings,
        "instruction.md": "Write done to out.",
        "environment/Dockerfile": f"FROM {DEBIAN}\nWORKDIR /app\n",
        "solution/solve.sh": "#!/bin/bash\necho -n done >out; echo -n made >/usr/local/made\n",
        "tests/test.sh": CHECK,
        **others,
    }
    return write_files(folder, files)


@pytest.fixture
def task(tmp_path):
    [found] = EnvironmentFolder.open(write_task(tmp_path / "hello")).tasks()
    return found


def test_tests_run_in_the_agent_s_container_and_give_several_values(runtime_on, task):
    runtime = runtime_on("docker")
    assert (task.id, task.sandbox["memory_mb"], task.sandbox["network"]) == ("hello", 1024, False)
    solved = play(runtime, [], task, policy=ReferencePolicy()).steps
    assert solved[-1].verdict["values"] == {"right": 1, "style": 0.5}
    found = [
        measure(runtime, {"type": "verifier", "name": n}, [Step()], task)
        for n in ("", "right", "x")
    ]
    assert [each.value for each in found] == [None, 0, None]


def test_the_agent_sees_no_tests_and_can_leave_no_reward(runtime_on, task):
    plant = "mkdir -p /logs/verifier; echo '{\"right\": 1}' >/logs/verifier/reward.json"
    steps = [bash("ls /tests /solution"), bash(f"(while :; do {plant}; done) >/dev/null 2>&1 &")]
    played = play(runtime_on("docker"), steps, task)
    assert played.steps[0].results[0].content.count("No such file") == 2
    assert played.steps[-1].verdict["values"]["right"] == 0


@pytest.mark.parametrize("written", ["", "echo >", "echo nan >"])
def test_a_missing_or_unreadable_reward_is_an_error(runtime_on, tmp_path, written):
    script = f"{written}/logs/verifier/reward.txt" if written else "true"
    [task] = EnvironmentFolder.open(write_task(tmp_path, **{"tests/test.sh": script})).tasks()
    found = measure(runtime_on("docker"), {"type": "verifier"}, [Step()], task)
    assert (found.status, "gave no reward" in found.explanation) == (Status.ERROR, True)


def test_harbor_s_own_settings_and_what_is_not_supported(public_data, tmp_path):
    for path in (public_data / "tasks" / "harbor-task-toml").iterdir():
        write_task(tmp_path / "set" / path.name.partition(".")[0], path.read_text())
    write_task(tmp_path / "set/deep/compose", **{"environment/docker-compose.yaml": PRIVILEGED})
    for step in ("scaffold", "implement", "document"):
        write_files(tmp_path / "set/multi-step/steps" / step, {"instruction.md": step})
    write_task(tmp_path / "set/key", '[verifier.env]\nKEY = "${API_KEY}"')
    write_task(tmp_path / "set/torn", "[agent")
    archive = shutil.make_archive(tmp_path / "upload", "zip", tmp_path, "set")
    folder = EnvironmentFolder.unzip(tmp_path / archive, tmp_path / "unpacked")
    reasons = {task.id: task.set_aside[:31] for task in folder.tasks()}
    assert (folder.manifest.name, folder.count()) == ("set", 7)
    assert reasons == {
        "compose": "Not supported: “privileged” for",
        "key": "Not supported: the host's varia",
        "mcp-tools": "",
        "multi-reward": "",
        "multi-step": "",
        "simple-task": "",
        "torn": "It cannot be read: task.toml: E",
    }


def test_a_task_is_read_as_harbor_reads_it(tmp_path):
    instruction = "<!-- a CANARY, 1 -->\n# canary 2\n\n# Task\nMind the canary."
    prebuilt = tmp_path / "a"
    write_task(prebuilt, '[environment]\ndocker_image = "x"', **{"environment/data/in": "1"})
    (prebuilt / "environment/Dockerfile").unlink()
    (prebuilt / "instruction.md").write_text(instruction)
    write_task(tmp_path / "b", **{"environment/Dockerfile": "FROM x\nRUN cat <<'EOF' >a\n1\nEOF"})
    first, second = EnvironmentFolder.open(tmp_path).tasks()
    assert (first.prompt, first.files) == ("# Task\nMind the canary.", {"data/in": "1"})
    assert "BuildKit" in second.set_aside


@pytest.mark.parametrize(
    ("line", "needs"),
    [
        ("RUN <<EOF", True),
        ("run a && \\\n  python3 - <<-'END'", True),
        ('COPY <<"EOF" /a', True),
        ("RUN --mount=type=cache,target=/a true", True),
        ('RUN echo "cout <<a" && echo $((1 << 2)) && cat <<<word', False),
        ("# RUN <<EOF", False),
    ],
)
def test_what_needs_buildkit(line, needs):
    assert needs_buildkit(f"FROM x\n{line}\n") == needs


def test_the_entrypoint_runs_servers_stay_up_and_ignored_files_stay_out(runtime_on, tmp_path):
    ask = "python3 -c \"import urllib.request as u; u.urlopen('http://localhost:8000/kept')\""
    files = {
        "environment/Dockerfile": f'FROM {DEBIAN}\nWORKDIR /app\nCOPY . .\nENTRYPOINT ["sh", "go"]',
        "environment/go": 'sleep 0.3; touch /tmp/started; exec "$@"',
        "environment/.dockerignore": "# Not these:\n**/answers\n*.txt\n!kept.txt\n",
        **dict.fromkeys(["environment/a/b/answers/c", "environment/no.txt"], "secret"),
        **dict.fromkeys(["environment/kept.txt", "environment/kept"], ""),
        "tests/test.sh": f"if {ask}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt",
    }
    [task] = EnvironmentFolder.open(write_task(tmp_path, **files)).tasks()
    serve = f"python3 -m http.server >/dev/null 2>&1 & until {ask} 2>/dev/null; do sleep 0.1; done"
    played = play(
        runtime_on("docker"), [bash("ls /tmp/started *.txt; grep -r secret ."), bash(serve)], task
    )
    assert outputs(played)[0] == "/tmp/started\nkept.txt\n[Exit status 1.]"
    assert played.steps[-1].verdict["values"] == {"reward": 1}
    plant = bash("(while :; do echo 1 >/logs/verifier/reward.txt; done) >/dev/null 2>&1 &")
    assert play(runtime_on("docker"), [plant], task).steps[-1].verdict["values"] == {"reward": 0}


def test_processes_are_stopped_where_the_solution_passes_without_them(runtime_on, tmp_path):
    [task] = EnvironmentFolder.open(
        write_task(tmp_path, **{"tests/test.sh": f"{CHECK}echo localhost; sleep 0.3"})
    ).tasks()
    plant = "[ -e /tests/test.sh ] && echo '{\"right\": 1}' >/logs/verifier/reward.json"
    steps = [bash(f"(while sleep 0.02; do {plant}; done) >/dev/null 2>&1 &")]
    assert play(runtime_on("docker"), steps, task).steps[-1].verdict["values"]["right"] == 0


def test_the_older_format_is_named(tmp_path):
    (tmp_path / "task.yaml").touch()
    with pytest.raises(InputError, match="Terminal-Bench 1"):
        EnvironmentFolder.open(tmp_path)


def test_an_agent_that_breaks_the_tests_has_failed(runtime_on, tmp_path):
    script = "echo 0 | tee /logs/verifier/reward.txt"
    [task] = EnvironmentFolder.open(write_task(tmp_path, **{"tests/test.sh": script})).tasks()
    found = measure(runtime_on("docker"), {"type": "verifier"}, [bash("rm /usr/bin/tee")], task)
    assert found.status == Status.FAILED


def test_a_link_out_of_the_folder_is_not_followed(tmp_path):
    (tmp_path / "secret").write_text("of the host")
    (instruction := write_task(tmp_path / "task") / "instruction.md").unlink()
    instruction.symlink_to(tmp_path / "secret")
    [task] = EnvironmentFolder.open(tmp_path / "task").tasks()
    assert (task.prompt, "leads out" in task.set_aside) == ("(Not imported.)", True)
