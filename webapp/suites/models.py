from functools import cached_property

from django.db import models
from django.urls import reverse

from webapp.accounts.models import Connection, Project, User
from webapp.catalog.models import Environment, Version
from webapp.database import JsonText
from webapp.runs.models import Run


class Suite(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="suites")
    name = models.CharField(max_length=120)
    description = models.TextField(blank=True)
    folder = models.TextField(blank=True)  # where `rewardlab run` read it from
    folder_version = models.PositiveIntegerField(null=True)  # that equalled the folder, last time
    head_number = models.PositiveIntegerField(default=0)
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name", "id"]

    def get_absolute_url(self) -> str:
        return reverse("suite", args=[self.pk])

    @cached_property
    def head(self) -> "SuiteVersion":
        return self.versions.get(number=self.head_number)


class SuiteVersion(models.Model):
    """The members and their weights at one save. Each member has versions of its own."""

    suite = models.ForeignKey(Suite, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    note = models.TextField(blank=True)
    summary = models.TextField()  # what changed, in our words
    created = models.DateTimeField(auto_now_add=True)
    members = JsonText()  # pairs of an environment's id and its weight. It may be deleted since

    class Meta:
        ordering = ["-number"]
        constraints = [models.UniqueConstraint("suite", "number", name="one_suite_version")]

    @cached_property
    def weights(self) -> dict[int, float]:
        return dict(self.members)


class SuiteRun(models.Model):
    """One piece of work on all members. Each member gets an ordinary run."""

    class Kind(models.TextChoices):
        LAUNCH = "launch"
        MORE_ATTEMPTS = "more_attempts"  # at the tasks whose difficulty its source left in doubt
        AUDIT = "audit"
        VALIDATION = "validation"
        TRAINING = "training"

    suite = models.ForeignKey(Suite, models.CASCADE, related_name="runs")
    version = models.ForeignKey(SuiteVersion, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=15, choices=Kind)
    source = models.ForeignKey("self", models.CASCADE, null=True, related_name="followers")
    name = models.CharField(max_length=255)
    key = models.CharField(max_length=200, blank=True)  # by which a trainer's processes find it
    settings = JsonText()  # for each member's run
    agent = JsonText(null=True)
    connection = models.ForeignKey(Connection, models.SET_NULL, null=True, related_name="+")
    user_connection = models.ForeignKey(Connection, models.SET_NULL, null=True, related_name="+")
    judge_connection = models.ForeignKey(Connection, models.SET_NULL, null=True, related_name="+")
    token_limit = models.PositiveBigIntegerField(null=True)
    state = models.CharField(
        max_length=10, choices=Run.State, default=Run.State.QUEUED, db_index=True
    )
    reason = models.TextField(blank=True)  # why it ended early
    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    created = models.DateTimeField(auto_now_add=True)
    ended = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]

    def get_absolute_url(self) -> str:
        return reverse("suite-run", args=[self.pk])

    @property
    def project(self) -> Project:
        return self.suite.project

    @property
    def work(self) -> str:
        return f"suite:{self.pk}"

    @property
    def is_active(self) -> bool:
        return self.state in Run.ACTIVE


