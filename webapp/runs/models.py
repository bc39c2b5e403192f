import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.db import models
from django.urls import reverse

from environments import trajectory
from environments.episode import opening
from environments.harness import Harness
from environments.trajectory import Step as PlayedStep
from environments.trajectory import Trajectory
from rewards import measurement
from webapp.accounts.models import Connection, Project, User
from webapp.catalog.models import Environment, RecordedAttempt, RewardVersion, StoredTask, Version
from webapp.database import JsonText


class _Kept(models.Manager["Run"]):
    def get_queryset(self) -> models.QuerySet["Run"]:
        return super().get_queryset().filter(deleted=False)


class Run(models.Model):
    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        FINISHED = "finished"
        STOPPED = "stopped"  # by its token budget
        FAILED = "failed"  # its policy cannot be used
        CANCELLED = "cancelled"

    class Kind(models.TextChoices):
        LAUNCH = "launch"
        FORK = "fork"
        PLAY = "play"  # a person is the policy, perhaps in a fork
        REGRADE = "regrade"
        VALIDATION = "validation"
        IMPORT = "import"
        AUDIT = "audit"
        RED_TEAM = "red_team"
        TRAINING = "training"  # it grows as a trainer sends rollouts

    ACTIVE = (State.QUEUED, State.RUNNING)

    project = models.ForeignKey(Project, models.CASCADE, related_name="runs")
    environment = models.ForeignKey(Environment, models.CASCADE, related_name="runs")
    version = models.ForeignKey(Version, models.RESTRICT, related_name="+")
    author = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    kind = models.CharField(max_length=10, choices=Kind, default=Kind.LAUNCH)
    source = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")
    played_version = models.ForeignKey(Version, models.RESTRICT, null=True, related_name="+")
    plan = JsonText(default=dict)  # a fork's edited `action`, the `script` after it, and its `stop`
    report = JsonText(null=True)  # of a validation or an audit
    name = models.CharField(max_length=255)
    policy = models.CharField(max_length=300)  # as shown, such as "openai:gpt-4o"
    launch = JsonText()  # the settings that it was launched with
    connection = models.ForeignKey(Connection, models.SET_NULL, null=True, related_name="+")
    user_connection = models.ForeignKey(Connection, models.SET_NULL, null=True, related_name="+")
    judge_connection = models.ForeignKey(  # in place of those that its judges name
        Connection, models.SET_NULL, null=True, related_name="+"
    )
    prices = JsonText(null=True)  # of a million input and output tokens, at its launch
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED, db_index=True)
    reason = models.TextField(blank=True)  # why it ended early
    notice = models.TextField(blank=True)  # what the launch left out
    trouble = models.TextField(blank=True)  # what its policy is waiting out just now
    address = models.TextField(blank=True)  # of the server that its scored rollouts came from
    graders = JsonText(default=list)  # for each code version that measured it, each part's key
    deleted = models.BooleanField(default=False)  # hidden, and a worker is clearing it away
    created = models.DateTimeField(auto_now_add=True)
    started = models.DateTimeField(null=True)  # of the latest stretch of work
    done_at_start = models.PositiveIntegerField(default=0)
    ended = models.DateTimeField(null=True)

    # Kept in step with the rollouts by the transactions that change them.
    revision = models.PositiveBigIntegerField(default=0)
    total = models.PositiveIntegerField()
    scored = models.PositiveIntegerField(default=0)
    unscored = models.PositiveIntegerField(default=0)
    reward_sum = models.FloatField(default=0)
    tokens_spent = models.PositiveBigIntegerField(default=0)  # on work that was redone, too
    token_limit = models.PositiveBigIntegerField(null=True)

    objects = _Kept()
    with_deleted = models.Manager["Run"]()

    view: RewardVersion | None = None  # another reward to see it under. It is never saved

    class Meta:
        ordering = ["-id"]

    def get_absolute_url(self) -> str:
        return self.url_of("run", self.pk)

    @property
    def home(self) -> str:
        """Where lists lead: for a training, its monitor."""
        return reverse("training" if self.kind == self.Kind.TRAINING else "run", args=[self.pk])

    def url_of(self, page: str, pk: int) -> str:
        """The page of the run or of one of its rollouts, under the same reward."""
        if self.view:
            return reverse(f"{page}-under", args=[pk, self.view.slug])
        return reverse(page, args=[pk])

    def under(self, reward: RewardVersion | None) -> "Run":
        seen = copy.copy(self)
        seen.view = None if reward is None or reward.pk == self.version.reward_id else reward
        return seen

    @property
    def reward(self) -> RewardVersion:
        return self.view or self.version.reward

    @property
    def work(self) -> str:
        return f"{'play' if self.kind == self.Kind.PLAY else 'run'}:{self.pk}"

    @property
    def harness(self) -> Harness:
        """That its policy met. A re-grade's version may have another."""
        return (self.played_version or self.version).harness

    @property
    def grading_harness(self) -> Harness:
        return self.version.harness if self.kind == self.Kind.REGRADE else self.harness

    @property
    def token_prices(self) -> list[float] | None:
        """Those at its launch, or else today's for its model at its server."""
        if self.prices or not self.connection:
            return list(self.prices or []) or None
        alike = self.project.connections.filter(base_url=self.connection.base_url)
        return next(filter(None, (c.prices_of(self.launch.get("model", "")) for c in alike)), None)

    @property
    def grader_keys(self) -> dict[str, str]:
        """Today's key for each stored one. They differ where a grader's code has changed since."""
        today = self.reward.spec.part_keys
        if self.view:
            return {key: key for key in today}
        return {then: now for keys in self.graders for then, now in zip(keys, today, strict=True)}

    @property
    def is_active(self) -> bool:
        return self.state in self.ACTIVE

    @property
    def done(self) -> int:
        return self.scored + self.unscored

    @property
    def mean_reward(self) -> float | None:
        return self.reward_sum / self.scored if self.scored else None


