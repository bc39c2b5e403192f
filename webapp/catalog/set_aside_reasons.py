"""The reasons for which Validate sets tasks aside, which hold only for what it ran."""

from environments.tasks import Task
from webapp.catalog import task_store
from webapp.catalog.models import StoredTask, Version
from webapp.catalog.task_store import TaskSet
from webapp.database import batches

PREFIX = "Validate: "  # starts the reasons that a later validation may take back
TASK_EDITED = f"{PREFIX}It was edited after it failed. Validate it again to bring it back."
REST_EDITED = f"{PREFIX}It failed under another reward or harness. Validate it again."


def as_validated(task: Task) -> Task:
    """Without what has no bearing on a validation, and what a validation writes."""
    findings = {"test_sets": {}, "test_sets_from": {}, "set_aside": ""}
    return task.model_copy(update={**findings, "tags": (), "split": "train"})


def without_outdated(head: Version, tasks: TaskSet) -> TaskSet:
    """An edited task stays set aside, but no longer for a reason that may now be untrue."""
    stored = dict(tasks.stored)
    failed = StoredTask.objects.filter(set_aside__startswith=PREFIX)
    for ids in batches(tasks.stored.values()):
        saved = [each.task for each in failed.filter(pk__in=ids)]
        before = task_store.find(head, (task.id for task in saved))
        outdated = [
            task.model_copy(update={"set_aside": TASK_EDITED})
            for task in saved
            if task.id in before and _keeps_reason_through_edit(before[task.id], task)
        ]
        stored |= task_store.store(outdated).stored
    return TaskSet(stored, tasks.columns)


def _keeps_reason_through_edit(old: Task, new: Task) -> bool:
    has_same_reason = old.set_aside.split() == new.set_aside.split()
    return has_same_reason and as_validated(old) != as_validated(new)
