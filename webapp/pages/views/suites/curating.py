"""Choosing a suite's tasks by difficulty, and sharing a reward part among its members."""

from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from pydantic import ValidationError

from environments.common.text import pluralize, quoted
from webapp.accounts.models import Role
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.base import Form
from webapp.pages.lists import filter_from, filter_in, page_of
from webapp.pages.views.suites.boards import launches_of
from webapp.studio import drafts
from webapp.suites import difficulty, shared_parts
from webapp.suites.difficulty import Band, BandChoice, BandStudy, MoreAttempts
from webapp.suites.models import Suite
from webapp.suites.shared_parts import PartSharing, SharingPlan

PREVIEWED = 3  # environments of each variant get a link to their studio


@page(Suite, get=Role.VIEWER, post=Role.EDITOR)
def band(request: PageRequest, suite: Suite) -> HttpResponse:
    if request.method == "POST":
        choice = filter_in(request.POST, BandChoice)
        study = BandStudy(suite, choice, request.visibility)
        count = study.set_aside(choice.with_doubtful, request.user)
        return go(request, request.get_full_path(), f"Set aside: {pluralize(count, 'task')}.")
    form, launches = Form(), launches_of(suite)
    context: dict[str, Any] = {"suite": suite, "form": form, "launches": launches}
    context["band"] = {"low": "0.1", "high": "0.9", **request.GET.dict()}
    with form.checking():
        if launches:
            study = BandStudy(suite, filter_from(request, Band), request.visibility)
            report = study.report()
            context |= {"report": report, "suite_run": study.suite_run}
            context["doubtful"] = sum(report.in_doubt.values())
            context["tallest"] = max(report.histogram)
            context["going"] = study.suite_run.followers.filter(ended=None).first()
    context["set_aside"] = difficulty.entries_set_aside(suite).count()
    return render(request, "suites/difficulty.html", context)


@page(Suite, post=Role.EDITOR)
def try_doubtful(request: PageRequest, suite: Suite) -> HttpResponse:
    more = filter_in(request.POST, MoreAttempts)
    study = BandStudy(suite, more, request.visibility)
    return redirect(study.try_doubtful(more.attempts, request.user))


@page(Suite, post=Role.EDITOR)
def bring_back(request: PageRequest, suite: Suite) -> HttpResponse:
    said = f"Brought back: {pluralize(difficulty.bring_back(suite, request.user), 'task')}."
    return go(request, reverse("suite-difficulty", args=[suite.pk], query=request.GET), said)


@page(Suite, get=Role.VIEWER)
def parts(request: PageRequest, suite: Suite) -> HttpResponse:
    shown = page_of(request, shared_parts.list_parts(suite), 20)
    return render(request, "suites/parts.html", {"suite": suite, "page": shown})


@page(Suite, get=Role.VIEWER, post=Role.EDITOR)
def share(request: PageRequest, suite: Suite) -> HttpResponse:
    plan = SharingPlan(suite, filter_in(request.POST or request.GET, PartSharing))
    if request.method == "POST":
        result = plan.carry_out(request.user)
        for problem in result.problems[:5]:
            messages.warning(request, f"Left as it was. {problem}")
        said = f"{pluralize(result.changed, 'environment')} took {quoted(plan.sharing.part)}."
        if more := len(result.problems[5:]):
            messages.warning(request, f"{more:,} more were left as they were.")
        return go(request, reverse("suite-parts", args=[suite.pk]), said)
    targets = [(each, _previews(request, plan, each.key)) for each in plan.targets()]
    return render(request, "suites/share.html", {"suite": suite, "plan": plan, "targets": targets})


def _previews(request: PageRequest, plan: SharingPlan, key: str) -> list[tuple[str, str]]:
    """For some of a variant's members: the name, and the studio's diff on its own rollouts."""
    found = []
    for head in (each.head for each in plan.holders[key][:PREVIEWED]):
        with suppress(ValidationError):
            draft = drafts.previewed(head.environment, request.user, plan.reward_for(head))
            asked = {"reward": draft.slug, "against": head.reward.number}
            found.append(
                (
                    head.environment.name,
                    reverse("reward-diff", args=[head.environment_id], query=asked),
                )
            )
    return found
