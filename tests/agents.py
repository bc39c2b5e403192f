"""Helpers for tests of rollouts that have tools."""

import asyncio
import json
import os
import subprocess

import pytest

from environments.agents.spec import AgentSpec
from environments.harness import Harness
from environments.policies.base import EpisodeSpec
from environments.policies.model import Endpoint, RetryConfig, connect
from environments.policies.recorded import RecordedPolicy
from environments.sandboxes.settings import SandboxSettings
from environments.tasks import Task
from environments.trajectory import Step, ToolCall
from rewards.grading.pipeline import score
from rewards.grading.runner import RolloutRunner
from rewards.spec import Reward

DEBIAN, BUSYBOX = "rewardlab-test-debian", "rewardlab-test-busybox"
REAL_KEY = "sk-real-0123456789"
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
# A small agent with its own loop, in Python's standard library alone.
SHELL_AGENT = """
import json, os, subprocess, urllib.request

def ask(messages, **more):
    body = json.dumps({"model": "any", "messages": messages, **more}).encode()
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

def solve(prompt, system="Use the shell."):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    tools = [{"type": "function", "function": {"name": "shell", "parameters": {"type": "object"}}}]
    while True:
        messages.append(ask(messages, tools=tools))
        if not messages[-1].get("tool_calls"):
            return messages[-1]["content"]
        for call in messages[-1]["tool_calls"]:
            output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})

if __name__ == "__main__":
    print(solve(open(os.environ["REWARDLAB_PROMPT_FILE"]).read()))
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


def play_agent(
    runtime, standin, agent, task=None, reward=None, protocol="openai", model="acme/tiny", **harness
):
    """Gives the played rollout. `agent` is an agent's spec, or else its command."""
    agent = AgentSpec(name="own", command=agent) if isinstance(agent, str) else agent
    runner = RolloutRunner(runtime, Harness(**harness), reward or Reward(), agent=agent)
    endpoint = Endpoint(protocol, model, standin.url, REAL_KEY)
    policy = connect(endpoint, retry_config=RetryConfig(tries=2, first_wait=0))

    async def play_and_close():
        try:
            return await runner.play(EpisodeSpec(task or task_with(), 7), policy)
        finally:
            await policy.close()

    return asyncio.run(play_and_close())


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
