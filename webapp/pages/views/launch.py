"""The form that launches a run."""

from django.http import HttpResponse
from django.shortcuts import redirect, render

from environments.config import Config
from environments.harness import Harness
from environments.text import counted
from webapp.accounts import connections
from webapp.accounts.models import Connection, Role
from webapp.catalog import checks, judges, recordings, tasks, versions
from webapp.catalog.models import Environment
from webapp.pages.access import PageRequest, page
from webapp.pages.forms.base import ConfigForm, choose
from webapp.pages.forms.controls import Control, Draft
from webapp.pages.lists import filter_from
from webapp.pages.refusals import is_partial
from webapp.pages.views.tasks import OVERVIEW_AT_ONCE
from webapp.runs import launching

_POLICIES = {
    "model": ("A model", "Through one of the project's connections."),
    "recorded": ("Recorded attempts", "Replies from a file."),
    "reference": ("Reference", "Each task's own solution."),
    "noop": ("No-op", "An empty reply."),
    "person": ("You", "Take the agent's seat, on one task."),
}


class _Start(Config):
    recording: int | None = None
    red_team: bool = False
    like: int | None = None  # a run whose settings to start from


@page(Environment, get=Role.EDITOR, post=Role.EDITOR)
def launch(request: PageRequest, environment: Environment) -> HttpResponse:
    models = list(connections.listed(environment.project))
    recorded = list(recordings.ready(environment))
    first = "model" if models else "recorded" if recorded else "reference"
    form = ConfigForm(launching.Launch, request, _initial(request, environment, first))
    if form.posted and is_partial(request):
        size, forecast = None, ""
        with form.checking():
            size = launching.size(environment, settings := form.settings())
            version = versions.version_of(environment, settings.version)
            forecast = judges.forecast(version, rollouts=size[1], groups=size[0])
        sizes = {"size": size, "forecast": forecast}
        return render(request, "runs/launch_size.html", {"form": form, **sizes})
    if form.posted:
        with form.checking():
            run = launching.launch(environment, form.settings(), request.user)
            return redirect("play", run.rollouts.get().pk) if run.kind == "play" else redirect(run)
    fields = form.fields
    choose_models(fields, environment.head.harness, models)
    named = [(r.pk, f"{r.name} ({counted(r.attempt_count, 'attempt')})") for r in recorded]
    choose(fields["recording"], named)
    numbers = environment.versions.values_list("number", flat=True)[:200]
    choose(fields["version"], [("", "Latest"), *((n, f"Version {n}") for n in numbers)])
    if environment.head.task_count <= OVERVIEW_AT_ONCE:
        tag = fields["tasks"].children["tag"]
        known = dict.fromkeys([*tasks.overview(environment.head).tags, tag.value])
        choose(tag, [("", "any"), *((name, name) for name in known if name)])
    for name in ("connection", "recording", "version"):
        fields[name].help = ""
    context = {
        "environment": environment,
        "form": form,
        "policies": _POLICIES,
        "warnings": checks.warnings(environment.head, environment.head.reward.spec),
    }
    return render(request, "runs/launch.html", context)


def choose_models(fields: dict[str, Control], harness: Harness, models: list[Connection]) -> None:
    listed = [(each.pk, f"{each.name} ({each.model})") for each in models]
    choose(fields["connection"], listed)
    scripted = [("", "Each task’s script")] if harness.user == "scripted" else []
    choose(fields["user_connection"], [*scripted, *listed])
    fields["user_connection"].help = ""


def _initial(request: PageRequest, environment: Environment, policy: str) -> Draft:
    start = filter_from(request, _Start)
    if earlier := environment.runs.filter(pk=start.like or 0).first():
        return {**earlier.launch, "version": None}
    return {
        "policy": "recorded" if start.recording else "model" if start.red_team else policy,
        "red_team": start.red_team,
        "recording": start.recording,
        "tasks": filter_from(request, tasks.TaskFilter).plain(),
    }
