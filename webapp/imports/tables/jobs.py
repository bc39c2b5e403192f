"""A worker's import of an upload. Nothing shows until the one transaction at the end."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from django.db import transaction
from django.utils import timezone

from environments.common.errors import InputError, errors_at
from environments.common.text import pluralize
from environments.formats.tables import TableRow
from rewards.folder import EnvironmentFolder
from webapp.catalog import environments, recordings, task_store, versions
from webapp.catalog.models import Environment, StoredTask, Upload
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.database import batches
from webapp.imports import frameworks
from webapp.imports.tables import generating, uploads
from webapp.imports.tables.counts import ImportCounts
from webapp.imports.tables.merging import TaskImport, TaskMerge
from webapp.work import workers
from webapp.work.leases import HeldLease, LeaseLost

MAX_CRASHES = 3


def fail(upload_id: int, held: HeldLease, message: str) -> None:
    if upload := uploads.active_uploads().filter(pk=upload_id).first():
        uploads.drop_partial_recording(upload)
        TableImportJob(upload, held).record(state=Upload.State.FAILED, message=message)


@dataclass
class TableImportJob:
    upload: Upload
    held: HeldLease
    rows_read: int = 0

    def run(self) -> None:
        upload = self.upload
        self.record(state=Upload.State.WORKING, started=timezone.now())
        uploads.drop_partial_recording(upload)
        self.work()
        upload.file.delete(save=False)

    def work(self) -> None:
        if self.upload.purpose in (Upload.Purpose.ENVIRONMENT, Upload.Purpose.FRAMEWORK):
            self._environment()
        else:
            assert self.upload.environment is not None
            self._into(self.upload.environment)

    def _into(self, environment: Environment) -> None:
        upload = self.upload
        if upload.purpose == Upload.Purpose.GENERATED:
            generation = generating.Generation.model_validate(upload.options)
            self.record(total=generation.generator.count)
            self._tasks(environment, generation, self._watched(generation.rows()))
            return
        self.record(total=uploads.open_table(upload).count())
        if upload.purpose == Upload.Purpose.TASKS:
            self._tasks(environment, TaskImport.model_validate(upload.options), self._rows())
        else:
            self._attempts(environment)

    def _tasks(
        self, environment: Environment, options: TaskImport, rows: Iterable[TableRow]
    ) -> None:
        base = versions.version_of(environment, options.base_version)
        merge = TaskMerge(base, options)
        tasks = task_store.store(merge.tasks_to_save(rows), lambda _: self.progress(self.rows_read))
        change = VersionChange(tasks=tasks, only_these_tasks=options.mode == "replace")
        if isinstance(options, generating.Generation):
            change = replace(change, generator=options.generator)
        save_info = SaveInfo(
            self.upload.author, options.note or f"From {self.upload.name}.", base.number
        )
        finishing = partial(self._finishing, merge.counts.message, environment, merge.counts)
        versions.save(environment, change, save_info, finishing)

    def _attempts(self, environment: Environment) -> None:
        options = uploads.AttemptImport.model_validate(self.upload.options)
        with self.held.writing():
            recording = environment.recordings.create(name=options.name or self.upload.name)
            self.record(recording=recording)
        recordings.fill(recording, environment.head, options.attempts(self._rows()))
        wanted = environment.head.task_count
        if options.is_in_order and self.rows_read != wanted:
            raise InputError(  # one empty row would have shifted all after it
                f"The file has {pluralize(self.rows_read, 'row')} for "
                f"{pluralize(wanted, 'task')}, so their order cannot be trusted. "
                "Match them by id or by prompt."
            )
        attempts, tasks = recording.attempt_count, recording.task_count
        message = f"Imported {pluralize(attempts, 'attempt')} at {pluralize(tasks, 'task')}."
        with self._finishing(message, environment):
            recording.save()

    def _read_environment(self) -> tuple[Environment, VersionChange]:
        upload = self.upload
        if upload.purpose == Upload.Purpose.FRAMEWORK:
            return frameworks.read(upload)
        with tempfile.TemporaryDirectory(prefix="rewardlab-") as into, errors_at(upload.name):
            folder = EnvironmentFolder.unzip(uploads.path_of(upload), Path(into), upload.name)
            self.record(total=folder.count())
            return environments.read_folder(upload.project, folder, self.progress)

    def _environment(self) -> None:
        upload = self.upload
        environment, change = self._read_environment()
        message = f"Imported with {pluralize(len(change.tasks.stored), 'task')}."
        stored = StoredTask.objects.exclude(set_aside="")
        if aside := sum(
            stored.filter(pk__in=ids).count() for ids in batches(change.tasks.stored.values())
        ):
            message += f" Set aside, each with its reason: {aside:,}."
        save_info = SaveInfo(upload.author, f"From {upload.name}.")
        versions.save(environment, change, save_info, lambda: self._finishing(message, environment))

    def _rows(self) -> Iterable[TableRow]:
        return self._watched(uploads.open_table(self.upload).rows())

    def _watched(self, rows: Iterable[TableRow]) -> Iterator[TableRow]:
        told = time.monotonic()
        for row in rows:
            if time.monotonic() > told + 0.5:
                self.progress(row.number)
                told = time.monotonic()
            self.rows_read = row.number
            yield row

    def progress(self, done: int) -> None:
        if workers.stopping.is_set():
            self.record(state=Upload.State.QUEUED)
            raise LeaseLost(self.held.work)
        self.record(done=done)

    @contextmanager
    def _finishing(
        self, message: str, environment: Environment, counts: ImportCounts | None = None
    ) -> Iterator[None]:
        with self.held.writing():
            numbers = counts.model_dump() if counts else None
            self.record(state=Upload.State.DONE, message=message, counts=numbers, file="")
            yield
            if not transaction.get_rollback():
                Upload.objects.filter(pk=self.upload.pk).update(environment=environment)

    def record(self, **changes: Any) -> None:
        with self.held.writing():
            if not uploads.active_uploads().filter(pk=self.upload.pk).update(**changes):
                raise LeaseLost(self.held.work)