class Rollout(models.Model):
    class State(models.TextChoices):
        PENDING = "pending"
        CLAIMED = "claimed"  # by a worker, which has not started it
        RUNNING = "running"
        SCORED = "scored"
        UNSCORED = "unscored"

    OPEN = (State.PENDING, State.CLAIMED, State.RUNNING)

    run = models.ForeignKey(Run, models.CASCADE, related_name="rollouts", db_index=False)
    stored = models.ForeignKey(StoredTask, models.PROTECT, related_name="+", db_index=False)
    task_key = models.CharField(max_length=200)
    group = models.PositiveIntegerField()  # within the run
    attempt = models.PositiveIntegerField()  # within the group, from 1
    label = models.CharField(max_length=100)
    recorded = models.ForeignKey(
        RecordedAttempt, models.DO_NOTHING, null=True, related_name="+", db_index=False
    )
    state = models.CharField(max_length=10, choices=State, db_default=State.PENDING.value)
    parent = models.BigIntegerField(null=True)  # the rollout that it forks or grades again
    original = models.BigIntegerField(null=True)  # the first that had its trajectory, if another
    inherited = models.PositiveIntegerField(db_default=0)  # steps that a fork took from there
    log = models.CharField(max_length=40, db_default="")  # of build and set-up, in the store
    holder = models.UUIDField(null=True)  # the lease's token under which it was last claimed
    crashes = models.PositiveSmallIntegerField(db_default=0)  # workers that died holding it
    reward = models.FloatField(null=True)  # under the run's own reward version
    success = models.BooleanField(null=True)
    reason = models.TextField(db_default="")  # why it is unscored
    stop = models.CharField(max_length=20, db_default="")
    step_count = models.PositiveIntegerField(db_default=0)
    tool_calls = models.PositiveIntegerField(db_default=0)
    tool_errors = models.PositiveIntegerField(db_default=0)
    characters = models.PositiveBigIntegerField(db_default=0)  # that its policy wrote
    input_tokens = models.PositiveBigIntegerField(null=True)
    output_tokens = models.PositiveBigIntegerField(null=True)
    seconds = models.FloatField(null=True)
    excerpt = models.CharField(max_length=200, db_default="")
    flags = models.CharField(max_length=100, db_default="")  # signs of cheating, with spaces

    class Meta:
        constraints = [models.UniqueConstraint("run", "group", "attempt", name="one_rollout")]
        indexes = [
            # With the results in it, counting and sorting by them read no row.
            models.Index(
                fields=["run", "state", "id", "reward", "success"], name="rollout_by_state"
            ),
            models.Index(fields=["-run", "id"], name="rollout_as_found"),
            models.Index(fields=["run", "task_key"], name="rollout_by_task"),
            # Or deleting a recorded attempt would scan every rollout.
            models.Index(
                fields=["recorded"],
                condition=models.Q(recorded__isnull=False),
                name="rollout_by_recorded",
            ),
            models.Index(
                fields=["original"],
                condition=models.Q(original__isnull=False),
                name="rollout_by_original",
            ),
        ]

    def get_absolute_url(self) -> str:
        return self.run.url_of("replay", self.pk)

    @property
    def project(self) -> Project:
        return self.run.project

    @property
    def flag_names(self) -> list[str]:
        return self.flags.split()

    @property
    def trajectory(self) -> int:
        """The same however often it is graded again. Annotations belong to this."""
        return self.original or self.pk

    @cached_property
    def source(self) -> "Origin | None":
        return Origin.objects.filter(rollout=self).first()

    @cached_property
    def opening(self) -> Trajectory:
        """What its policy was told."""
        return self.played(())

    def played(self, steps: Sequence[PlayedStep]) -> Trajectory:
        """What its policy was told, followed by `steps`."""
        origin = self.source.origin if self.source else None
        return opening(self.run.harness, self.stored.prompt, steps, origin)

    @property
    def step_bodies(self) -> list[dict[str, Any]]:
        return list(self.steps.values_list("body", flat=True))

    @property
    def is_open(self) -> bool:
        return self.state in self.OPEN


