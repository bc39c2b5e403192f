"""Environment classes and MCP servers, which keep their state in memory."""

import os
import subprocess
import sys

import pytest

from environments.formats.messages.chat import to_messages
from environments.harness import Harness
from environments.sandboxes import user_code
from environments.sandboxes.settings import SandboxSettings
from environments.tools.mcp import McpServer
from environments.trajectory import Step, Stop
from rewards.grading.pipeline import score
from rewards.spec import Reward
from tests.agents import ACCOUNTS, BANK, call, outputs, play, task_with
from tests.games import BY_ENV, COUNTER, GAME, MCP_SERVER
from tests.samples import wait_for
from tests.services import free_port, is_listening

TASK = task_with(columns={"secret": 7})


def moves(*actions):
    return [Step(action) for action in actions]


def test_a_class_answers_each_reply_until_it_is_done(each_runtime):
    steps = moves("5", "<think>9?</think>8", "1")
    played = play(each_runtime, steps, TASK, seed=1, tools=[], env=GAME)
    assert [message["content"] for message in to_messages(played)] == [
        *("Do it.\n\nGuess my number.", "5", "Higher."),
        *("<think>9?</think>8", "Right, in 2."),
    ]
    assert (played.stop, [step.reward for step in played.steps]) == (Stop.FINISHED, [-0.25, 2])


def test_the_env_grader_sums_and_credits_and_episodes_share_nothing(runtime):
    attempts = [moves("1", "x", "7"), moves("7"), moves("1", "2"), moves("")] * 3
    results = score(Harness(env=GAME), Reward(**BY_ENV), [(TASK, a) for a in attempts], runtime)
    assert [each.reward for each in results] == [1.5, 2, -0.5, -0.25] * 3
    assert results[0].parts[0].measurement.credits == {1: -0.25, 2: -0.25, 3: 2}
    assert results[2].parts[0].measurement.explanation.endswith("and was not done.")


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("crash", "The environment broke: game.py, line 14: ZeroDivisionError: division by zero"),
        ("junk", "The environment broke: step() should return (observation, reward, done)"),
    ],
)
def test_a_crash_leaves_it_unscored(runtime, action, cause):
    played = play(runtime, moves("1", action), TASK, tools=[], env=GAME)
    assert (played.stop, played.error.startswith(cause)) == (Stop.ERROR, True), played.error
    assert ("self.moves / 0" in played.error_trace) == (action == "crash")


def test_a_class_that_hangs_or_lacks_a_method_is_named(runtime):
    source = "class G:\n    def reset(self, task, seed): pass\n"
    with pytest.raises(ValueError, match=r"line 1: G should define step\(self, action\)"):
        Harness(env={"source": source, "class": "G"})
    env = {"source": f"{source}    def step(self, a):\n        while True: pass", "class": "G"}
    played = play(runtime, moves("go"), tools=[], env=env, command_seconds=0.2)
    assert played.error == "The environment gave no answer in 0.2 s, the limit for a call."


NOTES = """
import pathlib, tempfile
FOLDER = pathlib.Path(tempfile.mkdtemp())

class Unknown(ValueError): pass

class Notes:
    def reset(self, task, seed): return "Go."
    def tools(self): return [{"name": "read", "parameters": {"name": {"type": "string"}}}]
    def call(self, name, arguments): raise Unknown(f"no note called {arguments['name']}")
    def step(self, action):
        with (FOLDER / "log").open("a") as log:
            log.write("x")
        return "", {action: len((FOLDER / "log").read_text())}, True
"""


def test_files_do_not_outlive_an_episode_and_a_name_that_was_not_earned_is_0(runtime):
    harness = Harness(env={"source": NOTES, "class": "Notes"})
    reward = Reward(parts=[{"name": "win", "grader": {"type": "env", "key": "win"}}])
    found = [score(harness, reward, [(TASK, moves(a))], runtime)[0] for a in ("win", "win", "loss")]
    assert [each.reward for each in found] == [1, 1, 0]
    assert found[2].parts[0].measurement.explanation.endswith("nothing for “win”, only for “loss”.")


