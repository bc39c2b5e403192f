"""What a reward would teach on stored runs: beside the editor, and as the diff of two versions."""

from dataclasses import replace
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import trigger_client_event

from environments.common.config import Config
from environments.common.errors import InputError
from webapp.accounts.models import Role
from webapp.catalog import diffs
from webapp.catalog.models import Environment
from webapp.pages import studio_query
from webapp.pages.access import PageRequest, go, page
from webapp.pages.display.forecast_chart import forecast_rows
from webapp.pages.display.studio_charts import chart_context
from webapp.pages.lists import filter_in
from webapp.pages.studio_query import StudioQuery
from webapp.runs.launch import validation
from webapp.runs.models import Run
from webapp.studio import solved
from webapp.studio.backfill import backfills
from webapp.studio.models import Backfill
from webapp.studio.preview import build_preview
from webapp.studio.reviewer_agreement import ReviewedRollouts


class _MeasureAction(Config):
    scope: backfills.Scope | None = None  # without one, the page only asks for the news


@page(Environment, post=Role.VIEWER)
def study(request: PageRequest, environment: Environment) -> HttpResponse:
    """The editor's preview. Nothing is stored, and no grader runs."""
    return render(
        request, "studio/study.html", _shown(request, StudioQuery.of(request, environment))
    )


@page(Environment, get=Role.VIEWER)
def diff(request: PageRequest, environment: Environment) -> HttpResponse:
    asked = StudioQuery.of(request, environment)
    versions = studio_query.reward_versions(environment)
    earlier = (
        each for each in versions if not asked.reward.pk or each.number < asked.reward.number
    )
    against = asked.against or next(earlier, asked.reward)
    question = replace(asked, against=against)
    versions = studio_query.with_drafts(request, question)
    context = studio_query.choices_context(environment, question.asked)
    context |= _shown(request, question) if context["chosen"] else {"question": question}
    context |= {"versions": versions, "lines": diffs.of_rewards(against, question.reward)}
    return render(request, "studio/diff.html", {"environment": environment, **context})


def _shown(request: PageRequest, question: StudioQuery) -> dict[str, Any]:
    context: dict[str, Any] = {"environment": question.environment, "question": question}
    try:
        found = question.study()
    except InputError as error:
        return {**context, "refusal": str(error)}
    reviewed = ReviewedRollouts(request.visibility, found.readings[0])
    shown = build_preview(found, reviewed, question.asked.show, question.asked.page)
    reward = found.reward
    runs = found.selection.runs
    changed_in = question.environment.head.tasks_changed_in
    context |= {
        "preview": shown,
        "reward": reward,
        "found": shown.findings,
        "here": question.query(found, with_rewards=not question.is_edited),
        "there": question.query(found, with_rewards=True),
        "under": [run.under(question.reward) for run in runs],
        "older_tasks": [run for run in runs if run.version.number < changed_in],
        "validations": _validations_that_derived_sets(runs),
        "lacks_old": bool(found.readings[1:] and shown.findings and not found.shift),
        "waiting": studio_query.backfill_context(request, found.readings, shown.gaps),
    }
    if shown.findings:
        context["forecast"] = shown.findings.forecast
        context["forecast_rows"] = forecast_rows(shown.findings.forecast, reward.outcome)
        context["check"] = reviewed.check() if reviewed.places else None
        listing = shown.findings.listing
        context |= chart_context(
            shown.findings, reward.outcome, [part.name for part in reward.parts]
        )
        context |= {"first": listing.first, "last": listing.first + len(listing.groups) - 1}
    return context


def _validations_that_derived_sets(runs: list[Run]) -> list[Run]:
    """They are read anew, since a selection may have cached a run before it had its report."""
    ids = [run.pk for run in runs if run.kind == Run.Kind.VALIDATION]
    reported = Run.objects.filter(pk__in=ids, report__isnull=False)
    reports = {run: validation.ValidationReport.model_validate(run.report) for run in reported}
    return [run for run, report in reports.items() if report.has_sets and report.version]


@page(Environment, post=Role.VIEWER)
def measure(request: PageRequest, environment: Environment) -> HttpResponse:
    if scope := filter_in(request.POST, _MeasureAction).scope:
        question = StudioQuery.of(request, environment)
        readings = question.study().readings
        backfills.start(environment, readings, scope, request.access, question.is_edited)
    return _news()


@page(Backfill, post=Role.VIEWER)
def cancel(request: PageRequest, order: Backfill) -> HttpResponse:
    backfills.cancel(order, request.access)
    return _news()


def _news() -> HttpResponse:
    return trigger_client_event(HttpResponse(status=204), "restudy")


@page(Environment, post=Role.EDITOR)
def file_solved(request: PageRequest, environment: Environment) -> HttpResponse:
    question = StudioQuery.of(request, environment)
    filing = filter_in(request.POST, solved.SolvedTasksAction)
    found = question.study()
    filed = solved.apply_action(environment, found, filing, request.user)
    back = reverse("reward" if question.is_edited else "reward-diff", args=[environment.pk])
    query = question.query(found, with_rewards=not question.is_edited)
    return go(request, f"{back}?{query}", filed.message)
