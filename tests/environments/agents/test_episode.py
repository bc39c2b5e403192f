"""An agent with its own loop, in a real sandbox with no network."""

import pytest

from environments.agents.spec import AgentSpec
from environments.common.errors import ErrorKind
from environments.policies.base import PolicyUnusable
from environments.sandboxes.spec import SandboxSpec
from environments.storage.snapshots import diff_trees
from environments.trajectory import Stop
from rewards.spec import Reward
from tests.agents import BUSYBOX, DEBIAN, REAL_KEY, SHELL_AGENT, play_agent, task_with
from tests.standin import failure, turn


def agent(command="python3 agent.py", **settings):
    return AgentSpec(name="own", command=command, include={"agent.py": SHELL_AGENT}, **settings)


def script(standin, *commands):
    """The model runs each command, and then says that it is done."""

    def respond(request):
        done = sum(message["role"] == "tool" for message in request.body["messages"])
        if done == len(commands):
            return turn(request, "Done.")
        return turn(request, "", ("shell", {"command": commands[done]}))

    standin.respond = respond


def changes(runtime, trajectory):
    trees = ((runtime.store.tree(s.before), runtime.store.tree(s.after)) for s in trajectory.steps)
    return [sorted(diff_trees(*pair)) for pair in trees]


def outputs(trajectory):
    return [result and result.content for _, _, result in trajectory.calls()]


def test_it_reaches_the_model_and_nothing_else_and_each_step_has_its_diff(each_runtime, standin):
    reach = f"import socket; socket.create_connection(('127.0.0.1', {standin.server_port}))"
    look = "env; cat /proc/[0-9]*/environ; cat check.sh"
    script(standin, "echo 1 >a", look, f'python3 -c "{reach}"', "echo 2 >b; rm old")
    task = task_with(files={"old": "0"}, hidden_files={"check.sh": "env; test -f a -a -f b"})
    grader = {"type": "command", "run": "sh check.sh && test ! -e /run/rewardlab/agent"}
    reward = Reward(parts=[{"name": "made", "grader": grader}])
    result = play_agent(each_runtime, standin, agent(), task, reward, system="Take care.")
    played = result.trajectory
    assert (played.stop, played.reply, played.error) == (Stop.FINISHED, "Done.", "")
    assert changes(each_runtime, played) == [["a"], [], [], ["b", "old"], []]
    _, seen, refused, _ = outputs(played)
    assert "OPENAI_API_KEY=sk-rollout-" in seen
    assert "REWARDLAB_MODEL=acme/tiny" in seen
    assert REAL_KEY not in seen
    assert "check.sh: No such file" in seen
    assert "Connection refused" in refused
    assert standin.requests[0].prompt == "Take care.\n\nDo it."
    assert [each.value for each in result.examined.values()] == [1]
    assert played.steps[-1].agent_output == "Done.\n"


def test_an_image_without_python_reaches_the_gateway_too(runtime_on, standin):
    standin.respond = lambda request: turn(request, "Hello.")
    body = '{"messages": [{"role": "user", "content": "Hi."}]}'
    command = f"""wget -qO reply.json --header "x-api-key: $OPENAI_API_KEY" --post-data '{body}' \\
        "$OPENAI_BASE_URL/chat/completions" && echo 42 >"$REWARDLAB_ANSWER_FILE" """
    runtime = runtime_on("docker")
    played = play_agent(runtime, standin, command, sandbox={"image": BUSYBOX}).trajectory
    assert (played.error, played.steps[0].content, played.reply) == ("", "Hello.", "42")
    assert changes(runtime, played) == [["reply.json"]]


@pytest.mark.parametrize("sandbox", [{}, {"image": DEBIAN}])
def test_what_it_installs_is_its_own_and_not_the_task_s(runtime_on, standin, sandbox):
    runtime = runtime_on("docker" if sandbox else "bubblewrap")
    setup = 'echo "" >"$(python3 -c "import site; print(site.getsitepackages()[0])")/extra.py"'
    installed = agent("python3 -c 'import extra' && python3 ./agent.py", setup=setup)
    script(standin, "python3 -c 'import extra'")
    played = play_agent(runtime, standin, installed, sandbox=sandbox).trajectory
    assert (played.error, played.stop) == ("", Stop.FINISHED)
    assert "No module named 'extra'" in outputs(played)[0]
    assert changes(runtime, played) == [[], []]


def test_its_own_package_runs_as_a_module_and_the_model_s_commands_do_not_find_it(runtime, standin):
    files = {"mine/__init__.py": "", "mine/core.py": SHELL_AGENT}
    files["mine/__main__.py"] = "import sys; from .core import solve; solve(sys.argv[1])"
    script(standin, "python3 -c 'import mine'")
    spec = AgentSpec(name="own", command="python3 -u -m mine Go", include=files)
    played = play_agent(runtime, standin, spec).trajectory
    assert (played.error, standin.requests[0].prompt) == ("", "Go")
    assert "No module named 'mine'" in outputs(played)[0]


def test_a_set_up_that_fails_says_why(runtime, standin):
    result = play_agent(runtime, standin, agent(setup="echo no such thing; exit 4"))
    assert result.trajectory.error.endswith("set-up failed: exit status 4. no such thing")
    assert result.trajectory.error_kind == ErrorKind.TASK_SETUP
    assert b"no such thing" in runtime.store.get(result.log)


