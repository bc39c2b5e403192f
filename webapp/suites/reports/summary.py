"""The totals of a suite's run, and of its audit. Pages, the API and the command line show these."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from django.db.models import Count
from pydantic import BaseModel, Field

from environments.common.text import pluralize
from rewards.audit.report import Finding
from webapp.audits import audits
from webapp.runs.models import Run
from webapp.suites.models import MemberRun, SuiteRun
from webapp.suites.reports import figures

HIDDEN = "Its rewards are hidden from you until you are through with your queue."


class SuiteRunBrief(BaseModel):
    id: int
    suite: int
    suite_version: int
    kind: SuiteRun.Kind
    name: str
    state: Run.State
    reason: str = Field(description="Why it ended early, if it did.")
    created: datetime
    ended: datetime | None
    members: int
    members_ended: int
    members_broken: int = Field(description="That could not be read or started, or that failed.")


class SuiteRunSummary(SuiteRunBrief):
    rollouts: int
    scored: int
    unscored: int
    mean_reward: float | None = Field(description="Over all scored rollouts.")
    success_rate: float | None = Field(description="Over those whose reward has an outcome.")
    weighted_mean_reward: float | None = Field(description="Of the members' means, by weight.")
    weighted_success_rate: float | None
    successes: int
    groups: int
    scored_groups: int
    dead_groups: int
    tool_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None = Field(description="In dollars, if the model's connection has prices.")
    environments: list[dict[str, Any]] = Field(
        description="Each member's summary, as for a run, with `environment_name`, `weight` and "
        "`error`. One that has no run has only those, and counts of 0."
    )


class SuiteFinding(Finding):
    environment: int
    environment_name: str
    run: int = Field(description="That environment's audit.")


class AuditedMember(BaseModel):
    environment: int | None
    environment_name: str
    run: int | None
    is_reused: bool = Field(description="Nothing has changed since that audit.")
    findings: int
    error: str = Field(description="Why it was not audited, or not completely.")


class SuiteAuditReport(SuiteRunBrief):
    message: str
    gap: str = Field(description="Why it is incomplete. Then no finding does not mean clean.")
    findings: list[SuiteFinding]
    environments: list[AuditedMember]


def make_brief(suite_run: SuiteRun) -> SuiteRunBrief:
    members = suite_run.members.order_by()
    counts = dict(members.values_list("state").annotate(count=Count("id")))
    same = ("id", "kind", "name", "state", "reason", "created", "ended")
    return SuiteRunBrief(
        **{name: getattr(suite_run, name) for name in same},
        suite=suite_run.suite_id,
        suite_version=suite_run.version.number,
        members=sum(counts.values()),
        members_ended=counts.get(MemberRun.State.ENDED, 0),
        members_broken=members.exclude(error="").count(),
    )


def _present_members(suite_run: SuiteRun) -> Sequence[MemberRun]:
    return list(suite_run.members.exclude(environment__deleted=True).select_related("environment"))


def summarize(suite_run: SuiteRun, hidden: Collection[int] = ()) -> SuiteRunSummary:
    """Members whose run is `hidden` are in no total."""
    figures.refresh(suite_run)
    rows, costs = list[dict[str, Any]](), []
    for member in _present_members(suite_run):
        is_shown = member.summary and member.run_id and member.run_id not in hidden
        nothing = {"environment": member.environment_id, "rollouts": 0, "scored": 0, "unscored": 0}
        row = dict(member.summary) if is_shown else {**nothing, "mean_reward": None}
        error = HIDDEN if member.run_id in hidden else member.error
        rows.append(
            row | {"environment_name": member.name, "weight": member.weight, "error": error}
        )
        costs += [member.cost] if is_shown and member.cost is not None else []

    def total(name: str) -> Any:
        known = [row[name] for row in rows if row.get(name) is not None]
        return sum(known) if known or not name.endswith("_tokens") else None

    def mean(name: str, by: str) -> float | None:
        known = [row for row in rows if row.get(name) is not None and row[by]]
        return sum(r[name] * r[by] for r in known) / sum(r[by] for r in known) if known else None

    counted = ("rollouts", "scored", "unscored", "successes", "tool_calls", "groups")
    counted_too = ("scored_groups", "dead_groups", "input_tokens", "output_tokens")
    return SuiteRunSummary(
        **dict(make_brief(suite_run)),
        **{name: total(name) for name in (*counted, *counted_too)},
        mean_reward=mean("mean_reward", "scored"),
        success_rate=mean("success_rate", "scored"),
        weighted_mean_reward=mean("mean_reward", "weight"),
        weighted_success_rate=mean("success_rate", "weight"),
        cost=sum(costs) if costs else None,
        environments=rows,
    )


def audit_report(suite_run: SuiteRun, hidden: Collection[int] = ()) -> SuiteAuditReport:
    findings, rows = list[SuiteFinding](), []
    for member in _present_members(suite_run):
        run = Run.objects.filter(pk=member.run_id).first() if member.run_id else None
        report = audits.report_of(run) if run and run.pk not in hidden else None
        about = {"environment": member.environment_id, "environment_name": member.name}
        about["run"] = run.pk if run else None
        if report:
            findings += (SuiteFinding(**dict(each), **about) for each in report.findings)
        unreported = HIDDEN if member.run_id in hidden else run and run.reason
        error = report.gap if report else member.error or unreported or "It has no report yet."
        count = len(report.findings) if report else 0
        rows.append(AuditedMember(**about, is_reused=member.is_reused, findings=count, error=error))
    flawed, left = sum(bool(row.findings) for row in rows), [row for row in rows if row.error]
    gap = f"Not fully audited: {pluralize(len(left), 'environment')}." if left else ""
    found = (
        f"{pluralize(len(findings), 'finding')} in {flawed:,} of" if flawed else "Nothing found in"
    )
    message = f"{found} {pluralize(len(rows), 'environment')}."
    if reused := sum(row.is_reused for row in rows):
        message += f" Unchanged since their last audit, and so not repeated: {reused:,}."
    return SuiteAuditReport(
        **dict(make_brief(suite_run)),
        message=f"{message} {gap}".strip(),
        gap=gap,
        findings=findings,
        environments=rows,
    )
