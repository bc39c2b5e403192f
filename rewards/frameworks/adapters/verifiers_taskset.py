"""Runs a verifiers taskset, on this machine and with nothing uploaded.

A task that is answered in one reply is scored by `score_reply`. Any other is played through
`Episode`, which stands in for the model that verifiers calls.
"""

import asyncio
import inspect
import json
import os
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

os.environ["HOME"] = "/tmp"  # verifiers keeps its scripts and runtimes there
os.environ["PYTHONPATH"] = str(Path.cwd())  # for its tool servers, which are other processes
os.environ["POLICY_KEY"] = "none"

import verifiers.v1 as vf
from aiohttp import web
from verifiers.v1.clients import ModelContext
from verifiers.v1.configs.agent import AgentConfig, agent_config_fields
from verifiers.v1.configs.client import EvalClientConfig
from verifiers.v1.dialects.chat import message_to_wire, parse_message
from verifiers.v1.envs.single_agent import SingleAgentEnv
from verifiers.v1.graph import MessageNode
from verifiers.v1.runtimes.subprocess import SubprocessRuntime
from verifiers.v1.state import state_cls
from verifiers.v1.trace import AgentInfo, TraceTask
from verifiers.v1.utils import loaders

SETTINGS: dict[str, Any] = {}

OTHERS = "other rewards"  # those that were not seen when the folder was written
NO_PROMPT = "Your task follows."
MOST_TURNS = 200


async def _script_without_uv(runtime: Any, script: str | bytes, *_: Any, **__: Any) -> list[str]:
    """uv would fetch a script's packages. There is no network, so they must be installed here."""
    path = Path(f"/tmp/script-{abs(hash(script))}.py")
    path.write_bytes(script.encode() if isinstance(script, str) else script)
    return [sys.executable, str(path)]


SubprocessRuntime.prepare_uv_script = _script_without_uv


def _load_env() -> Any:
    """Its default harness has a shell, which would reach the answers. So ours has none."""
    given: dict[str, Any] = {"taskset": {"id": SETTINGS["id"]}}
    seats = list(agent_config_fields(loaders.resolve_env_config(given)))
    if len(seats) != 1:
        raise ValueError(f"it has {len(seats)} agents, and a rollout has one policy")
    given[seats[0]] = {"harness": {"id": "null"}, "runtime": {"type": "subprocess"}}
    return loaders.load_environment(loaders.resolve_env_config(given))


ENV = _load_env()


def _task(data: dict[str, Any]) -> Any:
    kind = ENV.taskset.task_type()
    return kind(kind.data_type().model_validate(data), ENV.taskset.config.task)


def _scores(trace: Any) -> dict[str, float]:
    """Each reward before its weight, and each metric."""
    rewards = {name: reward for name, reward in trace.rewards.items() if reward is not None}
    known = SETTINGS.get("rewards", {})
    scores = {name: value for name, value in trace.metrics.items() if value is not None}
    scores |= {name: rewards[name].score if name in rewards else 0.0 for name in known}
    return scores | {OTHERS: sum(each.value for name, each in rewards.items() if name not in known)}


async def score_reply(task: Any, trajectory: Any) -> dict[str, Any]:
    own_turns = len(trajectory.steps)
    trace = await _scored(_task(task.columns["data"]), trajectory.messages, own_turns)
    return {"values": _scores(trace)}


async def _scored(task: Any, messages: list[dict[str, Any]], own_turns: int) -> Any:
    turns = [n for n, message in enumerate(messages) if message["role"] == "assistant"][-own_turns:]
    trace = vf.Trace(
        task=TraceTask(type=type(task).__name__, data=task.data, key=task.key, hash=task.hash),
        agent=AgentInfo(config=AgentConfig(runtime={"type": "subprocess"})),
        state=state_cls(type(task))(),
        nodes=[
            MessageNode(
                parent=n - 1 if n else None, message=parse_message(each), sampled=n in turns
            )
            for n, each in enumerate(messages)
        ],
        is_completed=True,
        ok=True,
    )
    await task.score(trace)
    return trace


