"""Starting a training, and ending it."""

from datetime import timedelta
from typing import Annotated

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from pydantic import Field

from environments.common.config import Config
from webapp.accounts import connections
from webapp.accounts.models import Project, User
from webapp.catalog import versions
from webapp.catalog.models import Environment
from webapp.catalog.versions import Conflict
from webapp.runs.launch import control, launching
from webapp.runs.models import Run
from webapp.runs.signals import run_ended
from webapp.training.models import IdempotencyRecord, TrainingSession

QUIET = timedelta(minutes=30)  # after this it counts as finished, until more arrives
ANSWERS_KEPT = timedelta(hours=1)

KeepShare = Annotated[
    float,
    Field(
        ge=0,
        le=1,
        title="Share of groups to keep",
        description="Whose trajectories are stored, from 0 to 1. The curves count every rollout.",
    ),
]
ErrorShare = Annotated[
    float,
    Field(
        ge=0,
        le=1,
        description="It stops once a part's errors pass this share of the part's recent rollouts. "
        "With 1 it never does.",
    ),
]
_OWN_SETTINGS = {
    "key",
    "keep_share",
    "rollouts_per_step",
    "idle_seconds",
    "seed_count",
    "max_error_share",
}


class TrainingSettings(Config):
    version: int | None = Field(None, description="Of the environment. By default, the latest.")
    name: str = Field("", max_length=255)
    key: str = Field(
        "", max_length=200, description="Callers that give one key and version share a training."
    )
    policy: str = Field("", max_length=200, description="The model that is trained, to show.")
    keep_share: KeepShare = 1
    rollouts_per_step: int | None = Field(
        None,
        ge=1,
        le=10**9,
        description="Counts steps for a trainer that sends none. Empty: each request is a step.",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="For set-up scripts and tools.")
    seed_count: int = Field(
        64,
        ge=1,
        le=10**9,
        description="Each group of episodes draws one of so many seeds, from `seed` upward.",
    )
    max_error_share: ErrorShare = 0.2
    idle_seconds: float = Field(
        1800, ge=1, le=86_400, description="An episode that gets no step for so long expires."
    )
    user_connection: int | None = Field(
        None, description="Of the model that plays the user. By default, the project's only one."
    )
    user_model: str = Field("", max_length=200, description="Empty: the connection's.")


def undeleted_trainings() -> QuerySet[TrainingSession]:
    return TrainingSession.objects.filter(run__deleted=False).select_related(
        "run", "version__reward"
    )


def of_project(project: Project) -> QuerySet[TrainingSession]:
    return undeleted_trainings().filter(run__project=project)


@transaction.atomic
def start(
    environment: Environment, settings: TrainingSettings, author: User | None
) -> TrainingSession:
    """Or the one that has its key. A cancelled or deleted one gives its key up."""
    version = versions.version_of(environment, settings.version)
    if settings.key:
        Environment.objects.select_for_update().get(pk=environment.pk)
        same = TrainingSession.objects.filter(version=version, key=settings.key)
        if found := (undeleted_trainings() & same).exclude(run__state=Run.State.CANCELLED).first():
            return found
        same.update(key="")
    launching.check_gradable(version)
    launch = launching.LaunchSettings(policy="recorded", seed=settings.seed)
    run = launching.prepare(version, launch, author)
    run.kind, run.state, run.total = Run.Kind.TRAINING, Run.State.RUNNING, 0
    run.name = settings.name.strip() or settings.policy.strip() or "Training"
    run.policy = f"trainer:{settings.policy.strip()}".removesuffix(":")
    run.started = timezone.now()
    _cast_user(run, settings)
    run.save()
    own = settings.model_dump(include=_OWN_SETTINGS)
    return TrainingSession.objects.create(run=run, version=version, seen=run.started, **own)


