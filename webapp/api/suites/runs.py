"""Endpoints that run, audit and validate a suite, and that show its board."""

from webapp.accounts.models import Role
from webapp.api.paging import Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.suites.suites import suite_of
from webapp.audits.audits import AuditSettings
from webapp.runs.launch.validation import ValidationSettings
from webapp.suites.models import SuiteRun
from webapp.suites.reports import board, heatmap, summary
from webapp.suites.reports.board import BoardRow
from webapp.suites.reports.heatmap import HeatmapRow
from webapp.suites.reports.summary import SuiteAuditReport, SuiteRunBrief, SuiteRunSummary
from webapp.suites.running import suite_runs


class BoardQuery(board.BoardFilter, Paging):
    pass


class HeatmapQuery(heatmap.HeatmapFilter, Paging):
    pass


def suite_run_of(call: ApiRequest, id: int) -> SuiteRun:
    return call.load(SuiteRun.objects.filter(suite__project=call.access.project), pk=id)


@endpoint(Role.VIEWER)
def get_board(call: ApiRequest, id: int, query: BoardQuery) -> Page[BoardRow]:
    """A row for each environment. `signal_share` is under GRPO, and `unscaled_share` under methods
    that do not divide by a group's deviation."""
    made = board.make_board(suite_of(call, id), query.run, call.visibility.hidden_runs)
    return Page[BoardRow].of(call, query, query.apply(made.rows))


@endpoint(Role.VIEWER)
def get_heatmap(call: ApiRequest, id: int, query: HeatmapQuery) -> Page[HeatmapRow]:
    """Each row has a cell for each of the suite's runs, the oldest first."""
    suite = suite_of(call, id)
    rows = heatmap.make_heatmap(suite, query.chosen_runs(suite), call.visibility.hidden_runs)
    return Page[HeatmapRow].of(call, query, query.apply(rows))


@endpoint(Role.VIEWER)
def list_suite_runs(call: ApiRequest, id: int, query: Paging) -> Page[SuiteRunBrief]:
    found = suite_of(call, id).runs.all()
    return Page[SuiteRunBrief].of(call, query, found, lambda page: map(summary.make_brief, page))


@endpoint(Role.EDITOR, 201)
def launch_suite(call: ApiRequest, id: int, body: suite_runs.SuiteLaunchSettings) -> SuiteRunBrief:
    started = suite_runs.launch(suite_of(call, id), body.for_members(), call.access.user)
    return summary.make_brief(started)


@endpoint(Role.EDITOR, 201)
def audit_suite(call: ApiRequest, id: int, body: AuditSettings) -> SuiteRunBrief:
    """It repeats only the members that have changed. `suite-runs/ID/report/` has the findings."""
    return summary.make_brief(suite_runs.audit(suite_of(call, id), body, call.access.user))


@endpoint(Role.EDITOR, 201)
def validate_suite(call: ApiRequest, id: int, body: ValidationSettings) -> SuiteRunBrief:
    return summary.make_brief(suite_runs.validate(suite_of(call, id), body, call.access.user))


@endpoint(Role.VIEWER)
def get_suite_run(call: ApiRequest, id: int) -> SuiteRunSummary:
    """The figures are those of the members that have ended."""
    return summary.summarize(suite_run_of(call, id), call.visibility.hidden_runs)


@endpoint(Role.VIEWER)
def get_suite_audit(call: ApiRequest, id: int) -> SuiteAuditReport:
    return summary.audit_report(suite_run_of(call, id), call.visibility.hidden_runs)


@endpoint(Role.EDITOR)
def cancel_suite_run(call: ApiRequest, id: int) -> SuiteRunBrief:
    suite_runs.cancel(suite_run := suite_run_of(call, id))
    return summary.make_brief(suite_run)


@endpoint(Role.EDITOR)
def retry_suite_run(call: ApiRequest, id: int) -> SuiteRunBrief:
    """The members that did not start, and the unscored rollouts of the others."""
    suite_runs.retry(suite_run := suite_run_of(call, id))
    return summary.make_brief(suite_run)
