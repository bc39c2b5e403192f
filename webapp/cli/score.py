"""`rewardlab score`. It does not load Django."""

import json
from argparse import Namespace

from environments.errors import InputError
from environments.formats.attempts import read_attempts
from environments.formats.tables import Table
from environments.lab import Lab
from environments.text import quoted
from rewards import scoring
from rewards.folder import Folder

BATCH = 2000


def score(arguments: Namespace) -> None:
    with Lab.temporary() as lab:
        _score(arguments, lab)


def _score(arguments: Namespace, lab: Lab) -> None:
    folder, table = Folder.open(arguments.folder), Table.at(arguments.attempts)
    folder.count()
    table.count()
    attempts = list(read_attempts(table.rows()))  # all first, so that bad input prints nothing
    wanted = {str(attempt.task) for attempt in attempts}
    tasks = {task.id: task for task in folder.tasks(lab) if task.id in wanted}
    pairs = []
    for attempt in attempts:
        if (key := str(attempt.task)) not in tasks:
            raise InputError(f"{attempt.place}: there is no task {quoted(key)}")
        pairs.append((tasks[key], attempt.steps))
    manifest = folder.manifest
    for start in range(0, len(pairs), BATCH):
        batch = pairs[start : start + BATCH]
        results = scoring.score(manifest.harness, manifest.reward, batch, lab, arguments.seed)
        for attempt, breakdown in zip(attempts[start : start + BATCH], results, strict=True):
            print(json.dumps({"task": attempt.task, **breakdown.record()}))
