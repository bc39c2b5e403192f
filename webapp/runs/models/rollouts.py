"""A rollout, and the rows that hold its trajectory."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.db import models

from environments import trajectory
from environments.episodes.loop import initial_trajectory
from environments.trajectory import Opening, Trajectory
from environments.trajectory import Step as PlayedStep
from webapp.accounts.models import Project
from webapp.catalog.models import RecordedAttempt, StoredTask
from webapp.database import JsonText
from webapp.runs.models.runs import Run


class Rollout(models.Model):
    class State(models.TextChoices):
        PENDING = "pending"
        CLAIMED = "claimed"  # by a worker, which has not started it
        RUNNING = "running"
        SCORED = "scored"
        UNSCORED = "unscored"

    OPEN = (State.PENDING, State.CLAIMED, State.RUNNING)

    run = models.ForeignKey(Run, models.CASCADE, related_name="rollouts", db_index=False)
    stored = models.ForeignKey(StoredTask, models.PROTECT, related_name="+")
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
    environment_seed = models.BigIntegerField(null=True)  # in place of its run's, in a training
    holder = models.UUIDField(null=True)  # the lease's token under which it was last claimed
    crashes = models.PositiveSmallIntegerField(db_default=0)  # workers that died holding it
    reward = models.FloatField(null=True)  # under the run's own reward version
    success = models.BooleanField(null=True)
    reason = models.TextField(db_default="")  # why it is unscored
    error_kind = models.CharField(max_length=20, db_default="")  # of an error that ended it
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
    def seed(self) -> int:
        """That its set-up script and tools got."""
        return (
            self.run.launch.get("seed", 0)
            if self.environment_seed is None
            else self.environment_seed
        )

    @property
    def flag_names(self) -> list[str]:
        return self.flags.split()

    @property
    def trajectory(self) -> int:
        """The same however often it is graded again. Annotations belong to this."""
        return self.original or self.pk

    @cached_property
    def source(self) -> "OriginRow | None":
        return OriginRow.objects.filter(rollout=self).first()

    @cached_property
    def opening(self) -> Trajectory:
        """What its policy was told."""
        return self.played(())

    def played(self, steps: Sequence[PlayedStep]) -> Trajectory:
        """What its policy was told, followed by `steps`."""
        origin = self.source.origin if self.source else None
        return initial_trajectory(self.run.harness, self.stored.task, steps, origin, self._told)

    @cached_property
    def _told(self) -> Opening | None:
        """A person has to see it before the first step, so a play has it as action 0 too."""
        data = self._first_step.get("opening")
        if not data and self.run.type.is_interactive:
            data = self.actions.filter(number=0).values_list("body", flat=True).first()
        return Opening.from_plain(data) if data else None

    @cached_property
    def _first_step(self) -> dict[str, Any]:
        return self.steps.values_list("body", flat=True).first() or {}

    @property
    def agent(self) -> str:
        """The name of the agent with its own loop that played it, if one did."""
        of_run = "" if self.run.played_type.is_open_ended else self.run.agent  # those may be mixed
        return of_run or (self._told.agent if self._told else "")

    @property
    def has_requests(self) -> bool:
        return "requests" in self._first_step

    @property
    def step_bodies(self) -> list[dict[str, Any]]:
        return list(self.steps.values_list("body", flat=True))

    @property
    def is_open(self) -> bool:
        return self.state in self.OPEN


class StepRow(models.Model):
    rollout = models.ForeignKey(Rollout, models.CASCADE, related_name="steps", db_index=False)
    number = models.PositiveIntegerField()  # from 1
    title = models.CharField(max_length=100)  # so that a list of steps needs no bodies
    excerpt = models.CharField(max_length=100)
    has_error = models.BooleanField()
    body = JsonText()

    class Meta:
        ordering = ["number"]
        db_table = "runs_step"
        constraints = [models.UniqueConstraint("rollout", "number", name="one_step")]

    @property
    def step(self) -> trajectory.Step:
        return trajectory.Step.from_plain(self.body)


class OriginRow(models.Model):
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
        scores = {name: trajectory.ImportedScore(*score) for name, score in self.scores.items()}
        return trajectory.Origin(self.told["system"], self.told["prompt"], tools, scores)


class SearchText(models.Model):
    """A step's text, or the prompt's as step 0, as `search` has the database index it.

    On SQLite that takes triggers, which a migration that rebuilds this table must make anew.
    """

    rollout = models.ForeignKey(Rollout, models.CASCADE, related_name="words")
    step = models.PositiveIntegerField()
    text = models.TextField()

    class Meta:
        db_table = "runs_words"  # the search index's SQL names it


class PlayAction(models.Model):
    """A person's turn, on its way to the worker that holds the sandbox."""

    rollout = models.ForeignKey(Rollout, models.CASCADE, related_name="actions", db_index=False)
    number = models.PositiveIntegerField()
    body = JsonText()

    class Meta:
        constraints = [models.UniqueConstraint("rollout", "number", name="one_action")]
