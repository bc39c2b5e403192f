"""What has arrived, and what can be done about traces that made no rollout."""

from datetime import datetime, timedelta

from django.db.models import Count, Max, Q, QuerySet
from django.utils import timezone
from pydantic import BaseModel, Field

from webapp.accounts.models import Project
from webapp.catalog.models import Environment
from webapp.traces import jobs
from webapp.traces.models import Trace
from webapp.traces.placing import trace_runs

KEPT_WITHOUT_CALLS = timedelta(days=30)
MAX_LISTED = 10


class TraceRunSummary(BaseModel):
    id: int
    name: str
    environment: str
    rollouts: int


class TraceProblem(BaseModel):
    message: str
    traces: int


class TraceStatus(BaseModel):
    traces: int
    last_received: datetime | None
    waiting: int = Field(description="Traces with spans that a worker has yet to read.")
    waits_for_grading: bool = Field(description="They are read once that has ended.")
    without_calls: int = Field(description="Traces in which no span is a call to a model.")
    with_problem: int
    problems: list[TraceProblem] = Field(description=f"The {MAX_LISTED} most common.")
    runs: list[TraceRunSummary] = Field(description=f"The {MAX_LISTED} latest.")


def status_of(project: Project) -> TraceStatus:
    traces = project.traces.exclude(rollout__run__deleted=True)
    counts = traces.aggregate(
        traces=Count("pk"),
        last_received=Max("received"),
        waiting=Count("due"),
        without_calls=Count("pk", filter=Q(rollout=None, due=None, problem="")),
        with_problem=Count("pk", filter=~Q(problem="")),
    )
    common = traces.exclude(problem="").values_list("problem").annotate(count=Count("pk"))
    runs = trace_runs(project.pk).select_related("environment")[:MAX_LISTED]
    is_graded = jobs.projects_being_graded().filter(pk=project.pk).exists()
    return TraceStatus(
        **counts,
        waits_for_grading=is_graded and counts["waiting"] > 0,
        problems=[
            TraceProblem(message=message, traces=count)
            for message, count in common.order_by("-count", "problem")[:MAX_LISTED]
        ],
        runs=[
            TraceRunSummary(id=r.pk, name=r.name, environment=r.environment.name, rollouts=r.total)
            for r in runs
        ],
    )


def retry(project: Project) -> None:
    """Read those with a problem again, as after their task has been added."""
    project.traces.exclude(problem="").update(due=timezone.now(), problem="")


def without_rollout(project: Project) -> QuerySet[Trace]:
    return project.traces.filter(rollout=None)


def waiting_for(environment: Environment) -> QuerySet[Trace]:
    """Those that name it and have no rollout. They are deleted with it, or with its traces' run."""
    names = Q(environment_name__in={environment.collection, str(environment.pk)} - {""})
    names |= Q(environment_name__iexact=environment.name)
    return without_rollout(environment.project).filter(names)


def discard_stale() -> None:
    """Traces of other things than agents, such as web requests, would add up for ever."""
    before = timezone.now() - KEPT_WITHOUT_CALLS
    stale = Trace.objects.filter(rollout=None, has_calls=False, due=None, received__lt=before)
    if ids := list(stale.filter(problem="").values_list("pk", flat=True)[:500]):
        stale.filter(pk__in=ids).delete()
