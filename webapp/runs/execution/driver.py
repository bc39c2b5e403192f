"""Working through a run: many rollouts on one event loop, graded and stored in batches.

Player tasks take rollouts from a queue, play them and submit them to the grading pipeline. The
main loop stores what is ready several times a second, and claims more. Where several workers do
this, they share the run's concurrency.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from django.db import connection

from environments import trajectory
from environments.common.errors import ErrorKind
from environments.policies.base import Policy, PolicyUnusable
from environments.storage.snapshots import SnapshotMissing, StoreFailed
from environments.trajectory import Stop, Trajectory
from rewards.grading.pipeline import GradingPipeline
from rewards.grading.runner import RolloutRunner
from webapp.database import DatabaseThread, shrink_cache
from webapp.runs.execution import helper_workers, policies
from webapp.runs.execution.run_store import NewStep, RolloutJob, RunStore, end_run
from webapp.runs.launch import control
from webapp.runs.launch.launching import LaunchSettings
from webapp.runs.live.playing import PersonPolicy
from webapp.runs.models import Run
from webapp.runs.reports import results
from webapp.runs.run_types import LaunchPlan
from webapp.work import workers
from webapp.work.job_runner import CannotFail
from webapp.work.leases import INTERRUPTIONS, HeldLease
from webapp.work.runtime import get_runtime
from webapp.work.shared_limits import SharedLimit

logger = logging.getLogger(__name__)


TICK_SECONDS, SLOW_TICK_SECONDS = 0.1, 0.5
MAX_UNGRADED = 2000  # past this, nothing is claimed until grading has caught up
LAST_GRADING_SECONDS = 3  # for what has been played when a run is broken off
RECOVERY_SECONDS = 1  # between two looks for what helpers have left
HOPELESS_AFTER = 50  # failed rollouts of a model that has not answered once


@dataclass(frozen=True)
class RunHooks:
    """What a type of run has its leading worker do, beside playing the rollouts."""

    before: Callable[[RunStore], None] = lambda _: None
    after: Callable[[RunStore, str], None] = lambda *_: None  # given the state that it ends in
    policy_for: Callable[[str], Policy | None] = lambda _: None  # by label, in place of the run's


def drive(run_id: int, held: HeldLease, hooks: Mapping[str, RunHooks]) -> Run | None:
    """Lead the run or help with it, whichever the lease is for. `hooks` go by the run's kind.

    Gives the run, unless there was nothing to play.
    """
    runs = control.active_runs().select_related("version__reward", "connection", "project")
    run = runs.filter(pk=run_id).first()
    if not run or run.type.is_open_ended:
        return None
    run_store = RunStore(run, held)
    state, reason = _run_to_end(run_store, hooks.get(run.kind, RunHooks()))
    if state == Run.State.QUEUED:
        run_store.hand_back()
    else:
        end_run(run, held, state, reason)
        results.pack(run)
    return run


def fail(run_id: int, held: HeldLease, message: str) -> None:
    if Run.with_deleted.filter(pk=run_id, deleted=True).exists():
        raise CannotFail
    if run := control.active_runs().filter(pk=run_id).first():
        end_run(run, held, Run.State.FAILED, message)


def _run_to_end(run_store: RunStore, hooks: RunHooks) -> tuple[str, str]:
    """Queued means that the run goes on without this worker."""
    try:
        if run_store.leads:
            run_store.begin()
            hooks.before(run_store)
            helper_workers.call_for_help(run_store.run)
        driver = _RunDriver(run_store, LaunchSettings.model_validate(run_store.run.launch), hooks)
        if connection.vendor == "postgresql":
            connection.close()  # it has a thread with its own, and the server has only so many
        state, reason = asyncio.run(driver.drive())
        if not run_store.leads and state != Run.State.FAILED:
            return Run.State.QUEUED, ""
        if state != Run.State.QUEUED:
            hooks.after(run_store, state)
        return state, reason
    except (PolicyUnusable, StoreFailed) as error:
        return Run.State.FAILED, str(error)


class _RunDriver:
    def __init__(self, run_store: RunStore, launch: LaunchSettings, hooks: RunHooks) -> None:
        run = run_store.run
        self.hooks = hooks
        self.run_store, self.launch, self.reward = run_store, launch, run.version.reward.spec
        self.database = DatabaseThread()
        self.simulator = policies.make_simulator(run, launch)
        self.policy = policies.make_policy(run_store, launch) or PersonPolicy(
            partial(self.database.call, run_store.action),
            partial(self.database.call, run_store.show_opening),
        )
        self.runner = RolloutRunner(
            get_runtime(),
            run.grading_harness,
            self.reward,
            launch.seed,
            self.simulator,
            is_urgent=run.type.is_urgent,
            agent=run.plan_as(LaunchPlan).agent,
        )
        self.judge_client, self.judge_tokens = policies.make_judge_client(run, launch), 0
        self.pipeline = GradingPipeline[RolloutJob](self.runner, self.judge_client, self._on_graded)
        self.judge_queue = self.pipeline.judge_queue
        self.slots = SharedLimit(
            run.limit_name, launch.concurrency if run.type.is_shareable else None
        )
        self.at_once = self.runner.at_once(launch.concurrency)
        self.tick = workers.POLL_SECONDS if run.type.is_interactive else TICK_SECONDS
        # Other workers take a suite's other members, so a small one need not be shared with them.
        self.is_taken_whole = run.is_small_member and self.at_once >= launch.concurrency
        if self.is_taken_whole:
            self.tick = SLOW_TICK_SECONDS
        self.all_are_graded = asyncio.Event()  # of those that were claimed
        self.token_limit, self.tokens = run.token_limit, run.tokens_spent
        self.waiting: asyncio.Queue[RolloutJob] = asyncio.Queue()
        self.graded: list[RolloutJob] = []
        self.steps: list[NewStep] = []
        self.players: list[asyncio.Task[None]] = []
        self.stop_updates: dict[int, str] = {}
        self.unstarted = self.quick_rollouts = self.in_progress = self.failures = (
            self.store_failures_in_a_row
        ) = 0
        self.exit_deadline = math.inf
        self.has_answered = run.scored > 0
        self.ending: tuple[str, str] | None = None  # once set, no rollout starts

    async def drive(self) -> tuple[str, str]:
        """The state that the run ends in, and why."""
        try:
            async with asyncio.TaskGroup() as group:
                self.players = [group.create_task(self._play()) for _ in range(self.at_once)]
                grading = group.create_task(self.pipeline.serve(self.launch.concurrency))
                await self._store_and_claim_until_done()
                for task in (*self.players, grading):
                    task.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            await self.policy.close()
            await self.judge_client.close()
            if self.simulator:
                await self.simulator.close()
            await self.database.close()
        return self.ending or (Run.State.FINISHED, "")

    async def _store_and_claim_until_done(self) -> None:
        more = True  # whether there may be rollouts to claim
        status_message = self.run_store.run.status_message
        next_recovery = time.monotonic() + RECOVERY_SECONDS
        await self.database.call(shrink_cache)
        self.slots.reserved = self.at_once
        if self.slots.limit:
            await self.slots.open()
        while True:
            if workers.stopping.is_set():
                self._abort(Run.State.QUEUED, "")
            if self.run_store.leads and time.monotonic() > next_recovery:
                await self.database.call(self.run_store.recover)
                more, next_recovery = True, time.monotonic() + RECOVERY_SECONDS
            more = await self._store_and_claim(more and not self.ending)
            self.slots.reserved = self.at_once if more else 0
            if status_message != self._status_message():
                status_message = self._status_message()
                await self.database.call(
                    partial(self.run_store.update_run, status_message=status_message)
                )
            is_over = self.ending or not (more or self.unstarted)
            is_idle = self.in_progress == self.judge_queue.count + len(self.graded)
            if is_over and is_idle and self.exit_deadline == math.inf:
                self.judge_queue.wait_no_longer()
            if time.monotonic() > self.exit_deadline:
                return
            if is_over and not self.in_progress:
                more = await self._must_wait_for_helpers()
                if not more:
                    return
            with suppress(TimeoutError):
                await asyncio.wait_for(self.all_are_graded.wait(), self.tick)
            self.all_are_graded.clear()

    async def _store_and_claim(self, may_claim: bool) -> bool:
        """Whether there may be more to claim."""
        stop_updates, steps, graded, quick_rollouts = (
            self.stop_updates,
            self.steps,
            self.graded,
            self.quick_rollouts,
        )
        self.stop_updates, self.steps, self.graded, self.quick_rollouts = {}, [], [], 0
        want = self._count_to_claim(quick_rollouts) if may_claim else 0
        new_judge_tokens = self.judge_client.tokens - self.judge_tokens
        self.judge_tokens += new_judge_tokens
        self.tokens += new_judge_tokens
        stored = self.tokens
        claimed = await self.database.call(
            self.run_store.store_and_claim, stop_updates, steps, graded, want, new_judge_tokens
        )
        self.tokens += max(0, self.run_store.tokens_spent - stored)  # what other workers have spent
        self.in_progress -= len(graded)
        self.unstarted += len(claimed)
        if claimed and self.reward.reads_groups:
            groups = {job.group for job in claimed}
            self.judge_queue.expect(await self.database.call(self.run_store.open_in_groups, groups))
        for job in claimed:
            self.waiting.put_nowait(job)
        return may_claim and bool(claimed or not want) and len(claimed) < self.run_store.run.total

    async def _must_wait_for_helpers(self) -> bool:
        """The leader ends the run, so it waits for its helpers."""
        if not self.run_store.leads or (self.ending and self.ending[0] != Run.State.STOPPED):
            return False
        return await self.database.call(
            self.run_store.is_helped if self.ending else self.run_store.has_open
        )

    def _status_message(self) -> str:
        of_user = self.simulator.status_message if self.simulator else ""
        return (
            self.policy.status_message
            or of_user
            or self.judge_client.status_message
            or self.runner.activity
        )

    def _count_to_claim(self, quick_rollouts: int) -> int:
        """One for each slot, and more if the last tick finished some in under three ticks."""
        if self.in_progress - self.judge_queue.gathering > self.launch.concurrency + MAX_UNGRADED:
            return 0
        if self.is_taken_whole and not self.unstarted:
            return self.run_store.run.total
        share = max(1, int(min(self.at_once, self.slots.granted)))
        return max(0, share + 3 * quick_rollouts - self.unstarted)

    def _judges_are_behind(self) -> bool:
        ahead = self.in_progress - len(self.graded) - self.judge_queue.gathering
        return bool(self.reward.judged_parts) and ahead >= 2 * self.launch.concurrency

    async def _play(self) -> None:
        while True:
            while self._judges_are_behind():  # or they would spend long after the budget has gone
                await asyncio.sleep(self.tick / 2)
            job = await self.waiting.get()
            async with self.slots.slot():
                if self.token_limit is not None and self.tokens >= self.token_limit:
                    spent = f"The budget of {self.launch.token_budget:,} tokens is spent."
                    self.ending = self.ending or (Run.State.STOPPED, spent)
                if self.ending:
                    return
                await self._play_one(job)

    async def _play_one(self, job: RolloutJob) -> None:
        began = time.monotonic()
        self.unstarted -= 1
        self.stop_updates[job.rollout] = job.trajectory.stop.value if job.trajectory else ""
        self.in_progress += 1
        try:
            played = await self._play_episode(job)
        except asyncio.CancelledError:
            self.in_progress -= 1
            raise
        if time.monotonic() < began + 3 * self.tick and not played.error:
            self.quick_rollouts += 1
        self._on_played(job.rollout, played)
        self.pipeline.submit(job)
        self._abort_if_hopeless(played)

    async def _play_episode(self, job: RolloutJob) -> Trajectory:
        seen: dict[int, trajectory.Step] = {}
        on_step = partial(self._on_step, job.rollout, seen)
        on_played = partial(self._on_played, job.rollout)
        kind, steps = ErrorKind.OTHER, []
        try:
            policy = self.hooks.policy_for(job.label) or self.policy
            await self.pipeline.play(job, policy, on_step, on_played)
            assert job.trajectory is not None
            return job.trajectory
        except INTERRUPTIONS:
            raise
        except PolicyUnusable as error:
            reason, steps = str(error), [seen[number] for number in sorted(seen)]
            self._abort(Run.State.FAILED, reason)
        except SnapshotMissing as error:
            reason, kind = str(error), error.kind
        except OSError as error:  # such as a full disk, or too many open files
            reason = f"The worker’s machine failed: {error.strerror or error}."
        except Exception as error:  # a fault in one rollout must not cost the run
            logger.exception("Rollout %s broke.", job.rollout)
            reason = f"The rollout broke, which is a fault in Rewardlab ({type(error).__name__})."
        job.trajectory = Trajectory("", "", steps, Stop.ERROR, error=reason, error_kind=kind)
        job.known = {}
        return job.trajectory

    def _on_played(self, rollout: int, played: Trajectory) -> None:
        self.stop_updates[rollout] = played.stop.value

    def _on_step(
        self, rollout: int, seen: dict[int, trajectory.Step], number: int, step: trajectory.Step
    ) -> None:
        is_revision, seen[number] = number in seen, step
        self.steps.append(NewStep(rollout, number, step, is_revision))
        if is_revision:
            return
        self.tokens += step.tokens
        if self.token_limit is not None and step.seconds is not None and step.output_tokens is None:
            reason = "The server reports no token counts, so the token budget cannot be kept."
            self.ending = self.ending or (Run.State.FAILED, reason)

    def _abort_if_hopeless(self, played: Trajectory) -> None:
        self.has_answered = self.has_answered or any(not step.no_reply for step in played.steps)
        if played.stop == Stop.ERROR and played.error_kind != ErrorKind.TASK_SETUP:
            self.failures += 1
        hopeless = self.failures >= HOPELESS_AFTER + self.launch.concurrency
        if self.launch.policy == "model" and hopeless and not self.has_answered:
            self._abort(Run.State.FAILED, f"The model has not answered once. {played.error}")
        self.store_failures_in_a_row = (
            self.store_failures_in_a_row + 1 if played.error_kind == ErrorKind.STORE else 0
        )
        if (
            self.store_failures_in_a_row > self.at_once
        ):  # or the model would be paid for all the rest in vain
            self._abort(Run.State.FAILED, played.error)

    def _abort(self, state: str, reason: str) -> None:
        """End without waiting for the rollouts in flight. Played ones keep their steps."""
        self.ending = self.ending or (state, reason)
        self.exit_deadline = min(self.exit_deadline, time.monotonic() + LAST_GRADING_SECONDS)
        for player in self.players:
            player.cancel()

    def _on_graded(self, jobs: list[RolloutJob]) -> None:
        self.graded += jobs
        if len(self.graded) == self.in_progress and not self.unstarted:
            self.all_are_graded.set()
        if self.judge_client.unusable:
            self._abort(Run.State.FAILED, self.judge_client.unusable)
