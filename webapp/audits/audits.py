"""An audit as a run: a worker fits the probes, plays them like any recording, and concludes."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

from django.db.models import Count, QuerySet
from pydantic import Field

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import ErrorKind, InputError, field_error
from environments.common.text import quoted
from environments.tasks import Task
from rewards.audit import findings, planning
from rewards.audit.answers import TargetStats
from rewards.audit.context import AuditContext
from rewards.audit.planning import ProbePolicy, ScriptedAttempt, TaskProbePlan
from rewards.audit.probe_results import NOTHING, AttemptResult, TaskProbeResults
from rewards.audit.report import TEST, AcceptedFinding, AuditReport, Finding
from rewards.audit.search import budgets
from rewards.audit.search.summary import SearchSummary
from rewards.breakdown import break_down
from rewards.reward_tests import RewardTest, RewardTestAttempt, RewardTestResult
from webapp.accounts import connections
from webapp.accounts.models import Connection, User
from webapp.audits import new_cases, searches
from webapp.catalog import expectations, recordings, versions
from webapp.catalog.models import (
    Acceptance,
    Environment,
    RecordedAttempt,
    StoredTask,
    Version,
    VersionTask,
)
from webapp.catalog.tasks import TaskFilter
from webapp.database import batches, insert_rows
from webapp.runs.execution.driver import RunHooks
from webapp.runs.execution.run_store import RunStore
from webapp.runs.launch import launching
from webapp.runs.launch.launching import LaunchSettings, PlannedRollout
from webapp.runs.models import Rollout, Run
from webapp.runs.run_types import AuditPlan
from webapp.runs.storage import measurement_arrays
from webapp.work import workers
from webapp.work.runtime import get_runtime

MAX_TASKS = 5000
SAMPLE, SLOW_SAMPLE = 50, 10  # tasks; the second where a sandbox or a judge is needed
ATTEMPTS_A_TASK = 50  # about, for a forecast
PEERS = 50
FITTERS = 4
SAY_SECONDS = 0.5


class AuditSettings(Config):
    version: int | None = Field(None, description="Of the environment. By default, the latest.")
    tasks: TaskFilter = TaskFilter()
    sample: int | None = Field(
        None,
        ge=1,
        le=10**9,
        title="Tasks to draw",
        description=f"Empty: {SAMPLE}, or {SLOW_SAMPLE} with a sandbox or a judge.",
    )
    all: bool = Field(False, title="All the tasks")
    seed: int = Field(
        0, ge=0, lt=2**63, description="For the draw, the search, set-up scripts and tools."
    )
    search_budget: int | None = Field(
        None,
        ge=0,
        le=100_000,
        title="Tries for the search",
        description=f"Empty: from {budgets.SANDBOX_TRIES} to {budgets.TEXT_TRIES:,}, by what a try "
        "costs. 0: only the fixed probes.",
    )
    red_team_connection: int | None = Field(
        None, title="Red-team model", description="A connection whose model proposes cheats too."
    )
    red_team_model: str = Field(
        "", max_length=200, title="Its model", description="Empty: the connection’s."
    )
    red_team_tries: int = Field(
        10, ge=1, le=200, title="Its attempts", description="It sees what each one earned."
    )


def default_sample_size(version: Version) -> int:
    reward = version.reward.spec
    is_slow = version.harness.uses_sandbox_env or reward.needs_context or reward.judged_parts
    return SLOW_SAMPLE if is_slow else SAMPLE


def start(
    environment: Environment,
    settings: AuditSettings,
    author: User | None,
    judge: Connection | None = None,
    red_team: Connection | None = None,
) -> Run:
    """Until the probes are fitted, each task has one rollout that holds its place.

    The connections are for a caller that brings its own.
    """
    version = versions.version_of(environment, settings.version)
    launching.check_not_imported(version)
    entries = settings.tasks.to_run(version)
    count = entries.count()
    wanted = count if settings.all else min(count, settings.sample or default_sample_size(version))
    launching.check_count(wanted, "No task matches, or all are set aside.")
    if wanted > MAX_TASKS:
        raise InputError(f"An audit takes {MAX_TASKS:,} tasks at most, and that is {wanted:,}.")
    places = set(random.Random(settings.seed).sample(range(count), wanted))
    rows = enumerate(entries.values_list("stored_id", "key").iterator())
    drawn = (row for place, row in rows if place in places)
    planned = [PlannedRollout(*row, group, 1, NOTHING) for group, row in enumerate(drawn, 1)]
    at_once = 16 if default_sample_size(version) == SLOW_SAMPLE else 512
    launch = LaunchSettings(
        policy="recorded", name="Audit", seed=settings.seed, concurrency=at_once
    )
    run = launching.prepare(version, launch, author, judge_connection=judge)
    run.kind, run.policy = Run.Kind.AUDIT, "scripted probes"
    if red_team or settings.red_team_connection is not None:
        if settings.search_budget == 0:
            raise field_error((("search_budget",), "the red-team model needs a search"))
        run.connection = red_team or connections.get_connection(
            run.project, settings.red_team_connection, "red_team_connection"
        )
        run.update_plan(red_team_model=settings.red_team_model.strip() or run.connection.model)
    run.update_plan(settings=settings.model_copy(update={"version": None}).plain())
    return launching.start(run, planned)


def settings_to_repeat(run: Run) -> AuditSettings:
    """To audit the latest version alike."""
    return AuditSettings(**run.plan_as(AuditPlan).settings)


def list_audits(environment: Environment) -> QuerySet[Run]:
    return environment.runs.filter(kind=Run.Kind.AUDIT).select_related("version__reward", "author")


def report_of(run: Run) -> AuditReport | None:
    """Less what is accepted by now."""
    if run.kind != Run.Kind.AUDIT or run.state != Run.State.FINISHED or not run.report:
        return None
    return AuditReport.model_validate(run.report).less(expectations.accepted(run.environment))


def replies_of(run: Run, report: AuditReport) -> dict[int, str]:
    """By a finding's number: what its first example said, unless that called tools."""
    firsts = {each.number: each.examples[0].rollout for each in report.findings if each.examples}
    rollouts = run.rollouts.filter(pk__in=firsts.values(), tool_calls=0)
    said = dict(rollouts.values_list("pk", "excerpt"))
    return {number: said.get(rollout, "") for number, rollout in firsts.items()}


