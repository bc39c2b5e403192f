"""Whether retrying a run, or grading it again, could give another result."""

from django.db.models import Q, QuerySet

from environments.common import jsondata
from environments.common.errors import ErrorKind
from rewards.measurement import ERROR_KIND, LASTING, Status
from webapp.runs.launch.control import NO_TRAJECTORY
from webapp.runs.models import MeasurementRow, Rollout, Run


def can_retry(run: Run) -> bool:
    """A retry uses the run's own version, so it cannot get past a fault in that version."""
    if not run.unscored or run.type.retry_refusal:
        return False
    unscored = run.rollouts.filter(state=Rollout.State.UNSCORED)
    fails_again = Q(pk__in=_lasting_errors(run, unscored).values("rollout"))
    if run.launch["policy"] not in ("model", "person"):  # a script would make the same call
        fails_again |= Q(error_kind=ErrorKind.BROKEN_TOOL)
    return unscored.exclude(fails_again).exists()


def _lasting_errors(run: Run, rollouts: QuerySet[Rollout]) -> QuerySet[MeasurementRow]:
    """A grader whose code has changed since the run has another key, and may now succeed."""
    counted = [part.grader for part in run.version.reward.spec.parts if part.role != "metric"]
    errors = MeasurementRow.objects.filter(
        rollout__in=rollouts,
        grader__in=[grader.key for grader in counted],
        status=Status.ERROR.value,
        is_later=False,
    )
    reads_text = Q(grader__in=[grader.key for grader in counted if grader.reads_text])
    is_marked = Q(details__contains=f'"{LASTING}":')
    is_from_pool = Q(details__contains=jsondata.dump({ERROR_KIND: ErrorKind.POOL.value}))
    return errors.filter((reads_text & ~is_from_pool) | is_marked)


def can_grade_again(run: Run) -> bool:
    return run.rollouts.exclude(stop__in=NO_TRAJECTORY).exists()
