"""The `rewardlab` command. Each subcommand's module is imported only when it runs."""

import argparse
import gc
import io
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from pydantic import ValidationError

from environments.common import process_pool
from environments.common.errors import InputError, explain_error
from environments.common.plugins import PluginError, installed_entry_points
from webapp.cli import flags

BAD_INPUT = 2
INTERRUPTED = 130
_WITHOUT_DJANGO = ("score", "forecast", "new", "sync", "suite_sync")
_USE_POOL = ("score", "forecast", "run", "audit", "import", "up", "web", "worker")
_TAKE_SUITES = {
    "run": "suite_runs",
    "audit": "suite_runs",
    "push": "suite_sync",
    "pull": "suite_sync",
}


def refuse(cause: str) -> NoReturn:
    print(f"rewardlab: {' '.join(cause.splitlines())}", file=sys.stderr)
    sys.exit(BAD_INPUT)


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # more only cost time to start, and address space
    gc.set_threshold(50_000)  # at the usual 700, imports and migrations spend a third on collecting
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _check_plugins()
        _dispatch()
    except (InputError, PluginError) as error:
        refuse(str(error))


def _check_plugins() -> None:
    if installed_entry_points():
        from webapp.cli.plugins import check_plugins  # slow to import, and seldom needed

        check_plugins()


def _dispatch() -> None:
    parser, ours = flags.build()
    first = sys.argv[1] if sys.argv[1:] else "--help"
    if first in ours or first.startswith("-"):
        _run(parser.parse_args(sys.argv[1:] or [first]))
    else:
        from django.core.management import execute_from_command_line

        execute_from_command_line(sys.argv)


def _run(arguments: argparse.Namespace) -> None:
    module, _, function = arguments.handler.partition(":")
    if arguments.command in ("run", "score", "forecast", "audit"):
        allow_repositories_in(arguments.folder)
    try:
        if arguments.command in _USE_POOL:
            import_module("rewards.grading.measure").warm_up()
        if arguments.command in _TAKE_SUITES and _find_suite(arguments):
            module = _TAKE_SUITES[arguments.command]
        if module not in _WITHOUT_DJANGO:
            _set_up_django()
        getattr(import_module(f"{__name__}.commands.{module}"), function)(arguments)
    except ValidationError as error:
        refuse(explain_error(error))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:  # the reader, such as head, has what it wanted
        sys.stdout = None
    finally:
        process_pool.shut_down()
        gc.freeze()  # or Python would look for cycles among all objects as it exits


def _find_suite(arguments: argparse.Namespace) -> bool:
    from rewards.suite_folder import SuiteFolder  # slow to import

    arguments.suite_folder = suite = SuiteFolder.find(arguments.folder)
    if suite and os.environ.get("REWARDLAB_REPOSITORIES") == str(own := suite.path.resolve()):
        places = ((own / member.path).resolve() for member in suite.manifest.environments)
        outside = (str(p) for p in places if not p.is_relative_to(own) and "," not in str(p))
        os.environ["REWARDLAB_REPOSITORIES"] = ",".join([str(own), *outside])
    return bool(suite or getattr(arguments, "suite", ""))


def allow_repositories_in(environment: Path) -> None:
    """Tasks may name git repositories in their own folder, and none elsewhere on the machine."""
    folder = str((environment.parent if environment.is_file() else environment).resolve())
    if "," not in folder:  # it would be read as two folders
        os.environ.setdefault("REWARDLAB_REPOSITORIES", folder)


def _set_up_django() -> None:
    import django

    try:
        django.setup()
    except OSError as error:
        raise InputError(f"the data folder cannot be used: {error}") from error