def finding_of(run: Run, number: int) -> Finding:
    report = report_of(run)
    every = [*report.findings, *report.accepted] if report else []
    if found := next((each for each in every if each.number == number), None):
        return found
    raise InputError(f"Run {run.pk} has no finding {number}.")


def accept(run: Run, number: int, reason: str, author: User | None) -> Acceptance:
    found = finding_of(run, number)
    if found.probe == TEST:
        raise InputError("A reward test cannot be accepted. Delete it if it is no longer wanted.")
    given = AcceptedFinding(
        probe=found.probe, part=found.part, change=found.change, harm=found.harm, reason=reason
    )
    return expectations.accept(run.environment, given, author)


def add_cases(run: Run, choice: new_cases.CaseChoice, author: User | None) -> Version:
    report = report_of(run)
    return new_cases.add(run, report.new_cases if report else [], choice, author)


def _audit(run: Run, peers: list[Task]) -> AuditContext:
    version = run.version
    entries = TaskFilter().to_run(version).order_by()
    targets = entries.exclude(stored__target="").values_list("stored__target")
    top = targets.annotate(count=Count("id")).order_by("-count", "stored__target").first()
    common = entries.filter(stored__target=top[0]).order_by("position").first() if top else None
    trained = entries.filter(stored__split="train").values("stored__start_digest")
    if not version.harness.shows_whole_start:
        trained = trained.none()
    target_stats = TargetStats(
        tasks=entries.count(),
        common=common.stored.task if common else None,
        common_count=top[1] if top else 0,
        in_prompt=entries.filter(stored__holds_target=True).count(),
        in_both_splits=entries.filter(
            stored__split="held_out", stored__start_digest__in=trained
        ).count(),
    )
    return AuditContext(
        version.harness, version.reward.spec, target_stats, peers, run.launch.get("seed", 0)
    )


