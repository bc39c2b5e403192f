"""Keeping each environment's latest audit and validation in brief, for boards."""

from collections.abc import Collection

from django.db.models import Max

from webapp.audits import audits
from webapp.database import among
from webapp.runs.launch.validation import ValidationReport
from webapp.runs.models import Run
from webapp.suites.models import LatestCheck

KINDS = (Run.Kind.AUDIT, Run.Kind.VALIDATION)


def note(run_id: int) -> None:
    """After a worker has led a run."""
    runs = Run.objects.filter(pk=run_id, kind__in=KINDS, state=Run.State.FINISHED)
    if not (run := runs.select_related("version").first()) or not run.report:
        return
    own = LatestCheck.objects.filter(environment=run.environment_id, kind=run.kind)
    if own.filter(run__gt=run.pk, run__deleted=False).exists():
        return
    faults, is_incomplete = count_faults(run)
    saved = run.report.get("version") if run.kind == Run.Kind.VALIDATION else None
    values = {"run": run, "version_number": saved or run.version.number}
    values |= {"faults": faults, "is_incomplete": is_incomplete}
    LatestCheck.objects.update_or_create(
        environment_id=run.environment_id, kind=run.kind, defaults=values
    )


def count_faults(run: Run) -> tuple[int, bool]:
    """An audit's findings, or a validation's unsound tasks. And whether it is incomplete."""
    if report := audits.report_of(run):
        return len(report.findings), bool(report.gap)
    if run.kind != Run.Kind.VALIDATION or not run.report:
        return 0, True
    counts = ValidationReport.model_validate(run.report).counts
    faults = sum(count for name, count in counts.items() if name not in ("sound", "unknown"))
    return faults, bool(counts.get("unknown"))


def catch_up(environments: Collection[int]) -> None:
    """For those that join a suite, whose checks may be from before any were noted."""
    runs = Run.objects.filter(
        environment__in=among(environments), kind__in=KINDS, state=Run.State.FINISHED
    )
    latest = runs.order_by().values("environment", "kind").annotate(last=Max("pk"))
    noted = LatestCheck.objects.filter(environment__in=among(environments))
    for run_id in {row["last"] for row in latest} - set(noted.values_list("run", flat=True)):
        note(run_id)


def count_findings_again(environment_id: int) -> None:
    """When a finding is accepted, or no longer is."""
    own = LatestCheck.objects.filter(environment=environment_id, kind=Run.Kind.AUDIT)
    for check in own.filter(environment__deleted=False).select_related("run"):
        if report := audits.report_of(check.run):
            own.update(faults=len(report.findings))
