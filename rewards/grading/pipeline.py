"""Scoring attempts that were made elsewhere. They pass through the same loop as any rollout."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext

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
from rewards.grading.measure import grade
from rewards.grading.runner import RolloutResult, RolloutRunner
from rewards.measurement import Measurement, Status
from rewards.spec import Reward

Attempts = Sequence[tuple[Task, list[Step]]]

CONCURRENCY = 16


def needs_runtime(harness: Harness, reward: Reward, attempts: Attempts) -> bool:
    episodes = (EpisodeSpec(task, recording=steps) for task, steps in attempts)
    return reward.needs_context or any(needs_sandbox_env(episode, harness) for episode in episodes)


def score(
    harness: Harness,
    reward: Reward,
    attempts: Attempts,
    runtime: SandboxRuntime | None = None,
    seed: int = 0,
    judges: Mapping[Address, Endpoint] | None = None,
) -> list[Breakdown]:
    """Without `runtime`, what is built for the sandboxes is thrown away afterwards."""
    with nullcontext(runtime) if runtime else SandboxRuntime.temporary() as used:
        runner = RolloutRunner(used, harness, reward, seed)
        return asyncio.run(
            score_in(runner, attempts, RecordedPolicy(), JudgeClient(used, judges or {}))
        )


async def score_in(
    runner: RolloutRunner,
    attempts: Attempts,
    policy: Policy,
    judge_client: JudgeClient | None = None,
) -> list[Breakdown]:
    """The attempts at one task are a group. It closes `judge_client`."""
    episodes = [EpisodeSpec(task, recording=steps) for task, steps in attempts]
    return await score_episodes(
        runner, episodes, [task.id for task, _ in attempts], policy, judge_client
    )


async def score_episodes(
    runner: RolloutRunner,
    episodes: Sequence[EpisodeSpec],
    groups: Sequence[Hashable],
    policy: Policy,
    judge_client: JudgeClient | None = None,
) -> list[Breakdown]:
    """`groups` names each one's group. It closes `judge_client`."""
    return [
        result for _, result in await play_and_score(runner, episodes, groups, policy, judge_client)
    ]


async def play_and_score(
    runner: RolloutRunner,
    episodes: Sequence[EpisodeSpec],
    groups: Sequence[Hashable],
    policy: Policy,
    judge_client: JudgeClient | None = None,
    finished: Mapping[int, Trajectory] | None = None,
) -> list[tuple[RolloutResult, Breakdown]]:
    """The episodes whose index is in `finished` are not played again."""
    played: dict[int, RolloutResult] = {}
    waiting = enumerate(episodes)

    async def player() -> None:
        for index, episode in waiting:
            played[index] = await runner.play(episode, policy, finished=(finished or {}).get(index))

    await asyncio.gather(*(player() for _ in range(CONCURRENCY)))
    whole = [index for index in sorted(played) if played[index].trajectory.stop != Stop.ERROR]
    pairs = [(episodes[index].task, played[index].trajectory) for index in whole]
    slices = grade(runner.reward, pairs, [played[index].examined for index in whole])
    found = await asyncio.to_thread(lambda: [result for ready in slices for result in ready])
    if runner.reward.judged_parts:
        names = [groups[index] for index in whole]
        found = await _judged(
            judge_client or JudgeClient(runner.runtime, {}), runner.reward, pairs, names, found
        )
    results = dict(zip(whole, found, strict=True))
    return [
        (each, results.get(index) or unscored_breakdown(runner.reward, each.trajectory.error))
        for index, each in sorted(played.items())
    ]


async def _judged(
    judge_client: JudgeClient,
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
            await judge_client.complete(reward, pairs[group[0]][0], trajectories, known)

    try:
        await asyncio.gather(*(clerk() for _ in range(CONCURRENCY)))
    finally:
        await judge_client.close()
    return break_down(reward, rows)


def unscored_breakdown(reward: Reward, reason: str) -> Breakdown:
    error = Measurement(Status.ERROR, None, reason)
    return break_down(reward, [dict.fromkeys(reward.graders, error)])[0]
