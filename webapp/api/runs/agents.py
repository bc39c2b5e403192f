"""Endpoints for agents with their own loop."""

from pydantic import BaseModel, Field

from environments.agents.presets import presets
from environments.agents.spec import AgentSpec
from webapp.accounts.models import Role
from webapp.api.paging import Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.runs.runs import rollout_of
from webapp.runs.launch import agents
from webapp.runs.models import SavedAgent
from webapp.runs.reports.requests import SentRequest, sent_requests


class AgentOut(BaseModel):
    id: int | None = Field(description="Null for a preset.")
    agent: AgentSpec


@endpoint(Role.VIEWER)
def list_agents(call: ApiRequest, query: Paging) -> Page[AgentOut]:
    """The project's own, and then the presets."""
    found = [_shown(saved) for saved in call.access.project.agents.all()]
    found += [AgentOut(id=None, agent=preset) for preset in presets().values()]
    return Page[AgentOut].of(call, query, found)


@endpoint(Role.EDITOR, 201)
def create_agent(call: ApiRequest, body: AgentSpec) -> AgentOut:
    return _shown(agents.save(SavedAgent(project=call.access.project), body))


@endpoint(Role.EDITOR)
def change_agent(call: ApiRequest, id: int, body: AgentSpec) -> AgentOut:
    return _shown(agents.save(call.load(call.access.project.agents.all(), pk=id), body))


@endpoint(Role.EDITOR)
def delete_agent(call: ApiRequest, id: int) -> None:
    """Its runs stay, each with its own copy."""
    call.load(call.access.project.agents.all(), pk=id).delete()


@endpoint(Role.VIEWER)
def list_requests(call: ApiRequest, id: int, query: Paging) -> Page[SentRequest]:
    """All that the rollout's agent sent to the model. Rewardlab's own loop records none."""
    rollout = rollout_of(call, id, while_blind=True)
    found = sent_requests(stored.step for stored in rollout.steps.all())
    return Page[SentRequest].of(call, query, found)


def _shown(saved: SavedAgent) -> AgentOut:
    return AgentOut(id=saved.pk, agent=saved.spec)
