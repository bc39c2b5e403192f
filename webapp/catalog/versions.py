"""Saving a change as a new version, without losing what someone else saved meanwhile."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from django.db import transaction
from django.db.models import Max, Q

from environments.common import limits
from environments.common.errors import InputError
from environments.common.text import pluralize, quoted
from environments.generators import TaskGenerator
from environments.harness import Harness
from rewards.spec import Reward
from webapp.accounts.models import User
from webapp.catalog import manifest_size, set_aside_reasons
from webapp.catalog.expectations import Expectations
from webapp.catalog.models import STILL_THERE, Environment, RewardVersion, Version, VersionTask
from webapp.catalog.task_store import TaskSet
from webapp.database import batches, insert_rows


class Conflict(InputError):
    """Someone else changed the same thing after the version that this change was made on."""


@dataclass(frozen=True)
class VersionChange:
    """What is left out stays as it is."""

    harness: Harness | None = None
    reward: Reward | None = None
    tasks: TaskSet = field(default_factory=TaskSet)  # added, or put in place of the same ids
    only_these_tasks: bool = False
    generator: TaskGenerator | None = None  # that made `tasks`
    remove: Collection[str] = ()
    in_place_of: str | None = None  # a removed task whose place a single new one takes
    expectations: Expectations | None = None  # that a folder or a copy brings. They make no version


@dataclass(frozen=True)
class SaveInfo:
    author: User | None = None
    note: str = ""
    base: int | None = None  # the version that the author was looking at


@dataclass
class _TaskChanges:
    close: list[int] = field(default_factory=list)
    open: list[tuple[str, int, int]] = field(default_factory=list)  # key, stored id, position
    added: int = 0
    edited: int = 0
    removed: int = 0


def save(
    environment: Environment,
    change: VersionChange,
    save_info: SaveInfo,
    atomic: Callable[[], AbstractContextManager[object]] = transaction.atomic,
) -> Version:
    """The new version, or the present one if nothing differs. An unsaved environment is created.

    The comparing is done outside `atomic`, so that a large change holds the database briefly.
    """
    if change.harness or change.reward or not environment.pk:
        manifest_size.check(
            environment,
            harness=change.harness,
            reward=change.reward,
            description=environment.description,
            accepted=change.expectations.accepted if change.expectations else None,
        )
    while True:
        if environment.pk and not Environment.objects.filter(pk=environment.pk).exists():
            raise InputError("This environment has been deleted.")
        head = _head(environment)
        if head and save_info.base is not None and save_info.base != head.number:
            _check_conflict(version_of(environment, save_info.base), head, change)
        if head and head.task_count and not change.only_these_tasks:
            change = replace(change, tasks=set_aside_reasons.without_outdated(head, change.tasks))
        plan = _plan(head, change)
        with atomic():
            version = _write(environment, head, change, plan, save_info)
            if version:
                if change.expectations:
                    change.expectations.bring(environment)
                environment.head_number = version.number
                environment.head = version
                return version
            transaction.set_rollback(True)  # another save came first: compare with that one


def would_change(version: Version, change: VersionChange) -> bool:
    plan = _plan(version, change)
    new_harness = change.harness is not None and change.harness != version.harness
    new_reward = change.reward is not None and change.reward.plain() != version.reward.data
    return bool(plan.open or plan.close) or new_harness or new_reward


def version_of(environment: Environment, number: int | None) -> Version:
    if number is None:
        return environment.head
    if version := environment.versions.select_related("reward").filter(number=number).first():
        return version
    raise InputError(f"There is no version {number} of this environment.")


def _head(environment: Environment) -> Version | None:
    return environment.versions.select_related("reward").first() if environment.pk else None


def _check_conflict(base: Version, head: Version, change: VersionChange) -> None:
    what = None
    if change.reward is not None and base.reward_id != head.reward_id:
        what = "the reward"
    elif change.harness is not None and base.harness_data != head.harness_data:
        what = "the harness"
    elif head.tasks_changed_in > base.number:
        if change.only_these_tasks:
            what = "the tasks"
        elif key := _first_changed(base, [*change.tasks.stored, *change.remove]):
            what = f"task {quoted(key)}"
    if what:
        by = head.author.username if head.author else "the command line"
        raise Conflict(
            f"Someone changed {what} after version {base.number}, which you started from. "
            f"The latest is version {head.number}, by {by}."
        )


def _first_changed(base: Version, keys: list[str]) -> str | None:
    since = Q(added__gt=base.number) | Q(removed__gt=base.number, removed__lt=STILL_THERE)
    changed = VersionTask.objects.filter(since, environment_id=base.environment_id)
    found = (changed.filter(key__in=batch).first() for batch in batches(keys))
    return next((entry.key for entry in found if entry), None)


def _plan(head: Version | None, change: VersionChange) -> _TaskChanges:
    plan = _TaskChanges()
    present = _present(head, change)
    end = 0
    if head and change.tasks.stored and not change.only_these_tasks:
        end = head.entries.aggregate(end=Max("position"))["end"] or 0
    for place, (key, stored) in enumerate(change.tasks.stored.items(), 1):
        if old := present.pop(key, None):
            position = place if change.only_these_tasks else old[2]
            if old[1:] == (stored, position):
                continue
            plan.close.append(old[0])
            plan.edited += old[1] != stored
        else:
            plan.added += 1
            position = place if change.only_these_tasks else end + plan.added
            if change.in_place_of in present:
                position = present[change.in_place_of][2]
        plan.open.append((key, stored, position))
    plan.close += [entry for entry, _, _ in present.values()]
    plan.removed = len(present)
    if (head.task_count if head else 0) + plan.added - plan.removed > limits.ROWS:
        raise InputError(f"An environment can hold {limits.ROWS:,} tasks at most.")
    return plan


def _present(head: Version | None, change: VersionChange) -> dict[str, tuple[int, int, int]]:
    """The entries that the change concerns: entry id, stored id and position."""
    if head is None or not head.task_count:
        return {}
    entries = head.entries.order_by().values_list("key", "id", "stored_id", "position")
    keys = batches([*change.tasks.stored, *change.remove])
    found = [entries] if change.only_these_tasks else (entries.filter(key__in=k) for k in keys)
    return {row[0]: row[1:] for rows in found for row in rows.iterator()}


def _write(
    environment: Environment,
    head: Version | None,
    change: VersionChange,
    plan: _TaskChanges,
    save_info: SaveInfo,
) -> Version | None:
    harness = change.harness or (head.harness if head else Harness())
    reward = change.reward or (head.reward.spec if head else Reward())
    new_reward = not head or reward.plain() != head.reward.data
    summary = _summary(plan, bool(head and harness != head.harness), bool(head) and new_reward)
    generator = change.generator.plain() if change.generator else head and head.generator
    if head and generator != head.generator:
        summary = summary or "generator edited"
    if head and not summary:
        return head
    if not head:
        environment.save()
    number = head.number + 1 if head else 1
    unmoved = Environment.objects.filter(pk=environment.pk, head_number=number - 1)
    if not unmoved.update(head_number=number):
        return None
    for batch in batches(plan.close):
        VersionTask.objects.filter(pk__in=batch).update(removed=number)
    insert_rows(
        VersionTask,
        ("environment_id", "added", "removed", "key", "stored_id", "position"),
        ((environment.pk, number, STILL_THERE, *entry) for entry in plan.open),
    )
    kept_columns = head.columns if head and not change.only_these_tasks else []
    return environment.versions.create(
        number=number,
        author=save_info.author,
        note=save_info.note,
        summary=summary if head else ", ".join(filter(None, ["created", summary])),
        harness_data=harness.plain(),
        generator=generator,
        reward=head.reward if head and not new_reward else _add_reward(environment, reward),
        task_count=(head.task_count if head else 0) + plan.added - plan.removed,
        tasks_changed_in=number if plan.open or plan.close or not head else head.tasks_changed_in,
        columns=list(dict.fromkeys([*kept_columns, *change.tasks.columns])),
    )


def _add_reward(environment: Environment, reward: Reward) -> RewardVersion:
    environment.refresh_from_db(fields=["part_names"])
    names = [*environment.part_names, *(part.name for part in reward.parts)]
    environment.part_names = list(dict.fromkeys(names))
    environment.save(update_fields=["part_names"])
    last = environment.rewards.aggregate(last=Max("number"))["last"]
    first = 1 if reward.parts else 0  # so that the first real reward is version 1
    return environment.rewards.create(
        number=first if last is None else last + 1, data=reward.plain()
    )


def _summary(plan: _TaskChanges, new_harness: bool, new_reward: bool) -> str:
    counts = {"added": plan.added, "edited": plan.edited, "removed": plan.removed}
    changes = [f"{pluralize(count, 'task')} {verb}" for verb, count in counts.items() if count]
    changes = changes or (["tasks reordered"] if plan.open else [])
    changes += ["harness edited"] if new_harness else []
    return ", ".join(changes + (["reward edited"] if new_reward else []))
