"""Showing the cases that an audit offers for weak tests, and adding them."""

from typing import Any

from django.http import HttpResponse

from environments.common.errors import InputError
from rewards.audit.report import AuditReport
from webapp.accounts.models import Role
from webapp.audits import audits, new_cases
from webapp.pages.access import PageRequest, page
from webapp.pages.views.catalog.editing import saved
from webapp.runs.models import Run

MAX_SHOWN = 300


def shown(run: Run, report: AuditReport) -> dict[str, Any]:
    added = new_cases.already_added(run, report.new_cases)
    left = [case for case in report.new_cases if case.can_be_added and case.number not in added]
    return {
        "rows": report.new_cases[:MAX_SHOWN],
        "added": added,
        "usual_left": sum(not case.is_unusual for case in left),
    }


@page(Run, post=Role.EDITOR)
def add(request: PageRequest, run: Run) -> HttpResponse:
    numbers = request.POST.getlist("number")
    if not all(each.isdecimal() and len(each) < 10 for each in numbers):
        raise InputError("The form does not say which case to add. Reload the page.")
    before = run.environment.head.number
    choice = new_cases.CaseChoice(numbers=list(map(int, numbers)))
    version = audits.add_cases(run, choice, request.user)
    return saved(request, version, before, run.get_absolute_url())