@pytest.mark.parametrize(
    ("command", "limits", "cause"),
    [
        ("true", {}, "It ended with exit status 0."),
        ("python3 missing.py", {}, "It ended with exit status 2. It printed: python3: can't open"),
        ("kill -9 $PPID; sleep 99", {}, "It ended with exit status 137."),
        (
            "echo Waiting; sleep 99",
            {"max_seconds": 0.3},
            "time limit of 0.3 s. It printed: Waiting",
        ),
    ],
)
def test_one_that_never_calls_the_model_is_unscored(runtime, standin, command, limits, cause):
    played = play_agent(runtime, standin, command, **limits).trajectory
    assert (played.stop, played.steps) == (Stop.ERROR, [])
    assert played.error.startswith("The agent never called the model.")
    assert cause in played.error.replace("/opt/rewardlab/bin/", "")


def test_a_crash_that_the_model_can_cause_is_graded_as_it_stands(runtime, standin):
    standin.respond = lambda request: turn(request, "", ("shell", {"wrong": "key"}))
    played = play_agent(runtime, standin, agent()).trajectory
    assert played.stop == Stop.CRASHED
    assert "exit status 1" in played.steps[-1].notice
    assert "KeyError: 'command'" in played.steps[-1].notice


def test_one_that_hangs_is_stopped_and_keeps_its_work(each_runtime, standin):
    script(standin, "touch a; sleep 999")
    played = play_agent(each_runtime, standin, agent(idle_seconds=1.5)).trajectory
    assert (played.stop, changes(each_runtime, played)) == (Stop.TIME_LIMIT, [["a"]])
    assert "after 1.5 s without a request" in played.steps[-1].notice


def test_at_the_turn_limit_the_last_call_still_has_its_result(runtime, standin):
    script(standin, "echo 1", "echo 2", "touch too-late")
    played = play_agent(runtime, standin, agent(), max_turns=2).trajectory
    assert (played.stop, outputs(played)) == (Stop.TURN_LIMIT, ["1", "2"])
    assert len(standin.requests) == 2


@pytest.mark.parametrize("status", [400, 503])
def test_a_crash_that_the_server_caused_is_no_zero(runtime, standin, status):
    script(standin, "touch a")
    works = standin.respond
    standin.respond = lambda request: works(request) if request.number == 1 else failure(status)
    played = play_agent(runtime, standin, agent("python3 agent.py || true")).trajectory
    assert (played.stop, len(played.steps)) == (Stop.ERROR, 1)
    assert f"The server answered {status}" in played.error


def test_a_refused_key_concerns_the_whole_run(runtime, standin):
    standin.respond = lambda _: failure(401)
    with pytest.raises(PolicyUnusable, match="The key was refused"):
        play_agent(runtime, standin, agent())


def test_a_change_to_a_read_only_path_is_undone(runtime, standin):
    script(standin, "echo 0 >tests/a", "cat tests/a")
    task, sandbox = task_with(files={"tests/a": "1"}), SandboxSpec(read_only=["tests/"])
    played = play_agent(runtime, standin, agent(), task, sandbox=sandbox).trajectory
    assert (outputs(played)[1], changes(runtime, played)) == ("1", [[], [], []])
    assert "Read-only, so the change was undone: tests/a." in played.steps[-1].notice


def test_sub_agents_in_threads_are_told_from_the_main_one(each_runtime, standin):
    fan_out = """python3 -c "
import sys; sys.path.insert(0, '$REWARDLAB_AGENT_DIR')
from agent import solve
from concurrent.futures import ThreadPoolExecutor
print(list(ThreadPoolExecutor().map(lambda name: solve(name, 'Help.'), 'abc')))" """

    def respond(request):
        if len(request.body["messages"]) > 2:
            return turn(request, f"Done with {request.prompt}")
        command = fan_out if request.prompt == "Do it." else f"touch {request.prompt}"
        return turn(request, "", ("shell", {"command": command}))

    standin.respond = respond
    played = play_agent(each_runtime, standin, agent()).trajectory
    assert (played.reply, len(played.main_steps)) == ("Done with Do it.", 2)
    assert sorted(step.thread for step in played.steps if step.thread) == [1, 1, 2, 2, 3, 3]
    assert sorted(path for paths in changes(each_runtime, played) for path in paths) == [*"abc"]


def test_a_task_with_tests_of_its_own_is_tested_in_the_agent_s_sandbox(runtime_on, standin):
    script(standin, "touch /etc/made")
    test = "mkdir -p /logs/verifier; test -f /etc/made && echo 1 >/logs/verifier/reward.txt"
    task = task_with(verifier={"run": test})
    sandbox = {"image": DEBIAN, "writable_system": True}
    played = play_agent(runtime_on("docker"), standin, agent(), task, sandbox=sandbox).trajectory
    assert (played.error, played.steps[-1].verdict["values"]) == ("", {"reward": 1})


@pytest.mark.parametrize(
    ("ends", "stop"),
    [("", Stop.ERROR), ("|| true", Stop.ERROR), ("|| kill -9 $$", Stop.CRASHED)],
)
def test_one_that_gives_up_waiting_for_the_server_gets_no_zero(runtime, standin, ends, stop):
    script(standin, "touch a")
    works = standin.respond

    def hangs(request):
        if request.number > 1:
            standin.gate.wait(60)
        return works(request)

    standin.respond = hangs
    impatient = SHELL_AGENT.replace("(request))", "(request, timeout=0.5 if messages[2:] else 60))")
    spec = AgentSpec(name="own", command=f"python3 a.py {ends}", include={"a.py": impatient})
    played = play_agent(runtime, standin, spec).trajectory
    standin.gate.set()
    assert (played.stop, "still waiting" in played.error) == (stop, stop == Stop.ERROR)
