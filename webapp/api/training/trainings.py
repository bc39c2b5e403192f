"""Endpoints for trainers, and for watching them."""

from typing import Any

from django.http import FileResponse
from pydantic import BaseModel, Field

from environments.common.config import Config
from webapp.accounts.models import Role
from webapp.api.catalog.environments import environment_of
from webapp.api.catalog.grading import ScoreRecord
from webapp.api.paging import Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.suites.runs import suite_run_of
from webapp.catalog import versions
from webapp.database import limited_concurrency
from webapp.suites.training import trainings as suite_trainings
from webapp.training import downloads, episode_api, monitor, scoring, trainings
from webapp.training.episode_api import Observation
from webapp.training.models import LiveEpisode, TrainingSession
from webapp.training.monitor import Curves, StepGroup, TrainingBrief
from webapp.training.schemas import FinishRequest, ResetRequest, StepRequest, TrainerBatch


class NewTraining(trainings.TrainingSettings):
    environment: int
    suite_run: int | None = Field(None, description="The suite's training that it is a member of.")


class TrainingQuery(Paging):
    environment: int | None = None


class GroupQuery(monitor.StepRange, Paging):
    pass


class CurveQuery(Config):
    points: int = Field(monitor.MAX_POINTS, ge=1, le=10**6, description="At most, for each split.")


class HandoutQuery(Config):
    keep_share: trainings.KeepShare = 1


class TrainerFacts(BaseModel):
    name: str
    parts: list[str]
    ranks_groups: bool
    tools: list[dict[str, Any]]
    has_user: bool
    max_turns: int
    max_tokens: int | None
    obstacles: list[str] = Field(description="Why this token cannot train on it. Empty if it can.")


class TrainingRecord(ScoreRecord):
    reason: str = Field(description="Why it is unscored.")
    step: int
    group: int
    rollout: int | None = Field(description="Null where its trajectory is not kept.")


class TrainingScores(BaseModel):
    results: list[TrainingRecord]


@endpoint(Role.VIEWER)
def get_trainer_facts(call: ApiRequest, id: int, number: int) -> TrainerFacts:
    """What the client reads to make its tools and its checks."""
    version = versions.version_of(environment_of(call, id), number)
    obstacles = downloads.reasons_not_to_train(version)
    if not call.access.can_edit:
        obstacles.append("A trainer needs an editor’s token.")
    return TrainerFacts(**downloads.version_facts(version), obstacles=obstacles)


@endpoint(Role.VIEWER)
def get_handout(
    call: ApiRequest, id: int, number: int, name: str, query: HandoutQuery
) -> FileResponse:
    """train.jsonl, train.parquet, held_out.jsonl, held_out.parquet, rewardlab_client.py, train.py
    or rewardlab-training.zip."""
    version = versions.version_of(environment_of(call, id), number)
    files = downloads.TrainerDownloads(
        version, call.request.build_absolute_uri("/"), query.keep_share
    )
    return FileResponse(files.open(name), as_attachment=True, filename=name)


@endpoint(Role.VIEWER)
def list_trainings(call: ApiRequest, query: TrainingQuery) -> Page[TrainingBrief]:
    found = trainings.of_project(call.access.project)
    if query.environment is not None:
        found = found.filter(run__environment__pk=query.environment)
    return Page[TrainingBrief].of(call, query, found, lambda page: map(monitor.make_brief, page))


@endpoint(Role.EDITOR, 201)
def start_training(call: ApiRequest, body: NewTraining) -> TrainingBrief:
    """It pins one version. Cancel and delete it as a run."""
    environment = environment_of(call, body.environment)
    if body.suite_run is None:
        return monitor.make_brief(trainings.start(environment, body, call.access.user))
    whole = suite_run_of(call, body.suite_run)
    return monitor.make_brief(suite_trainings.join(whole, environment, body, call.access.user))


@endpoint(Role.VIEWER)
def get_training(call: ApiRequest, id: int, query: CurveQuery) -> Curves:
    return monitor.curves_of(_seen(call, id), query.points)


@endpoint(Role.EDITOR)
def change_training(call: ApiRequest, id: int, body: trainings.TrainingChange) -> TrainingBrief:
    training = _training(call, id)
    trainings.change(training, body)
    return monitor.make_brief(training)


@endpoint(Role.EDITOR)
def finish_training(call: ApiRequest, id: int) -> TrainingBrief:
    """It goes on if more is sent."""
    training = _training(call, id)
    trainings.finish(training)
    return monitor.make_brief(training)


@endpoint(Role.EDITOR)
def resume_training(call: ApiRequest, id: int) -> TrainingBrief:
    """For one that has stopped because too many of its rollouts were unscored."""
    training = _training(call, id)
    trainings.resume(training)
    return monitor.make_brief(training)


@endpoint(Role.VIEWER)
def list_training_groups(call: ApiRequest, id: int, query: GroupQuery) -> Page[StepGroup]:
    training = _seen(call, id)
    groups = monitor.groups_in(training, query)
    return Page[StepGroup].of(
        call, query, groups, lambda page: monitor.describe_groups(training, page)
    )


@endpoint(Role.EDITOR)
def score_batch(call: ApiRequest, id: int, body: TrainerBatch) -> TrainingScores:
    """Scores the attempts and records them, once."""
    return TrainingScores.model_validate({"results": scoring.score(_training(call, id), body)})


@endpoint(Role.EDITOR, 201)
@limited_concurrency()
def reset_episode(call: ApiRequest, id: int, body: ResetRequest) -> Observation:
    return episode_api.reset(_training(call, id), body, call.request.build_absolute_uri("/"))


@endpoint(Role.EDITOR)
@limited_concurrency()
def step_episode(call: ApiRequest, id: int, body: StepRequest) -> Observation:
    """A turn without a call is the answer, unless a simulated user replies to it."""
    return episode_api.step(_episode(call, id), body)


@endpoint(Role.EDITOR)
@limited_concurrency()
def finish_episode(call: ApiRequest, id: int, body: FinishRequest) -> Observation:
    """For an episode with a gateway: its key stops working, and it gets its reward."""
    return episode_api.finish(_episode(call, id), body)


@endpoint(Role.EDITOR)
@limited_concurrency()
def close_episode(call: ApiRequest, id: int) -> None:
    """Frees its sandbox. If it has steps and was not scored, it is recorded as unscored."""
    episode_api.close(_episode(call, id))


def _training(call: ApiRequest, id: int) -> TrainingSession:
    """A trainer goes on while its token's owner reviews blind."""
    return call.load(trainings.of_project(call.access.project), pk=id, while_blind=True)


def _seen(call: ApiRequest, id: int) -> TrainingSession:
    return call.load(trainings.of_project(call.access.project), pk=id)


def _episode(call: ApiRequest, id: int) -> LiveEpisode:
    own = LiveEpisode.objects.filter(
        training__run__project=call.access.project, training__run__deleted=False
    )
    return call.load(
        own.select_related("stored", "training__run", "training__version__reward"), pk=id
    )
