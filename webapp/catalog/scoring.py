"""Scoring attempts against a stored environment. Nothing is stored."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from environments.common.errors import InputError
from environments.common.text import quoted
from environments.formats.attempts import Attempt
from environments.policies.recorded import RecordedPolicy
from environments.policies.reference import ReferencePolicy
from environments.trajectory import Step
from rewards.breakdown import Breakdown, break_down
from rewards.grading import pipeline
from rewards.grading.runner import RolloutRunner
from rewards.measurement import Measurement
from rewards.spec import Reward
from webapp.accounts.access import Access
from webapp.accounts.models import Role
from webapp.catalog import judges, task_store
from webapp.catalog.models import Version
from webapp.work import worker_calls
from webapp.work.runtime import get_runtime

MAX_IN_SANDBOXES = 1000


def score(
    version: Version,
    attempts: Sequence[Attempt],
    draft: Reward | None = None,
    access: Access | None = None,
    seed: int = 0,
) -> list[Breakdown]:
    steps = [(attempt.task_id, attempt.steps()) for attempt in attempts]
    return score_steps(version, steps, draft or version.reward.spec, access, seed)


def score_steps(
    version: Version,
    steps: Sequence[tuple[str, list[Step]]],
    reward: Reward,
    access: Access | None = None,
    seed: int = 0,
    *,
    as_reference: bool = False,
) -> list[Breakdown]:
    """Sandboxes and judges are left to a worker, and need the editor role if `access` is given."""
    pairs = _with_tasks(version, steps)
    if not needs_worker(version, reward, pairs):
        return pipeline.score(version.harness, reward, pairs, get_runtime())
    if access:
        access.require(Role.EDITOR)
    check_batch(len(steps))
    plain = [(key, [step.plain() for step in each]) for key, each in steps]
    order = {"version": version.pk, "reward": reward.plain(), "attempts": plain, "seed": seed}
    answer = worker_calls.call_worker("score", {**order, "as_reference": as_reference})
    found = [{key: Measurement.from_plain(data) for key, data in row.items()} for row in answer]
    return break_down(reward, found)


def check_batch(attempts: int) -> None:
    """Of one that needs a worker."""
    if attempts > MAX_IN_SANDBOXES:
        most = f"{MAX_IN_SANDBOXES:,} attempts at most"
        raise InputError(f"With sandboxes or judges, one request scores {most}.")


def needs_worker(version: Version, reward: Reward, attempts: pipeline.Attempts) -> bool:
    return bool(reward.judged_parts) or pipeline.needs_runtime(version.harness, reward, attempts)


def in_worker(order: Any) -> list[dict[str, Any]]:
    version, reward = Version.objects.get(pk=order["version"]), Reward(**order["reward"])
    steps = [(key, list(map(Step.from_plain, each))) for key, each in order["attempts"]]
    runner = RolloutRunner(
        get_runtime(), version.harness, reward, order["seed"], slots=worker_calls.sandbox_slots()
    )
    policy = ReferencePolicy() if order["as_reference"] else RecordedPolicy()
    judge_client = judges.make_judge_client(version.environment.project, reward.judged_parts)
    results = asyncio.run(
        pipeline.score_in(runner, _with_tasks(version, steps), policy, judge_client)
    )
    return [{key: asdict(found) for key, found in each.measurements.items()} for each in results]


def _with_tasks(version: Version, steps: Sequence[tuple[str, list[Step]]]) -> pipeline.Attempts:
    tasks = task_store.find(version, (key for key, _ in steps))
    for key, _ in steps:
        if key not in tasks:
            raise InputError(f"There is no task {quoted(key)}.")
    return [(tasks[key], each) for key, each in steps]
