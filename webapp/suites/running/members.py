"""Starting one member's run, audit or validation."""

from importlib.metadata import version as package_version

from django.db.models import F

from environments.agents.spec import AgentSpec
from environments.common import jsondata
from environments.common.errors import InputError
from rewards.audit.probes import all_probes
from webapp.audits import audits
from webapp.catalog import judges
from webapp.catalog.models import Environment, Version
from webapp.runs.launch import control, launching, validation
from webapp.runs.models import Run
from webapp.suites.models import MemberRun, SuiteRun
from webapp.work.leases import HeldLease


def start(suite_run: SuiteRun, member: MemberRun, budget: int | None, held: HeldLease) -> None:
    """Its run and the link to it are one transaction, so that no member is run twice."""
    version = member.version
    if not (version and member.environment) or member.environment.deleted:
        raise InputError("The environment has been deleted.")
    version.environment = member.environment
    version.environment.project = suite_run.project
    settings = suite_run.settings | member.settings
    needs_own_judge = settings.pop("has_own_judge", False) and version.reward.spec.judged_parts
    if needs_own_judge and not suite_run.judge_connection:
        raise InputError("The judge’s connection no longer exists. Launch the suite again.")
    earlier = Run.objects.filter(pk=member.run_id).first() if member.run_id else None
    if earlier and earlier.kind == Run.Kind.AUDIT and not earlier.unscored:
        earlier = None  # it ended before its report, and has nothing to retry
    is_launch = suite_run.kind in (SuiteRun.Kind.LAUNCH, SuiteRun.Kind.MORE_ATTEMPTS)
    planned = _plan(suite_run, version, settings, budget) if is_launch and not earlier else None
    with held.writing():
        if not Environment.objects.filter(pk=version.environment_id).exists():  # since it was read
            raise InputError("The environment has been deleted.")
        if earlier:
            run = _retry(earlier, budget)
        elif planned:
            run = launching.start(*planned)
        elif suite_run.kind == SuiteRun.Kind.VALIDATION:
            asked = validation.ValidationSettings.model_validate(settings)
            run = validation.start(version.environment, asked, suite_run.author)
        else:
            run = _audit(suite_run, member, version, settings)
        member.run, member.state = run, MemberRun.State.RUNNING
        member.save(update_fields=["run", "state", "fingerprint", "is_reused"])


def _plan(
    suite_run: SuiteRun, version: Version, settings: dict[str, object], budget: int | None
) -> tuple[Run, list[launching.PlannedRollout]]:
    settings = settings | {"token_budget": budget}
    attempts_before = settings.pop("attempts_before", 0)
    asked = launching.LaunchSettings.model_validate(settings)
    if asked.policy == "model" and not suite_run.connection:
        raise InputError("The model connection no longer exists. Launch the suite again.")
    run, planned = launching.plan_launch(
        version,
        asked,
        suite_run.author,
        suite_run.connection,
        suite_run.user_connection,
        suite_run.judge_connection if version.reward.spec.judged_parts else None,
        AgentSpec.model_validate(suite_run.agent) if suite_run.agent else None,
    )
    run.update_plan(shares_limit_of=suite_run.work, attempts_before=attempts_before)
    return run, planned


def _retry(run: Run, budget: int | None) -> Run:
    if not run.is_active and run.unscored:  # or else someone has retried it meanwhile
        control.retry(run)
        if budget is not None:
            Run.objects.filter(pk=run.pk).update(token_limit=F("tokens_spent") + budget)
    return run


def _audit(
    suite_run: SuiteRun, member: MemberRun, version: Version, settings: dict[str, object]
) -> Run:
    """An earlier audit of all the same things, if it was complete."""
    member.fingerprint = _fingerprint(suite_run, version, settings)
    same = MemberRun.objects.filter(version=version, fingerprint=member.fingerprint)
    earlier = Run.objects.filter(suite_members__in=same, state=Run.State.FINISHED).first()
    report = earlier and audits.report_of(earlier)
    if earlier and report and not (report.gap or report.unscored):
        member.is_reused = True
        return earlier
    asked = audits.AuditSettings.model_validate(settings | {"version": version.number})
    judge = suite_run.judge_connection if version.reward.spec.judged_parts else None
    return audits.start(version.environment, asked, suite_run.author, judge, suite_run.connection)


def _fingerprint(suite_run: SuiteRun, version: Version, settings: dict[str, object]) -> str:
    """Of what an audit reads beside the version."""
    reward, project = version.reward.spec, suite_run.project
    servers = [
        suite_run.judge_connection or judges.connection_for(project, part)
        for part in reward.judged_parts
    ]
    servers += filter(None, [suite_run.connection])
    if isinstance(red_team := settings.get("red_team_connection"), int):
        servers += project.connections.filter(pk=red_team)
    return jsondata.digest(
        [
            settings,
            reward.part_keys,
            list(version.environment.reward_tests.values_list("data", flat=True)),
            [[each.provider, each.base_url, each.model] for each in servers],
            [package_version("rewardlab"), *all_probes()],
        ]
    )
