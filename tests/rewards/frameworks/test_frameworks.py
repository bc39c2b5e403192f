"""Our rewards beside the package's own, on the same scripted attempts.

The package's side is written apart from the adapters, and runs in a sandbox too. With
REWARDLAB_TEST_WHOLE=1 every reasoning-gym set runs, with more games, verifiers and OpenEnv.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from environments.code import Code
from environments.common.errors import InputError
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.user_code import UserCode
from environments.trajectory import Step
from rewards.frameworks import wrap, wrappers
from rewards.frameworks.base import FrameworkSource
from rewards.grading.pipeline import score
from tests.agents import call
from tests.samples import WHOLE, wait_for
from tests.services import free_port, is_listening

HERE = Path(__file__).parent
SEED = 5

REASONING_GYM = """
import reasoning_gym
from reasoning_gym.factory import DATASETS
from reasoning_gym.utils import extract_answer

def names():
    return sorted(set(DATASETS) - {"composite"})

def own(name, seed, replies):
    dataset = reasoning_gym.create_dataset(name, size=len(replies), seed=seed)
    def scored(reply, entry):
        try:
            return dataset.score_answer(extract_answer(reply), entry)
        except Exception:
            return 0
    return [[scored(reply, entry) for reply in each] for entry, each in zip(dataset, replies)]
"""
TEXTARENA = """
import textarena

def own(name, seed, moves):
    game = textarena.make(name)
    game.reset(num_players=1, seed=seed)
    for move in moves:
        game.get_observation()
        if game.step(move)[0]:
            return game.close()[0][0]
"""
VERIFIERS = """
import json, os, sys
os.environ.update(HOME="/tmp", KEY="none", PYTHONPATH=os.getcwd())
from aiohttp import web
from verifiers.v1.clients import ModelContext
from verifiers.v1.configs.client import EvalClientConfig
from verifiers.v1.runtimes.subprocess import SubprocessRuntime
from verifiers.v1.utils.loaders import load_environment, resolve_env_config

async def offline(self, script, *_, **__):
    open("/tmp/program.py", "w").write(script)
    return [sys.executable, "/tmp/program.py"]

SubprocessRuntime.prepare_uv_script = offline

