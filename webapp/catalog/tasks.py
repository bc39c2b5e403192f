"""Finding and editing an environment's tasks."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self, cast

from django.core.cache import cache
from django.db.models import Count, Q, QuerySet
from pydantic import Field, model_validator

from environments.common.config import Config
from environments.common.errors import InputError, field_error
from environments.tasks import Split, Task, TaskId, tag_list
from webapp.catalog import task_store, versions
from webapp.catalog.models import STILL_THERE, Environment, Version, VersionTask
from webapp.catalog.versions import Conflict, SaveInfo, VersionChange

MAX_IDS = 900
MAX_IN_BULK = 100_000

TaskWarning = Literal["in_both_splits", "holds_target", "set_aside"]


class TaskFilter(Config):
    search: str = Field("", max_length=500, description="Text in the prompt, or a whole id.")
    split: Split | None = None
    tag: str = Field("", max_length=500)
    warning: TaskWarning | None = None
    ids: list[TaskId] = Field([], max_length=MAX_IDS, title="Ids")

    def apply(self, version: Version) -> QuerySet[VersionTask]:
        entries = version.entries
        if search := self.search.strip():
            entries = entries.filter(Q(key=search) | Q(stored__prompt__icontains=search))
        if self.split:
            entries = entries.filter(stored__split=self.split)
        if self.tag:
            entries = entries.filter(stored__tags__regex=f",{_literal(self.tag)},")
        if self.ids:
            entries = entries.filter(key__in=self.ids)
        if self.warning == "holds_target":
            entries = entries.filter(stored__holds_target=True)
        if self.warning == "in_both_splits":
            entries = entries.filter(stored__start_digest__in=_shared_prompts(version))
        if self.warning == "set_aside":
            entries = entries.exclude(stored__set_aside="")
        return entries

    def to_run(self, version: Version) -> QuerySet[VersionTask]:
        """A task that is set aside runs only where it is asked for by id, or as such."""
        entries = self.apply(version)
        return entries if self._takes_set_aside else entries.filter(stored__set_aside="")

    def left_out(self, version: Version) -> QuerySet[VersionTask]:
        entries = self.apply(version)
        return entries.none() if self._takes_set_aside else entries.exclude(stored__set_aside="")

    @property
    def _takes_set_aside(self) -> bool:
        return bool(self.ids) or self.warning == "set_aside"


def _literal(text: str) -> str:
    """As a pattern, since `contains` ignores letter case on SQLite and not on PostgreSQL."""
    return "".join(f"\\{char}" if char in r".^$*+?()[]{}|\\" else char for char in text)


def comparable_entries(version: Version) -> QuerySet[VersionTask]:
    """Those for which the same start digest means the same problem."""
    entries = version.entries.order_by()
    return entries if version.harness.shows_whole_start else entries.none()


def _shared_prompts(version: Version) -> QuerySet[VersionTask, object]:
    prompts = comparable_entries(version).values("stored__start_digest")
    counted = prompts.annotate(splits=Count("stored__split", distinct=True))
    return counted.filter(splits=2).values("stored__start_digest")


def is_in_both_splits(version: Version, task: Task) -> bool:
    same = comparable_entries(version).filter(stored__start_digest=task.start_digest)
    return same.exclude(stored__split=task.split).exists()


@dataclass(frozen=True)
class TaskCounts:
    train: int
    held_out: int
    tags: dict[str, int]
    holds_target: int
    in_both_splits: int
    set_aside: int


def count_tasks(version: Version) -> TaskCounts:
    """Worked out once for each set of tasks, as it reads them all."""
    key = f"overview:{version.environment_id}:{version.tasks_changed_in}"
    return cast(TaskCounts, cache.get_or_set(key, lambda: _overview(version), timeout=None))


def _overview(version: Version) -> TaskCounts:
    kinds = version.entries.order_by().values_list(
        "stored__split", "stored__tags", "stored__holds_target"
    )
    splits = Counter[str]()
    tags = Counter[str]()
    holding = 0
    for split, tagged, holds_target, count in kinds.annotate(count=Count("id")):
        splits[split] += count
        tags.update(dict.fromkeys(tag_list(tagged), count))
        holding += count * holds_target
    shared = TaskFilter(warning="in_both_splits").apply(version).count() if len(splits) > 1 else 0
    aside = TaskFilter(warning="set_aside").apply(version).count()
    common = dict(sorted(tags.most_common(200)))
    return TaskCounts(splits["train"], splits["held_out"], common, holding, shared, aside)


def last_number(environment: Environment, up_to_version: int = STILL_THERE) -> int:
    """The highest id that is a number, also of a removed task. New ones are numbered on from it."""
    ever = VersionTask.objects.filter(environment=environment, added__lte=up_to_version)
    keys = ever.values_list("key", flat=True).iterator()
    return max((int(key) for key in keys if key.isdecimal() and len(key) < 16), default=0)


def last_entry(environment: Environment, key: str) -> VersionTask | None:
    """Of a task that may have been removed."""
    return VersionTask.objects.filter(environment=environment, key=key).order_by("added").last()


def add(environment: Environment, task: Task, save_info: SaveInfo) -> tuple[str, Version]:
    """The task's id, and the version. If someone else took the next number, it gets a later one."""
    base = versions.version_of(environment, save_info.base)
    is_numbered = task.id == str(last_number(environment, base.number) + 1)
    while True:
        head = environment.versions.latest("number")
        if is_numbered:
            task = task.model_copy(update={"id": str(last_number(environment) + 1)})
        with suppress(Conflict):
            return task.id, put(environment, task, replace(save_info, base=head.number), None)