def _cast_user(run: Run, settings: TrainingSettings) -> None:
    listed = connections.list_connections(run.project)
    if settings.user_connection is not None:
        run.user_connection = connections.get_connection(
            run.project, settings.user_connection, "user_connection"
        )
    elif run.harness.user == "model" and listed.count() == 1:
        run.user_connection = listed.get()
    if run.user_connection and run.harness.user != "none":
        run.launch["user_model"] = settings.user_model.strip() or run.user_connection.model


def _check_not_imported(training: TrainingSession) -> None:
    if training.run.type.is_imported:
        raise Conflict(
            f"Training {training.pk} was imported from a log, so it takes no requests. "
            "To add steps, import the log again."
        )


def check_open(training: TrainingSession) -> None:
    _check_not_imported(training)
    found = Run.objects.filter(pk=training.pk).values_list("state", "reason").first()
    state, reason = found or (Run.State.CANCELLED, "")
    if state == Run.State.CANCELLED:
        raise Conflict(f"Training {training.pk} was cancelled or deleted, so it takes no more.")
    if state == Run.State.FAILED:
        raise Conflict(
            f"Training {training.pk} has stopped, as too many rollouts are unscored. {reason} "
            "Remove the cause, and then resume it on its monitor."
        )


def keep_live(training: TrainingSession) -> None:
    """For a request that adds nothing to its counts. Many of those need not wait for each other."""
    _check_not_imported(training)
    is_fresh = training.seen > timezone.now() - timedelta(seconds=2)
    if not (is_fresh and training.run.state == Run.State.RUNNING):
        with transaction.atomic():
            hold(training)


def hold(training: TrainingSession) -> None:
    """For a transaction that adds to it: locks it, makes it live, and reads its counts anew."""
    _check_not_imported(training)
    going = Run.objects.filter(pk=training.pk).exclude(state__in=TrainingSession.CLOSED)
    if not going.update(state=Run.State.RUNNING, ended=None):
        check_open(training)
    TrainingSession.objects.filter(pk=training.pk).update(seen=timezone.now())
    counts = ["received", "group_count", "step", "unnumbered", "recent_errors"]
    training.refresh_from_db(fields=["keep_share", "max_error_share", *counts])


def finish(training: TrainingSession) -> None:
    _check_not_imported(training)
    control.end(training.run, Run.State.FINISHED)


def stop(training: TrainingSession, reason: str) -> None:
    """In a transaction that holds it. It refuses its trainer until it is resumed."""
    run = Run.objects.filter(pk=training.pk)
    control.touch(run, state=Run.State.FAILED, reason=reason, ended=timezone.now())
    run_ended.send(Run, run=run.get())


@transaction.atomic
def resume(training: TrainingSession) -> None:
    """Let one that has stopped take rollouts again. Its errors are counted afresh."""
    _check_not_imported(training)
    stopped = Run.objects.filter(pk=training.pk, state=Run.State.FAILED)
    if control.touch(stopped, state=Run.State.RUNNING, reason="", ended=None):
        TrainingSession.objects.filter(pk=training.pk).update(recent_errors={}, seen=timezone.now())
    check_open(training)
    training.run.refresh_from_db()


class TrainingChange(Config):
    keep_share: KeepShare | None = None
    max_error_share: ErrorShare | None = None


def change(training: TrainingSession, changed: TrainingChange) -> None:
    """From now on. What is left out stays as it is."""
    _check_not_imported(training)
    given = changed.model_dump(exclude_none=True)
    for name, value in given.items():
        setattr(training, name, value)
    training.save(update_fields=given)


def tidy() -> None:
    now = timezone.now()
    for training in undeleted_trainings().filter(
        run__kind=Run.Kind.TRAINING, run__state=Run.State.RUNNING, seen__lt=now - QUIET
    ):
        finish(training)
    old = IdempotencyRecord.objects.filter(answer__isnull=False, created__lt=now - ANSWERS_KEPT)
    if old.exists():
        old.update(answer=None)