class Episode:
    async def reset(self, task: Any, seed: int) -> str:
        await self.begin(_task(task["columns"]["data"]))
        opening = _text(self.messages[-1]) if self.messages else ""
        return opening if task["prompt"] == NO_PROMPT else ""

    async def begin(self, task: Any) -> None:
        self.requests: asyncio.Queue[tuple[Any, asyncio.Future[Any]]] = asyncio.Queue()
        self.messages: list[dict[str, Any]] = []
        self.offered: list[dict[str, Any]] = []
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{path:.*}", self._serve)
        runner = web.AppRunner(app)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        client = EvalClientConfig(base_url=url, api_key_var="POLICY_KEY")
        self.playing = asyncio.create_task(self._play(task, ModelContext("policy", client)))
        await self._next()

    async def _play(self, task: Any, model: Any) -> Any:
        async with ENV.serving():
            episode = await ENV.run_episode(task, model)
        errors = [*episode.errors, *(e for t in episode.traces if not t.ok for e in t.errors)]
        if not episode.ok or len(episode.traces) != 1:
            cause = errors[-1].message if errors else f"it played {len(episode.traces)} rollouts"
            raise RuntimeError(f"verifiers failed: {cause}")
        return episode.traces[0]

    async def _serve(self, request: Any) -> Any:
        body, reply = await request.json(), asyncio.Future[Any]()
        self.requests.put_nowait((body, reply))
        message = await reply
        finish = "tool_calls" if message.get("tool_calls") else "stop"
        whole = {"id": "reply", "created": 0, "model": "policy", "object": "chat.completion"}
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return web.json_response({**whole, "choices": [choice]})
        choice = {"index": 0, "delta": message, "finish_reason": finish}
        chunk = json.dumps({**whole, "object": "chat.completion.chunk", "choices": [choice]})
        events = f"data: {chunk}\n\ndata: [DONE]\n\n"
        return web.Response(text=events, content_type="text/event-stream")

    async def _next(self) -> tuple[str, Any, bool]:
        """Let verifiers go on until it asks the model again, or has scored the episode."""
        asking = asyncio.create_task(self.requests.get())
        await asyncio.wait([asking, self.playing], return_when=asyncio.FIRST_COMPLETED)
        if not asking.done():
            asking.cancel()
            return "", _scores(self.playing.result()), True
        body, self.reply = asking.result()
        self.messages, self.offered = body["messages"], body.get("tools") or self.offered
        roles = [message["role"] for message in self.messages]
        since = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
        return "\n\n".join(map(_text, self.messages[since:])), {}, False

    def tools(self) -> list[dict[str, Any]]:
        return self.offered

    async def step(self, action: str) -> tuple[str, Any, bool]:
        self.reply.set_result({"role": "assistant", "content": action})
        return await self._next()

    async def call(self, name: str, arguments: dict[str, Any]) -> tuple[str, Any, bool]:
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {
            "index": 0,
            "id": f"c{len(self.messages)}",
            "type": "function",
            "function": function,
        }
        self.reply.set_result({"role": "assistant", "content": "", "tool_calls": [call]})
        return await self._next()

    async def finish(self) -> Any:
        """The policy has stopped, so it says nothing more until verifiers scores the episode."""
        for _ in range(MOST_TURNS):
            if self.playing.done():
                return _scores(self.playing.result())
            await self.step("")
        raise RuntimeError(f"the episode does not end in {MOST_TURNS} turns")


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)


async def describe(count: int, seed: int) -> dict[str, Any]:
    taskset = ENV.taskset.shuffle(seed) if seed and ENV.taskset.bounded else ENV.taskset
    tasks = list(taskset.take(count))
    if not tasks:
        raise ValueError("its taskset is empty")
    first = tasks[0]
    if first.plugged_judges():
        raise ValueError("its reward asks a hosted judge. Use a rubric part in place of that")
    if first.NEEDS_CONTAINER or first.data.image:
        raise ValueError("its tasks need a container. If they are Harbor's, open their folder")
    is_one_reply = _is_one_reply(first)
    if is_one_reply:
        said = [
            {"role": "user", "content": "?"},
            {"role": "assistant", "content": "I do not know."},
        ]
        trace = await _scored(first, said, 1)
    else:
        episode = Episode()
        await episode.begin(first)
        await episode.finish()
        trace = episode.playing.result()
    weights = {name: reward.weight for name, reward in trace.rewards.items() if reward}
    module = loaders.import_taskset(SETTINGS["id"]).__name__
    packages = metadata.packages_distributions().get(module, [])
    return {
        "tasks": [_row(task) for task in tasks],
        "is_one_reply": is_one_reply,
        "settings": {"rewards": weights},
        "has_others": weights.keys() != {hook.__name__ for hook in first.hooks("reward")},
        "metrics": [name for name, value in trace.metrics.items() if value is not None],
        "pins": [f"{name}=={metadata.version(name)}" for name in packages],
    }


def _is_one_reply(task: Any) -> bool:
    kind, hooks = type(task), [*task.hooks("reward"), *task.hooks("metric")]
    has_tools = kind.toolsets(task.config) or ENV.taskset.toolsets(ENV.taskset.config)
    needs_runtime = any("runtime" in inspect.signature(hook).parameters for hook in hooks)
    has_life_cycle = (kind.setup, kind.finalize) != (vf.Task.setup, vf.Task.finalize)
    intercepts = any(getattr(member, "intercept", False) for _, member in inspect.getmembers(kind))
    is_plain = type(ENV) is SingleAgentEnv and task.data.prompt is not None
    return is_plain and not (has_tools or needs_runtime or has_life_cycle or intercepts)


def _row(task: Any) -> dict[str, Any]:
    data = task.data.model_dump(mode="json", exclude_defaults=True)
    prompt = task.data.prompt or NO_PROMPT
    return {
        "id": task.data.idx + 1,
        "prompt": prompt if isinstance(prompt, str) else list(map(message_to_wire, prompt)),
        "system": task.data.system_prompt or "",
        "target": data.get("answer"),
        "state": {"index": task.data.idx} if prompt == NO_PROMPT else None,
        "data": data,
    }
