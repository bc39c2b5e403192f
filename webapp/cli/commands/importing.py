"""`rewardlab import`."""

import sys
from argparse import Namespace
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from environments.common.errors import InputError
from environments.common.text import make_storable
from environments.formats.tables import Table
from rewards.folder import MANIFEST, EnvironmentFolder
from webapp.accounts.access import Access
from webapp.accounts.models import Role
from webapp.catalog import environments
from webapp.cli import install, running
from webapp.cli.printing import in_words, printable
from webapp.imports.annotations.annotation_import import AnnotationImport
from webapp.imports.trajectories import jobs
from webapp.imports.trajectories.run_import import ImportNames
from webapp.review.labels import annotation_files
from webapp.runs.reports.summary import summarize
from webapp.runs.run_types import ImportPlan

MAX_SHOWN = 20


def import_(arguments: Namespace) -> None:
    texts = {
        name: make_storable(getattr(arguments, name)) for name in ("name", "environment", "model")
    }
    access = Access(None, install.prepare(), Role.EDITOR)
    if arguments.annotations_of is not None:
        _annotations(access, arguments)
        return
    if texts["environment"] and _is_environment_folder(Path(arguments.environment)):
        folder = EnvironmentFolder.open(Path(arguments.environment))
        texts["environment"] = str(environments.sync_folder(access.project, folder).environment_id)
    names = ImportNames.model_validate({**texts, "again": arguments.again})
    paths = [(path, str(path).rstrip("/.") or path.resolve().name) for path in arguments.paths]
    console = Console(stderr=True)
    with Progress(console=console, disable=not console.is_terminal, transient=True) as bar:
        task = bar.add_task("Importing", total=1)
        brought = jobs.import_files(
            access, paths, names, lambda share: bar.update(task, completed=share)
        )
    left_out = [f"left out: {fault}" for fault in brought.faults[:MAX_SHOWN]]
    print(printable([brought.message.partition(" Left out: ")[0], *left_out]), file=sys.stderr)
    if brought.run.is_active:
        running.end_on_signals()
        running.wait(brought.run)
    if brought.run.has_monitor:
        found = brought.run.plan_as(ImportPlan).weights_found
        said = [found, f"Its monitor is {brought.run.home} in the web app."]
        print(printable(filter(None, said)), file=sys.stderr)
    summary = summarize(brought.run)
    print(summary.model_dump_json() if arguments.json else in_words(summary))


def _is_environment_folder(path: Path) -> bool:
    try:
        return (path / MANIFEST).is_file()
    except OSError:  # a name that is too long for a path
        return False


def _annotations(access: Access, arguments: Namespace) -> None:
    if not (run := access.project.runs.filter(pk=arguments.annotations_of).first()):
        raise InputError(f"there is no run {arguments.annotations_of}")
    tables = [Table(path, make_storable(path.name)) for path in arguments.paths]
    intake = AnnotationImport(access, run, tables[0].name, make_storable(arguments.model)[:200])
    intake.take(remark for table in tables for remark in annotation_files.read(table))
    print(intake.message, file=sys.stderr if arguments.json else sys.stdout)
    if arguments.json:
        print(summarize(run).model_dump_json())
