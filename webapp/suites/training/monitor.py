"""A suite's training, split by environment."""

from collections.abc import Collection, Iterable

from django.db.models import F, QuerySet, Sum
from pydantic import BaseModel, Field

from webapp.suites.models import MemberRun, SuiteRun
from webapp.training import monitor
from webapp.training.models import StepMetrics, TrainingSession

POINTS = 24  # of a member's curve


class MemberCurve(BaseModel):
    environment: int
    name: str
    training: int | None = Field(description="Null until one of its tasks has been scored.")
    state: str
    share_asked: float = Field(description="By its weight.")
    share: float | None = Field(description="Of the groups that were trained on so far.")
    rollouts: int
    steps: list[monitor.StepFigures] = Field(description="On its training tasks.")
    warnings: list[str]


def members_of(suite_run: SuiteRun) -> QuerySet[MemberRun]:
    """Those that have stopped come first, and then the heaviest."""
    members = suite_run.members.filter(environment__deleted=False).select_related("environment")
    return members.order_by(F("run__reason").desc(nulls_last=True), "-weight", "id")


def count_rollouts(suite_run: SuiteRun) -> int:
    return int(suite_run.members.aggregate(all=Sum("run__training__received", default=0))["all"])


def describe(
    suite_run: SuiteRun, members: Iterable[MemberRun], hidden: Collection[int] = ()
) -> list[MemberCurve]:
    points = StepMetrics.objects.filter(
        training__in=suite_run.members.values("run"), held_out=False
    )
    groups = dict(points.order_by().values_list("training").annotate(count=Sum("group_count")))
    members, total = list(members), sum(groups.values())
    sessions = TrainingSession.objects.select_related("run", "version__reward")
    found = sessions.filter(run__deleted=False).in_bulk([each.run_id for each in members])
    rows = []
    for member in members:
        training = found.get(member.run_id)
        curves = training and training.pk not in hidden and monitor.curves_of(training, POINTS)
        said = [curves.warning, *curves.second_opinions] if curves else []
        rows.append(
            MemberCurve(
                environment=member.environment_id,
                name=member.name,
                training=training and training.pk,
                state=training.run.state if training else "waiting",
                share_asked=member.weight,
                share=groups.get(member.run_id, 0) / total if total else None,
                rollouts=training.received if training else 0,
                steps=[step for step in curves.steps if step.split == "train"] if curves else [],
                warnings=[each.message for each in said if each],
            )
        )
    return rows
