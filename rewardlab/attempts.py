"""Attempts as a caller gives them to `score`."""

from collections.abc import Iterable, Mapping
from typing import Any

from rewardlab.client import RewardlabError


def as_rows(attempts: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    example = 'such as {"task": "1", "completion": "42"}'
    if isinstance(attempts, Mapping | str | bytes) or not isinstance(attempts, Iterable):
        raise RewardlabError(f"score() takes a list of attempts, {example}.")
    rows = []
    for index, attempt in enumerate(attempts):
        if not isinstance(attempt, Mapping):
            raise RewardlabError(f"attempts.{index}: should be a dict, {example}")
        rows.append(dict(attempt))
    return rows
