"""What the frameworks share: an adapter file, which runs beside the real package in a sandbox."""

import re
from dataclasses import dataclass
from pathlib import Path
from pprint import pformat
from typing import Any

from pydantic import Field, field_validator

from environments.code import Code
from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.sandboxes.base import SandboxError
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.user_code import UserCode, UserCodeError, UserCodeTimeout

SECONDS = 1800  # for making all the tasks
FORMS = {"reasoning-gym": "NAME", "textarena": "ID", "verifiers": "PACKAGE", "openenv": "URL"}
_LISTED = ", ".join(f"{framework}:{form}" for framework, form in FORMS.items())

Settings = dict[str, Any]


class FrameworkSource(Config):
    source: str = Field(max_length=2000, description=f"One of {_LISTED}.")
    count: int = Field(100, ge=1, le=100_000, title="Tasks")
    seed: int = Field(0, ge=0, lt=2**31)

    @field_validator("source")
    @classmethod
    def _names_a_framework(cls, source: str) -> str:
        framework, _, name = source.strip().partition(":")
        framework = framework.strip().lower().replace("_", "-")
        if framework not in FORMS or not name.strip():
            raise ValueError(f"{quoted(source)} is none of {_LISTED}")
        return f"{framework}:{name.strip()}"

    @property
    def framework(self) -> str:
        return self.source.partition(":")[0]

    @property
    def name(self) -> str:
        return self.source.partition(":")[2]


@dataclass
class WrappedEnvironment:
    """As plain data, for a manifest and a task file."""

    name: str
    harness: Settings
    parts: list[Settings]
    rows: list[Settings]


def adapter(module: str, file: str, settings: Settings, **dependencies: Any) -> Settings:
    """The settings of a `Code` that holds one of the files in adapters/."""
    source = (Path(__file__).parent / "adapters" / f"{module}.py").read_text("utf-8")
    line = f"SETTINGS: dict[str, Any] = {pformat(settings, sort_dicts=False)}"
    source = re.sub("(?m)^SETTINGS: .*$", lambda _: line, source)
    return {"source": source, "file": file, **dependencies}


def call(
    session: SandboxSession, code: Settings, function: str, network: bool = False, **arguments: Any
) -> Any:
    functions = UserCode(session, Code(**code), "", network=network)
    try:
        return functions.call(function, arguments, SECONDS)[0]
    except UserCodeError as raised:
        raise InputError(raised.message or raised.error) from raised
    except UserCodeTimeout as error:
        raise InputError(f"making its tasks took over {SECONDS // 60} minutes") from error
    except SandboxError as error:
        raise InputError(getattr(error, "cause", str(error))) from error
