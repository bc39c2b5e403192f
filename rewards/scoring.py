"""Scoring attempts that were made elsewhere. They pass through the same loop as any rollout."""

import asyncio
from collections.abc import Sequence

from environments.episode import run_episode
from environments.harness import Harness
from environments.policies.base import Episode
from environments.policies.recorded import RecordedPolicy
from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.breakdown import Breakdown
from rewards.grading import grade
from rewards.spec import Reward


def score(
    harness: Harness, reward: Reward, attempts: Sequence[tuple[Task, list[Step]]]
) -> list[Breakdown]:
    async def replay() -> list[tuple[Task, Trajectory]]:
        return [
            (task, await run_episode(Episode(task, recording=steps), harness, RecordedPolicy()))
            for task, steps in attempts
        ]

    return [result for ready in grade(reward, asyncio.run(replay())) for result in ready]
