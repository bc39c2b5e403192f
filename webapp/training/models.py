from django.db import models
from django.urls import reverse

from rewards.analysis.curves import RolloutMetrics
from webapp.accounts.models import Connection, Project
from webapp.catalog.models import StoredTask, Version
from webapp.database import JsonText
from webapp.runs.models import Run


class TrainingSession(models.Model):
    """All that one trainer has sent. Its run, with the same id, holds the groups that are kept."""

    CLOSED = (Run.State.CANCELLED, Run.State.FAILED)  # in these states of its run it takes nothing

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="training")
    version = models.ForeignKey(Version, models.RESTRICT, related_name="+")
    key = models.CharField(max_length=200, blank=True)  # by which several processes find it
    keep_share = models.FloatField()
    rollouts_per_step = models.PositiveIntegerField(null=True)
    idle_seconds = models.FloatField()  # after which an episode expires
    seed_count = models.PositiveIntegerField(db_default=64)  # that its episodes draw from
    max_error_share = models.FloatField(db_default=0.2)  # past which it stops
    seen = models.DateTimeField()

    # Kept in step with the groups by the transaction that adds to them.
    received = models.PositiveBigIntegerField(default=0)
    group_count = models.PositiveIntegerField(default=0)
    step = models.PositiveIntegerField(default=0)  # the highest so far
    unnumbered = models.PositiveBigIntegerField(default=0)  # rollouts whose step we counted
    recent_errors = JsonText(default=dict)  # see `error_rates`

    class Meta:
        ordering = ["-run_id"]
        constraints = [
            models.UniqueConstraint(
                "version", "key", condition=~models.Q(key=""), name="one_training_key"
            )
        ]

    def get_absolute_url(self) -> str:
        return reverse("training", args=[self.pk])

    @property
    def project(self) -> Project:
        return self.run.project

    @property
    def seed(self) -> int:
        return int(self.run.launch.get("seed", 0))

    @property
    def next_step(self) -> int:
        """That a training rollout belongs to if it comes with no number."""
        if self.rollouts_per_step:
            return self.unnumbered // self.rollouts_per_step + 1
        return self.step + 1

    @property
    def work(self) -> str:
        return f"episodes:{self.pk}"


class StepMetrics(models.Model):
    """One step's sums, over the training tasks or over the held-out ones."""

    training = models.ForeignKey(
        TrainingSession, models.CASCADE, related_name="points", db_index=False
    )
    step = models.PositiveIntegerField()
    held_out = models.BooleanField()
    group_count = models.PositiveIntegerField(default=0)
    sums = JsonText(default=dict)

    class Meta:
        constraints = [models.UniqueConstraint("training", "step", "held_out", name="one_point")]


class TrainingGroup(models.Model):
    training = models.ForeignKey(
        TrainingSession, models.CASCADE, related_name="groups", db_index=False
    )
    number = models.PositiveIntegerField()  # its rollouts' `group`, if it is kept
    step = models.PositiveIntegerField()
    held_out = models.BooleanField()
    task_key = models.CharField(max_length=200)
    name = models.CharField(max_length=200)  # the trainer's, if it gave one
    is_kept = models.BooleanField()
    members = JsonText()

    class Meta:
        indexes = [models.Index(fields=["training", "step", "task_key"], name="group_by_step")]

    @property
    def samples(self) -> list[RolloutMetrics]:
        return [RolloutMetrics(*member) for member in self.members]


class IdempotencyRecord(models.Model):
    """For a request that was recorded, so that repeating it records nothing."""

    training = models.ForeignKey(
        TrainingSession, models.CASCADE, related_name="receipts", db_index=False
    )
    request = models.CharField(max_length=200)
    digest = models.CharField(max_length=32)  # of what it asked
    answer = JsonText(null=True)  # until it is too old to be asked for again
    created = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint("training", "request", name="one_receipt")]
        indexes = [
            models.Index(
                fields=["created"], condition=models.Q(answer__isnull=False), name="fresh_receipts"
            )
        ]


class LiveEpisode(models.Model):
    """A rollout that a trainer plays step by step. It is deleted some time after it is recorded."""

    class State(models.TextChoices):
        NEW = "new"  # it has no step yet, and so no sandbox
        QUEUED = "queued"
        PLAYING = "playing"
        ENDED = "ended"

    HOSTED = (State.QUEUED, State.PLAYING)
    OPEN = (State.NEW, *HOSTED)

    training = models.ForeignKey(
        TrainingSession, models.CASCADE, related_name="episodes", db_index=False
    )
    stored = models.ForeignKey(StoredTask, models.PROTECT, related_name="+")
    request = models.CharField(max_length=200, blank=True)
    terms = JsonText()  # that it was started with
    seed = models.BigIntegerField(null=True)  # for set-up and tools, in place of the training's
    has_sandbox = models.BooleanField(db_default=False)
    state = models.CharField(max_length=10, choices=State, default=State.NEW)
    holder = models.UUIDField(null=True)  # the lease of the worker that hosts it
    losses = models.PositiveSmallIntegerField(db_default=0)  # of the workers that hosted it
    opening = JsonText(null=True)  # what the harness's `env` and MCP servers gave at the start
    taken = models.PositiveIntegerField(default=0)  # steps that the trainer has sent
    answered = models.PositiveIntegerField(default=0)  # and that the worker has carried out
    stop = models.CharField(max_length=20, blank=True)
    error = models.TextField(blank=True)
    log = models.CharField(max_length=40, blank=True)
    is_settled = models.BooleanField(default=False)  # recorded, or given up with nothing to record
    expires = models.DateTimeField(db_index=True)
    # Of an episode that an agent plays through the gateway.
    connection = models.ForeignKey(Connection, models.SET_NULL, null=True, related_name="+")
    call_count = models.PositiveIntegerField(db_default=0)
    turn_count = models.PositiveIntegerField(db_default=0)  # replies, and requests at the server
    hung_up = models.FloatField(null=True)  # when the agent last left a request without its reply

    class Meta:
        indexes = [models.Index(fields=["state", "training"], name="episode_by_state")]
        constraints = [
            models.UniqueConstraint(
                "training", "request", condition=~models.Q(request=""), name="one_episode_request"
            )
        ]


class GatewayCall(models.Model):
    episode = models.ForeignKey(LiveEpisode, models.CASCADE, related_name="+", db_index=False)
    number = models.PositiveIntegerField()
    record = JsonText()  # of the request, as a `RequestLog` stores it
    reply = JsonText(null=True)  # a step
    ending = JsonText(null=True)  # the stop and its cause, once the gateway has ended the episode

    class Meta:
        constraints = [models.UniqueConstraint("episode", "number", name="one_gateway_call")]


class LiveStep(models.Model):
    episode = models.ForeignKey(LiveEpisode, models.CASCADE, related_name="turns", db_index=False)
    number = models.PositiveIntegerField()
    action = JsonText()
    played = JsonText(null=True)  # the step, with what came of it

    class Meta:
        constraints = [models.UniqueConstraint("episode", "number", name="one_episode_turn")]
