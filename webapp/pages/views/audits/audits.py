"""Starting an audit, and accepting what it found."""

from itertools import groupby
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from pydantic import Field

from environments.common.config import Config
from rewards.audit.planning import RANKED_AT_ONCE
from rewards.audit.report import TEST
from webapp.accounts import connections
from webapp.accounts.models import Role
from webapp.audits import audits, test_creation
from webapp.catalog import judges
from webapp.catalog.models import Acceptance, Environment
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.base import ConfigForm, choose
from webapp.pages.lists import filter_in, page_of
from webapp.pages.views.audits import new_cases
from webapp.runs.models import Run


class _AuditQuery(Config):
    again: int = Field(0, ge=0, lt=2**63)  # an audit whose settings to take


@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def audit(request: PageRequest, environment: Environment) -> HttpResponse:
    form = ConfigForm(audits.AuditSettings, request, skip=["version"])
    head = environment.head
    if form.posted:
        with form.checking():
            again = audits.list_audits(environment).filter(
                pk=filter_in(request.POST, _AuditQuery).again
            )
            settings = next(map(audits.settings_to_repeat, again), None) or form.settings()
            return redirect(audits.start(environment, settings, request.user))
    shown = page_of(request, audits.list_audits(environment), 8)
    sample = min(audits.default_sample_size(head), head.task_count)
    models = connections.list_connections(environment.project)
    named = [(each.pk, f"{each.name} ({each.model})") for each in models]
    choose(form.fields["red_team_connection"], [("", "None"), *named])
    context = {
        "has_models": bool(named),
        "environment": environment,
        "form": form,
        "sample": sample,
        "forecast": judges.describe_cost(
            head, audits.ATTEMPTS_A_TASK, audits.ATTEMPTS_A_TASK // RANKED_AT_ONCE
        ),
        "page": shown,
        "audits": [
            (run, None if run.pk in request.visibility.hidden_runs else audits.report_of(run))
            for run in shown
        ],
        "is_live": any(run.is_active for run in shown),
        "acceptances": environment.acceptances.select_related("author"),
        "red_teams": environment.runs.filter(kind=Run.Kind.RED_TEAM)[:3],
    }
    return render(request, "audits/audit.html", context)


def shown(run: Run) -> dict[str, Any]:
    """For an audit's own page."""
    if not (report := audits.report_of(run)):
        return {}
    said = audits.replies_of(run, report)
    applied = [each for each in report.probes if each.status != "not_applicable"]
    left = sorted((each for each in report.probes if each not in applied), key=lambda p: p.reason)
    return {
        "report": report,
        "findings": [
            {
                "it": each,
                "can_pin": test_creation.test_for_finding(each),
                "is_test": each.probe == TEST,
                "said": said.get(each.number),
            }
            for each in report.findings
        ],
        "new_cases": new_cases.shown(run, report),
        "applied": applied,
        "left_out": [(reason, list(own)) for reason, own in groupby(left, lambda p: p.reason)],
        "left_count": len(left),
    }


@page(Run, post=Role.EDITOR)
def accept(request: PageRequest, run: Run, number: int) -> HttpResponse:
    audits.accept(run, number, request.POST.get("reason", ""), request.user)
    return go(request, run.get_absolute_url(), "Accepted. It counts again if it gets worse.")


@page(Acceptance, post=Role.EDITOR)
def withdraw(request: PageRequest, acceptance: Acceptance) -> HttpResponse:
    acceptance.delete()
    there = reverse("audit", args=[acceptance.environment_id])
    return go(request, there, "The finding counts again.")
