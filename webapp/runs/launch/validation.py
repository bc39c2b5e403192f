"""Validate: a run of the no-op and the reference, and the version that its findings make."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from django.db.models import Q
from pydantic import BaseModel, Field

from environments.common.config import Config
from environments.common.errors import ErrorKind, InputError
from environments.common.text import excerpt
from environments.policies.noop import NoopPolicy
from environments.tasks import Task
from rewards.analysis.validation import TaskVerdict, Verdict, judge_task
from rewards.measurement import Measurement
from webapp.accounts.models import User
from webapp.catalog import task_store, versions
from webapp.catalog.models import Environment, StoredTask, Version
from webapp.catalog.set_aside_reasons import PREFIX, REST_EDITED, TASK_EDITED, as_validated
from webapp.catalog.tasks import TaskFilter
from webapp.catalog.versions import Conflict, SaveInfo, VersionChange
from webapp.database import batches
from webapp.runs.execution.driver import RunHooks
from webapp.runs.execution.run_store import RunStore
from webapp.runs.launch import launching
from webapp.runs.launch.launching import LaunchSettings, PlannedRollout
from webapp.runs.models import Run
from webapp.runs.storage import measurement_arrays
from webapp.work.leases import HeldLease

NOOP, REFERENCE = "no-op", "reference"
MAX_CONSULTED = 20  # earlier validations, for the one that set a task aside
MAX_LISTED = 500


class ValidationSettings(Config):
    tasks: TaskFilter = TaskFilter()
    repeats: int = Field(
        3, ge=1, le=50, title="Times each", description="Two or more find flaky tasks."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="For set-up scripts and tools.")


class TaskFinding(BaseModel):
    task: str
    verdict: Verdict
    reason: str
    must_fix: int
    must_not_break: int
    left_out: int = Field(description="Tests that the reference does not pass either.")


class ValidationReport(BaseModel):
    counts: dict[Verdict, int]
    tasks: list[TaskFinding] = Field(description=f"Up to {MAX_LISTED}, the sound ones last.")
    version: int | None = Field(description="That it saved, if anything had to change.")

    @property
    def has_sets(self) -> bool:
        return any(found.must_fix or found.must_not_break for found in self.tasks)


def count(version: Version, tasks: TaskFilter) -> int:
    """Those that were set aside by hand or on import are left out."""
    is_taken = Q(stored__set_aside="") | Q(stored__set_aside__startswith=PREFIX)
    return tasks.apply(version).filter(is_taken).count()


def start(environment: Environment, settings: ValidationSettings, author: User | None) -> Run:
    version, planned, skipped = environment.head, [], 0
    launch = LaunchSettings(policy="reference", name="Validation", seed=settings.seed)
    run = launching.prepare(version, launch, author)
    entries = settings.tasks.apply(version).select_related("stored")
    launching.check_count(entries.count() * 2 * settings.repeats, "No task matches.")
    for group, entry in enumerate(entries.iterator(), 1):
        if entry.stored.set_aside and not entry.stored.set_aside.startswith(PREFIX):
            skipped += 1
            continue
        labels = [NOOP, REFERENCE] if "reference" in entry.stored.rest else [NOOP]
        for attempt, label in enumerate(sorted(labels * settings.repeats), 1):
            planned.append(
                PlannedRollout(entry.stored_id, entry.key, group - skipped, attempt, label)
            )
    if not planned:
        raise InputError("All these tasks were set aside by hand or on import.")
    run.kind, run.policy = Run.Kind.VALIDATION, "no-op and reference"
    run.notice = f"Left out, as set aside by hand or on import: {skipped:,}." if skipped else ""
    return launching.start(run, planned)


def conclude(run_store: RunStore, state: str) -> None:
    if state == Run.State.FINISHED:
        report = _save_findings(run_store.run, run_store.held)
        run_store.update_run(report=report.model_dump())


HOOKS = RunHooks(after=conclude, policy_for=lambda label: NoopPolicy() if label == NOOP else None)


def _save_findings(run: Run, held: HeldLease) -> ValidationReport:
    """Save what was found, for the tasks that nobody has edited meanwhile."""
    findings = list(_findings(run))
    while True:
        environment = Environment.objects.get(pk=run.environment_id)
        head = environment.head
        save_info = SaveInfo(run.author, f"Validated in run {run.pk}.", head.number)
        present = task_store.find(head, (task.id for task, _ in findings))
        edited = [
            _with(present[task.id], finding)
            for task, finding in findings
            if task.id in present and as_validated(present[task.id]) == as_validated(task)
        ]
        change = VersionChange(tasks=task_store.store(edited))
        try:
            saved = versions.save(environment, change, save_info, held.writing)
        except Conflict:
            continue
        listed = sorted(
            findings, key=lambda pair: (pair[1].verdict == "sound", not pair[1].reason)
        )[:MAX_LISTED]
        return ValidationReport(
            counts=Counter(finding.verdict for _, finding in findings),
            tasks=[_shown(task, finding) for task, finding in listed],
            version=saved.number if saved.note == save_info.note else None,
        )


def _findings(run: Run) -> Iterator[tuple[Task, TaskVerdict]]:
    keys, reward = run.grader_keys, run.version.reward.spec
    groups = run.rollouts.filter(attempt=1).order_by("group").values_list("group", "stored_id")
    for batch in batches(groups, 50):
        tasks = StoredTask.objects.in_bulk([stored for _, stored in batch])
        rollouts = run.rollouts.filter(group__in=[group for group, _ in batch])
        measured: dict[int, dict[str, Measurement]] = defaultdict(dict)
        for row in measurement_arrays.stored_measurements(keys, with_later=False).filter(
            rollout__in=rollouts
        ):
            measured[row.rollout_id][keys[row.grader]] = row.measurement
        members = list(rollouts)
        for group, stored in batch:
            own = [each for each in members if each.group == group]
            errors = [
                (ErrorKind(each.error_kind), each.reason) for each in own if each.pk not in measured
            ]
            sides = ([measured[r.pk] for r in own if r.label == side] for side in (NOOP, REFERENCE))
            noop, reference = sides
            yield (
                tasks[stored].task,
                judge_task(reward, tasks[stored].task, noop, reference, errors),
            )


def reasons_now(head: Version, reasons: Mapping[str, str]) -> dict[str, str]:
    """Why these tasks are set aside, without findings from another reward or harness."""
    now = dict(reasons)
    unchecked = {key for key, why in now.items() if why.startswith(PREFIX) and why != TASK_EDITED}
    runs = Run.objects.filter(
        environment_id=head.environment_id, kind=Run.Kind.VALIDATION, state=Run.State.FINISHED
    )
    for run in runs.select_related("version__reward").order_by("-id")[:MAX_CONSULTED]:
        if not unchecked:
            break
        played = run.rollouts.filter(attempt=1, task_key__in=unchecked)
        keys = set(played.values_list("task_key", flat=True))
        then = run.version
        if (then.reward.data, then.harness_data) != (head.reward.data, head.harness_data):
            now |= dict.fromkeys(keys, REST_EDITED)
        unchecked -= keys
    return now


def _with(task: Task, finding: TaskVerdict) -> Task:
    if finding.verdict == "unknown" or (task.set_aside and not task.set_aside.startswith(PREFIX)):
        return task
    reason = "" if finding.verdict == "sound" else PREFIX + excerpt(finding.reason, 500)
    sets, sources = task.test_sets | finding.test_sets, task.test_sets_from | finding.test_sets_from
    findings = {"set_aside": reason, "test_sets": sets, "test_sets_from": sources}
    return task.model_copy(update=findings)


def _shown(task: Task, finding: TaskVerdict) -> TaskFinding:
    sizes = {
        name: sum(len(getattr(sets, name)) for sets in finding.test_sets.values())
        for name in ("must_fix", "must_not_break", "left_out")
    }
    reason = excerpt(finding.reason, 500)
    return TaskFinding(task=task.id, verdict=finding.verdict, reason=reason, **sizes)
