"""Suites: the list, making one, and its members."""

from collections import Counter
from typing import Any

from django.db.models import Case, Count, Max, Q, When
from django.http import HttpResponse
from django.shortcuts import redirect, render
from pydantic import Field, TypeAdapter, ValidationError

from environments.common.config import Config
from environments.common.errors import InputError
from rewards.suite_folder import Weight
from webapp.accounts.models import Project, Role
from webapp.catalog.environments import EnvironmentFilter
from webapp.catalog.versions import SaveInfo
from webapp.database import among
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.base import ConfigForm, Form
from webapp.pages.lists import filter_from, filter_in, page_of
from webapp.suites import suites
from webapp.suites.models import Suite, SuiteRun

OFFERED = 200  # environments, on the form for a new suite
_weight = TypeAdapter[float](Weight)


class _FirstMembers(Config):
    ids: list[int] = []
    tags: list[str] = []
    everything: bool = False


class _MemberEdit(Config):
    base: int = Field(ge=1, le=10**9)
    shown: list[int] = []
    ids: list[int] = []
    add_tag: str = ""
    add_matching: bool = False


class _MemberQuery(Config):
    search: str = Field("", max_length=500)


@page(Project, get=Role.VIEWER)
def suite_list(request: PageRequest, project: Project) -> HttpResponse:
    shown = page_of(request, project.suites.all(), 25)
    launches = SuiteRun.objects.filter(suite__in=[each.pk for each in shown]).order_by()
    counts = launches.values_list("suite").annotate(count=Count("id"), last=Max("id"))
    latest = {suite: (count, SuiteRun.objects.get(pk=last)) for suite, count, last in counts}
    rows = [
        (suite, suites.environments_of(suite.head).count(), *latest.get(suite.pk, (0, None)))
        for suite in shown
    ]
    return render(request, "suites/suites.html", {"page": shown, "rows": rows})


def _tag_counts(project: Project) -> list[tuple[str, int]]:
    tagged = project.environments.filter(archived=False).values_list("tags", flat=True)
    return sorted(Counter(tag for tags in tagged for tag in tags).most_common(100))


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def new(request: PageRequest, project: Project) -> HttpResponse:
    form, chosen = ConfigForm(suites.SuiteDetails, request), filter_in(request.POST, _FirstMembers)
    environments = EnvironmentFilter().apply(project)
    if form.posted:
        with form.checking():
            ids = environments.values_list("pk", flat=True) if chosen.everything else chosen.ids
            members = [suites.SuiteMember(environment=id_) for id_ in ids]
            weights = suites.MemberChoice(environments=members, tags=chosen.tags).weights(project)
            details = form.settings()
            if not weights:
                raise InputError("Tick some environments, or a tag.")
            return redirect(suites.create(project, details, weights, SaveInfo(request.user)))
    context = {
        "form": form,
        "chosen": chosen,
        "offered": environments.only("name", "project")[:OFFERED],
        "count": environments.count(),
        "tags": _tag_counts(project),
    }
    return render(request, "suites/new.html", context)


@page(Suite, get=Role.VIEWER, post=Role.EDITOR)
def members(request: PageRequest, suite: Suite) -> HttpResponse:
    """The form holds one page of the project's environments, with the members first."""
    search, weights = filter_from(request, _MemberQuery).search, suites.present_weights(suite.head)
    is_member = Q(pk__in=among(weights))
    matching = suite.project.environments.filter(
        is_member | Q(archived=False), name__icontains=search
    )
    form, typed = Form(), dict[int, Any](weights)
    if request.method == "POST":
        edit = filter_in(request.POST, _MemberEdit)
        typed = {
            id_: weight
            for id_, weight in weights.items()
            if id_ not in edit.shown or id_ in edit.ids
        }
        typed |= {id_: request.POST.get(f"weight-{id_}", "").strip() or 1 for id_ in edit.ids}
        added = list(matching.values_list("pk", flat=True)) if edit.add_matching else []
        added += suites.tagged_with(suite.project, edit.add_tag) if edit.add_tag else []
        typed |= {id_: 1 for id_ in added if id_ not in typed}
        with form.checking():
            version = suites.save(suite, _weights(typed), SaveInfo(request.user, base=edit.base))
            said = f"Saved as version {version.number}: {version.summary}."
            return go(
                request,
                request.get_full_path(),
                said if version.number != edit.base else "Nothing has changed.",
            )
    ordered = matching.order_by(Case(When(is_member, then=0), default=1), "name", "id")
    shown, total = page_of(request, ordered, 100), sum(weights.values()) or 1
    context = {
        "suite": suite,
        "form": form,
        "search": search,
        "page": shown,
        "rows": [
            (e, e.pk in typed, _text(typed.get(e.pk, 1)), weights.get(e.pk, 0) / total)
            for e in shown
        ],
        "tags": _tag_counts(suite.project),
        "versions": suite.versions.select_related("author").defer("members")[:20],
    }
    return render(request, "suites/members.html", context)


def _text(weight: float | str) -> str:
    return weight if isinstance(weight, str) else repr(weight).removesuffix(".0")


def _weights(typed: dict[int, Any]) -> dict[int, float]:
    try:
        return {id_: _weight.validate_python(weight) for id_, weight in typed.items()}
    except ValidationError as error:
        given = error.errors()[0]["input"]
        raise InputError(
            f"A weight is a number from 0 up, such as 0.5, and not “{given}”."
        ) from error


@page(Suite, post=Role.EDITOR)
def restore(request: PageRequest, suite: Suite, number: int) -> HttpResponse:
    weights = suites.present_weights(suites.version_of(suite, number))
    suites.save(suite, weights, SaveInfo(request.user, f"Restored version {number}."))
    return go(request, suite.get_absolute_url(), f"It has the members of version {number} again.")


@page(Suite, get=Role.VIEWER, post=Role.EDITOR)
def settings(request: PageRequest, suite: Suite) -> HttpResponse:
    present = {"name": suite.name, "description": suite.description}
    form = ConfigForm(suites.SuiteDetails, request, present)
    if form.posted:
        with form.checking():
            suites.describe(suite, form.settings())
            return go(request, request.path, "Saved.")
    return render(request, "suites/settings.html", {"suite": suite, "form": form})