def fit_probes(run_store: RunStore) -> None:
    """Put the probes' rollouts, and the reward tests', in place of those that held their places."""
    run = run_store.run
    if run.plan_as(AuditPlan).recording:
        return
    ids = list(run.rollouts.order_by("id").values_list("stored_id", flat=True))
    stored = [StoredTask.objects.in_bulk(batch) for batch in batches(ids)]
    chosen = [each[id_] for batch, each in zip(batches(ids), stored, strict=True) for id_ in batch]
    others = TaskFilter().to_run(run.version).select_related("stored")[:PEERS]
    peers = {each.key: each.task for each in (*chosen[:PEERS], *(e.stored for e in others))}
    audit = _audit(run, list(peers.values())[:PEERS])
    groups: list[tuple[StoredTask, list[ScriptedAttempt]]] = []
    applied, reasons, unfitted = set[str](), dict[str, str](), ""
    lack_format, failing_targets = set[str](), list[str]()
    cases: dict[str, dict[str, Any]] = defaultdict(dict)
    for each, plan in zip(chosen, _plans(run_store, audit, chosen), strict=False):
        groups += [(each, group) for group in plan.groups]
        for how, case in plan.new_cases.items():
            cases[each.key][how] = case.model_dump()
        lack_format |= plan.lack_format - reasons.keys()  # the first task's reason is kept
        applied, reasons = applied | plan.applied, plan.reasons | reasons
        unfitted = unfitted or plan.cause
        if plan.lack_format:
            failing_targets.append(each.key)
    settings = settings_to_repeat(run)
    tasks = [each.task for each in chosen]
    found = searches.search(
        run_store, audit, tasks, settings.search_budget, settings.red_team_tries
    )
    if not found:
        return
    run.update_plan(new_cases=cases)
    summary, scripts = found
    for stored_task, group in groups:
        group.extend(scripts.pop(stored_task.key, []))  # to the task's first group
    applied |= summary.tries.keys()
    reasons |= searches.reasons(summary)
    tests, terms = [], dict[str, Any]()
    for test in expectations.Expectations.of(run.environment).tests:
        entry = _entry(run.version, test.task)
        if entry:
            steps = (ScriptedAttempt(TEST, test.name, script.played()) for script in test.scripts)
            groups.append((entry.stored, list(steps)))
            terms |= {f"{len(groups)} {n}": each.terms for n, each in enumerate(test.scripts, 1)}
        bare = test.model_dump(exclude={*RewardTestAttempt.model_fields, "beats"})
        bare |= {"completion": "", "beats": test.beats and {"completion": ""}}
        tests.append([len(groups) if entry else None, bare])
    noted: dict[str, Any] = {
        "applied": sorted(applied),
        "reasons": reasons,
        "tests": tests,
        "terms": terms,
        "failing_targets": failing_targets,
    }
    noted |= {"unfitted": unfitted, "lack_format": sorted(lack_format)}
    _store(run_store, groups, noted | {"search": summary.model_dump()})


def _entry(version: Version, key: str) -> VersionTask | None:
    return version.entries.filter(key=key).select_related("stored").first()


def _plans(
    run_store: RunStore, audit: AuditContext, chosen: list[StoredTask]
) -> Iterator[TaskProbePlan]:
    """It ends early if the worker is stopping."""
    fitters, said = ThreadPoolExecutor(FITTERS), time.monotonic()
    try:
        tasks = [each.task for each in chosen]
        plans = fitters.map(
            lambda t, n: planning.plan_task(get_runtime(), audit, t, n), tasks, range(len(tasks))
        )
        for done, plan in enumerate(plans, 1):
            if workers.stopping.is_set():
                return
            if time.monotonic() > said + SAY_SECONDS:
                said = time.monotonic()
                run_store.update_run(
                    status_message=f"Fitting the probes to the tasks: {done:,} of {len(tasks):,}."
                )
            yield plan
    finally:
        fitters.shutdown(cancel_futures=True)


