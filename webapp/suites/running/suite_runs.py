"""Starting, cancelling and retrying a suite's run. A worker starts its members' runs in turn."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from django.db import transaction
from django.db.models import Q, QuerySet, Sum
from django.utils import timezone
from pydantic import Field

from environments.agents.spec import AgentSpec
from environments.common.config import Config
from environments.common.errors import InputError
from environments.policies.model import Sampling
from environments.tasks import Split
from webapp.accounts import connections
from webapp.accounts.models import Connection, User
from webapp.audits.audits import AuditSettings
from webapp.database import among
from webapp.runs.launch import agents, control
from webapp.runs.launch.launching import MAX_IN_GROUP, LaunchSettings
from webapp.runs.launch.validation import ValidationSettings
from webapp.runs.models import Run
from webapp.runs.signals import run_ended
from webapp.suites import suites
from webapp.suites.folders import ReadMember
from webapp.suites.models import MemberRun, Suite, SuiteRun, SuiteVersion
from webapp.suites.reports import figures
from webapp.work import broker, leases


class SuiteLaunchSettings(Config):
    name: str = Field("", max_length=255, description="By default, the policy's.")
    policy: Literal["model", "reference", "noop"]
    connection: int | None = Field(None, description="For the model policy.")
    model: str = Field("", max_length=200, description="Empty: the connection's.")
    sampling: Sampling = Sampling()
    agent: str = Field("", max_length=100, description="A saved agent or a preset.")
    user_connection: int | None = Field(
        None, title="User simulator", description="For members in which a model plays the user."
    )
    split: Split | None = None
    limit: int | None = Field(
        None, ge=1, le=10**9, title="Tasks of each environment", description="Empty: all."
    )
    group_size: int = Field(1, ge=1, le=MAX_IN_GROUP, description="Rollouts of each task.")
    seed: int = Field(0, ge=0, lt=2**63, description="For set-up scripts, tools and sampling.")
    concurrency: int = Field(16, ge=1, le=2048, description="Rollouts in flight, over all members.")
    token_budget: int | None = Field(
        None, ge=1, le=10**15, description="For the whole suite. Members then run one at a time."
    )

    def for_members(self) -> LaunchSettings:
        given = self.plain()
        return LaunchSettings.model_validate({"tasks": {"split": given.pop("split", None)}} | given)


class OwnConnections(NamedTuple):
    """For a caller that brings its own."""

    model: Connection | None = None
    user: Connection | None = None
    judge: Connection | None = None


def active() -> QuerySet[SuiteRun]:
    """A training needs no worker to start its members."""
    return SuiteRun.objects.filter(state__in=Run.ACTIVE).exclude(kind=SuiteRun.Kind.TRAINING)


def launch(
    suite: Suite,
    settings: LaunchSettings,
    author: User | None,
    own: OwnConnections = OwnConnections(),  # noqa: B008 - it cannot be changed
    agent: AgentSpec | None = None,
    read: Sequence[ReadMember] = (),
) -> SuiteRun:
    suite_run = _prepare(suite, SuiteRun.Kind.LAUNCH, settings.plain(), author, own)
    name: str = settings.policy
    if settings.policy == "model":
        suite_run.connection = own.model or connections.get_connection(
            suite.project, settings.connection, "connection"
        )
        name = suite_run.settings["model"] = settings.model.strip() or suite_run.connection.model
        suite_run.token_limit = settings.token_budget
        if not agent and settings.agent.strip():
            agent = agents.find(suite.project, settings.agent)
        if agent:
            suite_run.agent, name = agent.plain(), f"{agent.name} with {name}"
    suite_run.name = (settings.name.strip() or name)[:255]
    return start(suite_run, _members(suite.head, read))


def audit(
    suite: Suite,
    settings: AuditSettings,
    author: User | None,
    own: OwnConnections = OwnConnections(),  # noqa: B008 - it cannot be changed
    read: Sequence[ReadMember] = (),
) -> SuiteRun:
    suite_run = _prepare(suite, SuiteRun.Kind.AUDIT, settings.plain(), author, own)
    return start(suite_run, _members(suite.head, read))


def validate(suite: Suite, settings: ValidationSettings, author: User | None) -> SuiteRun:
    suite_run = _prepare(
        suite, SuiteRun.Kind.VALIDATION, settings.plain(), author, OwnConnections()
    )
    return start(suite_run, _members(suite.head, ()))


def _prepare(
    suite: Suite, kind: str, settings: dict[str, Any], author: User | None, own: OwnConnections
) -> SuiteRun:
    if settings.get("version") is not None:
        raise InputError("A suite runs each member’s latest version, so leave “version” out.")
    if own.judge:
        settings = settings | {"has_own_judge": True}
    return SuiteRun(
        suite=suite,
        version=suite.head,
        kind=kind,
        name=kind.capitalize(),
        settings=settings,
        author=author,
        connection=own.model,
        user_connection=own.user,
        judge_connection=own.judge,
    )


def _members(version: SuiteVersion, read: Sequence[ReadMember]) -> Iterable[MemberRun]:
    """Those that were just `read` from the suite's folder, or else the latest versions."""
    for each in read:
        member = MemberRun(weight=each.member.weight, path=each.member.path, error=each.error)
        member.settings = each.settings
        if each.version:
            member.environment_id, member.version_id = each.version.environment_id, each.version.pk
        if each.error:
            member.state = MemberRun.State.ENDED
        yield member
    if not read:
        heads = dict(suites.member_heads(version).values_list("environment_id", "pk"))
        for id_, weight in version.weights.items():
            if id_ in heads:
                yield MemberRun(environment_id=id_, version_id=heads[id_], weight=weight)


