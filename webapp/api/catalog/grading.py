"""Endpoints for graders, and for scoring attempts."""

from operator import not_
from typing import Any

from pydantic import BaseModel, Field

from environments.common.config import Config
from environments.formats.attempts import Attempt
from rewards.graders import grader_types
from rewards.measurement import Status
from rewards.spec import Reward
from webapp.accounts.models import Role
from webapp.api.catalog.environments import MAX_INLINE, environment_of
from webapp.api.routing import ApiRequest, endpoint
from webapp.catalog import scoring, versions


class ScoreRequest(Config):
    attempts: list[Attempt] = Field(max_length=MAX_INLINE)
    version: int | None = Field(None, description="By default, the latest.")
    reward: Reward | None = Field(None, description="A draft, in place of the version's.")
    seed: int = Field(0, ge=0, lt=2**63, description="For set-up scripts and tools.")


class PartRecord(BaseModel):
    status: Status
    value: float | None
    explanation: str
    extracted: str | None
    contribution: float | None
    credits: dict[int, float] = Field(
        {}, description="By step number, where it credits steps.", exclude_if=not_
    )
    tests: dict[str, str] = Field(
        {}, description="Each one's result, where it runs tests.", exclude_if=not_
    )
    criteria: list[dict[str, Any]] = Field(
        [], description="A rubric's: text, weight, met, reason and steps.", exclude_if=not_
    )
    tags: dict[str, float] = Field(
        {}, description="A rubric's score for each tag of its criteria.", exclude_if=not_
    )


class ScoreRecord(BaseModel):
    task: str | int
    reward: float | None = Field(description="Null if unscored.")
    success: bool | None
    parts: dict[str, PartRecord]


class Scores(BaseModel):
    results: list[ScoreRecord]


class Graders(BaseModel):
    graders: dict[str, dict[str, Any]] = Field(
        description="The JSON Schema of each one's settings."
    )


@endpoint(Role.VIEWER)
def list_graders(call: ApiRequest) -> Graders:
    return Graders(
        graders={name: kind.model_json_schema() for name, kind in grader_types().items()}
    )


@endpoint(Role.VIEWER)
def score_attempts(call: ApiRequest, id: int, body: ScoreRequest) -> Scores:
    """Grades the attempts and stores nothing. A sandbox or a judge needs an editor."""
    version = versions.version_of(environment_of(call, id), body.version)
    found = scoring.score(version, body.attempts, body.reward, call.access, body.seed)
    results = zip(body.attempts, found, strict=True)
    return Scores(results=[ScoreRecord(task=a.task, **result.record()) for a, result in results])