async def own(name, turns):
    async def model(request):
        delta = {"role": "assistant", **turns.pop(0)}
        choice = {"index": 0, "delta": delta, "finish_reason": "stop"}
        chunk = {"id": "1", "created": 0, "model": "m", "object": "chat.completion.chunk"}
        text = f"data: {json.dumps({**chunk, 'choices': [choice]})}\\n\\ndata: [DONE]\\n\\n"
        return web.Response(text=text, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/chat/completions", model)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 8123).start()
    agent = {"harness": {"id": "null"}, "runtime": {"type": "subprocess"}}
    env = load_environment(resolve_env_config({"taskset": {"id": name}, "agent": agent}))
    client = EvalClientConfig(base_url="http://127.0.0.1:8123", api_key_var="KEY")
    async with env.serving():
        episode = await env.run_episode(next(iter(env.taskset)), ModelContext("m", client))
    assert episode.ok, episode
    return episode.traces[0].reward
"""
OPENENV = """
import sys, time
from openenv.core.generic_client import GenericEnvClient
for moves in {attempts}:
    time.sleep(0.5)
    with GenericEnvClient("{url}").sync() as client:
        client.reset(seed={seed})
        print(sum(client.step({{"by": by}}).reward for by in moves))
"""


def theirs(runtime, code, function="own", **arguments):
    with SandboxSession(runtime) as session:
        return UserCode(session, code, "own.py").call(function, arguments, 600)[0]


def wrapped(runtime, source, count=1, seed=SEED):
    asked = FrameworkSource(source=source, count=count, seed=seed)
    manifest, tasks = wrap(asked, runtime, may_read_paths=True)

    def ours(attempts):
        results = score(manifest.harness, manifest.reward, attempts, runtime)
        assert [each.unscored_reason for each in results if each.reward is None] == []
        return [each.reward for each in results]

    return tasks, ours


def test_reasoning_gym_s_sets(runtime):
    code = Code(source=REASONING_GYM, packages=[wrappers.REASONING_GYM])
    differing = {}
    for name in theirs(runtime, code, "names") if WHOLE else ["countdown", "graph_color"]:
        try:
            tasks, ours = wrapped(runtime, f"reasoning-gym:{name}", count=3)
            replies = [
                [
                    right,
                    right.replace("<answer>", "<answer>It is "),
                    "<answer>7</answer>",
                    "No idea.",
                ]
                for right in (
                    task.reference.completion if task.reference else "-" for task in tasks
                )
            ]
            found = [
                ours([(task, [Step(reply)]) for reply in each])
                for task, each in zip(tasks, replies, strict=True)
            ]
            expected = theirs(runtime, code, name=name, seed=SEED, replies=replies)
        except (InputError, AssertionError) as error:
            differing[name] = str(error)[:300]
            continue
        if found != expected:
            differing[name] = found, expected
        if not all(task.reference for task in tasks) or any(each[0] != 1 for each in found):
            print("no full reference:", name, [each[0] for each in found])
    assert differing == {}
    with pytest.raises(InputError, match=r"has no set “sums”\. Sets: ab, "):
        wrapped(runtime, "Reasoning_Gym:sums")


GAMES = {
    "GuessTheNumber-v0": [f"[{n}]" for n in range(1, 21)],
    "TowerOfHanoi-v0": ["[A C]", "[A B]", "[C B]", "[A C]", "[B A]", "[B C]", "[A C]"],
    "Sudoku-v0": [f"[{n} {n} {n}]" for n in range(1, 10)],
    "Sokoban-v0": ["[up]", "[left]", "[down]", "[right]"] * 30,
    "Bandit-v0": ["[red]"] * 25,
    "Blackjack-v0-raw": ["[Stand]"] * 5,
    "FrozenLake-v0-train": ["[down]", "[right]", "[up]", "[left]"] * 30,
    "Mastermind-v0": [f"[1 2 3 {n}]" for n in (4, 5, 6)],
}


@pytest.mark.parametrize("name", list(GAMES)[: None if WHOLE else 2])
def test_textarena_s_games(runtime, name):
    code = Code(source=TEXTARENA, packages=[wrappers.TEXTARENA, wrappers.NUMPY])
    tasks, ours = wrapped(runtime, f"textarena:{name}", count=3)
    for seed, task in enumerate(tasks, SEED):
        attempts = [[*GAMES[name][:length], *["Hm."] * 3] for length in (0, 2, None)]
        expected = [theirs(runtime, code, name=name, seed=seed, moves=each) for each in attempts]
        assert ours([(task, list(map(Step, each))) for each in attempts]) == expected
        print(name, expected)


def test_an_invalid_move_is_scored_where_a_game_swaps_its_reason_and_reward(runtime):
    [task], ours = wrapped(runtime, "textarena:Countdown-v0", seed=0)
    assert "Current progress score: 0.568" in task.prompt
    assert ours([(task, [Step("Hm."), Step("Hm.")])]) == pytest.approx([0.568])


def test_a_game_for_two_is_refused(runtime):
    with pytest.raises(InputError, match="textarena:TicTacToe-v0: only games for one player"):
        wrapped(runtime, "textarena:TicTacToe-v0")


def as_message(step):
    calls = [
        {"index": 0, "id": "c", "type": "function", "function": vars(each) | {"id": None}}
        for each in step.tool_calls
    ]
    return {"content": step.content} | ({"tool_calls": calls} if calls else {})


if WHOLE:  # each of these packages takes a minute to install

    @pytest.mark.parametrize(
        ("name", "attempts"),
        [
            ("shout", [[Step("RED")], [Step("red, darn it")]]),
            ("vault", [[call("vault_dial", code=n), Step("It has gold.")] for n in (12, 3)]),
        ],
    )
    def test_verifiers_tasksets(runtime, name, attempts):
        [task], ours = wrapped(runtime, f"verifiers:{HERE / 'tasksets' / name}", seed=0)
        paths = (HERE / "tasksets" / name).glob("*.py")
        include = {f"{name}/{path.name}": path.read_text() for path in paths}
        code = Code(source=VERIFIERS, include=include, packages=[wrappers.VERIFIERS])
        turns = [list(map(as_message, steps)) for steps in attempts]
        expected = [theirs(runtime, code, name=name, turns=each) for each in turns]
        assert ours([(task, steps) for steps in attempts]) == pytest.approx(expected)
        assert len(set(expected)) == 2

    def test_an_openenv_server(runtime):
        python, port = Path(sys.prefix, "openenv/bin/python"), free_port()
        url, attempts = f"http://127.0.0.1:{port}", [[-5], [-2, -3], [1, 1]]
        with subprocess.Popen([python, HERE / "openenv_server.py", str(port)]) as server:
            try:
                wait_for(lambda: is_listening(port))
                script = OPENENV.format(attempts=attempts, url=url, seed=SEED)
                printed = subprocess.check_output([python, "-c", script], text=True)
                [task], ours = wrapped(runtime, f"openenv:{url}")
                steps = [[Step(json.dumps({"by": by})) for by in each] for each in attempts]
                steps[0][:0] = [Step("Hm."), Step('{"by": "far"}')]
                found = ours([(task, each) for each in steps])
            finally:
                server.kill()
        assert found == pytest.approx(list(map(float, printed.split())))