def start(suite_run: SuiteRun, members: Iterable[MemberRun]) -> SuiteRun:
    if not (members := list(members)):
        raise InputError("All of this suite’s environments have been deleted.")
    with transaction.atomic():
        suite_run.save()
        for member in members:
            member.suite_run = suite_run
        MemberRun.objects.bulk_create(members, batch_size=500)
        broker.notify_workers(suite_run.work)
    return suite_run


@transaction.atomic
def end(suite_run: SuiteRun, state: str, reason: str = "") -> None:
    """Members that are under way are cancelled. Those that wait are left for a retry."""
    leases.revoke(suite_run.work)
    going = SuiteRun.objects.filter(pk=suite_run.pk, state__in=Run.ACTIVE)
    if was_active := going.update(state=state, reason=reason, ended=timezone.now()):
        running = suite_run.members.filter(state=MemberRun.State.RUNNING)
        for run in Run.objects.filter(suite_members__in=running):
            control.cancel(run)
        running.update(state=MemberRun.State.ENDED)
    suite_run.refresh_from_db()
    if was_active:
        run_ended.send(SuiteRun, run=suite_run)


def cancel(suite_run: SuiteRun) -> None:
    end(suite_run, Run.State.CANCELLED, "It was cancelled.")
    figures.refresh(suite_run)


def to_retry(suite_run: SuiteRun) -> QuerySet[MemberRun]:
    if suite_run.is_active or suite_run.kind == SuiteRun.Kind.TRAINING:
        return suite_run.members.none()
    members = suite_run.members.filter(environment__deleted=False)
    has_no_report = Q(
        run__kind=Run.Kind.AUDIT, run__state__in=(Run.State.CANCELLED, Run.State.FAILED)
    )
    return members.filter(
        Q(run=None) | Q(Q(run__unscored__gt=0) | has_no_report, run__deleted=False)
    )


@transaction.atomic
def retry(suite_run: SuiteRun) -> None:
    """The members that did not start, and the unscored rollouts of the others."""
    ids = list(to_retry(suite_run).values_list("pk", flat=True))
    ended = SuiteRun.objects.filter(pk=suite_run.pk).exclude(state__in=Run.ACTIVE)
    budget = suite_run.settings.get("token_budget") if suite_run.token_limit else None
    limit = budget and tokens_spent(suite_run) + budget
    if not (ids and ended.update(state=Run.State.QUEUED, reason="", ended=None, token_limit=limit)):
        raise InputError("Only a run that has ended with something left undone can be retried.")
    again = MemberRun.objects.filter(pk__in=among(ids))
    again.update(state=MemberRun.State.WAITING, error="", is_reused=False)
    suite_run.refresh_from_db()
    broker.notify_workers(suite_run.work)


def tokens_spent(suite_run: SuiteRun) -> int:
    return int(suite_run.members.aggregate(all=Sum("run__tokens_spent", default=0))["all"])