def test_random_gives_each_task_its_own_game(runtime):
    source = NOTES.replace('return "Go."', "import random; return random.random()")
    env = {"source": source, "class": "Notes"}
    one, again, two = (
        play(runtime, moves("win"), task_with(id=id_), tools=[], env=env).prompt for id_ in "112"
    )
    assert one == again != two


def test_a_file_that_never_loads_is_stopped(runtime, monkeypatch):
    monkeypatch.setattr(user_code, "LOAD_SECONDS", 0.2)
    env = {"source": f"while True: pass\n{NOTES}", "class": "Notes"}
    played = play(runtime, moves("win"), tools=[], env=env)
    assert "line 1: TimeoutError: it was still loading after 0.2 s" in played.error


def test_a_long_refusal_goes_to_the_model(runtime):
    steps = [call("read", name="x" * 3000), Step("win")]
    played = play(runtime, steps, tools=[], env={"source": NOTES, "class": "Notes"})
    assert outputs(played)[0].startswith("Error: no note called xxx")
    assert played.stop == Stop.FINISHED


def test_only_variables_that_are_named_for_it_reach_an_mcp_server(monkeypatch):
    monkeypatch.setenv("FOR_MCP", "a")
    monkeypatch.setenv("FOR_SETUP", "b")
    server = McpServer(name="far", url="https://example.org", headers={"K": "$FOR_MCP $FOR_SETUP"})
    allowed = {"mcp_variables": ("FOR_MCP",), "setup_variables": ("FOR_SETUP",)}
    settings = SandboxSettings(mcp_urls=(server.url,), **allowed)
    assert server.connection(settings)["headers"] == {"K": "a $FOR_SETUP"}


def test_a_recording_that_was_answered_otherwise_says_so(runtime):
    steps = [Step("1", user="Higher."), Step("2", user="Lower."), Step("7")]
    played = play(runtime, steps, TASK, tools=[], env=GAME)
    assert [bool(step.notice) for step in played.steps] == [False, True, False]


def test_the_agent_s_shell_cannot_see_the_class(runtime):
    look = call("bash", command="ls; cat /proc/*/cmdline | grep -c serve.py[z]")
    played = play(runtime, [look, Step("7")], TASK, env=GAME)
    assert outputs(played)[0].startswith("0\n")
    assert played.steps[-1].reward == 2


def test_an_ordinary_tool_can_end_the_episode(runtime):
    tools = [{"name": "bank", "source": BANK, "ends_when": "log"}]
    steps = [call("pay", account="a", amount=amount) for amount in (99, 1, 2)]
    played = play(runtime, steps, task_with(state=ACCOUNTS), tools=[], tool_sets=tools)
    assert (outputs(played), played.stop) == (["Error: not enough money", "Done."], Stop.FINISHED)


def test_each_episode_gets_a_new_mcp_server(runtime):
    amounts = [2, -1, "many", 3]
    for _ in range(2):
        played = play(runtime, [call("add", amount=n) for n in amounts], mcp_servers=[MCP_SERVER])
        first, refused, invalid, total = outputs(played)
        assert (first, total) == ("2", "5")
        assert "It only goes up." in refused
        assert invalid.startswith("Error")
    assert played.tools[-1].description == "Add to the total, and give it."
    died = play(runtime, [call("add", amount=666)], mcp_servers=[MCP_SERVER])
    assert died.error.startswith("The MCP server of “add” broke")
    broken = play(runtime, [Step()], mcp_servers=[MCP_SERVER | {"command": "python gone.py"}])
    assert "can't open file" in broken.error


def test_an_mcp_server_at_an_address_must_be_allowed(runtime, monkeypatch):
    port = free_port()
    servers = [{"name": "far", "url": f"http://127.0.0.1:{port}/mcp"}]
    refused = play(runtime, [call("add", amount=4)], mcp_servers=servers)
    assert "REWARDLAB_MCP_URLS" in refused.error
    allowing = runtime.settings.model_copy(update={"mcp_urls": (servers[0]["url"],)})
    monkeypatch.setattr(runtime, "settings", allowing)

    variables = os.environ | {"PORT": str(port)}
    with subprocess.Popen([sys.executable, "-c", COUNTER], env=variables) as server:
        try:
            wait_for(lambda: is_listening(port))
            assert outputs(play(runtime, [call("add", amount=4)], mcp_servers=servers)) == ["4"]
        finally:
            server.kill()
