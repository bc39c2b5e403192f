"""Helpers for tests of rollouts that have tools."""

import asyncio
import json
import os
import subprocess

import pytest

from environments.harness import Harness
from environments.policies.base import EpisodeSpec
from environments.policies.recorded import RecordedPolicy
from environments.sandboxes.settings import SandboxSettings
from environments.tasks import Task
from environments.trajectory import Step, ToolCall
from rewards.grading.pipeline import score
from rewards.grading.runner import RolloutRunner
from rewards.spec import Reward

DEBIAN, BUSYBOX = "rewardlab-test-debian", "rewardlab-test-busybox"
TOOLS = ["bash", "python", "read_file", "write_file", "edit_file", "submit"]

BANK = """
from typing import Literal

def balance(state, account: str):
    \"\"\"What an account holds.\"\"\"
    return state["accounts"][account]

def pay(state, account: str, amount: float, speed: Literal["slow", "fast"] = "slow"):
    \"\"\"Pay out of an account.

    Args:
        amount: In euros.
    \"\"\"
    state["accounts"][account] -= amount
    if state["accounts"][account] < 0:
        raise ValueError("not enough money")
    state["log"].append({"account": account, "amount": amount})
"""
ACCOUNTS = {"accounts": {"a": 10, "b": 20}, "log": []}


def lacks(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def settings_for(backend):
    return SandboxSettings(
        sandbox=backend, sandbox_image=DEBIAN, docker_network="host", repositories=("/",)
    )


def call(tool, say="", **arguments):
    return Step(say, tool_calls=[ToolCall("c", tool, json.dumps(arguments))])


def bash(command):
    return call("bash", command=command)


def writing(files):
    return [call("write_file", path=path, content=content) for path, content in files.items()]


def task_with(**fields):
    return Task(**{"id": "1", "prompt": "Do it.", **fields})


def play(runtime, steps, task=None, seed=0, policy=None, simulator=None, **harness):
    runner = RolloutRunner(
        runtime, Harness(**{"tools": TOOLS, **harness}), Reward(), seed, simulator
    )
    episode = EpisodeSpec(task or task_with(), recording=steps)
    policy = policy or RecordedPolicy()

    async def play_and_close():
        try:
            return await runner.play(episode, policy)
        finally:
            await policy.close()
            if simulator:
                await simulator.close()

    return asyncio.run(play_and_close()).trajectory


def outputs(trajectory):
    assert not trajectory.error
    return [result.content for step in trajectory.steps for result in step.results]


def measure(runtime, grader, steps, task, **harness):
    reward = Reward(parts=[{"name": "part", "grader": grader}])
    [result] = score(Harness(**{"tools": TOOLS, **harness}), reward, [(task, steps)], runtime)
    return result.parts[0].measurement


def commit(folder, files):
    """Writes the files to a git repository, and gives the commit's hash."""

    def git(*arguments):
        who = ["-c", "user.name=Tests", "-c", "user.email=tests@localhost"]
        return subprocess.check_output(["git", *who, *arguments], cwd=folder, text=True).strip()

    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content)
    git("init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "--message", f"Change {', '.join(files)}")
    return git("rev-parse", "HEAD")
