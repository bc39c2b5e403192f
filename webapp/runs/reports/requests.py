"""The requests that a rollout's agent sent to its model."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, Field

from environments.gateway.request_log import RequestLog
from environments.trajectory import Step


class StepTokens(BaseModel):
    """Each request has its own, since a chat template may rewrite earlier turns."""

    step: int
    thread: int | None = Field(description="Null in the main conversation.")
    discarded: bool = Field(description="The agent asked again, and did not use this reply.")
    prompt_token_ids: list[int] | None = None
    token_ids: list[int] | None = None
    logprobs: list[float | None] | None = None


class SentRequest(BaseModel):
    number: int
    step: int | None = Field(description="That is its reply. Null if it got none.")
    protocol: str
    body: dict[str, Any] = Field(description="As the agent sent it.")
    error: str = ""
    withheld: list[str] = Field([], description="Fields and tools that were not passed on.")
    tokens: StepTokens | None = Field(description="Where the server gave token ids or logprobs.")


def sent_requests(steps: Iterable[Step]) -> list[SentRequest]:
    steps, found = list(steps), []
    for record in RequestLog.of_steps(steps).records.values():
        number, step, tokens = record["step"], steps[record["step"] - 1], record.get("tokens")
        marks = {"step": number, "thread": step.thread, "discarded": bool(step.discarded)}
        own: dict[str, Any] = {
            "step": None if record.get("error") else number,
            "tokens": tokens and StepTokens.model_construct(**marks, **tokens),
        }
        given = {key: record[key] for key in SentRequest.model_fields if key in record}
        found.append(SentRequest.model_construct(**given | own))
    return found
