"""Saved agents."""

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from environments.agents.presets import presets
from environments.agents.spec import AgentSpec
from webapp.accounts.models import Project, Role
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.base import ConfigForm
from webapp.pages.forms.controls import Draft
from webapp.runs.launch import agents
from webapp.runs.models import SavedAgent


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def add(request: PageRequest, project: Project) -> HttpResponse:
    preset = presets().get(request.GET.get("preset", ""))
    initial = {**preset.plain(), "name": f"my-{preset.name}"} if preset else {}
    return _edit(request, SavedAgent(project=project), initial)


@page(SavedAgent, get=Role.VIEWER, post=Role.EDITOR)
def edit(request: PageRequest, agent: SavedAgent) -> HttpResponse:
    return _edit(request, agent, agent.spec.plain())


def _edit(request: PageRequest, agent: SavedAgent, initial: Draft) -> HttpResponse:
    form = ConfigForm(AgentSpec, request, initial)
    if form.posted:
        with form.checking():
            agents.save(agent, form.settings())
            return go(request, _list_url(agent), "Saved. Choose it when you launch a run.")
    form.fields["include"].label = "Files"
    form.fields["include"].help = "Its script, and what that imports or reads."
    return render(request, "runs/agent.html", {"form": form, "agent": agent})


@page(SavedAgent, post=Role.EDITOR)
def delete(request: PageRequest, agent: SavedAgent) -> HttpResponse:
    agent.delete()
    return go(request, _list_url(agent), "The agent is deleted.")


def _list_url(agent: SavedAgent) -> str:
    return reverse("models", args=[agent.project_id], fragment="agents")
