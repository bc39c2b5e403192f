"""A suite's health board, and the heatmap of its runs."""

from django.http import HttpResponse
from django.shortcuts import render

from webapp.accounts.models import Role
from webapp.pages.access import PageRequest, page
from webapp.pages.lists import filter_from, page_of
from webapp.suites.models import Suite, SuiteRun
from webapp.suites.reports import board, heatmap
from webapp.suites.running import suite_runs

RUNS_OFFERED = 50


def launches_of(suite: Suite) -> list[SuiteRun]:
    return list(suite.runs.filter(kind=SuiteRun.Kind.LAUNCH).defer("agent")[:RUNS_OFFERED])


@page(Suite, get=Role.VIEWER)
def health(request: PageRequest, suite: Suite) -> HttpResponse:
    chosen = filter_from(request, board.BoardFilter)
    made = board.make_board(suite, chosen.run, request.visibility.hidden_runs)
    costs = [row.cost for row in made.rows if row.cost is not None]
    context = {
        "suite": suite,
        "filter": chosen,
        "board": made,
        "page": page_of(request, chosen.apply(made.rows)),
        "launches": launches_of(suite),
        "going": suite_runs.active().filter(suite=suite)[:3],
        "unreadable": made.run.members.filter(environment=None).count() if made.run else 0,
        "concerns": [(name, board.CONCERNS[name], count) for name, count in made.counts.items()],
        "troubled": sum(bool(row.concerns) for row in made.rows),
        "audited": sum(bool(row.audit) for row in made.rows),
        "success_rate": made.weighted("success_rate"),
        "dead_share": made.weighted("dead_share"),
        "cost": sum(costs) if costs else None,
    }
    return render(request, "suites/health.html", context)


@page(Suite, get=Role.VIEWER)
def compare(request: PageRequest, suite: Suite) -> HttpResponse:
    chosen = filter_from(request, heatmap.HeatmapFilter)
    runs = chosen.chosen_runs(suite)
    rows = heatmap.make_heatmap(suite, runs, request.visibility.hidden_runs)
    context = {
        "suite": suite,
        "filter": chosen,
        "runs": runs,
        "launches": launches_of(suite),
        "page": page_of(request, chosen.apply(rows)),
        "regressions": sum(bool(row.worst_regression) for row in rows),
    }
    return render(request, "suites/compare.html", context)
