"""Scoring attempts against a stored environment. Nothing is stored."""

from collections.abc import Sequence

from environments.errors import InputError
from environments.formats.attempts import Attempt
from environments.text import quoted
from rewards import scoring
from rewards.breakdown import Breakdown
from rewards.spec import Reward
from webapp.catalog import task_store
from webapp.catalog.models import Version


def score(
    version: Version, attempts: Sequence[Attempt], draft: Reward | None = None
) -> list[Breakdown]:
    tasks = task_store.find(version, (attempt.task_id for attempt in attempts))
    for attempt in attempts:
        if attempt.task_id not in tasks:
            raise InputError(f"There is no task {quoted(attempt.task_id)}.")
    pairs = [(tasks[attempt.task_id], attempt.steps()) for attempt in attempts]
    return scoring.score(version.harness, draft or version.reward.spec, pairs)
