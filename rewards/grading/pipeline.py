"""The one way from a rollout to its reward: sandbox graders, then text graders, then judges.

Runs feed a `GradingPipeline` as their rollouts finish. Scoring, reward tests, trainers' batches
and the studio give it a whole list at once.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from environments.episodes.loop import needs_sandbox_env
from environments.harness import Harness
from environments.policies.base import EpisodeSpec, Policy
from environments.policies.model import Endpoint
from environments.policies.recorded import RecordedPolicy
from environments.sandboxes.runtime import SandboxRuntime
from environments.tasks import Task
from environments.trajectory import Step, Stop, Trajectory
from rewards.breakdown import Breakdown, break_down
from rewards.grading.judges import Address, JudgeClient
from rewards.grading.measure import Examined, grade
from rewards.grading.runner import RolloutRunner
from rewards.measurement import Measurement, Status
from rewards.spec import Reward

Attempts = Sequence[tuple[Task, list[Step]]]

CONCURRENCY = 16
BATCH_SECONDS = 0.05  # for which played rollouts gather, to go to the process pool together
_LEFT_ALONE = Measurement(Status.SKIPPED, None, "")


@dataclass
class GradingItem:
    """A rollout on its way through the pipeline, which fills in the rest."""

    episode: EpisodeSpec
    group: Hashable = 0
    trajectory: Trajectory | None = None  # if it is given, the rollout is not played again
    known: Examined = field(default_factory=dict)  # these are not measured again
    log: str = ""  # the digest of what building and set-up printed
    breakdown: Breakdown | None = None  # it stays None if an error ended the rollout

    def result(self, reward: Reward) -> Breakdown:
        """Once it is graded. After an error, every part has that error."""
        assert self.trajectory is not None
        return self.breakdown or unscored_breakdown(reward, self.trajectory.error)


Item = TypeVar("Item", bound=GradingItem)


class JudgeQueue(Generic[Item]):
    """Rollouts that wait for the judges. Those of an expected group wait for all of it."""

    def __init__(self) -> None:
        self.count = 0  # of the rollouts that wait, or are being judged
        self.ready: asyncio.Queue[list[Item]] = asyncio.Queue()
        self._expected = Counter[Hashable]()
        self._gathering: dict[Hashable, list[Item]] = defaultdict(list)

    @property
    def gathering(self) -> int:
        """How many wait for the rest of their group."""
        return sum(map(len, self._gathering.values()))

    def expect(self, groups: Iterable[Hashable]) -> None:
        """`groups` names the group of each rollout that is to come."""
        self._expected.update(groups)

    def add(self, item: Item) -> None:
        self.count += 1
        self._gathering[item.group].append(item)
        if len(self._gathering[item.group]) >= self._expected[item.group]:
            del self._expected[item.group]
            self.ready.put_nowait(self._gathering.pop(item.group))

    def wait_no_longer(self) -> None:
        """The rest of their groups will never be played."""
        while self._gathering:
            self.ready.put_nowait(self._gathering.popitem()[1])


class GradingPipeline(Generic[Item]):
    """It belongs to one event loop. The caller closes `judge_client`."""

    def __init__(
        self,
        runner: RolloutRunner,
        judge_client: JudgeClient | None = None,
        on_graded: Callable[[list[Item]], None] = lambda _: None,
        only: Collection[str] | None = None,
    ) -> None:
        """`on_graded` gets a ranked group in one piece. `only` has keys of the graders to use."""
        self.runner, self.reward, self.on_graded = runner, runner.reward, on_graded
        self.judge_client = judge_client or JudgeClient(runner.runtime, {})
        self.judge_queue = JudgeQueue[Item]()
        self._has_judges = bool(self.reward.judged_parts)
        self._played: asyncio.Queue[Item] = asyncio.Queue()
        unused = set() if only is None else self.reward.graders.keys() - only
        self._left_alone = dict.fromkeys(unused, _LEFT_ALONE)

    async def run(self, items: Sequence[Item], policy: Policy) -> None:
        """Play and grade all of these."""
        waiting, judged = iter(items), self.judge_queue.ready

        async def play_all() -> None:
            for item in waiting:
                await self.play(item, policy)

        async def judge_all() -> None:
            while not judged.empty():
                await self._judge(judged.get_nowait())

        await asyncio.gather(*(play_all() for _ in range(min(len(items), CONCURRENCY))))
        self.judge_queue.expect(item.group for item in items)
        await self._grade_texts(items)
        await asyncio.gather(*(judge_all() for _ in range(min(judged.qsize(), CONCURRENCY))))

    async def play(
        self,
        item: Item,
        policy: Policy,
        on_step: Callable[[int, Step], None] | None = None,
        on_played: Callable[[Trajectory], None] | None = None,
    ) -> None:
        """Play it if need be, and run the graders that need a sandbox."""
        known = {**self._left_alone, **item.known}
        played = await self.runner.play(
            item.episode, policy, on_step, on_played, item.trajectory, known
        )
        item.trajectory, item.known = played.trajectory, played.examined
        item.log = item.log or played.log

    def submit(self, item: Item) -> None:
        """Hand a rollout that has been played to `serve`."""
        self._played.put_nowait(item)

    async def serve(self, groups_at_once: int) -> None:
        """Grade what is submitted, until cancelled."""

        async def keep_grading_texts() -> None:
            while True:
                items = [await self._played.get()]
                await asyncio.sleep(BATCH_SECONDS)
                items += [self._played.get_nowait() for _ in range(self._played.qsize())]
                await self._grade_texts(items)

        async def keep_judging() -> None:
            while True:
                await self._judge(await self.judge_queue.ready.get())

        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(keep_grading_texts())
                for _ in range(groups_at_once if self._has_judges else 0):
                    tasks.create_task(keep_judging())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _grade_texts(self, items: Sequence[Item]) -> None:
        whole, pairs = [], []
        for item in items:
            if item.trajectory and item.trajectory.stop != Stop.ERROR:
                whole.append(item)
                pairs.append((item.episode.task, item.trajectory))
            else:
                self._pass_on(item)
        slices = grade(self.reward, pairs, [item.known for item in whole])
        waiting = iter(whole)
        while True:
            breakdowns = await asyncio.to_thread(next, slices, None)
            if breakdowns is None:
                return
            for breakdown, item in zip(breakdowns, waiting, strict=False):
                item.breakdown = breakdown
                self._pass_on(item)

    def _pass_on(self, item: Item) -> None:
        if self._has_judges:
            self.judge_queue.add(item)
        else:
            self.on_graded([item])

    async def _judge(self, group: list[Item]) -> None:
        whole = [item for item in group if item.breakdown]
        rows = [item.breakdown.measurements for item in whole if item.breakdown]
        trajectories = [item.trajectory for item in whole if item.trajectory]
        await self.judge_client.complete(
            self.reward,
            group[0].episode.task,
            trajectories,
            rows,
            only=lambda grader: grader.key not in self._left_alone,
        )
        for item, breakdown in zip(whole, break_down(self.reward, rows), strict=True):
            item.breakdown = breakdown
        self.judge_queue.count -= len(group)
        self.on_graded(group)


def grade_all(
    runner: RolloutRunner, items: Sequence[GradingItem], policy: Policy, judge_client: JudgeClient
) -> None:
    """For a caller with no event loop. It closes `judge_client`."""

    async def run() -> None:
        try:
            await GradingPipeline[GradingItem](runner, judge_client).run(items, policy)
        finally:
            await judge_client.close()

    asyncio.run(run())


def score(
    harness: Harness,
    reward: Reward,
    attempts: Attempts,
    runtime: SandboxRuntime | None = None,
    seed: int = 0,
    judges: Mapping[Address, Endpoint] | None = None,
) -> list[Breakdown]:
    """Score attempts that were made elsewhere. They pass through the same loop as any rollout.

    Without `runtime`, what is built for the sandboxes is thrown away afterwards.
    """
    items = items_of(attempts)
    with nullcontext(runtime) if runtime else SandboxRuntime.temporary() as used:
        runner = RolloutRunner(used, harness, reward, seed)
        grade_all(runner, items, RecordedPolicy(), JudgeClient(used, judges or {}))
    return [item.result(reward) for item in items]


def items_of(attempts: Attempts) -> list[GradingItem]:
    """The attempts at one task are a group."""
    return [GradingItem(EpisodeSpec(task, recording=steps), task.id) for task, steps in attempts]


def needs_runtime(harness: Harness, reward: Reward, items: Iterable[GradingItem]) -> bool:
    return reward.needs_context or any(needs_sandbox_env(item.episode, harness) for item in items)


def unscored_breakdown(reward: Reward, reason: str) -> Breakdown:
    error = Measurement(Status.ERROR, None, reason)
    return break_down(reward, [dict.fromkeys(reward.graders, error)])[0]
