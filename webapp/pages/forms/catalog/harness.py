"""The harness editor."""

from functools import cached_property

from django.http import HttpRequest

from environments import env_class
from environments.harness import Harness
from environments.tools import tool_types
from environments.tools.sets import ToolSet
from environments.trajectory import ToolSpec
from webapp.catalog import environments
from webapp.catalog.models import Environment
from webapp.pages.forms.base import ConfigForm


class HarnessForm(ConfigForm[Harness]):
    def __init__(self, request: HttpRequest, environment: Environment) -> None:
        super().__init__(Harness, request, dict(environment.head.harness_data), skip=["tools"])
        self.environment = environment
        if self.posted:
            ticked = request.POST.getlist("tools")
            had = environment.head.harness.tools
            self.draft["tools"] = had if set(ticked) == set(had) else ticked
        if request.POST.get("action") == "add-env":
            self.draft["env"] = {"source": env_class.SAMPLE, "class": "Guess"}
        elif request.POST.get("action") == "remove-env":
            self.draft.pop("env", None)
        if copied := self.reusable.get(request.POST.get("reuse", "")):
            self.draft["tool_sets"] = [*self.draft.get("tool_sets", []), copied[1].plain()]

    @cached_property
    def reusable(self) -> dict[str, tuple[Environment, ToolSet]]:
        found = environments.tool_sets(self.environment.project)
        return {f"{e.pk}:{each.name}": (e, each) for e, each in found if e != self.environment}

    @property
    def tools(self) -> list[tuple[ToolSpec, bool]]:
        offered = (tool.spec() for tool in tool_types().values() if tool.is_offered)
        return [(spec, spec.name in self.draft.get("tools", [])) for spec in offered]
