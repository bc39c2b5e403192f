"""A training on a suite. Each member gets an ordinary training, once its first task is scored."""

from django.db import transaction
from django.db.models import F
from django.utils import timezone
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from webapp.accounts.models import User
from webapp.catalog.models import Environment
from webapp.catalog.versions import Conflict
from webapp.runs.launch import control
from webapp.runs.models import Run
from webapp.runs.signals import run_ended
from webapp.suites import suites
from webapp.suites.models import MemberRun, Suite, SuiteRun
from webapp.suites.running import suite_runs
from webapp.suites.training.mixture import Mixture
from webapp.training import trainings
from webapp.training.models import TrainingSession


class SuiteTrainingSettings(Config):
    version: int | None = Field(None, description="Of the suite. By default, the latest.")
    as_of: int | None = Field(
        None, ge=1, lt=2**63, description="From the suite's export. It pins the members' versions."
    )
    name: str = Field("", max_length=255)
    key: str = Field("", max_length=200, description="Callers that give one key share a training.")


@transaction.atomic
def start(suite: Suite, settings: SuiteTrainingSettings, author: User | None) -> SuiteRun:
    """Or the one that has its key, on the same versions."""
    mixture = Mixture(suites.version_of(suite, settings.version), settings.as_of)
    pinned = {"as_of": mixture.as_of}
    Suite.objects.filter(pk=suite.pk).update(name=F("name"))  # which locks its row
    same = suite.runs.filter(kind=SuiteRun.Kind.TRAINING, version=mixture.version, key=settings.key)
    for found in same.exclude(state=Run.State.CANCELLED) if settings.key else ():
        if found.settings == pinned:
            return found
    if not mixture.members:
        raise InputError("None of this suite’s environments can be trained on.")
    suite_run = SuiteRun(
        suite=suite,
        version=mixture.version,
        kind=SuiteRun.Kind.TRAINING,
        name=settings.name.strip() or "Training",
        key=settings.key,
        settings=pinned,
        state=Run.State.RUNNING,
        author=author,
    )
    members = (
        MemberRun(environment=each.version.environment, version=each.version, weight=each.share)
        for each in mixture.members
    )
    return suite_runs.start(suite_run, members)


@transaction.atomic
def join(
    suite_run: SuiteRun,
    environment: Environment,
    settings: trainings.TrainingSettings,
    author: User | None,
) -> TrainingSession:
    """The member's training, which is started if it has none."""
    going = SuiteRun.objects.filter(pk=suite_run.pk, kind=SuiteRun.Kind.TRAINING)
    if not going.exclude(state=Run.State.CANCELLED).update(state=Run.State.RUNNING, ended=None):
        raise Conflict(f"The suite’s run {suite_run.pk} is cancelled, or is no training.")
    member = suite_run.members.filter(environment=environment).select_related("version").first()
    if not (member and member.version) or settings.version not in (None, member.version.number):
        raise InputError("That version of the environment is not among this training’s members.")
    if member.run_id and (
        found := trainings.undeleted_trainings().filter(pk=member.run_id).first()
    ):
        return found
    own = {"version": member.version.number, "name": suite_run.name, "key": ""}
    training = trainings.start(environment, settings.model_copy(update=own), author)
    member.run, member.state = training.run, MemberRun.State.RUNNING
    member.save(update_fields=["run", "state"])
    return training


def finish(suite_run: SuiteRun) -> None:
    """A member goes on if more is sent."""
    if suite_run.kind != SuiteRun.Kind.TRAINING:
        raise InputError(f"The suite’s run {suite_run.pk} is no training.")
    own = trainings.undeleted_trainings().filter(run__suite_members__suite_run=suite_run)
    for training in own.filter(run__state__in=Run.ACTIVE):
        trainings.finish(training)
    going = SuiteRun.objects.filter(pk=suite_run.pk, state__in=Run.ACTIVE)
    with transaction.atomic():
        was_active = going.update(state=Run.State.FINISHED, ended=timezone.now())
        suite_run.refresh_from_db()
        if was_active:
            run_ended.send(SuiteRun, run=suite_run)


def tidy() -> None:
    """One whose members have all gone quiet has finished. It goes on if one of them does."""
    finished = SuiteRun.objects.filter(kind=SuiteRun.Kind.TRAINING, state=Run.State.FINISHED)
    resumed = finished.filter(members__run__in=control.active_runs())
    if ids := set(resumed.values_list("pk", flat=True)):
        finished.filter(pk__in=ids).update(state=Run.State.RUNNING, ended=None)
    going = SuiteRun.objects.filter(kind=SuiteRun.Kind.TRAINING, state=Run.State.RUNNING)
    for suite_run in going.filter(created__lt=timezone.now() - trainings.QUIET):
        if not suite_run.members.filter(run__in=control.active_runs()).exists():
            finish(suite_run)
