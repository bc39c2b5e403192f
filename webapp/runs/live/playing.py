"""A person as the policy. Each action is a row, which the sandbox's worker polls for."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from django.db import IntegrityError, transaction
from pydantic import Field

from environments.agents.replaying import changed_files
from environments.common.errors import InputError
from environments.policies.base import EpisodeSpec, Policy, PolicyError
from environments.policies.reference import reference_from, step_of
from environments.tasks import Action, Reference
from environments.trajectory import Opening, Step, Stop, Trajectory
from webapp.accounts.models import User
from webapp.catalog import task_store, tasks
from webapp.catalog.models import Version
from webapp.catalog.versions import Conflict, SaveInfo
from webapp.runs.launch import control
from webapp.runs.models import Rollout
from webapp.runs.run_types import ForkPlan
from webapp.work import workers
from webapp.work.runtime import get_runtime

IDLE_MINUTES = 30


class PersonPolicy(Policy):
    def __init__(
        self,
        fetch: Callable[[int], Awaitable[Step | None]],
        show_opening: Callable[[Opening], Awaitable[None]],
    ) -> None:
        """`fetch` gives the action for a step's number, once there is one."""
        self.fetch = fetch
        self.show_opening = show_opening

    async def act(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        if trajectory.opening and not trajectory.steps:
            await self.show_opening(trajectory.opening)
        deadline = time.monotonic() + IDLE_MINUTES * 60
        while not (step := await self.fetch(len(trajectory.steps) + 1)):
            if time.monotonic() > deadline:
                raise PolicyError(f"Nobody acted for {IDLE_MINUTES} minutes.")
            await asyncio.sleep(workers.POLL_SECONDS)
        return step


def is_player(rollout: Rollout, user: User | None) -> bool:
    run = rollout.run
    return run.type.is_interactive and run.author == user and rollout.is_open


def next_step_number(rollout: Rollout) -> int | None:
    """The step that is the person's to take, or None while one is being carried out."""
    number = rollout.steps.count() + 1
    is_edited = rollout.run.plan_as(ForkPlan).action is not None and number == rollout.inherited + 1
    is_taken = is_edited or rollout.stop or rollout.actions.filter(number=number).exists()
    return None if is_taken or not rollout.is_open else number


class PlayMove(Action):
    step: int = Field(ge=1, le=10**9, description="Its number. A conflict unless it is the next.")
    ends: bool = Field(False, description="Makes it the last, whatever it holds.")


def act(rollout: Rollout, move: PlayMove, user: User | None, seconds: float) -> None:
    """Take the step, and wait up to `seconds` for what comes of it."""
    number, step = move.step, step_of(move, move.step)
    step.stop = Stop.FINISHED if move.ends else None
    if move.ends and rollout.run.version.harness.env and not (step.content or step.tool_calls):
        step.no_reply = True
    if not is_player(rollout, user):
        raise InputError("Only the one who started a play can act in it, and only until it ends.")
    try:
        if number != next_step_number(rollout):
            raise IntegrityError
        with transaction.atomic():
            rollout.actions.create(number=number, body=step.plain())
    except IntegrityError as error:
        raise Conflict(f"Step {number} is not the one to take now.") from error
    deadline = time.monotonic() + seconds
    is_going = Rollout.objects.filter(pk=rollout.pk, state__in=Rollout.OPEN).exists
    while not rollout.steps.filter(number=number).exists():
        if time.monotonic() > deadline or not is_going():
            break
        time.sleep(workers.POLL_SECONDS)


def save_as_reference(rollout: Rollout, author: User | None) -> Version:
    if rollout.stop in control.NO_TRAJECTORY:
        raise InputError("Only an attempt that was played to its end can be the reference.")
    environment, key = rollout.run.environment, rollout.task_key
    task = task_store.find(environment.head, [key]).get(key)
    if task is None or not task.starts_like(rollout.stored.task):
        raise InputError("Since this attempt, the task has been removed or starts differently.")
    steps = [stored.step for stored in rollout.steps.all()]
    if rollout.agent:  # only it could run its calls
        files = changed_files(steps[0].before, steps[-1].after, get_runtime().store)
        reference = Reference(files=files, completion=rollout.played(steps).reply)
    else:
        reference = reference_from(steps)
    save_info = SaveInfo(author, f"Reference from rollout {rollout.pk}.", environment.head_number)
    return tasks.put(environment, task.model_copy(update={"reference": reference}), save_info, key)
