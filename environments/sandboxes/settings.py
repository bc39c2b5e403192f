"""What the operator decides about sandboxes. docs/deployment.md lists the variables."""

import os
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator

from environments.common import machine
from environments.common.config import Config
from environments.common.errors import InputError, first_problem
from environments.sandboxes.backends import backend_types

Names = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda given: (
            [name.strip() for name in given.split(",") if name.strip()]
            if isinstance(given, str)
            else given
        )
    ),
]


class SandboxSettings(Config):
    sandbox: str = "auto"  # or the name of a back end
    sandbox_image: str = "python:3.12-slim"
    sandboxes: int = Field(8 * machine.count_cores(), ge=1)  # episodes at once, in one worker
    docker_network: str = "bridge"
    setup_variables: Names = ()  # of ours, that set-up scripts get too
    setup_hosts: Names = ()  # on this machine or link-local, that set-up may reach all the same
    mcp_urls: Names = ()  # of the MCP servers that harnesses may use
    mcp_variables: Names = ()  # of ours, that may be sent to those in headers
    setup_cache_gb: float = Field(20, ge=0)
    repositories: Names = ()  # folders that local git repositories may lie in

    @field_validator("sandbox")
    @classmethod
    def _is_known(cls, name: str) -> str:
        *others, last = names = ["auto", *backend_types()]
        if name not in names:
            raise ValueError(f"should be {', '.join(map(repr, others))} or {last!r}")
        return name

    @property
    def variables_for_setup(self) -> dict[str, str]:
        return _values_of(self.setup_variables)

    @property
    def variables_for_mcp(self) -> dict[str, str]:
        return _values_of(self.mcp_variables)

    @classmethod
    def from_environment(cls) -> Self:
        given = {name: os.environ.get(f"REWARDLAB_{name.upper()}") for name in cls.model_fields}
        try:
            return cls.model_validate({name: value for name, value in given.items() if value})
        except ValidationError as error:
            (name, *_), message = first_problem(error)
            raise InputError(f"REWARDLAB_{str(name).upper()} {message}") from error


def _values_of(variables: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in variables if name in os.environ}
