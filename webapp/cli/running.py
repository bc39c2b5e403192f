"""What the commands share that launch a run and wait for it."""

import signal
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from environments.common.errors import InputError
from environments.policies import protocols
from rewards.spec import Reward
from webapp.accounts import connections
from webapp.accounts.models import Connection, Project
from webapp.catalog import judges
from webapp.cli import servers
from webapp.cli.commands.worker import ThreadWorker
from webapp.runs.launch import control
from webapp.runs.models import Run
from webapp.work import workers


def end_on_signals() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(ending, signal.default_int_handler)


def judge_connection(
    project: Project, reward: Reward, arguments: Namespace
) -> AbstractContextManager[Connection | None]:
    """None where the judges' own connections are to be used."""
    if not reward.judged_parts:
        return nullcontext()
    if servers.has_judge_flags(arguments):
        return model_connection(project, arguments, "judge-", arguments.judge or "openai", "judge")
    if problems := judges.connection_problems(project, reward):
        raise InputError(f"{problems[0]} Or name a server with --judge or --judge-base-url.")
    return nullcontext()


@contextmanager
def model_connection(
    project: Project, arguments: Namespace, prefix: servers.FlagPrefix, kind: str, model: str
) -> Iterator[Connection | None]:
    """None unless `kind` is a protocol.

    The worker may be another process, so our key reaches it encrypted, for this run alone.
    """
    if kind not in protocols():
        yield None
        return
    server = servers.endpoint(arguments, prefix, kind, model)
    values = {
        "name": "Command line",
        "provider": kind,
        "model": model,
        "base_url": server.base_url,
        "key": server.key,
        "headers": server.headers,
    }
    settings = connections.ConnectionSettings.model_validate(values)
    made = connections.save(Connection(project=project, listed=False), settings)
    try:
        yield made
    finally:
        if server.key or server.headers:
            made.delete()


def wait(run: Run) -> None:
    """Where no worker is alive, this process does the work. An interrupt cancels the run."""
    with ThreadWorker(run.work) as worker:
        try:
            _watch(run, worker)
        except KeyboardInterrupt:
            control.cancel(run)
            print(f"Run {run.pk} is cancelled.", file=sys.stderr)
            raise


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Call it with what is done, and the total. Only a terminal shows it."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)


def _watch(run: Run, worker: ThreadWorker) -> None:
    with progress_bar("Rollouts") as show:
        while run.is_active:
            if worker.is_started or not workers.any_alive():
                worker.ensure()
            time.sleep(0.1)
            try:
                run.refresh_from_db(fields=["state", "total", "scored", "unscored"])
            except Run.DoesNotExist as error:
                raise InputError("the run was deleted") from error
            show(run.done, run.total)
    run.refresh_from_db()
