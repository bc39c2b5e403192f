from typing import Any

from django.db import models

from webapp.accounts.models import Project, User
from webapp.catalog.models import Environment
from webapp.database import JsonText


class Draft(models.Model):
    """One person's unsaved edit of a reward."""

    environment = models.ForeignKey(Environment, models.CASCADE, related_name="drafts")
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    base = models.PositiveIntegerField(default=0)  # the version that it was made on
    typed = JsonText(null=True)  # the form's fields, which need not be valid
    reward = JsonText(null=True)  # the last that was
    closed = models.CharField(max_length=32, blank=True)  # the form that was saved or discarded
    form = models.CharField(max_length=32, blank=True)  # that it was last edited in
    revision = models.PositiveIntegerField(default=0)
    others = JsonText(default=dict)  # by form: drafts of other tabs, which this one displaced

    class Meta:
        constraints = [models.UniqueConstraint("environment", "user", name="one_draft")]

    @property
    def rewards(self) -> list[dict[str, Any]]:
        """The last valid state of this draft and of each other tab's."""
        found = [self.reward, *(other["reward"] for other in self.others.values())]
        return [data for data in found if data]


class Backfill(models.Model):
    """An order to a worker: the measurements that some rewards lack on some runs."""

    class State(models.TextChoices):
        QUEUED = "queued"
        WORKING = "working"
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"

    ACTIVE = (State.QUEUED, State.WORKING)

    environment = models.ForeignKey(Environment, models.CASCADE, related_name="backfills")
    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    runs = JsonText()
    split = models.CharField(max_length=10, blank=True)
    rewards = JsonText()
    graders = JsonText()  # by key: whether on the sample alone
    scope = models.CharField(max_length=10)
    for_draft = models.BooleanField()  # so it ends when the draft no longer has its graders
    digests = JsonText()  # by key: the same for orders that ask the same of that grader
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    message = models.TextField(blank=True)  # why it failed, or what it is waiting out
    done = models.PositiveIntegerField(default=0)  # of measurements
    total = models.PositiveIntegerField(default=0)
    created = models.DateTimeField(auto_now_add=True)
    started = models.DateTimeField(null=True)

    @property
    def project(self) -> Project:
        return self.environment.project

    @property
    def work(self) -> str:
        return f"measuring:{self.pk}"

    @property
    def is_active(self) -> bool:
        return self.state in self.ACTIVE
