"""What differs between two versions."""

import difflib
from dataclasses import dataclass
from typing import Any, Literal

from django.db.models import Q

from environments.formats import yaml
from webapp.catalog.models import RewardVersion, StoredTask, Version
from webapp.catalog.versions import version_of

LINE_CHARS = 2000


@dataclass(frozen=True)
class TaskDiff:
    id: str
    change: Literal["added", "edited", "removed"]
    lines: list[str]


@dataclass(frozen=True)
class VersionDiff:
    """Lines start with "+", "-" or a space; "@" marks lines that were left out."""

    harness: list[str]
    reward: list[str]
    generator: list[str]
    changed_tasks: int
    tasks: list[TaskDiff]  # one page of them


def baseline(version: Version, number: int | None) -> Version | None:
    """What to compare `version` with: by default the one before, which the first has not."""
    number = version.number - 1 if number is None else number
    return version_of(version.environment, number) if number else None


def compare(old: Version | None, new: Version, start: int = 0, count: int = 25) -> VersionDiff:
    before = _only_in(old, new) if old else {}
    after = _only_in(new, old)
    keys = [key for key in {**after, **before} if before.get(key) != after.get(key)]
    shown = keys[start : start + count]
    stored = StoredTask.objects.in_bulk(
        [s[key] for s in (before, after) for key in shown if key in s]
    )

    def task_diff(key: str) -> TaskDiff:
        sides = [stored[side[key]].task.plain() if key in side else {} for side in (before, after)]
        lines = _lines(sides[0], sides[1])
        if key not in before:
            return TaskDiff(key, "added", lines)
        return TaskDiff(key, "edited" if key in after else "removed", lines)

    return VersionDiff(
        harness=_lines(old.harness_data if old else {}, new.harness_data),
        reward=_lines(_reward(old), _reward(new), context=8),
        generator=_lines((old and old.generator) or {}, new.generator or {}),
        changed_tasks=len(keys),
        tasks=[task_diff(key) for key in shown],
    )


def of_rewards(old: RewardVersion, new: RewardVersion) -> list[str]:
    return _lines(old.data, new.data, context=3)


def _reward(version: Version | None) -> dict[str, Any]:
    data: dict[str, Any] = version.reward.data if version else {}
    return {key: value for key, value in data.items() if value != []}


def _only_in(version: Version, other: Version | None) -> dict[str, int]:
    entries = version.entries
    if other:
        entries = entries.filter(Q(added__gt=other.number) | Q(removed__lte=other.number))
    return dict(entries.values_list("key", "stored_id"))


def _lines(old: dict[str, Any], new: dict[str, Any], context: int = 2) -> list[str]:
    before, after = (yaml.dump(side).split("\n")[:-1] if side else [] for side in (old, new))
    found = list(difflib.unified_diff(before, after, lineterm="", n=context))[3:]
    return [line if len(line) <= LINE_CHARS else line[:LINE_CHARS] + "…" for line in found]