class Step(models.Model):
    rollout = models.ForeignKey(Rollout, models.CASCADE, related_name="steps", db_index=False)
    number = models.PositiveIntegerField()  # from 1
    title = models.CharField(max_length=100)  # so that a list of steps needs no bodies
    excerpt = models.CharField(max_length=100)
    has_error = models.BooleanField()
    body = JsonText()

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint("rollout", "number", name="one_step")]

    @property
    def step(self) -> trajectory.Step:
        return trajectory.Step.from_plain(self.body)


class Origin(models.Model):
    """What an imported rollout brought beside its steps. Forks and re-grades get a copy."""

    rollout = models.OneToOneField(Rollout, models.CASCADE, primary_key=True, related_name="+")
    identity = models.CharField(max_length=32, db_index=True)
    told = JsonText()  # system, prompt and tools
    scores = JsonText(default=dict)
    positions = JsonText(default=list)  # the step and the role of each message in the source
    facts = JsonText(default=dict)

    @property
    def origin(self) -> trajectory.Origin:
        tools = [trajectory.ToolSpec(**tool) for tool in self.told["tools"]]
        scores = {name: trajectory.Score(*score) for name, score in self.scores.items()}
        return trajectory.Origin(self.told["system"], self.told["prompt"], tools, scores)


class Words(models.Model):
    """A step's text, or the prompt's as step 0, as `search` has the database index it.

    On SQLite that takes triggers, which a migration that rebuilds this table must make anew.
    """

    rollout = models.ForeignKey(Rollout, models.CASCADE, related_name="words")
    step = models.PositiveIntegerField()
    text = models.TextField()


class Action(models.Model):
    """A person's turn, on its way to the worker that holds the sandbox."""

    rollout = models.ForeignKey(Rollout, models.CASCADE, related_name="actions", db_index=False)
    number = models.PositiveIntegerField()
    body = JsonText()

    class Meta:
        constraints = [models.UniqueConstraint("rollout", "number", name="one_action")]


class Measurement(models.Model):
    """Stored by grader, not by part, so that it outlives a part's name, weight and role."""

    rollout = models.ForeignKey(
        Rollout, models.CASCADE, related_name="measurements", db_index=False
    )
    grader = models.CharField(max_length=16)
    task = models.BigIntegerField()  # the stored task that it read, which a correction would change
    is_later = models.BooleanField(db_default=False)  # made for another reward than the run's own
    status = models.CharField(max_length=10)
    value = models.FloatField(null=True)
    explanation = models.TextField()
    extracted = models.TextField()
    credits = JsonText(null=True)
    details = JsonText(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint("rollout", "grader", "task", "is_later", name="one_measurement")
        ]

    @property
    def measurement(self) -> measurement.Measurement:
        return measurement.Measurement(
            measurement.Status(self.status),
            self.value,
            self.explanation,
            self.extracted or None,
            {int(step): credit for step, credit in (self.credits or {}).items()},
            self.details or {},
        )


class Column(models.Model):
    """Says that a grader has later measurements of a run's rollouts."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="columns", db_index=False)
    grader = models.CharField(max_length=16)
    written = models.DateTimeField()  # what was read before this is out of date
    reads_group = models.BooleanField()
    is_kept = models.BooleanField(default=False)  # found to belong to a saved reward

    class Meta:
        constraints = [models.UniqueConstraint("run", "grader", name="one_column")]


class Packed(models.Model):
    """Arrays that were read from a large run's rows. Deleting one loses nothing."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="packed", db_index=False)
    name = models.CharField(max_length=20)  # of a column, or "rollouts"
    stamp = models.CharField(max_length=32)  # of the rows that they were read from
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint("run", "name", name="one_packed")]
