from django.db import models
from django.urls import reverse

from environments.agents.spec import AgentSpec
from webapp.accounts.models import Project
from webapp.database import JsonText


class SavedAgent(models.Model):
    """A run keeps a copy of its agent, so editing or deleting one changes no run."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="agents", db_index=False)
    name = models.CharField(max_length=100)
    settings = JsonText()  # all but its name

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint("project", "name", name="one_agent_name")]

    def get_absolute_url(self) -> str:
        return reverse("agent", args=[self.pk])

    @property
    def spec(self) -> AgentSpec:
        return AgentSpec.model_validate({**self.settings, "name": self.name})
