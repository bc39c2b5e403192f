"""`rewardlab run`."""

import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from environments.errors import InputError
from environments.formats.attempts import read_attempts
from environments.formats.tables import Table
from environments.text import quoted, storable
from rewards.folder import Folder
from webapp.accounts import connections
from webapp.accounts.models import Connection, Project
from webapp.catalog import environments, judges, recordings
from webapp.cli import install
from webapp.cli.printing import in_words
from webapp.cli.servers import KEY_VARIABLES, address_and_key
from webapp.cli.worker import ChildWorker
from webapp.runs import control
from webapp.runs.launching import Launch, launch
from webapp.runs.models import Run
from webapp.runs.summary import summarise
from webapp.work import workers


def run(arguments: Namespace) -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(ending, signal.default_int_handler)
    kind, _, name = arguments.policy.partition(":")
    if kind not in (("recorded", *KEY_VARIABLES) if name else ("reference", "noop")):
        raise InputError(
            f"the policy {quoted(arguments.policy)} is none of reference, noop, recorded:FILE, "
            "openai:MODEL and anthropic:MODEL"
        )
    user_kind, _, user_model = (arguments.user_policy or "").partition(":")
    if arguments.user_policy and not (user_model and user_kind in KEY_VARIABLES):
        raise InputError("--user-policy should be openai:MODEL or anthropic:MODEL")
    settings = _settings(arguments, "model" if kind in KEY_VARIABLES else kind)
    folder, project = Folder.open(arguments.folder), install.prepare()
    if folder.manifest.harness.user == "model" and kind in KEY_VARIABLES and not user_model:
        raise InputError("a model simulates the user here: name it with --user-policy")
    reward = folder.manifest.reward
    is_named = arguments.judge or arguments.judge_base_url or judges.troubles(project, reward)
    judge_kind = (arguments.judge or "openai") if reward.judged_parts and is_named else ""
    with (
        ChildWorker() as worker,
        _connection(project, kind, name, arguments.base_url, "--base-url") as connection,
        _connection(
            project, user_kind, user_model, arguments.user_base_url, "--user-base-url"
        ) as user,
        _connection(
            project, judge_kind, "judge", arguments.judge_base_url, "--judge-base-url"
        ) as judge,
    ):
        version = environments.sync_folder(project, folder)
        chosen: dict[str, Any] = {"version": version.number}
        if kind == "recorded":
            table = Table.at(Path(name).expanduser())
            table.count()
            attempts = read_attempts(table.rows())
            chosen["recording"] = recordings.create(version, storable(table.name), attempts).pk
        settings = settings.model_copy(update=chosen)
        launched = launch(version.environment, settings, None, connection, user, judge)
        try:
            _wait(launched, worker)
        except KeyboardInterrupt:
            control.cancel(launched)
            print(f"Run {launched.pk} is cancelled.", file=sys.stderr)
            raise
    summary = summarise(launched)
    print(summary.model_dump_json() if arguments.json else in_words(summary))
    if launched.state == Run.State.FAILED:
        raise InputError(launched.reason)


def _settings(arguments: Namespace, policy: str) -> Launch:
    def given(*names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(arguments, name)) is not None}

    options = given("group_size", "limit", "concurrency", "seed", "token_budget")
    sampling = given("temperature", "max_tokens")
    return Launch.model_validate({"policy": policy, "sampling": sampling, **options})


@contextmanager
def _connection(
    project: Project, kind: str, model: str, url: str, flag: str
) -> Iterator[Connection | None]:
    """The worker may be another process, so our key reaches it encrypted, for this run alone."""
    if kind not in KEY_VARIABLES:
        yield None
        return
    url, key = address_and_key(kind, url, flag)
    values = {"name": "Command line", "provider": kind, "model": model, "base_url": url, "key": key}
    settings = connections.ConnectionSettings.model_validate(values)
    connection = connections.save(Connection(project=project, listed=False), settings)
    try:
        yield connection
    finally:
        if key:
            connection.delete()


def _wait(run: Run, worker: ChildWorker) -> None:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Rollouts", total=run.total)
        while run.is_active:
            if worker.process or not workers.any_alive():
                worker.ensure()
            time.sleep(0.25)
            try:
                run.refresh_from_db(fields=["state", "scored", "unscored"])
            except Run.DoesNotExist as error:
                raise InputError("the run was deleted") from error
            bar.update(task, completed=run.done, refresh=True)
    run.refresh_from_db()
