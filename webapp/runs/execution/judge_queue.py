"""A run's rollouts on their way past its judges. A judge of groups waits for all of a group."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable

from rewards.breakdown import break_down
from rewards.grading.judges import JudgeClient
from rewards.spec import Reward
from webapp.runs.execution.run_store import RolloutJob


class JudgeQueue:
    def __init__(
        self,
        reward: Reward,
        judge_client: JudgeClient,
        to_come: Counter[int],
        done: Callable[[list[RolloutJob]], None],
    ) -> None:
        """`to_come` counts each group's open rollouts. A ranked group is `done` in one piece."""
        self.reward, self.judge_client, self.to_come, self.done = (
            reward,
            judge_client,
            to_come,
            done,
        )
        self.count = 0  # of the rollouts that are here
        self._gathering: dict[int, list[RolloutJob]] = defaultdict(list)
        self._ready: asyncio.Queue[list[RolloutJob]] = asyncio.Queue()

    @property
    def gathering(self) -> int:
        """How many of them wait for the rest of their group."""
        return sum(map(len, self._gathering.values()))

    def take(self, job: RolloutJob) -> None:
        if not self.reward.judged_parts:
            self.done([job])
            return
        self.count += 1
        self._gathering[job.group].append(job)
        if len(self._gathering[job.group]) >= self.to_come[job.group]:
            del self.to_come[job.group]
            self._ready.put_nowait(self._gathering.pop(job.group))

    def wait_no_longer(self) -> None:
        """The rest of their groups will never be played."""
        while self._gathering:
            self._ready.put_nowait(self._gathering.popitem()[1])

    async def serve(self) -> None:
        while True:
            jobs = await self._ready.get()
            heard = [(j, j.trajectory, j.breakdown) for j in jobs if j.trajectory and j.breakdown]
            rows = [breakdown.measurements for _, _, breakdown in heard]
            trajectories = [trajectory for _, trajectory, _ in heard]
            await self.judge_client.complete(self.reward, jobs[0].episode.task, trajectories, rows)
            for (job, _, _), breakdown in zip(heard, break_down(self.reward, rows), strict=True):
                job.breakdown = breakdown
            self.count -= len(jobs)
            self.done(jobs)
