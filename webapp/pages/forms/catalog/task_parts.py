"""A task's stages and services, as the task form shows them."""

from typing import Any

from pydantic import Field, JsonValue

from environments.sandboxes.services import Service
from environments.tasks import Stage

HEALTH_CHECK: dict[str, Any] = {
    "title": "Health check",
    "description": 'Must pass before the agent acts, such as {"run": "test -e ready"}.',
}


class StageFields(Stage):
    healthcheck: dict[str, Any] | None = Field(None, **HEALTH_CHECK)  # type: ignore[assignment]


class ServiceFields(Service):
    """Here an empty list and no list differ, so they are written as JSON."""

    entrypoint: JsonValue = Field(None, description="A JSON list. Empty: the image's own.")  # type: ignore[assignment]
    command: JsonValue = Field(None, description="A JSON list. Empty: the image's own.")  # type: ignore[assignment]
    volumes: list[JsonValue] = Field(  # type: ignore[assignment]
        [], description='Such as [{"name": "data", "path": "/data", "in_sandbox": "/data"}].'
    )
    healthcheck: JsonValue = Field(  # type: ignore[assignment]
        None,
        title="Health check",
        description='Such as {"run": "pg_isready"}. Empty: the image’s own.',
    )
