"""The agents that a project can launch: its saved ones, and the presets."""

from django.db import transaction

from environments.agents.presets import presets
from environments.agents.spec import AgentSpec
from environments.common.errors import field_error
from environments.common.text import join_names, quoted
from webapp.accounts.models import Project
from webapp.database import lock
from webapp.runs.models import SavedAgent


def names(project: Project) -> list[str]:
    return [*project.agents.values_list("name", flat=True), *presets()]


def find(project: Project, name: str) -> AgentSpec:
    known = {each.casefold(): each for each in reversed(names(project))}
    if not (exact := known.get(name.strip().casefold())):
        listed = join_names(names(project), 12)
        raise field_error((("agent",), f"there is no agent {quoted(name)}. Agents: {listed}"))
    saved = project.agents.filter(name=exact).first()
    return saved.spec if saved else presets()[exact]


@transaction.atomic
def save(agent: SavedAgent, spec: AgentSpec) -> SavedAgent:
    lock(f"agent names:{agent.project_id}")
    others = {name.casefold() for name in names(agent.project) if name != agent.name}
    if spec.name.casefold() in others:
        raise field_error((("name",), f"another agent is called {quoted(spec.name)}"))
    agent.settings = spec.plain()
    agent.name = agent.settings.pop("name")
    agent.save()
    return agent
