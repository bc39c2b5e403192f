"""Plays an episode on an OpenEnv server, through OpenEnv's own client."""

import json
import time
import urllib.request
from contextlib import ExitStack, suppress
from typing import Any

from openenv.core.generic_client import GenericEnvClient

SETTINGS: dict[str, Any] = {}

MOST_SESSIONS = 16
BUSY_SECONDS = 20  # for which a server may take to notice that the last session has ended
_BOOKKEEPING = ("metadata", "reward", "done")


class Session:
    def reset(self, task: Any, seed: int) -> str:
        self.client, first = _connected(task["state"]["seed"], BUSY_SECONDS)
        return _as_text(first.observation)

    def tools(self) -> list[dict[str, Any]]:
        return _tools(self.client) if SETTINGS["has_tools"] else []

    def step(self, action: str) -> tuple[str, float, bool]:
        if SETTINGS["has_tools"]:
            return "", 0, True  # a reply without a call is the last
        if SETTINGS["text_field"]:
            return self._send({SETTINGS["text_field"]: action})
        try:
            given, _ = json.JSONDecoder().raw_decode(action, action.index("{"))
        except (ValueError, RecursionError):
            return "Error: reply with one JSON object.", 0, False
        return self._send(given)

    def call(self, name: str, arguments: dict[str, Any]) -> tuple[str, float, bool]:
        return self._send({"type": "call_tool", "tool_name": name, "arguments": arguments})

    def _send(self, action: dict[str, Any]) -> tuple[str, float, bool]:
        try:
            result = self.client.step(action)
        except RuntimeError as error:
            if "VALIDATION_ERROR" not in str(error):
                raise
            return "Error: that action does not fit the schema.", 0, False
        return _as_text(result.observation), result.reward or 0, result.done


def _connected(seed: int, patience: float) -> tuple[Any, Any]:
    deadline = time.monotonic() + patience
    while True:
        client = GenericEnvClient(SETTINGS["url"], message_timeout_s=600).sync()
        try:
            return client, client.reset(seed=seed)
        except Exception as error:
            with suppress(Exception):
                client.close()
            is_full = "CAPACITY" in str(error) or "ConnectionClosed" in type(error).__name__
            if not is_full or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _tools(client: Any) -> list[dict[str, Any]]:
    return list(client.step({"type": "list_tools"}).observation["tools"])


def _as_text(observation: dict[str, Any]) -> str:
    shown = {key: value for key, value in observation.items() if key not in _BOOKKEEPING}
    values = list(shown.values())
    if len(values) == 1 and isinstance(values[0], str):
        return values[0]
    return json.dumps(shown, ensure_ascii=False) if shown else ""


def describe(count: int, seed: int) -> dict[str, Any]:
    with urllib.request.urlopen(f"{SETTINGS['url']}/schema", timeout=30) as response:
        schema = json.load(response)["action"]
    fields = {k: v for k, v in schema.get("properties", {}).items() if k not in _BOOKKEEPING}
    has_tools = "tool_name" in fields
    is_text = len(fields) == 1 and next(iter(fields.values())).get("type") == "string"
    text_field = next(iter(fields)) if is_text else ""
    if has_tools:
        prompt = "Use the tools to do what follows."
    elif text_field:
        about = fields[text_field].get("description") or f"the {text_field}"
        prompt = f"Each of your replies is sent as it is, as one action: {about}"
    else:
        shown = json.dumps({**schema, "properties": fields})
        prompt = f"Each of your replies is one action: a JSON object with this schema.\n{shown}"
    tasks = [
        {"id": f"seed-{each}", "prompt": prompt, "state": {"seed": each}, "seed": each}
        for each in range(seed, seed + count)
    ]
    settings = {"has_tools": has_tools, "text_field": text_field}
    return {"tasks": tasks, "settings": settings, "sessions": _count_sessions(seed)}


def _count_sessions(seed: int) -> int:
    """How many the server holds at once. By default that is one."""
    with ExitStack() as opened:
        opened.callback(_connected(seed, BUSY_SECONDS)[0].close)
        for count in range(1, MOST_SESSIONS):
            try:
                opened.callback(_connected(seed, 0)[0].close)
            except Exception:
                return count
    return MOST_SESSIONS
