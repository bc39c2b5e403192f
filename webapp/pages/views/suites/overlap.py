"""A suite's near-duplicate prompts."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from environments.common.text import pluralize
from webapp.accounts.models import Role
from webapp.pages.access import PageRequest, go, page
from webapp.pages.display.progress import describe_progress
from webapp.pages.forms.base import ConfigForm
from webapp.pages.lists import filter_from, filter_in, page_of
from webapp.suites.models import OverlapPair, Suite
from webapp.suites.overlap import searches


@page(Suite, get=Role.VIEWER, post=Role.EDITOR)
def overlap(request: PageRequest, suite: Suite) -> HttpResponse:
    form = ConfigForm(searches.OverlapSettings, request)
    if form.posted:
        with form.checking():
            searches.start(suite, form.settings(), next(iter(request.FILES.getlist("file")), None))
            return redirect("suite-overlap", suite.pk)
    search, chosen = searches.latest(suite), filter_from(request, searches.PairFilter)
    context: dict[str, Any] = {"suite": suite, "form": form, "search": search, "filter": chosen}
    if search and search.is_active:
        context["progress"] = describe_progress(
            search.work, search.percent_done, 100, search.created
        )
    elif search:
        counts, pairs = searches.count_pairs(search), chosen.apply(search)
        context["kinds"] = [(kind, counts[kind]) for kind in OverlapPair.Kind]
        context["page"] = page_of(request, pairs, 20)
        context["left"] = pairs.filter(is_set_aside=False).count()
    return render(request, "suites/overlap.html", context)


@page(Suite, post=Role.EDITOR)
def set_aside(request: PageRequest, suite: Suite) -> HttpResponse:
    search, choice = searches.latest(suite), filter_in(request.POST, searches.PairChoice)
    count = searches.set_aside(search, choice, request.user) if search else 0
    said = f"Set aside: {pluralize(count, 'task')}. You can bring them back under their Tasks."
    return go(request, reverse("suite-overlap", args=[suite.pk]), said)


@page(Suite, post=Role.EDITOR)
def cancel(request: PageRequest, suite: Suite) -> HttpResponse:
    searches.discard(suite)
    return redirect("suite-overlap", suite.pk)