class MemberRun(models.Model):
    """A member's part in a suite's run. Its figures are copied here, so a board reads no run."""

    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        ENDED = "ended"

    suite_run = models.ForeignKey(SuiteRun, models.CASCADE, related_name="members", db_index=False)
    # A folder that could not be read has neither of these, and goes by its path.
    environment = models.ForeignKey(Environment, models.CASCADE, null=True, related_name="+")
    version = models.ForeignKey(Version, models.CASCADE, null=True, related_name="+")
    path = models.TextField(blank=True)
    weight = models.FloatField()
    settings = JsonText(default=dict)  # its own, over the suite run's
    state = models.CharField(max_length=10, choices=State, default=State.WAITING)
    error = models.TextField(blank=True)  # why it did not start, or failed
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="suite_members")
    fingerprint = models.CharField(max_length=32, blank=True)  # of all that an audit read
    is_reused = models.BooleanField(
        default=False
    )  # it did not start its run, as with an earlier audit

    revision = models.PositiveBigIntegerField(null=True)  # of the run, when these were copied
    scored = models.PositiveIntegerField(default=0)
    unscored = models.PositiveIntegerField(default=0)
    mean_reward = models.FloatField(null=True)
    success_rate = models.FloatField(null=True)
    groups = models.PositiveIntegerField(default=0)  # with more than one rollout, and a score
    dead_groups = models.PositiveIntegerField(default=0)
    tokens = models.PositiveBigIntegerField(default=0)
    cost = models.FloatField(null=True)  # in dollars
    signal = models.FloatField(default=0)  # the mean size of an advantage, under GRPO
    unscaled_signal = models.FloatField(default=0)  # the same without dividing by the deviation
    faults = models.PositiveIntegerField(default=0)  # an audit's findings, or unsound tasks
    summary = JsonText(null=True)

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["suite_run", "state"], name="member_by_state")]

    @property
    def name(self) -> str:
        return self.environment.name if self.environment else self.path


class LatestCheck(models.Model):
    """An environment's latest audit or validation, in brief."""

    environment = models.ForeignKey(Environment, models.CASCADE, related_name="+", db_index=False)
    kind = models.CharField(max_length=10)  # the run's
    run = models.ForeignKey(Run, models.CASCADE, related_name="+")
    version_number = models.PositiveIntegerField()  # the latest that it holds for
    faults = models.PositiveIntegerField()  # findings, or tasks that are not sound
    is_incomplete = models.BooleanField()

    class Meta:
        constraints = [models.UniqueConstraint("environment", "kind", name="one_latest_check")]


class OverlapSearch(models.Model):
    """A suite's latest search for near-duplicate prompts."""

    suite = models.ForeignKey(Suite, models.CASCADE, related_name="overlap_searches")
    threshold = models.FloatField()
    benchmark_name = models.CharField(max_length=255, blank=True)
    benchmark_column = models.CharField(max_length=200, blank=True)
    benchmark_rows = models.PositiveIntegerField(default=0)  # that have a prompt
    state = models.CharField(
        max_length=10, choices=Run.State, default=Run.State.QUEUED, db_index=True
    )
    message = models.TextField(blank=True)  # why it failed
    percent_done = models.PositiveIntegerField(default=0)
    task_count = models.PositiveIntegerField(default=0)
    created = models.DateTimeField(auto_now_add=True)
    benchmark = JsonText(default=list)  # each row's number and prompt, until the search has ended

    @property
    def work(self) -> str:
        return f"overlap:{self.pk}"

    @property
    def is_active(self) -> bool:
        return self.state in Run.ACTIVE


class OverlapPair(models.Model):
    """A task that could be set aside, and what it repeats."""

    class Kind(models.TextChoices):
        BENCHMARK = "benchmark", "In the benchmark"
        HELD_OUT = "held_out", "Also held out"
        MEMBERS = "members", "In two environments"

    search = models.ForeignKey(OverlapSearch, models.CASCADE, related_name="pairs")
    kind = models.CharField(max_length=10, choices=Kind)
    similarity = models.FloatField()
    environment = models.ForeignKey(Environment, models.CASCADE, related_name="+")
    task_key = models.CharField(max_length=200)
    prompt_digest = models.CharField(max_length=32)
    prompt = models.TextField()  # its start, as is the other's
    other_environment = models.ForeignKey(Environment, models.CASCADE, null=True, related_name="+")
    other_key = models.CharField(max_length=200)  # a task's id, or the number of a benchmark's row
    other_prompt = models.TextField()
    is_set_aside = models.BooleanField(default=False, db_default=False)

    class Meta:
        ordering = ["-similarity", "id"]
