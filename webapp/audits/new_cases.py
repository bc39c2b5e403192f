"""The cases that an audit offers for weak tests, and adding them to their tasks."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import pluralize, quoted
from environments.tasks import Task
from rewards.audit.probes.mutants import WeakTestsProbe
from rewards.audit.report import AuditReport
from rewards.audit.weak_tests.new_cases import NewCase, with_cases
from webapp.accounts.models import User
from webapp.catalog import task_store, versions
from webapp.catalog.models import Version
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.database import batches
from webapp.runs.models import Run
from webapp.runs.run_types import AuditPlan


class CaseChoice(Config):
    numbers: list[int] = Field(
        [], description="Of the report's new cases. Empty: all whose input is not unusual."
    )


def put_in_report(run: Run, report: AuditReport) -> None:
    """The finding also names the input of its first example."""
    report.new_cases = _confirmed(run)
    by_rollout = {case.rollout: case for case in report.new_cases}
    for finding in report.findings:
        if case := finding.examples and by_rollout.get(finding.examples[0].rollout):
            finding.message += f" {case.summary}"


def _confirmed(run: Run) -> list[NewCase]:
    """Those whose mutant did succeed when it was played, with the usual inputs first."""
    planned, lead = run.plan_as(AuditPlan).new_cases, f"{WeakTestsProbe.name}: "
    passed = run.rollouts.filter(label__startswith=lead, success=True).order_by("id")
    cases = [
        NewCase(**planned[task][label.removeprefix(lead)] | {"rollout": id_})
        for id_, task, label in passed.values_list("id", "task_key", "label")
    ]
    cases.sort(key=lambda case: case.is_unusual)
    return [case.model_copy(update={"number": n}) for n, case in enumerate(cases, 1)]


def _tasks(version: Version, keys: Sequence[str]) -> dict[str, Task]:
    entries = version.entries.select_related("stored")
    found = (entry for batch in batches(list(keys)) for entry in entries.filter(key__in=batch))
    return {entry.key: entry.stored.task for entry in found}


def already_added(run: Run, cases: Sequence[NewCase]) -> set[int]:
    """The numbers of those that the latest version has."""
    tasks = _tasks(run.environment.head, list({case.task for case in cases}))

    def has(case: NewCase) -> bool:
        try:
            return with_cases(tasks[case.task], [case]) is tasks[case.task]
        except (InputError, KeyError):
            return False

    return {case.number for case in cases if case.can_be_added and has(case)}


def add(run: Run, offered: Sequence[NewCase], choice: CaseChoice, author: User | None) -> Version:
    """As one new version of the environment."""
    by_task: dict[str, list[NewCase]] = defaultdict(list)
    for case in _chosen(run, offered, choice):
        by_task[case.task].append(case)
    head = run.environment.head
    audited, latest = _tasks(run.version, list(by_task)), _tasks(head, list(by_task))
    for key in by_task:
        if key not in latest:
            raise InputError(f"Task {quoted(key)} has been removed since the audit.")
        if latest[key].reference != audited[key].reference:
            raise InputError(
                f"The reference of task {quoted(key)} has changed since the audit, so its "
                "new cases may be wrong. Run the audit again."
            )
    tasks = [with_cases(latest[key], cases) for key, cases in by_task.items()]
    note = f"{pluralize(sum(map(len, by_task.values())), 'new case')} from audit {run.pk}"
    change = VersionChange(tasks=task_store.store(tasks))
    return versions.save(run.environment, change, SaveInfo(author, note, head.number))


def _chosen(run: Run, offered: Sequence[NewCase], choice: CaseChoice) -> list[NewCase]:
    if not choice.numbers:
        if usual := [case for case in offered if case.can_be_added and not case.is_unusual]:
            return usual
        raise InputError(
            f"Run {run.pk} offers no case that can be added unasked. Give the number of each "
            "case with an unusual input that you want."
        )
    by_number = {case.number: case for case in offered}
    for number in choice.numbers:
        if number not in by_number:
            raise InputError(f"Run {run.pk} has no new case {number}.")
        if not by_number[number].can_be_added:
            raise InputError(
                f"The task has no place for case {number}. Add it to the tests yourself."
            )
    return [by_number[number] for number in dict.fromkeys(choice.numbers)]
