"""A run, and the counters that are kept in step with its rollouts."""

import builtins
import copy
from typing import Any, TypeVar

from django.db import models
from django.urls import reverse

from environments.harness import Harness
from webapp.accounts.models import Connection, Project, User
from webapp.catalog.models import Environment, RewardVersion, Version
from webapp.database import JsonText
from webapp.runs.run_types import RUN_TYPES, RegradePlan, RunPlan, RunType

SMALL_MEMBER = 256  # rollouts
UNNAMED_POLICY = "unnamed policy"  # of an import that names none

Plan = TypeVar("Plan", bound=RunPlan)


class _UndeletedRuns(models.Manager["Run"]):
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
    plan = JsonText(default=dict)  # see `plan_as` and `update_plan`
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
    status_message = models.TextField(blank=True)  # what its policy is waiting out just now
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

    objects = _UndeletedRuns()
    with_deleted = models.Manager["Run"]()

    reward_override: RewardVersion | None = None  # to see it under. It is never saved

    class Meta:
        ordering = ["-id"]

    def get_absolute_url(self) -> str:
        return self.url_of("run", self.pk)

    @property
    def type(self) -> RunType:
        return RUN_TYPES[self.kind]

    def plan_as(self, model: "builtins.type[Plan]") -> Plan:
        """What a run of another type does not have is at its default."""
        return model.model_validate(self.plan)

    def update_plan(self, **changes: Any) -> None:
        """Set the run's kind first. The caller saves it."""
        model = self.type.plan_model
        if unknown := changes.keys() - model.model_fields.keys():
            raise TypeError(f"{model.__name__} has no field {min(unknown)}.")
        checked = model(**changes).model_dump(mode="json", exclude_unset=True)
        self.plan = {**self.plan, **checked}

    @property
    def has_monitor(self) -> bool:
        """Whether it holds a training's rollouts, sent by the trainer or imported from its log."""
        return self.type.is_open_ended or "logged_reward" in self.plan

    @property
    def agent(self) -> str:
        """The name of the agent that played it. Empty for our own loop."""
        return str(self.launch.get("agent", ""))

    @property
    def home(self) -> str:
        """Where lists lead: for a training, its monitor."""
        return reverse("training" if self.has_monitor else "run", args=[self.pk])

    def url_of(self, page: str, pk: int) -> str:
        """The page of the run or of one of its rollouts, under the same reward."""
        if self.reward_override:
            return reverse(f"{page}-under", args=[pk, self.reward_override.slug])
        return reverse(page, args=[pk])

    @property
    def played_type(self) -> RunType:
        """For a re-grade, the type of the run that played its rollouts."""
        if not self.type.is_regrade:
            return self.type
        if kind := self.plan_as(RegradePlan).played_kind:
            return RUN_TYPES[kind]
        return self.source.played_type if self.source else self.type

    def under(self, reward: RewardVersion | None) -> "Run":
        seen = copy.copy(self)
        seen.reward_override = (
            None if reward is None or reward.pk == self.version.reward_id else reward
        )
        return seen

    @property
    def reward(self) -> RewardVersion:
        return self.reward_override or self.version.reward

    @property
    def cache_revision(self) -> tuple[object, ...]:
        """With the time, since a restored database may give the id to another run."""
        return self.created, self.revision

    @property
    def work(self) -> str:
        return f"{'play' if self.type.is_interactive else 'run'}:{self.pk}"

    @property
    def limit_name(self) -> str:
        """Of the limit on its rollouts in flight."""
        return self.plan.get("shares_limit_of") or self.work

    @property
    def is_small_member(self) -> bool:
        """Of a suite's run."""
        return "shares_limit_of" in self.plan and self.total <= SMALL_MEMBER

    @property
    def harness(self) -> Harness:
        """That its policy met. A re-grade's version may have another."""
        return (self.played_version or self.version).harness

    @property
    def grading_harness(self) -> Harness:
        return self.version.harness if self.type.is_regrade else self.harness

    @property
    def token_prices(self) -> list[float] | None:
        """Those at its launch, or else today's for its model at its server."""
        if self.prices or not self.connection:
            return list(self.prices or []) or None
        return self.connection.prices_at_its_server(self.launch.get("model", ""))

    @property
    def grader_keys(self) -> dict[str, str]:
        """Today's key for each stored one. They differ where a grader's code has changed since."""
        today = self.reward.spec.part_keys
        if self.reward_override:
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
