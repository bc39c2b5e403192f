"""A rollout's files and state at any step, read from the snapshot store."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from environments.common.errors import InputError
from environments.common.text import make_storable, quoted
from environments.storage.diffs import FileChange, file_changes, is_gits, unified_diff
from environments.storage.snapshots import FileEntry, SnapshotStore
from environments.trajectory import Step
from webapp.runs.models import Rollout
from webapp.work.runtime import get_runtime


@dataclass(frozen=True)
class StepSnapshot:
    """Any of its properties may raise `SnapshotMissing`."""

    before: str
    after: str

    @classmethod
    def of(cls, step: Step) -> Self | None:
        return cls(step.before, step.after) if step.before and step.after else None

    @classmethod
    def at(cls, rollout: Rollout, number: int, *, since_start: bool = False) -> Self | None:
        """After step `number`, or at the start for 0. None where the rollout has no snapshots."""
        steps = {row.number: row.step for row in rollout.steps.filter(number__in=[1, number])}
        start = steps[1].before if 1 in steps else None
        if not start:
            return None
        if not number:
            return cls(start, start)
        found = cls.of(steps[number]) if number in steps else None
        if not found:
            return None
        return cls(start, found.after) if since_start else found

    @property
    def store(self) -> SnapshotStore:
        return get_runtime().store

    @cached_property
    def files(self) -> dict[str, FileEntry]:
        tree = sorted(self.store.tree(self.after).items())
        return {make_storable(p): entry for p, entry in tree if not (entry.is_folder or is_gits(p))}

    def content(self, path: str) -> bytes:
        """Of a link, its target's name."""
        if path not in self.files:
            raise InputError(f"There is no file {quoted(path)} at this step.")
        return self.store.get(self.files[path].digest)

    @cached_property
    def changes(self) -> list[FileChange]:
        if self.before == self.after:
            return []
        return file_changes(self.store, self.store.tree(self.before), self.store.tree(self.after))

    @cached_property
    def state(self) -> Any:
        return self.store.state(self.after)

    @cached_property
    def state_lines(self) -> list[str]:
        """How the state changed, as a diff."""
        if self.before == self.after:
            return []
        states = (self.store.state(self.before), self.state)
        old, new = (json.dumps(each, indent=2, ensure_ascii=False).split("\n") for each in states)
        return list(unified_diff(old, new))


def setup_log(rollout: Rollout) -> str:
    """What building and set-up printed. It may raise `SnapshotMissing`."""
    return get_runtime().store.get(rollout.log).decode() if rollout.log else ""
