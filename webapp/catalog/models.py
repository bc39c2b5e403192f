from functools import cached_property
from typing import Any

from django.db import models
from django.db.models.functions import Now
from django.urls import reverse

from environments.common import jsondata
from environments.harness import Harness
from environments.tasks import Task, tag_list
from rewards.audit.report import AcceptedFinding
from rewards.reward_tests import RewardTest
from rewards.spec import Reward
from webapp.accounts.models import Project, User
from webapp.database import JsonText

STILL_THERE = 2**31 - 1


class _KeptEnvironments(models.Manager["Environment"]):
    def get_queryset(self) -> models.QuerySet["Environment"]:
        return super().get_queryset().filter(deleted=False)


class Environment(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="environments")
    name = models.CharField(max_length=120)
    description = models.TextField(blank=True)
    tags = JsonText(default=list)
    archived = models.BooleanField(default=False)
    folder = models.TextField(blank=True)  # where `rewardlab run` read it from
    folder_version = models.PositiveIntegerField(null=True)  # that equalled the folder, last time
    collection = models.CharField(max_length=120, db_default="")  # whose imports it gathers
    head_number = models.PositiveIntegerField(default=0)
    part_names = JsonText(default=list)  # every name ever used; a name's place gives its colour
    deleted = models.BooleanField(default=False, db_default=False)  # hidden, until it is cleared

    objects = _KeptEnvironments()
    with_deleted = models.Manager["Environment"]()

    def get_absolute_url(self) -> str:
        return reverse("tasks", args=[self.pk])

    @property
    def unfinished_upload(self) -> "Upload | None":
        """An import that is going on, or a failure that nobody has seen or moved on from."""
        uploads = Upload.objects.filter(environment=self, run=None)
        if active := uploads.filter(state__in=Upload.ACTIVE).last():
            return active
        latest = uploads.last()
        if latest is None or latest.state != Upload.State.FAILED or latest.failure_seen:
            return None
        later = self.versions.filter(created__gt=latest.started or latest.created)
        return None if later.filter(tasks_changed_in=models.F("number")).exists() else latest

    @cached_property
    def head(self) -> "Version":
        return self.versions.select_related("reward").get(number=self.head_number)


class RewardVersion(models.Model):
    environment = models.ForeignKey(Environment, models.CASCADE, related_name="rewards")
    number = models.PositiveIntegerField()
    data = JsonText()

    class Meta:
        constraints = [models.UniqueConstraint("environment", "number", name="one_reward_number")]

    @cached_property
    def spec(self) -> Reward:
        return Reward.model_validate(self.data)

    @property
    def slug(self) -> str:
        """One that is not saved is a draft, named by its content, since each tab has its own."""
        return str(self.number) if self.pk else f"draft-{jsondata.digest(self.data)[:12]}"

    @property
    def label(self) -> str:
        return f"v{self.number}" if self.pk else "draft"


