"""Bringing one side's edits to the other, by comparing each with what both last had."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from environments.common import jsondata
from environments.common.text import pluralize
from environments.formats import yaml
from rewards.sync.contents import TASK, Items

Digests = dict[str, str]

SHOWN_CONFLICTS = 20
SHOWN_LINES = 200  # of one conflict
LINE_CHARS = 400


def digests_of(items: Items) -> Digests:
    return {key: jsondata.digest(value)[:16] for key, value in items.items()}


@dataclass
class MergeResult:
    """The lists hold keys of items."""

    items: Items = field(default_factory=dict)  # what the target is to hold
    taken: list[str] = field(default_factory=list)  # from the source, or removed as it was there
    kept: list[str] = field(default_factory=list)  # the target's own edits
    conflicts: list[str] = field(default_factory=list)
    is_reordered: bool = False

    @property
    def has_changes(self) -> bool:
        return bool(self.taken) or self.is_reordered

    @property
    def summary(self) -> str:
        return summarize([*self.taken, *["the tasks’ order"] * self.is_reordered])


def merge(base: Digests | None, source: Items, target: Items, *, overwrite: bool) -> MergeResult:
    """Without a `base`, every difference is a conflict. With `overwrite`, the source wins those."""
    result, merged = MergeResult(), dict(target)
    theirs, ours = digests_of(source), digests_of(target)
    for key in {**source, **target}:
        if theirs.get(key) == ours.get(key):
            continue
        if base is not None and theirs.get(key) == base.get(key):
            result.kept.append(key)
        elif overwrite or (base is not None and ours.get(key) == base.get(key)):
            result.taken.append(key)
            if key in source:
                merged[key] = source[key]
            else:
                del merged[key]
        else:
            result.conflicts.append(key)
    from_source, from_target = task_keys(source), task_keys(target)
    takes_order = overwrite if base is None else _differ_in_order(from_source, task_keys(base))
    if takes_order and base is not None and _differ_in_order(from_target, task_keys(base)):
        takes_order = overwrite
    first, second = (from_source, from_target) if takes_order else (from_target, from_source)
    order = _interleaved(first, second, merged)
    result.is_reordered = _differ_in_order(order, from_target)
    others = [key for key in merged if not key.startswith(TASK)]
    result.items = {key: merged[key] for key in (*others, *order)}
    return result


def task_keys(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if key.startswith(TASK)]


def _differ_in_order(one: list[str], other: list[str]) -> bool:
    shared = set(one) & set(other)
    return [key for key in one if key in shared] != [key for key in other if key in shared]


def _interleaved(first: list[str], second: list[str], wanted: Collection[str]) -> list[str]:
    """In the order of `first`. What only `second` has goes before the key that follows it there."""
    known, waiting, before = set(first), list[str](), defaultdict[str, list[str]](list)
    for key in second:
        if key in known:
            before[key], waiting = waiting, []
        else:
            waiting.append(key)
    order = [*(each for key in first for each in (*before[key], key)), *waiting]
    return [key for key in order if key in wanted]


def summarize(keys: list[str]) -> str:
    """Such as "reward, 12 tasks"."""
    names = keys
    for kind in ("reward test", "accepted finding", "task"):
        if alike := [key for key in names if key.startswith(f"{kind} ")]:
            is_named = len(alike) <= 3 and kind != "reward test"
            names = [key for key in names if not key.startswith(f"{kind} ")]
            names += alike if is_named else [pluralize(len(alike), kind)]
    return ", ".join(names)


def show_conflicts(keys: list[str], on_server: Items, in_folder: Items) -> Iterator[str]:
    for key in keys[:SHOWN_CONFLICTS]:
        sides = _as_lines(on_server.get(key)), _as_lines(in_folder.get(key))
        names = f"{key}, on the server", f"{key}, in the folder"
        lines = list(difflib.unified_diff(*sides, *names, lineterm=""))
        yield from (
            line[:LINE_CHARS] + "…" * (len(line) > LINE_CHARS) for line in lines[:SHOWN_LINES]
        )
        if len(lines) > SHOWN_LINES:
            yield f"… and {pluralize(len(lines) - SHOWN_LINES, 'more line')}."
    if len(keys) > SHOWN_CONFLICTS:
        yield f"… and {pluralize(len(keys) - SHOWN_CONFLICTS, 'more conflict')}."


def _as_lines(value: Any) -> list[str]:
    if value is None:
        return []
    return (value if isinstance(value, str) else yaml.dump(value)).splitlines()
