"""`rewardlab score`. It does not load Django."""

import json
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from environments.common.errors import InputError
from environments.common.text import quoted
from environments.formats.attempts import ParsedAttempt, read_attempts
from environments.formats.tables import Table
from environments.policies.model import Endpoint
from environments.sandboxes import user_cache
from environments.sandboxes.runtime import SandboxRuntime
from environments.tasks import Task
from rewards.folder import EnvironmentFolder, Manifest
from rewards.grading import pipeline
from rewards.grading.judges import Address, address_of
from rewards.spec import Reward
from rewards.task_checks import check_tasks
from webapp.cli import servers

BATCH = 2000


def score(arguments: Namespace) -> None:
    with user_cache.open_runtime() as runtime:
        _score(arguments, runtime)


def _score(arguments: Namespace, runtime: SandboxRuntime) -> None:
    manifest, tasks, attempts = read_files(arguments, runtime)
    judges = judges_of(arguments, manifest.reward)
    for record in records(manifest, tasks, attempts, runtime, arguments.seed, judges):
        print(json.dumps(record))


def read_files(
    arguments: Namespace, runtime: SandboxRuntime
) -> tuple[Manifest, dict[str, Task], list[ParsedAttempt]]:
    """The environment, the tasks that are attempted, and the attempts."""
    folder = EnvironmentFolder.open(arguments.folder)
    table = Table.at(arguments.attempts)
    folder.count()
    table.count()
    attempts = list(read_attempts(table.rows()))  # all first, so that bad input prints nothing
    wanted = {str(attempt.task) for attempt in attempts}
    tasks = {task.id: task for task in folder.tasks(runtime) if task.id in wanted}
    return folder.manifest, tasks, attempts


def with_tasks(
    reward: Reward, tasks: Mapping[str, Task], attempts: Sequence[ParsedAttempt]
) -> pipeline.Attempts:
    pairs = []
    for attempt in attempts:
        key = str(attempt.task)
        if key not in tasks:
            raise InputError(f"{attempt.place}: there is no task {quoted(key)}")
        pairs.append((tasks[key], attempt.steps))
    check_tasks(reward, {task.id: task for task, _ in pairs}.values())
    return pairs


def records(
    manifest: Manifest,
    tasks: Mapping[str, Task],
    attempts: Sequence[ParsedAttempt],
    runtime: SandboxRuntime,
    seed: int,
    judges: Mapping[Address, Endpoint],
) -> Iterator[dict[str, Any]]:
    """One for each attempt, in order. Bad input is refused before the first."""
    reward = manifest.reward
    pairs = with_tasks(reward, tasks, attempts)
    size = len(pairs) + 1 if reward.reads_groups else BATCH  # a group must not be split
    for start in range(0, len(pairs), size):
        batch = pairs[start : start + size]
        results = pipeline.score(manifest.harness, reward, batch, runtime, seed, judges)
        for attempt, breakdown in zip(attempts[start : start + size], results, strict=True):
            yield {"task": attempt.task, **breakdown.record()}


def judges_of(arguments: Namespace, reward: Reward) -> dict[Address, Endpoint]:
    if not reward.judged_parts:
        return {}
    addresses = [address_of(part.grader) for part in reward.judged_parts]
    named = next((connection for connection, _ in addresses if connection), "")
    if named and not servers.has_judge_flags(arguments):
        raise InputError(
            f"a judge uses the connection {quoted(named)}, and this command has no connections: "
            "name its server with --judge or --judge-base-url"
        )
    server = servers.endpoint(arguments, "judge-", arguments.judge or "openai", "")
    return {address: replace(server, model=address[1]) for address in addresses}
