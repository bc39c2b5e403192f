"""A suite's Train tab, and the monitor of a training on it."""

from django.http import FileResponse, HttpResponse
from django.shortcuts import redirect, render
from pydantic import Field

from environments.common.config import Config
from webapp.accounts.models import Role
from webapp.pages.access import PageRequest, page
from webapp.pages.lists import filter_from, page_of
from webapp.suites import suites
from webapp.suites.models import Suite, SuiteRun
from webapp.suites.reports.board import make_board
from webapp.suites.training import monitor, trainings
from webapp.suites.training.downloads import SuiteDownloads
from webapp.suites.training.mixture import Mixture

SHOWN = 20  # members


class _PinQuery(Config):
    as_of: int | None = Field(None, ge=1, lt=2**63)


@page(Suite, get=Role.VIEWER)
def train(request: PageRequest, suite: Suite) -> HttpResponse:
    mixture = Mixture(suite.head, None)
    rows = mixture.row_count
    board = make_board(suite, hidden=request.visibility.hidden_runs)
    heaviest = sorted(mixture.members, key=lambda member: -member.share)
    context = {
        "suite": suite,
        "mixture": mixture,
        "page": (shown := page_of(request, heaviest, SHOWN)),
        "rows": [(each, each.share * rows / each.tasks) for each in shown],
        "left_out": list(mixture.left_out.items())[:SHOWN],
        "faulty": [row for row in board.faulty if row.name not in mixture.left_out],
        "trainings": suite.runs.filter(kind=SuiteRun.Kind.TRAINING)[:5],
    }
    return render(request, "suites/train.html", context)


@page(Suite, get=Role.VIEWER)
def handout(request: PageRequest, suite: Suite, number: int, name: str) -> FileResponse:
    mixture = Mixture(suites.version_of(suite, number), filter_from(request, _PinQuery).as_of)
    file = SuiteDownloads(mixture, request.build_absolute_uri("/")).open(name)
    return FileResponse(file, as_attachment=True, filename=name)


def monitor_page(request: PageRequest, suite_run: SuiteRun) -> HttpResponse:
    shown = page_of(request, monitor.members_of(suite_run), SHOWN)
    context = {
        "suite": suite_run.suite,
        "suite_run": suite_run,
        "page": shown,
        "rows": monitor.describe(suite_run, shown, request.visibility.hidden_runs),
        "rollouts": monitor.count_rollouts(suite_run),
    }
    return render(request, "suites/monitor.html", context)


@page(SuiteRun, post=Role.EDITOR)
def finish(request: PageRequest, suite_run: SuiteRun) -> HttpResponse:
    trainings.finish(suite_run)
    return redirect(suite_run)
