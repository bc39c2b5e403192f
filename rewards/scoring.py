"""Scoring attempts that were made elsewhere. They pass through the same loop as any rollout."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext

from environments.episode import needs_world
from environments.harness import Harness
from environments.lab import Lab
from environments.policies.base import Episode, Policy
from environments.policies.recorded import RecordedPolicy
from environments.tasks import Task
from environments.trajectory import Step, Stop
from rewards.arena import Arena, Played
from rewards.breakdown import Breakdown, break_down
from rewards.grading import grade
from rewards.measurement import Measurement, Status
from rewards.spec import Reward

Attempts = Sequence[tuple[Task, list[Step]]]

AT_ONCE = 16


def needs_lab(harness: Harness, reward: Reward, attempts: Attempts) -> bool:
    episodes = (Episode(task, recording=steps) for task, steps in attempts)
    return reward.needs_scene or any(needs_world(episode, harness) for episode in episodes)


def score(
    harness: Harness, reward: Reward, attempts: Attempts, lab: Lab | None = None, seed: int = 0
) -> list[Breakdown]:
    """Without `lab`, what is built for the sandboxes is thrown away afterwards."""
    with nullcontext(lab) if lab else Lab.temporary() as used:
        return asyncio.run(score_in(Arena(used, harness, reward, seed), attempts, RecordedPolicy()))


async def score_in(arena: Arena, attempts: Attempts, policy: Policy) -> list[Breakdown]:
    played: dict[int, Played] = {}
    waiting = enumerate(attempts)

    async def player() -> None:
        for index, (task, steps) in waiting:
            played[index] = await arena.play(Episode(task, recording=steps), policy)

    await asyncio.gather(*(player() for _ in range(AT_ONCE)))
    whole = [index for index in sorted(played) if played[index].trajectory.stop != Stop.ERROR]
    pairs = [(attempts[index][0], played[index].trajectory) for index in whole]
    slices = grade(arena.reward, pairs, [played[index].examined for index in whole])
    found = await asyncio.to_thread(lambda: [result for ready in slices for result in ready])
    results = dict(zip(whole, found, strict=True))
    return [
        results.get(index) or _unscored(arena.reward, played[index].trajectory.error)
        for index in range(len(attempts))
    ]


def _unscored(reward: Reward, reason: str) -> Breakdown:
    error = Measurement(Status.ERROR, None, reason)
    return break_down(reward, [dict.fromkeys(reward.graders, error)])[0]
