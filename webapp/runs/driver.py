"""Working through a run: many rollouts on one event loop, graded and stored in batches.

Players take rollouts from a queue and play them. The grader takes all that have finished to the
guarded pool. The bookkeeper stores what is ready several times a second, and claims more.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from django.conf import settings
from django.db import connections as databases

from environments import trajectory
from environments.episode import run_episode
from environments.policies import model
from environments.policies.base import Policy, PolicyUnusable
from environments.policies.noop import NoopPolicy
from environments.policies.recorded import RecordedPolicy
from environments.policies.reference import ReferencePolicy
from environments.trajectory import Stop, Trajectory
from rewards.grading import grade
from webapp.accounts import connections
from webapp.runs import control
from webapp.runs.launching import Launch
from webapp.runs.ledger import Job, Ledger, NewStep
from webapp.runs.models import Run
from webapp.work import workers
from webapp.work.leases import INTERRUPTIONS, Hold

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

TICK_SECONDS = 0.1
MOST_UNGRADED = 2000  # past this, nothing is claimed until grading has caught up
LAST_GRADING_SECONDS = 3  # for what has been played when a run is broken off
HOPELESS_AFTER = 50  # failed rollouts of a model that has not answered once

_SCRIPTED: dict[str, Callable[[], Policy]] = {
    "noop": NoopPolicy,
    "recorded": RecordedPolicy,
    "reference": ReferencePolicy,
}


def drive(run_id: int, held: Hold) -> None:
    run = control.to_work_on().select_related("version__reward").filter(pk=run_id).first()
    if run and run.deleted:
        control.clear_away(run, held)
    elif run:
        ledger = Ledger(run, held)
        state, reason = _ending(ledger)
        if state == Run.State.QUEUED:
            ledger.hand_back()
        else:
            ledger.end(state, reason)


def _ending(ledger: Ledger) -> tuple[str, str]:
    try:
        ledger.begin()
        launch = Launch.model_validate(ledger.run.launch)
        return asyncio.run(_Driver(ledger, launch, _policy(ledger, launch)).drive())
    except INTERRUPTIONS:
        raise
    except PolicyUnusable as error:
        return Run.State.FAILED, str(error)
    except Exception as error:  # it would only break again, for ever
        logger.exception("%s broke.", ledger.held.work)
        return Run.State.FAILED, f"That is a fault in Rewardlab ({type(error).__name__})."


def _policy(ledger: Ledger, launch: Launch) -> Policy:
    run = ledger.run
    if launch.policy in _SCRIPTED:
        return _SCRIPTED[launch.policy]()
    if run.connection is None:
        raise PolicyUnusable("The model connection no longer exists. Launch the run again.")
    endpoint = connections.endpoint(run.connection, launch.model)
    if run.scored and run.address != endpoint.url:
        raise PolicyUnusable("The connection now leads to another server. Launch the run again.")
    ledger.note(address=endpoint.url)
    patience = model.Patience(first_wait=settings.RETRY_WAIT_SECONDS)
    return model.connect(endpoint, launch.sampling, patience)


class _Driver:
    def __init__(self, ledger: Ledger, launch: Launch, policy: Policy) -> None:
        run = ledger.run
        self.ledger, self.launch, self.policy = ledger, launch, policy
        self.harness, self.reward = run.version.harness, run.version.reward.spec
        self.token_limit, self.tokens = run.token_limit, run.tokens_spent
        self.database = ThreadPoolExecutor(1)  # one thread, and so one connection
        self.waiting: asyncio.Queue[Job] = asyncio.Queue()
        self.played: asyncio.Queue[Job] = asyncio.Queue()
        self.graded: list[Job] = []
        self.steps: list[NewStep] = []
        self.players: list[asyncio.Task[None]] = []
        self.moved: dict[int, str] = {}
        self.started = self.in_hand = self.failures = 0
        self.leave_by = math.inf
        self.has_answered = run.scored > 0
        self.ending: tuple[str, str] | None = None  # once set, no rollout starts

    async def drive(self) -> tuple[str, str]:
        """The state that the run ends in, and why."""
        try:
            async with asyncio.TaskGroup() as group:
                count = self.launch.concurrency
                self.players = [group.create_task(self._play()) for _ in range(count)]
                grader = group.create_task(self._grade())
                await self._keep_books()
                for task in (*self.players, grader):
                    task.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            await self.policy.close()
            await self._in_database(databases.close_all)
            self.database.shutdown()
        return self.ending or (Run.State.FINISHED, "")

    async def _keep_books(self) -> None:
        more, trouble = True, self.ledger.run.trouble
        while True:
            if workers.stopping.is_set():
                self._abort(Run.State.QUEUED, "")
            moved, steps, graded, started = self.moved, self.steps, self.graded, self.started
            self.moved, self.steps, self.graded, self.started = {}, [], [], 0
            want = self._room(started) if more and not self.ending else 0
            claimed = await self._in_database(self.ledger.exchange, moved, steps, graded, want)
            if trouble != (trouble := self.policy.trouble):
                await self._in_database(partial(self.ledger.note, trouble=trouble))
            more = more and bool(claimed or not want)
            self.in_hand -= len(graded)
            for job in claimed:
                self.waiting.put_nowait(job)
            is_over = self.ending or (not more and self.waiting.empty())
            if (is_over and not self.in_hand) or time.monotonic() > self.leave_by:
                return
            await asyncio.sleep(TICK_SECONDS)

    def _room(self, used: int) -> int:
        """Claim ahead by what the last tick used, so that neither fast nor slow policies wait."""
        if self.in_hand > self.launch.concurrency + MOST_UNGRADED:
            return 0
        return max(0, self.launch.concurrency + 3 * used - self.waiting.qsize())

    async def _play(self) -> None:
        while True:
            job = await self.waiting.get()
            if self.token_limit is not None and self.tokens >= self.token_limit:
                spent = f"The budget of {self.launch.token_budget:,} tokens is spent."
                self.ending = self.ending or (Run.State.STOPPED, spent)
            if self.ending:
                return
            self.started += 1
            self.moved[job.rollout] = ""
            self.in_hand += 1
            try:
                job.trajectory = job.trajectory or await self._episode(job)
            except asyncio.CancelledError:
                self.in_hand -= 1
                raise
            self.moved[job.rollout] = job.trajectory.stop.value
            self.played.put_nowait(job)
            self._watch(job.trajectory)

    async def _episode(self, job: Job) -> Trajectory:
        on_step = partial(self._on_step, job.rollout)
        try:
            return await run_episode(job.episode, self.harness, self.policy, on_step=on_step)
        except PolicyUnusable as error:
            self._abort(Run.State.FAILED, reason := str(error))
        except Exception as error:  # a fault in one rollout must not cost the run
            logger.exception("Rollout %s broke.", job.rollout)
            reason = f"The rollout broke, which is a fault in Rewardlab ({type(error).__name__})."
        return Trajectory("", "", stop=Stop.ERROR, error=reason)

    def _on_step(self, rollout: int, number: int, step: trajectory.Step) -> None:
        self.steps.append((rollout, number, step))
        self.tokens += step.tokens
        if self.token_limit is not None and step.provider and step.output_tokens is None:
            blind = "The server reports no token counts, so the token budget cannot be kept."
            self.ending = self.ending or (Run.State.FAILED, blind)

    def _watch(self, played: Trajectory) -> None:
        self.has_answered = self.has_answered or bool(played.steps)
        self.failures += played.stop == Stop.ERROR
        hopeless = self.failures >= HOPELESS_AFTER + self.launch.concurrency
        if self.launch.policy == "model" and hopeless and not self.has_answered:
            self._abort(Run.State.FAILED, f"The model has not answered once. {played.error}")

    def _abort(self, state: str, reason: str) -> None:
        """End without waiting for the rollouts in flight. Played ones keep their steps."""
        self.ending = self.ending or (state, reason)
        self.leave_by = min(self.leave_by, time.monotonic() + LAST_GRADING_SECONDS)
        for player in self.players:
            player.cancel()

    async def _grade(self) -> None:
        while True:
            jobs = [await self.played.get()]
            await asyncio.sleep(TICK_SECONDS / 2)  # let a batch gather
            jobs += [self.played.get_nowait() for _ in range(self.played.qsize())]
            whole = []
            for job in jobs:
                if job.trajectory and job.trajectory.stop != Stop.ERROR:
                    whole.append((job, (job.episode.task, job.trajectory)))
                else:
                    self.graded.append(job)
            waiting, slices = iter(whole), grade(self.reward, [pair for _, pair in whole])
            while (ready := await asyncio.to_thread(next, slices, None)) is not None:
                for breakdown, (job, _) in zip(ready, waiting, strict=False):
                    job.breakdown = breakdown
                    self.graded.append(job)

    async def _in_database(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self.database, function, *arguments)
