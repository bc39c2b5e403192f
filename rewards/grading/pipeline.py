"""Scoring attempts that were made elsewhere. They pass through the same loop as any rollout."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext

from environments.episodes.loop import needs_world
from environments.harness import Harness
from environments.policies.base import Episode, Policy
from environments.policies.model import Endpoint
from environments.policies.recorded import RecordedPolicy
from environments.sandboxes.runtime import Lab
from environments.tasks import Task
from environments.trajectory import Step, Stop, Trajectory
from rewards.breakdown import Breakdown, break_down
from rewards.grading.judges import Address, Bench
from rewards.grading.measure import grade
from rewards.grading.runner import Arena, Played
from rewards.measurement import Measurement, Status
from rewards.spec import Reward

Attempts = Sequence[tuple[Task, list[Step]]]

AT_ONCE = 16


def needs_lab(harness: Harness, reward: Reward, attempts: Attempts) -> bool:
    episodes = (Episode(task, recording=steps) for task, steps in attempts)
    return reward.needs_scene or any(needs_world(episode, harness) for episode in episodes)


def score(
    harness: Harness,
    reward: Reward,
    attempts: Attempts,
    lab: Lab | None = None,
    seed: int = 0,
    judges: Mapping[Address, Endpoint] | None = None,
) -> list[Breakdown]:
    """Without `lab`, what is built for the sandboxes is thrown away afterwards."""
    with nullcontext(lab) if lab else Lab.temporary() as used:
        arena = Arena(used, harness, reward, seed)
        return asyncio.run(score_in(arena, attempts, RecordedPolicy(), Bench(used, judges or {})))


async def score_in(
    arena: Arena, attempts: Attempts, policy: Policy, bench: Bench | None = None
) -> list[Breakdown]:
    """The attempts at one task are a group. It closes `bench`."""
    episodes = [Episode(task, recording=steps) for task, steps in attempts]
    return await score_episodes(arena, episodes, [task.id for task, _ in attempts], policy, bench)


async def score_episodes(
    arena: Arena,
    episodes: Sequence[Episode],
    groups: Sequence[Hashable],
    policy: Policy,
    bench: Bench | None = None,
) -> list[Breakdown]:
    """`groups` names each one's group. It closes `bench`."""
    return [result for _, result in await play_and_score(arena, episodes, groups, policy, bench)]


async def play_and_score(
    arena: Arena,
    episodes: Sequence[Episode],
    groups: Sequence[Hashable],
    policy: Policy,
    bench: Bench | None = None,
    finished: Mapping[int, Trajectory] | None = None,
) -> list[tuple[Played, Breakdown]]:
    """The episodes whose index is in `finished` are not played again."""
    played: dict[int, Played] = {}
    waiting = enumerate(episodes)

    async def player() -> None:
        for index, episode in waiting:
            played[index] = await arena.play(episode, policy, finished=(finished or {}).get(index))

    await asyncio.gather(*(player() for _ in range(AT_ONCE)))
    whole = [index for index in sorted(played) if played[index].trajectory.stop != Stop.ERROR]
    pairs = [(episodes[index].task, played[index].trajectory) for index in whole]
    slices = grade(arena.reward, pairs, [played[index].examined for index in whole])
    found = await asyncio.to_thread(lambda: [result for ready in slices for result in ready])
    if arena.reward.judged_parts:
        names = [groups[index] for index in whole]
        found = await _judged(bench or Bench(arena.lab, {}), arena.reward, pairs, names, found)
    results = dict(zip(whole, found, strict=True))
    return [
        (each, results.get(index) or unscored(arena.reward, each.trajectory.error))
        for index, each in sorted(played.items())
    ]


async def _judged(
    bench: Bench,
    reward: Reward,
    pairs: list[tuple[Task, Trajectory]],
    names: list[Hashable],
    found: list[Breakdown],
) -> list[Breakdown]:
    rows, groups = [each.measurements for each in found], defaultdict(list)
    for index, name in enumerate(names):
        groups[name].append(index)
    waiting = iter(groups.values())

    async def clerk() -> None:
        for group in waiting:
            trajectories, known = [pairs[n][1] for n in group], [rows[n] for n in group]
            await bench.complete(reward, pairs[group[0]][0], trajectories, known)

    try:
        await asyncio.gather(*(clerk() for _ in range(AT_ONCE)))
    finally:
        await bench.close()
    return break_down(reward, rows)


def unscored(reward: Reward, reason: str) -> Breakdown:
    error = Measurement(Status.ERROR, None, reason)
    return break_down(reward, [dict.fromkeys(reward.graders, error)])[0]