def put(
    environment: Environment, task: Task, save_info: SaveInfo, replacing: str | None
) -> Version:
    """Add `task`, or put it in place of the one whose id is `replacing`."""
    base = versions.version_of(environment, save_info.base)
    if task.id != replacing and base.entries.filter(key=task.id).exists():
        raise field_error((("id",), "another task has this id"))
    gone = [replacing] if replacing is not None and replacing != task.id else []
    change = VersionChange(tasks=task_store.store([task]), remove=gone, in_place_of=replacing)
    return versions.save(
        environment, change, SaveInfo(save_info.author, save_info.note, base.number)
    )


class BulkEdit(Config):
    tasks: TaskFilter
    action: Literal["tag", "untag", "train", "held_out", "set_aside", "bring_back", "remove"]
    tag: str = ""

    @model_validator(mode="after")
    def _has_tag(self) -> Self:
        if self.action in ("tag", "untag") and not tag_list(self.tag):
            raise field_error((("tag",), "type the tag to add or take off"))
        return self

    def edited(self, task: Task) -> Task:
        if self.action in ("train", "held_out"):
            return task.model_copy(update={"split": self.action})
        if self.action in ("set_aside", "bring_back"):
            reason = (task.set_aside or "By hand.") if self.action == "set_aside" else ""
            return task.model_copy(update={"set_aside": reason})
        named = tag_list(self.tag)
        others = [tag for tag in task.tags if tag not in named]
        tags = tag_list([*task.tags, *named] if self.action == "tag" else others)
        return task.model_copy(update={"tags": tags})


def edit_many(environment: Environment, edit: BulkEdit, save_info: SaveInfo) -> Version:
    base = versions.version_of(environment, save_info.base)
    entries = edit.tasks.apply(base)
    if entries.count() > MAX_IN_BULK:
        raise InputError(f"At most {MAX_IN_BULK:,} tasks can be changed at once; upload a file.")
    if edit.action == "remove":
        change = VersionChange(remove=list(entries.values_list("key", flat=True)))
    else:
        edited = [edit.edited(entry.stored.task) for entry in entries.select_related("stored")]
        change = VersionChange(tasks=task_store.store(edited))
    return versions.save(
        environment, change, SaveInfo(save_info.author, save_info.note, base.number)
    )
