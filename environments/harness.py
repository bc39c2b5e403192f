"""The harness: what the agent works with."""

from pydantic import Field

from environments.config import MULTILINE, Config


class Harness(Config):
    system: str = Field(
        "",
        title="System prompt",
        description="Sent before every task. Say here what form the answer must take.",
        json_schema_extra=MULTILINE,
    )
    max_turns: int = Field(
        30,
        ge=1,
        le=10_000,
        title="Turn limit",
        description="A model that is still calling tools after this many turns is stopped.",
    )
