"""A task's own MCP servers. Our client for each runs in a container in the task's network."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

from environments.common.text import excerpt_end, make_storable
from environments.sandboxes.base import Opener
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.services import PIPES, TaskMcpServer
from environments.sandboxes.shell import Sandbox
from environments.sandboxes.user_code import (
    LOAD_SECONDS,
    JoinedObject,
    UserCodeError,
    UserCodeTimeout,
)
from environments.tools.mcp import client_code

PORT_SECONDS = 30  # for a server that no health check has waited for


class TaskServerClient:
    """It is called as a `UserObject` is.

    The agent can kill or break a server in its own sandbox. Such a failure is therefore the call's
    result, and the next call connects again.
    """

    def __init__(
        self,
        session: SandboxSession,
        server: TaskMcpServer,
        opener: Opener,
        agents_sandbox: Callable[[], Sandbox],
    ) -> None:
        self.server, self._agents_sandbox = server, agents_sandbox
        self._client = JoinedObject(session, client_code(), "mcp", opener)
        self._connected_to: tuple[Sandbox, int] | None = None  # and how often it had been stopped

    @property
    def seconds_used(self) -> float:
        return self._client.seconds_used

    def connect(self) -> None:
        sandbox, self._connected_to = self._agents_sandbox(), None
        self._client.close()
        self._client.create("McpClient", LOAD_SECONDS, 0)
        told = {**self.server.model_dump(), "variables": {}, "port_seconds": PORT_SECONDS}
        name = f"mcp-{secrets.token_hex(6)}"
        log, to_it, from_it = f"/tmp/{name}.log", f"{PIPES}/{name}.in", f"{PIPES}/{name}.out"
        if self.server.command:
            if sandbox.do(f"mkfifo -m 666 {to_it} {from_it}").status:
                raise UserCodeError("no pipe to it could be made with mkfifo")
            sandbox.spawn(f"exec <{to_it} >{from_it}\n{self.server.command}", log)
            told["command"] = f"cat <{from_it} & exec cat >{to_it}"
        try:
            self._client.call_method("connect", {"server": told}, LOAD_SECONDS)
        except UserCodeError as raised:
            if said := (sandbox.read(log, 100_000) or b"").decode(errors="replace").strip():
                raised.error += f". The server printed:\n{excerpt_end(make_storable(said), 1500)}"
            raise
        self._connected_to = sandbox, sandbox.stops

    def call_method(self, name: str, arguments: Mapping[str, Any], seconds: float) -> Any:
        if not (self.server.is_in_sandbox and name == "call"):
            return self._client.call_method(name, arguments, seconds)
        try:
            sandbox = self._agents_sandbox()
            if self._connected_to != (sandbox, sandbox.stops):
                self.connect()
            return self._client.call_method(name, arguments, seconds)
        except UserCodeError as raised:
            if raised.is_value_error:
                raise
            message = f"the MCP server failed. {raised.error}"
        except UserCodeTimeout:
            message = f"the MCP server gave no answer in {seconds:g} s."
        self._connected_to = None
        raise UserCodeError("ValueError", refused=True, message=message, is_value_error=True)

    def close(self) -> None:
        self._client.close()
