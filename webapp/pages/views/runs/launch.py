"""The form that launches a run."""

from django.http import HttpResponse
from django.shortcuts import redirect, render

from environments.common.config import Config
from environments.common.text import pluralize
from webapp.accounts import connections
from webapp.accounts.models import Role
from webapp.catalog import checks, judges, recordings, tasks, versions
from webapp.catalog.models import Environment, Version
from webapp.pages.access import PageRequest, page
from webapp.pages.forms.base import choose
from webapp.pages.forms.controls import Draft
from webapp.pages.forms.runs.policy import PolicyForm, choose_models, with_model_choices
from webapp.pages.lists import filter_from
from webapp.pages.views.catalog.tasks import OVERVIEW_AT_ONCE
from webapp.runs.launch import agents, launching

_POLICIES = {
    "model": ("A model", "Through one of the project's connections."),
    "recorded": ("Recorded attempts", "Replies from a file."),
    "reference": ("Reference", "Each task's own solution."),
    "noop": ("No-op", "An empty reply."),
    "person": ("You", "Act as the agent, on one task."),
}


class _LaunchQuery(Config):
    recording: int | None = None
    red_team: bool = False
    like: int | None = None  # a run whose settings to start from


@page(Environment, get=Role.EDITOR, post=Role.EDITOR)
def launch(request: PageRequest, environment: Environment) -> HttpResponse:
    models = list(connections.list_connections(environment.project))
    recorded = list(recordings.ready_recordings(environment))
    first = "recorded" if recorded else "reference"
    if models:
        first = "model"
    form = PolicyForm(launching.LaunchSettings, request, _initial(request, environment, first))
    if form.is_reshaped and request.headers.get("HX-Target") != "editor":
        size, forecast = None, ""
        with form.checking():
            settings = form.settings()
            size = launching.count_rollouts(environment, settings)
            version = versions.version_of(environment, settings.version)
            forecast = judges.describe_cost(version, rollouts=size[1], groups=size[0])
        sizes = {"size": size, "forecast": forecast}
        return render(request, "runs/launch_size.html", {"form": form, **sizes})
    if form.posted and not form.is_reshaped:
        with form.checking():
            run = launching.launch(environment, form.settings(), request.user)
            return (
                redirect("play", run.rollouts.get().pk)
                if run.type.is_interactive
                else redirect(run)
            )
    fields = form.fields
    version = _chosen_version(environment, form.draft)
    choose_models(fields, version.harness, models)
    agent_names = dict.fromkeys([*agents.names(environment.project), fields["agent"].value])
    own_loop = ("", "None: Rewardlab’s own loop, with the harness’s tools")
    choose(fields["agent"], [own_loop, *((name, name) for name in agent_names if name)])
    named = [(r.pk, f"{r.name} ({pluralize(r.attempt_count, 'attempt')})") for r in recorded]
    if fields["recording"].value not in ("", *(str(each.pk) for each in recorded)):
        named.insert(0, (0, "Choose one: the run’s own is gone"))
    choose(fields["recording"], named)
    numbers = environment.versions.values_list("number", flat=True)[:200]
    choose(fields["version"], [("", "Latest"), *((n, f"Version {n}") for n in numbers)])
    if version.task_count <= OVERVIEW_AT_ONCE:
        tag = fields["tasks"].children["tag"]
        known = dict.fromkeys([*tasks.count_tasks(version).tags, tag.value])
        choose(tag, [("", "any"), *((name, name) for name in known if name)])
    for name in ("connection", "recording", "version", "agent"):
        fields[name].help = ""
    warnings = checks.find_warnings(version, version.reward.spec)
    is_ready = version.task_count and version.reward.spec.parts
    context = {
        "environment": environment,
        "form": form,
        "policies": _POLICIES,
        "warnings": warnings,
        "has_notices": warnings or form.unplaced or not is_ready,
        "version": version,
    }
    return render(request, "runs/launch.html", context)


def _chosen_version(environment: Environment, draft: Draft) -> Version:
    number = str(draft.get("version") or "")
    if not number.isdecimal() or len(number) > 9:
        return environment.head
    return environment.versions.filter(number=number).first() or environment.head


def _initial(request: PageRequest, environment: Environment, policy: str) -> Draft:
    start = filter_from(request, _LaunchQuery)
    if earlier := environment.runs.filter(pk=start.like or 0).first():
        return with_model_choices({**earlier.launch, "version": None}, environment.project)
    if start.recording:
        policy = "recorded"
    elif start.red_team:
        policy = "model"
    return {
        "policy": policy,
        "red_team": start.red_team,
        "recording": start.recording,
        "tasks": filter_from(request, tasks.TaskFilter).plain(),
    }