class Version(models.Model):
    """Tasks, harness and reward as they stood at one save. It never changes."""

    environment = models.ForeignKey(Environment, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    note = models.TextField(blank=True)
    summary = models.TextField()  # what changed, in our words
    created = models.DateTimeField(auto_now_add=True)
    harness_data = JsonText()
    reward = models.ForeignKey(RewardVersion, models.RESTRICT, related_name="+")
    task_count = models.PositiveIntegerField()
    tasks_changed_in = models.PositiveIntegerField()  # this version's number, or an earlier one
    generator = JsonText(null=True)  # the last one that made tasks for it
    columns = JsonText()  # names that its tasks may have

    class Meta:
        ordering = ["-number"]
        constraints = [models.UniqueConstraint("environment", "number", name="one_version_number")]

    def get_absolute_url(self) -> str:
        return reverse("version", args=[self.environment_id, self.number])

    @cached_property
    def harness(self) -> Harness:
        return Harness.model_validate(self.harness_data)

    @property
    def entries(self) -> models.QuerySet["VersionTask"]:
        return VersionTask.objects.filter(
            environment_id=self.environment_id, added__lte=self.number, removed__gt=self.number
        ).order_by("position")


class StoredTask(models.Model):
    """A task, stored once however many versions and environments hold it."""

    digest = models.CharField(max_length=32, unique=True)
    key = models.CharField(max_length=200)  # the id that users see
    split = models.CharField(max_length=10)
    tags = models.TextField()  # with a comma before and after each
    prompt_digest = models.CharField(max_length=32)
    start_digest = models.CharField(max_length=32)
    holds_target = models.BooleanField()
    set_aside = models.TextField()
    target = models.TextField()
    prompt = models.TextField()  # as one text. If it is a list of messages, `rest` has those
    rest = JsonText()
    last_stored = models.DateTimeField(db_default=Now())  # if nothing holds it, it goes later

    @cached_property
    def task(self) -> Task:
        rest: dict[str, Any] = self.rest
        own = {name: getattr(self, name) for name in ("prompt", "target", "split", "set_aside")}
        return Task(id=self.key, tags=tag_list(self.tags), **own | rest)


class VersionTask(models.Model):
    """A task's stay in an environment: from version `added` up to, not including, `removed`."""

    environment = models.ForeignKey(Environment, models.CASCADE, related_name="+", db_index=False)
    stored = models.ForeignKey(StoredTask, models.PROTECT, related_name="+")
    key = models.CharField(max_length=200)
    position = models.PositiveIntegerField()
    added = models.PositiveIntegerField()
    removed = models.PositiveIntegerField(default=STILL_THERE)

    class Meta:
        indexes = [
            models.Index(fields=["environment", "position"], name="entry_by_position"),
            models.Index(fields=["environment", "key"], name="entry_by_key"),
        ]


class _Expectation(models.Model):
    data = JsonText()
    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    from_folder = models.BooleanField(default=False)  # so reading that again may remove it
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        abstract = True
        ordering = ["id"]


class StoredRewardTest(_Expectation):
    """A reward test."""

    environment = models.ForeignKey(Environment, models.CASCADE, related_name="reward_tests")
    rollout = models.BigIntegerField(null=True)  # that it was made from, and outlives
    rival = models.BigIntegerField(null=True)

    @property
    def project(self) -> Project:
        return self.environment.project

    @cached_property
    def test(self) -> RewardTest:
        return RewardTest.model_validate(self.data)


class Acceptance(_Expectation):
    environment = models.ForeignKey(Environment, models.CASCADE, related_name="acceptances")

    @property
    def project(self) -> Project:
        return self.environment.project

    @cached_property
    def accepted(self) -> AcceptedFinding:
        return AcceptedFinding.model_validate(self.data)


class Recording(models.Model):
    """Attempts that were made elsewhere, for the recorded policy to play back."""

    environment = models.ForeignKey(Environment, models.CASCADE, related_name="recordings")
    name = models.CharField(max_length=255)
    attempt_count = models.PositiveIntegerField(default=0)  # stays 0 until all are stored
    task_count = models.PositiveIntegerField(default=0)
    deleted = models.BooleanField(default=False, db_default=False)  # hidden, until it is cleared
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-id"]


class RecordedAttempt(models.Model):
    recording = models.ForeignKey(Recording, models.CASCADE, related_name="attempts")
    task_key = models.CharField(max_length=200)
    prompt_digest = models.CharField(max_length=32)  # it answers this prompt, and no later one
    label = models.CharField(max_length=100)
    steps = JsonText()


class Upload(models.Model):
    """A file on its way in. A worker imports it."""

    class Purpose(models.TextChoices):
        TASKS = "tasks"
        GENERATED = "generated"  # tasks again, with no file
        ATTEMPTS = "attempts"
        ENVIRONMENT = "environment"
        SUITE = "suite"
        FRAMEWORK = "framework"  # an environment again, with no file
        TRAJECTORIES = "trajectories"

    class State(models.TextChoices):
        NEW = "new"  # waits for its columns to be mapped
        QUEUED = "queued"
        WORKING = "working"
        DONE = "done"
        FAILED = "failed"

    ACTIVE = (State.QUEUED, State.WORKING)

    project = models.ForeignKey(Project, models.CASCADE, related_name="uploads")
    environment = models.ForeignKey(Environment, models.CASCADE, null=True, related_name="+")
    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    purpose = models.CharField(max_length=12, choices=Purpose)
    name = models.CharField(max_length=255)
    file = models.FileField()
    options = JsonText(default=dict)
    state = models.CharField(max_length=10, choices=State, default=State.NEW, db_index=True)
    done = models.PositiveIntegerField(default=0)
    total = models.PositiveIntegerField(default=0)
    message = models.TextField(blank=True)  # the cause of a failure, or what was imported
    counts = JsonText(null=True)  # of the tasks that it imported
    failure_seen = models.BooleanField(default=False, db_default=False)
    recording = models.ForeignKey(Recording, models.SET_NULL, null=True, related_name="+")
    run = models.BigIntegerField(null=True)  # that holds its trajectories
    created = models.DateTimeField(auto_now_add=True)
    started = models.DateTimeField(null=True)

    def get_absolute_url(self) -> str:
        return reverse("upload", args=[self.pk])

    @property
    def work(self) -> str:
        return f"upload:{self.pk}"

    @property
    def is_active(self) -> bool:
        return self.state in self.ACTIVE
