"""The tasks that no attempt of a run solved."""

from django.http import HttpResponse
from django.shortcuts import redirect, render

from webapp.accounts.models import Role
from webapp.pages import studio_query
from webapp.pages.access import PageRequest, page
from webapp.pages.lists import page_of
from webapp.runs.models import Run
from webapp.runs.reports import unsolved
from webapp.runs.reports.results import results_of
from webapp.studio import selection


@page(Run, get=Role.VIEWER)
def show(request: PageRequest, run: Run, under: str = "") -> HttpResponse:
    run = studio_query.under_reward(request, run, under)
    if selection.count_unmeasured(run):
        return redirect(run)  # which measures it
    results = results_of(run)
    shown = page_of(request, unsolved.unsolved_groups(results), 20)
    context = {
        "run": run,
        "environment": run.environment,
        "overview": unsolved.make_overview(results),
        "unit": unsolved.group_noun(results),
        "page": shown,
        "tasks": unsolved.describe_tasks(results, list(shown)),
    }
    return render(request, "runs/unsolved.html", context)
