"""Finding the task of a version that a row of an import stands for."""

import re
from collections import defaultdict
from collections.abc import Container
from functools import cached_property

from environments.common import jsondata, limits
from environments.tasks import Task
from webapp.catalog import task_store
from webapp.catalog.models import Version, VersionTask
from webapp.database import batches

_NOT_CONTENT = ("id", "split", "tags", "set_aside", "test_sets", "test_sets_from")
_STEM_CHARS = limits.ID_CHARS - 10  # leaves room for a suffix


def with_suffix(key: str, number: int) -> str:
    return f"{key[:_STEM_CHARS]}-{number}"


class TaskIndex:
    """Of the tasks that share an id or a start digest with a row. The others are only counted."""

    def __init__(self, version: Version, ids: Container[str], starts: Container[str]) -> None:
        self.version = version
        self.held_out = 0
        self.start_by_id: dict[str, str] = {}
        self.split_by_start: dict[str, str] = {}
        self._unnamed: dict[str, list[str]] = defaultdict(list)  # ids that no row has, by start
        self._renamed: dict[tuple[str, str], str] = {}  # by the id without its suffix, and start
        shares_splits = version.harness.shows_whole_start
        tasks = version.entries.values_list("key", "stored__start_digest", "stored__split")
        for key, start, split in tasks.iterator():
            if split == "held_out":
                self.held_out += 1
            if key in ids or start in starts:
                self.start_by_id[key] = start
            if start not in starts:
                continue
            if shares_splits and self.split_by_start.get(start) != "held_out":
                self.split_by_start[start] = split
            if key not in ids:
                self._unnamed[start].append(key)
                if suffixed := re.fullmatch(r"(.+)-\d+", key):
                    self._renamed[suffixed[1], start] = key

    def take_by_id(self, key: str, start: str) -> str | None:
        """A row whose id was taken is found again under the one that an earlier import gave it."""
        if key not in self.start_by_id:
            return None
        if self.start_by_id[key] == start:
            return key
        return self._renamed.pop((key[:_STEM_CHARS], start), key)

    def take_by_content(self, task: Task, start: str) -> str | None:
        equal = self._by_content.get(_content(task)) if start in self._unnamed else None
        return equal.pop() if equal else None

    def only_one_with(self, start: str) -> str | None:
        keys = self._unnamed.get(start, [])
        return keys[0] if len(keys) == 1 else None

    @cached_property
    def suffixed_ids(self) -> set[str]:
        """Of removed tasks too, whose replays still name them."""
        ever = VersionTask.objects.filter(environment_id=self.version.environment_id)
        return set(ever.filter(key__contains="-").values_list("key", flat=True).iterator())

    @cached_property
    def _by_content(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        last_first = (key for keys in self._unnamed.values() for key in reversed(keys))
        for batch in batches(last_first, 200):
            tasks = task_store.find(self.version, batch)
            for key in batch:
                found[_content(tasks[key])].append(key)
        return found


def _content(task: Task) -> str:
    plain = task.plain()
    return jsondata.digest({name: plain[name] for name in plain if name not in _NOT_CONTENT})
