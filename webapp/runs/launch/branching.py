"""Runs that come from other runs: a fork of one rollout, and a re-grade of them all."""

from collections import Counter
from dataclasses import replace
from functools import cache
from typing import Literal

from django.db import transaction
from django.db.models import OuterRef, Subquery
from pydantic import Field

from environments import trajectory
from environments.common.config import Config
from environments.common.errors import InputError, field_error
from environments.common.text import pluralize
from environments.policies.model import Sampling
from environments.policies.reference import step_of
from environments.tasks import Action
from webapp.accounts.models import User
from webapp.catalog import versions
from webapp.catalog.models import StoredTask
from webapp.runs.launch import control, launching
from webapp.runs.launch.launching import LaunchSettings, PlannedRollout
from webapp.runs.models import OriginRow, Rollout, Run
from webapp.runs.storage import trajectories


class ForkSettings(Config):
    step: int = Field(ge=1, description="The first step to take anew. Those before it are kept.")
    action: Action | None = Field(None, description="Taken at that step, before the policy acts.")
    policy: Literal["model", "person", "original", "reference", "noop"] = Field(
        description="“original” repeats the actions that the rollout took from there."
    )
    connection: int | None = None
    model: str = Field("", max_length=200, description="Empty: the connection's.")
    sampling: Sampling = Sampling()
    user_connection: int | None = Field(None, title="User simulator")
    user_model: str = Field("", max_length=200, title="Its model")


def fork(rollout: Rollout, settings: ForkSettings, author: User | None) -> Rollout:
    source, steps = rollout.run, [stored.step for stored in rollout.steps.all()]
    if settings.step > max(1, len(steps)):
        raise field_error((("step",), f"the rollout has {pluralize(len(steps), 'step')}"))
    if settings.policy == "reference" and not rollout.stored.task.reference:
        raise field_error((("policy",), "the task has no reference solution"))
    given = settings.model_dump(exclude={"step", "action"})
    given |= {"policy": "recorded"} if settings.policy == "original" else {}
    launch = LaunchSettings(**given, seed=rollout.seed, concurrency=1)
    run = launching.prepare(source.version, launch, author)
    run.source, run.played_version = source, source.played_version
    run.kind = Run.Kind.PLAY if settings.policy == "person" else Run.Kind.FORK
    run.name = f"Fork of task {rollout.task_key} at step {settings.step}"
    if settings.action:
        run.update_plan(action=step_of(settings.action, settings.step).plain())
    if settings.policy == "original":
        run.policy = "original actions"
        first_repeated = settings.step + 1 if settings.action else settings.step
        repeated = trajectories.replayable_steps(rollout)[first_repeated - 1 :]
        script = [_action_of(step).plain() for step in repeated]
        run.update_plan(script=script, stop=_ending_of(rollout))
    row = PlannedRollout(rollout.stored_id, rollout.task_key, 1, 1, parent=rollout.pk)
    with transaction.atomic():
        child = launching.start(run, [row._replace(inherited=settings.step - 1)]).rollouts.get()
        if rollout.agent and settings.step > 1:  # our own loop goes on, with its own tools
            first = replace(steps[0], opening=None)
            child.steps.filter(number=1).update(body=first.plain())
        if origin := rollout.source:  # its tools and its scores stay behind
            OriginRow.objects.create(rollout=child, told={**origin.told, "tools": []})
    return child


def _ending_of(rollout: Rollout) -> str | None:
    """How a fork ends once it has repeated all the rollout's actions."""
    if rollout.stop in control.NO_TRAJECTORY:
        return trajectory.Stop.ERROR.value
    return None if rollout.stop == trajectory.Stop.FINISHED else rollout.stop


def _action_of(step: trajectory.Step) -> trajectory.Step:
    """What was done, without what came of it. Results from elsewhere cannot be had again."""
    if step.files is not None:
        return step
    action = trajectory.Step(step.content, step.reasoning, step.tool_calls, user=step.user)
    action.offered_tools_only = step.offered_tools_only
    action.thread, action.discarded = step.thread, step.discarded
    stop = None if step.stop == trajectory.Stop.FINISHED else step.stop
    return replace(action, results=[] if step.after else step.results, stop=stop)


def regrade(source: Run, number: int | None, author: User | None) -> Run:
    """The same trajectories, under another version's hidden files, targets and reward."""
    if source.is_active:
        raise InputError("The run has not ended yet.")
    if source.type.regrade_refusal:
        raise InputError(source.type.regrade_refusal)
    version = versions.version_of(source.environment, number)
    now = dict(version.entries.values_list("key", "stored_id"))

    @cache
    def starts_alike(old: int, new: int) -> bool:
        tasks = StoredTask.objects.in_bulk([old, new]) if old != new else {}
        return not tasks or tasks[old].task.starts_like(tasks[new].task)

    planned, left_out = [], Counter[str]()
    fields = ("id", "stored_id", "task_key", "group", "attempt", "label", "stop", "log", "original")
    rollouts = source.rollouts.order_by("id").values_list(*fields)
    for id_, old, key, *place, stop, log, original in rollouts:
        if stop in control.NO_TRAJECTORY:
            left_out["they were never played to the end"] += 1
        elif key not in now:
            left_out["their task has been removed"] += 1
        elif not starts_alike(old, now[key]):
            left_out["their task now starts differently"] += 1
        else:
            row = PlannedRollout(now[key], key, *place)._replace(parent=id_, stop=stop, log=log)
            planned.append(row._replace(original=original or id_))
    notice = " ".join(
        f"Left out, as {why}: {pluralize(n, 'rollout')}." for why, n in left_out.items()
    )
    if not planned:
        raise InputError(f"No rollout can be graded again. {notice}")
    run = launching.prepare(version, LaunchSettings(policy="noop"), author)
    run.kind, run.source, run.notice = Run.Kind.REGRADE, source, notice
    run.update_plan(played_kind=source.played_type.kind)
    run.launch, run.policy = {**source.launch, "concurrency": 16}, source.policy
    run.played_version, run.prices = source.played_version or source.version, source.token_prices
    run.name = f"{source.name.removesuffix(_AGAIN)[:230]}{_AGAIN}"
    with transaction.atomic():
        launching.start(run, planned)
        if source.rollouts.filter(environment_seed__isnull=False).exists():  # as a training's have
            seeds = Rollout.objects.filter(pk=OuterRef("parent")).values("environment_seed")
            run.rollouts.update(environment_seed=Subquery(seeds))
    return run


_AGAIN = ", graded again"
