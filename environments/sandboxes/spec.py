"""What a harness or a task asks of its sandbox."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from environments.common import limits
from environments.common.config import Config, code_editor
from environments.common.errors import field_error
from environments.common.files import Files, clean_path
from environments.common.text import quoted

WORKSPACE = "/workspace"

_SYSTEM = re.compile(
    r"/(bin|dev|etc|lib\w*|proc|run|sbin|sys|opt/(env|rewardlab))(/.*)?|/(usr|opt|tmp)"
)


def _names_fit(variables: dict[str, str]) -> dict[str, str]:
    for name in variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{quoted(name)} is not a name for a variable")
    return variables


Variables = Annotated[dict[str, str], AfterValidator(_names_fit)]
Script = Annotated[
    str,
    Field(max_length=limits.SOURCE_CHARS),
    AfterValidator(lambda text: text.replace("\r\n", "\n") if text.strip() else ""),
]


class SandboxSpec(Config):
    image: str = Field(
        "",
        max_length=300,
        pattern=r"^([A-Za-z0-9][\w./:@-]*)?$",
        description="Needs Docker. Empty: Python and pytest, on either back end.",
    )
    dockerfile: Script = Field(
        "",
        description="In place of an image. Built once.",
        json_schema_extra=code_editor("dockerfile"),
    )
    build_files: Files = Field({}, description="What the Dockerfile can COPY.")
    workdir: str = Field(
        "", title="Working directory", description="Empty: the image's own, or /workspace."
    )
    setup: Script = Field(
        "",
        title="Set-up script",
        description="Runs once for each task and $SEED, with the network, and stops at the first "
        "command that fails. What it writes to the workspace or installs with pip stays.",
        json_schema_extra=code_editor("sh"),
    )
    setup_seconds: float = Field(1200, gt=0, le=86_400, title="Seconds for build and set-up")
    service: Script = Field("", description="A command that is started at each reset.")
    service_ready: Script = Field(
        "", title="Service is ready when", description="A command that succeeds once it is up."
    )
    read_only: list[str] = Field(
        [],
        title="Read-only paths",
        description="Patterns such as tests/ or *.lock. A change there is undone at once.",
    )
    variables: Variables = Field({}, title="Environment variables")
    network: bool = Field(False, title="Give the agent and the graders the network")
    writable_system: bool = Field(
        False,
        title="Let the agent change the whole system",
        description="Needs Docker. Snapshots still hold the workspace alone.",
    )
    memory_mb: int = Field(2048, ge=64, le=2**20, title="Memory (MB)")
    disk_mb: int = Field(512, ge=1, le=2**20, title="Disk (MB)")
    processes: int = Field(256, ge=8, le=32_768, description="Threads count too.")

    @field_validator("workdir")
    @classmethod
    def _is_own_folder(cls, workdir: str) -> str:
        if not workdir.strip():
            return ""
        if not re.fullmatch(r"/[\w./ +@-]*\w/?", workdir.strip()):
            raise ValueError("should be a folder's full path, such as /app")
        workdir = clean_path(workdir, absolute=True)
        if not can_be_workdir(workdir):
            raise ValueError("is a system folder")
        return workdir

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.image and self.dockerfile:
            raise field_error((("dockerfile",), "give an image or a Dockerfile, not both"))
        return self

    @property
    def has_image(self) -> bool:
        return bool(self.image or self.dockerfile)

    @property
    def needs_docker(self) -> bool:
        return self.has_image or self.writable_system


def can_be_workdir(path: str) -> bool:
    return path not in ("", "/") and not _SYSTEM.fullmatch(path)
