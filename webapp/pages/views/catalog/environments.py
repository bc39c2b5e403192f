"""Environments: the list, settings, harness and versions."""

from django.db.models import Count, F, Max, Q
from django.http import FileResponse, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.jsondata import digest
from rewards.frameworks.base import FrameworkSource
from webapp.accounts.models import Project, Role
from webapp.catalog import diffs, environments, recordings, versions
from webapp.catalog.models import Environment, Upload, Version
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.imports import frameworks
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.base import ConfigForm, Form
from webapp.pages.forms.catalog.harness import HarnessForm
from webapp.pages.lists import filter_from, page_of
from webapp.pages.views.catalog.editing import editor, save_info, saved
from webapp.runs.models import Run
from webapp.runs.run_types import kinds_with

TASK_DIFFS = 25


@page(Project, get=Role.VIEWER)
def environment_list(request: PageRequest, project: Project) -> HttpResponse:
    chosen = filter_from(request, environments.EnvironmentFilter)
    shown = page_of(request, chosen.apply(project))
    ids = [environment.pk for environment in shown]
    heads = Version.objects.filter(environment__in=ids, number=F("environment__head_number"))
    head_of = {head.environment_id: head for head in heads.select_related("reward")}
    runs = Run.objects.filter(environment__in=ids).values("environment").order_by()
    has_a_mean = Q(kind__in=kinds_with(has_mean=True))
    counts = list(runs.annotate(count=Count("id"), last=Max("id", filter=has_a_mean)))
    last = Run.objects.in_bulk([row["last"] for row in counts if row["last"]])
    runs_of = {row["environment"]: (row["count"], last.get(row["last"])) for row in counts}
    rows = [(each, head_of.get(each.pk), *runs_of.get(each.pk, (0, None))) for each in shown]
    context = {
        "filter": chosen,
        "page": shown,
        "rows": rows,
        "hidden": request.visibility.hidden_runs,
    }
    return render(request, "catalog/environments.html", context)


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def new(request: PageRequest, project: Project) -> HttpResponse:
    form = ConfigForm(environments.EnvironmentDetails, request, skip=["archived"])
    if form.posted:
        with form.checking():
            return redirect(
                environments.create(
                    project, form.settings(), VersionChange(), SaveInfo(request.user)
                )
            )
    return _new_page(request, form, ConfigForm(FrameworkSource, HttpRequest()))


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def from_framework(request: PageRequest, project: Project) -> HttpResponse:
    """After a failure, `like` names the upload whose settings to show again."""
    like = filter_from(request, _FrameworkQuery).like
    failed = project.uploads.filter(pk=like, purpose=Upload.Purpose.FRAMEWORK).first()
    form = ConfigForm(FrameworkSource, request, failed.options if failed else None)
    if failed and not form.posted:
        form.errors[""] = failed.message
    if form.posted:
        with form.checking():
            return redirect(frameworks.start(request.access, form.settings()))
    empty = ConfigForm(environments.EnvironmentDetails, HttpRequest(), skip=["archived"])
    return _new_page(request, empty, form)


class _FrameworkQuery(Config):
    like: int = Field(0, ge=0, lt=2**63)


def _new_page(request: PageRequest, form: Form, framework_form: Form) -> HttpResponse:
    context = {"form": form, "framework_form": framework_form}
    return render(request, "catalog/new_environment.html", context)


@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def settings(request: PageRequest, environment: Environment) -> HttpResponse:
    present = environments.details_of(environment)
    form = ConfigForm(environments.EnvironmentDetails, request, present)
    seen = digest(present)
    if form.posted:
        form.draft.setdefault("description", "")
        form.draft.setdefault("tags", [])
        with form.checking():
            if request.POST.get("seen") != seen:  # these have no versions to fall back on
                raise InputError(
                    f"Not saved: someone has just changed these settings, to “{environment.name}”"
                    f"{', archived' if environment.archived else ''}: “{environment.description}”. "
                    "Save again to put yours in their place."
                )
            environments.describe(environment, form.settings())
            return go(request, request.path, "Saved.")
    recorded = recordings.ready_recordings(environment)
    return editor(request, "catalog/settings.html", environment, form, seen=seen, recorded=recorded)


@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def harness(request: PageRequest, environment: Environment) -> HttpResponse:
    form = HarnessForm(request, environment)
    if form.posted and not form.is_reshaped:
        before = environment.head_number
        with form.checking():
            version = versions.save(
                environment, VersionChange(harness=form.settings()), save_info(request)
            )
            return saved(request, version, before, request.path)
    return editor(request, "catalog/harness.html", environment, form)


@page(Environment, get=Role.VIEWER)
def version_list(request: PageRequest, environment: Environment) -> HttpResponse:
    shown = page_of(request, environment.versions.select_related("author", "reward"))
    return render(request, "catalog/versions.html", {"environment": environment, "page": shown})


class _VersionQuery(Config):
    against: int | None = None
    page: int = Field(1, ge=1, le=10**6)


@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def version(request: PageRequest, environment: Environment, number: int) -> HttpResponse:
    """Its diff. Posting restores it."""
    shown = get_object_or_404(environment.versions, number=number)
    form = Form()
    if request.method == "POST":
        before = environment.head_number
        with form.checking():
            restored = environments.restore(shown, save_info(request))
            return saved(request, restored, before, reverse("versions", args=[environment.pk]))
    asked = filter_from(request, _VersionQuery)
    old = diffs.baseline(shown, asked.against)
    diff = diffs.compare(old, shown, (asked.page - 1) * TASK_DIFFS, TASK_DIFFS)
    pages = page_of(request, range(diff.changed_tasks), TASK_DIFFS)
    context = {"version": shown, "old": old, "diff": diff, "page": pages}
    return editor(request, "catalog/version.html", environment, form, **context)


@page(Environment, post=Role.EDITOR)
def duplicate(request: PageRequest, environment: Environment, number: int) -> HttpResponse:
    copy = environments.duplicate(
        get_object_or_404(environment.versions, number=number), request.user
    )
    return go(request, reverse("environment-settings", args=[copy.pk]), "This is the copy.")


@page(Environment, get=Role.VIEWER)
def export(request: PageRequest, environment: Environment, number: int) -> FileResponse:
    request.visibility.check_tests(environment)
    file, name = environments.export(get_object_or_404(environment.versions, number=number))
    return FileResponse(file, as_attachment=True, filename=name)
