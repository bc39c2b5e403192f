"""Reading the git repositories in an environment's folder for a worker that may not."""

import sys

from django.db.models import QuerySet

from environments.common.text import quoted
from environments.sandboxes.base import SandboxError, TaskSetupError
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.spec import SandboxSpec
from environments.sandboxes.task_setup import TaskSetup
from environments.tasks import Task
from webapp.catalog.models import VersionTask
from webapp.cli.printing import printable
from webapp.work import workers
from webapp.work.runtime import get_runtime


def read_for_other_workers(entries: QuerySet[VersionTask]) -> None:
    """A worker that is running already, as that of `up`, will take this command's work.

    It finds these commits in the data folder's cache, and gains access to no other.
    """
    if not workers.any_alive():
        return
    with SandboxSession(get_runtime()) as session:
        for entry in entries.select_related("stored").iterator():
            task = entry.stored.task
            if task.repository and not task.repository.url.startswith("http"):
                _read(session, task)


def _read(session: SandboxSession, task: Task) -> None:
    try:
        _ = TaskSetup(session, SandboxSpec(), task).snapshot
    except TaskSetupError as error:  # the worker will know only that it has no access
        print(printable([f"Task {quoted(task.id)}: {error}"]), file=sys.stderr)
    except SandboxError:
        pass  # it lies elsewhere, where the worker may have access
