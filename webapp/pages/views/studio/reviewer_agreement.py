"""A reward against reviewers' verdicts and labels, and weights fitted to their preferences."""

import secrets
from dataclasses import replace
from typing import Any

import numpy as np
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from environments.common.config import Config
from environments.common.errors import InputError
from rewards.combine import nan_to_none
from webapp.accounts.models import Role
from webapp.catalog.models import Environment
from webapp.pages import studio_query
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.catalog.reward import RewardForm
from webapp.pages.lists import filter_in, page_of
from webapp.pages.studio_query import StudioQuery
from webapp.review.search import filters
from webapp.review.search.filters import RolloutSearch
from webapp.runs.models import Rollout
from webapp.studio import drafts, selection
from webapp.studio.backfill.gaps import find_gaps
from webapp.studio.reviewer_agreement import Cell, ReviewedRollouts, ReviewerCheck
from webapp.studio.weight_fitting import fit_to_preferences

CELLS = {
    "rewarded_bad": "Rewarded but judged bad",
    "unrewarded_good": "Good but unrewarded",
    "rewarded_good": "Rewarded and judged good",
    "unrewarded_bad": "Unrewarded and judged bad",
}


class _CheckQuery(Config):
    threshold: float | None = None
    row: str = "total"
    cell: Cell | None = None
    with_metrics: bool = False


@page(Environment, get=Role.VIEWER, post=Role.VIEWER)
def check(request: PageRequest, environment: Environment) -> HttpResponse:
    """Posting makes the fitted weights the user's draft."""
    question = _question(request, environment)
    shown = filter_in(request.POST or request.GET, _CheckQuery)
    versions = studio_query.with_drafts(request, question)
    context = studio_query.choices_context(environment, question.asked)
    context |= {"environment": environment, "question": question, "versions": versions}
    if not (context["chosen"] and question.reward.spec.parts):
        return render(request, "studio/check.html", context)
    study = question.study()
    reviewed = ReviewedRollouts(request.visibility, study.readings[0])
    fitted = fit_to_preferences(reviewed, shown.with_metrics)
    if request.method == "POST":
        if not fitted.reward:
            raise InputError(fitted.doubt)
        typed = {"draft": RewardForm.saved(environment.head, fitted.reward).draft, "opened": []}
        drafts.keep(
            environment,
            request.user,
            drafts.EditorTab(secrets.token_hex(8)),
            environment.head_number,
            typed,
            fitted.reward,
        )
        query = question.query(study, with_rewards=False)
        there = f"{reverse('reward', args=[environment.pk])}?{query}"
        return go(request, there, "The fitted weights are your draft now. Nothing is saved yet.")
    found = reviewed.check(shown.threshold)
    context |= {
        "check": found,
        "fitted": fitted,
        "shown": shown,
        "kept": "" if shown.threshold is None else f"&threshold={shown.threshold}",
        "has_draft": bool(drafts.find(environment, request.user)),
        "has_metrics": any(part.role == "metric" for part in study.reward.parts),
        "there": question.query(study, with_rewards=True),
        "waiting": studio_query.backfill_context(
            request, study.readings[:1], find_gaps(study.readings[:1])
        ),
        **_lists(request, question, reviewed, found, shown),
    }
    return render(request, "studio/check.html", context)


def _question(request: PageRequest, environment: Environment) -> StudioQuery:
    """By default, on the runs that people have looked at."""
    question = replace(StudioQuery.of(request, environment), against=None)
    if question.asked.runs:
        return question
    looked_at = RolloutSearch(environment=environment.pk, by="people").apply(request.visibility)
    runs = selection.ended_runs(environment).filter(pk__in=looked_at.order_by().values("run"))
    ids = list(runs.values_list("pk", flat=True)[: selection.MAX_RUNS])
    return replace(question, asked=question.asked.model_copy(update={"runs": ids}))


def _lists(
    request: PageRequest,
    question: StudioQuery,
    reviewed: ReviewedRollouts,
    found: ReviewerCheck,
    shown: _CheckQuery,
) -> dict[str, Any]:
    row = next((each for each in found.rows if each.key == shown.row), next(iter(found.rows), None))
    if row is None:
        return {}
    lists = []
    cells: list[Cell] = [shown.cell] if shown.cell else ["rewarded_bad", "unrewarded_good"]
    for cell in cells:
        ids = page_of(request, row.rollouts[cell], 20, cell)
        rollouts = list(
            Rollout.objects.filter(pk__in=list(ids)).select_related("run").order_by("id")
        )
        places = [reviewed.places[rollout.trajectory] for rollout in rollouts]
        totals = reviewed.combined(np.array(places, dtype=np.int64)).totals
        for rollout in rollouts:
            rollout.run = rollout.run.under(question.reward)
        rows = zip(
            filters.search_results(request.visibility, rollouts),
            map(nan_to_none, totals),
            strict=True,
        )
        lists.append((cell, CELLS[cell], ids, list(rows)))
    return {"row": row, "lists": lists}
