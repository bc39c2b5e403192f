"""Tagging or excluding the tasks that are always, or never, solved."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import pluralize
from environments.tasks import Task, tag_list
from webapp.accounts.models import User
from webapp.catalog import task_store, versions
from webapp.catalog.models import Environment, StoredTask, Version
from webapp.catalog.tasks import MAX_IN_BULK
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.studio.analysis import RewardAnalysis


class SolvedTasksAction(Config):
    solved: Literal["always", "never"]
    filing: Literal["tag", "exclude"]


@dataclass(frozen=True)
class SolvedTasksResult:
    version: Version
    message: str


def apply_action(
    environment: Environment, study: RewardAnalysis, order: SolvedTasksAction, author: User | None
) -> SolvedTasksResult:
    """Held-out tasks are never excluded, since that would bend the held-out result."""
    if not study.is_whole:
        raise InputError("Measure all rollouts first: a sample does not know every task.")
    chosen = study.selection
    head = environment.head
    is_listed = study.solved[order.solved]
    if is_listed.sum() > MAX_IN_BULK:
        raise InputError(f"At most {MAX_IN_BULK:,} tasks can be changed at once.")
    ids = np.unique(chosen.column("tasks")[is_listed[chosen.tasks]]).tolist()
    then = [stored.task for stored in StoredTask.objects.in_bulk(ids).values()]
    now = task_store.find(head, (task.id for task in then))
    moved = {t.id for t in then if t.id not in now or not now[t.id].differs_only_in_filing(t)}
    tasks = [task for key, task in now.items() if key not in moved]
    spared = [task for task in tasks if order.filing == "exclude" and task.split == "held_out"]
    tasks = [task for task in tasks if order.filing == "tag" or task.split != "held_out"]
    where = (
        f"{order.solved.capitalize()} solved in run {', '.join(str(r.pk) for r in chosen.runs)}."
    )
    tag = f"{order.solved}-solved"

    def edited(task: Task) -> Task:
        if order.filing == "tag":
            return task.model_copy(update={"tags": tag_list([*task.tags, tag])})
        return task.model_copy(update={"set_aside": task.set_aside or where})

    change = VersionChange(tasks=task_store.store(map(edited, tasks)))
    version = versions.save(environment, change, SaveInfo(author, where, head.number))
    how = f"tagged “{tag}”" if order.filing == "tag" else "set aside, so launches leave them out"
    count = sum(edited(task) != task for task in tasks)
    said = [f"{pluralize(count, 'task')}: {how}." if count else "No task had to change."]
    said += [f"Left in, as held out: {len(spared):,}."] if spared else []
    said += [f"Left alone, as edited or removed since the run: {len(moved):,}."] if moved else []
    return SolvedTasksResult(version, " ".join(said))
