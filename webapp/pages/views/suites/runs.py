"""Starting a suite's runs, and watching them."""

from typing import Any

from django.db.models import Case, F, IntegerField, When
from django.http import HttpResponse
from django.shortcuts import redirect, render

from webapp.accounts import connections
from webapp.accounts.models import Role
from webapp.audits import audits
from webapp.pages.access import PageRequest, page
from webapp.pages.display.progress import describe_progress
from webapp.pages.forms.base import ConfigForm, choose
from webapp.pages.lists import page_of
from webapp.pages.views.suites import training
from webapp.runs.launch import agents
from webapp.runs.launch.validation import ValidationSettings
from webapp.suites import suites
from webapp.suites.models import Suite, SuiteRun
from webapp.suites.reports import summary
from webapp.suites.running import suite_runs

_POLICIES = {
    "model": ("A model", "Through one of the project's connections."),
    "reference": ("Reference", "Each task's own solution."),
    "noop": ("No-op", "An empty reply."),
}
_FIRST_LOOK = {"limit": 20, "group_size": 8}  # enough to see dead groups, and cheap


@page(Suite, get=Role.VIEWER)
def run_list(request: PageRequest, suite: Suite) -> HttpResponse:
    shown = page_of(request, suite.runs.select_related("author").defer("agent"), 20)
    rows = [(each, summary.make_brief(each)) for each in shown]
    context = {"suite": suite, "page": shown, "rows": rows}
    return render(
        request, "suites/runs.html", context | {"is_live": any(r.is_active for r in shown)}
    )


@page(Suite, get=Role.EDITOR, post=Role.EDITOR)
def launch(request: PageRequest, suite: Suite) -> HttpResponse:
    models = list(connections.list_connections(suite.project))
    first = {"policy": "model" if models else "reference", **_FIRST_LOOK}
    form = ConfigForm(suite_runs.SuiteLaunchSettings, request, first)
    if form.posted:
        with form.checking():
            return redirect(suite_runs.launch(suite, form.settings().for_members(), request.user))
    fields, named = form.fields, [(each.pk, f"{each.name} ({each.model})") for each in models]
    choose(fields["connection"], named)
    choose(fields["user_connection"], [("", "None"), *named])
    own_loop = ("", "None: Rewardlab’s own loop")
    choose(fields["agent"], [own_loop, *((name, name) for name in agents.names(suite.project))])
    fields["connection"].help = fields["agent"].help = ""
    counts = list(suites.member_heads(suite.head).values_list("task_count", flat=True))
    context = {
        "suite": suite,
        "form": form,
        "policies": _POLICIES,
        "counts": (len(counts), sum(counts)),
    }
    return render(request, "suites/launch.html", context)


@page(Suite, post=Role.EDITOR)
def audit(request: PageRequest, suite: Suite) -> HttpResponse:
    return redirect(suite_runs.audit(suite, audits.AuditSettings(), request.user))


@page(Suite, post=Role.EDITOR)
def validate(request: PageRequest, suite: Suite) -> HttpResponse:
    return redirect(suite_runs.validate(suite, ValidationSettings(), request.user))


@page(SuiteRun, get=Role.VIEWER)
def suite_run(request: PageRequest, suite_run: SuiteRun) -> HttpResponse:
    if suite_run.kind == SuiteRun.Kind.TRAINING:
        return training.monitor_page(request, suite_run)
    hidden, brief = request.visibility.hidden_runs, summary.make_brief(suite_run)
    members = suite_run.members.exclude(environment__deleted=True).defer("summary")
    first = Case(When(state="running", then=0), When(error="", then=2), default=1)
    faults = Case(
        When(run__in=list(hidden), then=0), default=F("faults"), output_field=IntegerField()
    )
    ordered = members.select_related("environment", "run").order_by(
        first, faults.desc(), "-unscored", "id"
    )
    shown = page_of(request, ordered)
    context: dict[str, Any] = {
        "suite": suite_run.suite,
        "suite_run": suite_run,
        "brief": brief,
        "page": shown,
        "hidden": hidden,
        "flawed": members.filter(faults__gt=0).exclude(run__in=list(hidden)).count(),
        "reused": members.filter(is_reused=True).count(),
        "can_retry": suite_runs.to_retry(suite_run).exists(),
        "rows": [
            (each, each.run and each.run_id not in hidden and audits.report_of(each.run))
            for each in shown
        ],
    }
    if suite_run.is_active:
        counts = brief.members_ended, brief.members
        context["progress"] = describe_progress(suite_run.work, *counts, suite_run.created)
    elif suite_run.kind in (SuiteRun.Kind.LAUNCH, SuiteRun.Kind.MORE_ATTEMPTS):
        context["totals"] = summary.summarize(suite_run, hidden)
    return render(request, "suites/run.html", context)


@page(SuiteRun, post=Role.EDITOR)
def cancel(request: PageRequest, suite_run: SuiteRun) -> HttpResponse:
    suite_runs.cancel(suite_run)
    return redirect(suite_run)


@page(SuiteRun, post=Role.EDITOR)
def retry(request: PageRequest, suite_run: SuiteRun) -> HttpResponse:
    suite_runs.retry(suite_run)
    return redirect(suite_run)