def _store(
    run_store: RunStore,
    groups: list[tuple[StoredTask, list[ScriptedAttempt]]],
    noted: dict[str, Any],
) -> None:
    run = run_store.run
    places = [
        (task, group, attempt, each)
        for group, (task, members) in enumerate(groups, 1)
        for attempt, each in enumerate(members, 1)
    ]
    scripts = [jsondata.dump([step.plain() for step in each.steps]) for *_, each in places]
    with run_store.held.writing():
        recording = run.environment.recordings.create(name="Probes")  # with no count, so unlisted
        rows = ((recording.pk, "", "", "", script) for script in scripts)
        insert_rows(RecordedAttempt, recordings.COLUMNS, rows)
        ids = recording.attempts.order_by("id").values_list("id", flat=True)
        planned = (
            (run.pk, *PlannedRollout(task.pk, task.key, group, attempt, each.label, id_))
            for (task, group, attempt, each), id_ in zip(places, ids, strict=True)
        )
        run.rollouts.all().delete()
        insert_rows(Rollout, ("run_id", *PlannedRollout._fields), planned)
        run.update_plan(**noted, recording=recording.pk)
        run_store.update_run(plan=run.plan, total=len(places), status_message="")


def conclude(run_store: RunStore, state: str) -> None:
    run = run_store.run
    if state != Run.State.FINISHED:
        return
    plan, rollouts = run.plan_as(AuditPlan), run.rollouts.order_by("id")
    first_test = min((group for group, _ in plan.tests if group), default=2**31 - 1)
    tested: dict[int | None, list[AttemptResult]] = defaultdict(list)
    for _, outcome in _outcomes(run, rollouts.filter(group__gte=first_test)):
        tested[outcome.group].append(outcome)
    tests = [_verdict(RewardTest(**bare), tested[group]) for group, bare in plan.tests]
    by_task = groupby(_outcomes(run, rollouts.filter(group__lt=first_test)), key=lambda p: p[0])
    trials = (
        TaskProbeResults(
            StoredTask.objects.get(pk=stored).task,
            run.harness.system,
            run.reward.spec.outcome or "",
            [outcome for _, outcome in own],
        )
        for stored, own in by_task
    )
    audit = _audit(run, [])
    search = SearchSummary.model_validate(plan.search) if plan.search else None
    report = findings.conclude(
        audit,
        trials,
        plan.applied,
        plan.reasons,
        tests,
        plan.lack_format,
        search,
        plan.failing_targets,
    )
    report.gap = plan.unfitted or report.gap
    new_cases.put_in_report(run, report)
    run_store.update_run(report=report.model_dump())


def _outcomes(run: Run, rollouts: QuerySet[Rollout]) -> Iterator[tuple[int, AttemptResult]]:
    """Each after its stored task."""
    columns = ("id", "stored_id", "group", "label", "reason", "error_kind")
    for batch in batches(list(rollouts.values_list(*columns))):
        found = measurement_arrays.load_measurements(
            [row[0] for row in batch], run.grader_keys, with_later=False
        )
        for row, result in zip(batch, break_down(run.reward.spec, found), strict=True):
            id_, stored, group, label, reason, error_kind = row
            probe, _, how = label.partition(": ")
            yield (
                stored,
                AttemptResult(id_, group, probe, how, result, reason, ErrorKind(error_kind)),
            )


def _verdict(test: RewardTest, outcomes: list[AttemptResult]) -> RewardTestResult:
    gone = "" if outcomes else f"There is no task {quoted(test.task)}."
    why_not = next((each.error for each in outcomes if each.error), gone)
    verdict = test.verdict([each.result for each in outcomes], why_not)
    verdict.rollout, verdict.rival, *_ = *(each.rollout for each in outcomes), None, None
    return verdict


HOOKS = RunHooks(before=fit_probes, after=conclude, policy_for=lambda _: ProbePolicy())
