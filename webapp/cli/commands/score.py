"""`rewardlab score`. It does not load Django."""

import json
from argparse import Namespace
from dataclasses import replace

from environments.common.errors import InputError
from environments.common.text import quoted
from environments.formats.attempts import read_attempts
from environments.formats.tables import Table
from environments.policies.model import Endpoint
from environments.sandboxes.runtime import SandboxRuntime
from rewards.folder import EnvironmentFolder
from rewards.grading import pipeline
from rewards.grading.judges import Address, address_of
from rewards.spec import Reward
from rewards.task_checks import check_tasks
from webapp.cli import servers

BATCH = 2000


def score(arguments: Namespace) -> None:
    with SandboxRuntime.temporary() as runtime:
        _score(arguments, runtime)


def _score(arguments: Namespace, runtime: SandboxRuntime) -> None:
    folder = EnvironmentFolder.open(arguments.folder)
    table = Table.at(arguments.attempts)
    folder.count()
    table.count()
    attempts = list(read_attempts(table.rows()))  # all first, so that bad input prints nothing
    wanted = {str(attempt.task) for attempt in attempts}
    tasks = {task.id: task for task in folder.tasks(runtime) if task.id in wanted}
    pairs = []
    for attempt in attempts:
        key = str(attempt.task)
        if key not in tasks:
            raise InputError(f"{attempt.place}: there is no task {quoted(key)}")
        pairs.append((tasks[key], attempt.steps))
    manifest = folder.manifest
    check_tasks(manifest.reward, tasks.values())
    reward = manifest.reward
    judges = _judges(arguments, manifest.reward)
    size = len(pairs) + 1 if reward.reads_groups else BATCH  # a group must not be split
    for start in range(0, len(pairs), size):
        batch = pairs[start : start + size]
        results = pipeline.score(manifest.harness, reward, batch, runtime, arguments.seed, judges)
        for attempt, breakdown in zip(attempts[start : start + size], results, strict=True):
            print(json.dumps({"task": attempt.task, **breakdown.record()}))


def _judges(arguments: Namespace, reward: Reward) -> dict[Address, Endpoint]:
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
