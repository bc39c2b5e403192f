"""What a task runs beside its sandbox: containers, MCP servers, and checks that they are up."""

import re
import shlex
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from environments.common.config import Config, code_editor
from environments.common.errors import field_error
from environments.common.files import Files, FilesAnywhere, clean_path
from environments.sandboxes.spec import SandboxSpec, Script

MAX_SERVICES = 20
MAIN = "main"  # the host name of the agent's own sandbox
LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "::1", MAIN)
PIPES = "/run/rewardlab-mcp"  # where an MCP server in the sandbox and our client meet
CAPABILITIES = (  # that a service has: enough to prepare its files, and then to change its user
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETGID", "SETUID", "SETPCAP", "KILL"),
    *("NET_BIND_SERVICE", "SYS_CHROOT"),
)

HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=200)]
FullPath = Annotated[
    str, Field(pattern=r"^/[^:]*$"), AfterValidator(lambda p: clean_path(p, absolute=True))
]


class HealthCheck(Config):
    """A command that succeeds once all is ready. The settings are those of Docker's HEALTHCHECK."""

    run: Script | list[str] = Field(min_length=1, description="A list is run without a shell.")
    seconds: float = Field(30, gt=0, le=86_400, description="For each try.")
    retries: int = Field(3, ge=1, le=100_000)
    interval: float = Field(5, ge=0, le=86_400)
    start_period: float = Field(0, ge=0, le=86_400)

    @property
    def script(self) -> str:
        return self.run if isinstance(self.run, str) else shlex.join(self.run)

    @property
    def patience(self) -> float:
        """Seconds from the first try to the last."""
        return self.start_period + (self.retries - 1) * self.interval


class SharedFolder(Config):
    """A volume of a service's, which starts anew with each episode."""

    name: HostName
    path: FullPath
    read_only: bool = False
    in_sandbox: FullPath | None = Field(None, description="Where the agent has it too.")
    read_only_in_sandbox: bool = False


class Service(Config):
    """A container that runs for each episode. The agent reaches it by its name."""

    name: HostName
    aliases: list[HostName] = Field([], title="Other host names")
    image: str = Field("", max_length=300, pattern=r"^([A-Za-z0-9][\w./:@-]*)?$")
    dockerfile: Script = Field(
        "",
        description="With neither, it has the sandbox's image.",
        json_schema_extra=code_editor("dockerfile"),
    )
    build_files: Files = {}
    entrypoint: list[str] | None = None
    command: list[str] | None = None
    variables: dict[str, str] = Field({}, title="Environment variables")
    workdir: str = Field("", title="Working directory")
    user: str = ""
    files: FilesAnywhere = Field({}, description="Put in before it starts, by their full paths.")
    volumes: list[SharedFolder] = []
    healthcheck: HealthCheck | Literal[False] | None = Field(
        None, description="Empty: the image's own."
    )
    runs_once: bool = Field(False, description="It must exit with status 0 before the next starts.")
    restarts: bool = Field(False, description="After it has failed, up to ten times.")
    after_sandbox: bool = Field(
        False,
        title="Starts after the sandbox",
        description="It needs something that the sandbox serves.",
    )

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.image and self.dockerfile:
            raise field_error((("dockerfile",), "give an image or a Dockerfile, not both"))
        return self

    def image_spec(self, sandbox: SandboxSpec) -> SandboxSpec:
        if not (self.image or self.dockerfile):
            return sandbox
        source = {name: getattr(self, name) for name in ("image", "dockerfile", "build_files")}
        return sandbox.model_copy(update=source)


class TaskMcpServer(Config):
    """An MCP server of one task: a command in the agent's sandbox, or an address."""

    name: str = Field(min_length=1, max_length=60)
    command: Script = Field(
        "", description="Runs in the agent's sandbox.", json_schema_extra=code_editor("sh")
    )
    url: str = Field(
        "", max_length=2000, title="Or its address", description="Such as http://shop:8000/mcp."
    )
    transport: Literal["streamable-http", "sse"] = "streamable-http"
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise field_error((("command",), "give either a command or a url"))
        if self.url and not (re.match(r"https?://[^/@]+(/|$)", self.url) and self.host):
            raise field_error((("url",), "should be an http(s) address without a password"))
        return self

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_in_sandbox(self) -> bool:
        return bool(self.command) or self.host in LOOPBACK


def host_names(services: list[Service]) -> list[str]:
    return [name.lower() for service in services for name in (service.name, *service.aliases)]
