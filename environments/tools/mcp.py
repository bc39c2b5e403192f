"""An MCP server whose tools the agent may call."""

import shlex
from functools import cache, cached_property
from pathlib import Path
from string import Template
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from environments.code import Code, Dependencies
from environments.common.errors import field_error
from environments.common.text import quoted
from environments.sandboxes import inside
from environments.sandboxes.base import TaskSetupError
from environments.sandboxes.settings import SandboxSettings
from environments.sandboxes.spec import Variables

SDK = "mcp>=1.24,<3"  # a range, since the server's own packages may pin it


class McpServer(Dependencies):
    name: str = Field(min_length=1, max_length=60)
    command: str = Field(
        "",
        max_length=10_000,
        description="Starts the server for each episode, in a sandbox with no network. It speaks "
        "on its standard input and output.",
    )
    url: str = Field(
        "",
        max_length=2000,
        title="Or its address",
        description="An administrator must have allowed it, in REWARDLAB_MCP_URLS.",
    )
    transport: Literal["streamable-http", "sse"] = Field(
        "streamable-http", description="For an address."
    )
    headers: dict[str, str] = Field(
        {}, description="For an address. $NAME stands for one of REWARDLAB_MCP_VARIABLES."
    )
    variables: Variables = Field({}, title="Environment variables", description="For a command.")

    @field_validator("command", mode="before")
    @classmethod
    def _as_one_line(cls, command: Any) -> Any:
        return shlex.join(map(str, command)) if isinstance(command, list) else command

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if bool(self.command.strip()) == bool(self.url):
            raise field_error((("command",), "give either a command or a url"))
        if self.url and not is_plain_address(self.url):
            raise field_error((("url",), "should be an http(s) address without a password"))
        if self.url and (self.packages or self.include or self.setup):
            raise field_error((("url",), "a server at an address takes no packages or files"))
        return self

    @cached_property
    def client(self) -> Code:
        """Our client, with all that the server needs beside it."""
        source, packages = client_code().source, [*self.packages, SDK]
        return Code(source=source, packages=packages, include=self.include, setup=self.setup)

    def connection(self, settings: SandboxSettings) -> dict[str, Any]:
        """What the client is told."""
        if self.url and self.url.rstrip("/") not in [u.rstrip("/") for u in settings.mcp_urls]:
            raise TaskSetupError(
                f"The MCP server {quoted(self.url, 200)} is not allowed. An administrator can add "
                "its address to REWARDLAB_MCP_URLS."
            )
        values = settings.variables_for_mcp
        headers = {
            key: Template(text).safe_substitute(values) for key, text in self.headers.items()
        }
        told = self.model_dump(include={"command", "url", "transport", "variables"})
        return {**told, "headers": headers}


@cache
def client_code() -> Code:
    source = Path(inside.__file__).with_name("mcp_client.py").read_text("utf-8")
    return Code(source=source, packages=[SDK])


def is_plain_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and "@" not in parts.netloc
