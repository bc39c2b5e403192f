"""Importing other tools' files: their trajectories as a run, and then any labels in them."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from django.db import transaction
from django.db.models import F

from environments.common.text import make_storable, pluralize, quoted
from environments.formats import trajectories
from webapp.accounts.access import Access
from webapp.accounts.models import Role
from webapp.catalog.models import Environment, Upload
from webapp.database import batches, shrink_cache
from webapp.imports.annotations.annotation_import import AnnotationImport
from webapp.imports.tables import jobs, uploads
from webapp.imports.trajectories.environment_matching import describe_unknown_name
from webapp.imports.trajectories.log_spool import LogSpool
from webapp.imports.trajectories.run_import import ImportNames, RunImport
from webapp.imports.trajectories.spool import MAX_NAMED, ImportSpool
from webapp.imports.trajectories.training_import import TrainingImport
from webapp.runs.models import Run
from webapp.work.leases import HeldLease

READING = 0.3  # of the time that an import takes


@dataclass(frozen=True)
class ImportResult:
    run: Run
    message: str
    faults: list[str]


def import_files(
    access: Access,
    paths: Sequence[tuple[Path, str]],
    names: ImportNames,
    tell: Callable[[float], None] = lambda _: None,
    finishing: Callable[[], AbstractContextManager[object]] = transaction.atomic,
    on_environment: Callable[[Environment], None] = lambda _: None,
) -> ImportResult:
    """Each path comes with what the user calls it. `tell` gets the share that is done."""
    shrink_cache()  # or memory would grow with the size of the files
    others = f" and {len(paths) - 1:,} more" if paths[1:] else ""
    title = make_storable(paths[0][1].rpartition("/")[2])[:200] + others
    job = RunImport(access.project, title, names, access.user, finishing=finishing)
    job.on_environment = on_environment
    unknown_name = describe_unknown_name(access.project, names.environment)
    job.tell = lambda share: tell(READING + (1 - READING) * share)
    with (
        tempfile.TemporaryDirectory(prefix="rewardlab-") as scratch,
        tempfile.TemporaryFile() as log_file,
        tempfile.TemporaryFile() as spool_file,
    ):
        bundle = trajectories.SourceFiles()
        for path, name in paths:
            bundle.add(path, name, Path(scratch))
        found = trajectories.read(bundle, lambda share: tell(READING * min(1, share)))
        log = LogSpool(log_file)
        spool = ImportSpool(spool_file, log.take_from(found))
        if log.count:
            return _import_training(job, log, spool, unknown_name)
        run = job.store(spool)
    known = f"These trajectories were imported before, as run {run.pk}."
    said = [f"Imported {pluralize(run.total, 'rollout')}." if job.is_new else known]
    said += _if_made(run, names, unknown_name)
    if job.is_new and run.is_active:
        said.append(f"The reward of {quoted(run.environment.name)} grades them.")
    if not job.is_new and (names.name or (names.environment and not job.matched)):
        said.append("It keeps its names. For a copy, ask to store them again (--again).")
    intake = AnnotationImport(access, run, title, names.model, is_anew=names.again)
    if job.remarks:
        # Taking a row loads its rollouts. No pair depends on another, so they can go in batches.
        are_pairs = all("rival_identity" in remark.values for remark in job.remarks)
        for remarks in batches(job.remarks) if are_pairs else [job.remarks]:
            intake.take(remarks, is_strict=False)
        said.append(intake.message)
    if intake.faults and job.is_new:
        run.update_plan(left_out=[*job.bad, *intake.faults[:1000]])
        run.notice = (
            f"{run.notice} Left out: {pluralize(len(intake.faults), 'annotation')}.".strip()
        )
        Run.objects.filter(pk=run.pk).update(plan=run.plan, notice=run.notice)
    faults = [*job.bad, *intake.faults]
    said += [f"Left out: {faults[0]}"] if faults and not job.is_new else []
    return ImportResult(run, " ".join(said), faults)


def _if_made(run: Run, names: ImportNames, unknown_name: str) -> list[str]:
    """What was imported before may be in another environment, and then none was made."""
    is_made = unknown_name and run.environment.name == names.environment.strip()
    return [unknown_name] if is_made else []


def _import_training(
    job: RunImport, log: LogSpool, rest: ImportSpool, unknown_name: str
) -> ImportResult:
    """`rest` has what else the files hold, which is no part of the training."""
    others = Counter(spooled.file for spooled in rest.spooled_records)
    others.update(remark.place.rpartition(": ")[0] or remark.place for remark in rest.remarks)
    causes = [
        f"{file}: {pluralize(count, 'record')} of another format; import it on its own"
        for file, count in others.most_common(MAX_NAMED)
    ]
    training = TrainingImport(job, log, [*rest.bad, *causes], rest.bad_count + others.total())
    run = training.store()
    said = [training.message, *_if_made(run, job.names, unknown_name)]
    if run.is_active:
        said.append(f"The reward of {quoted(run.environment.name)} grades them.")
    if training.bad and not training.new:
        said.append(f"Left out: {training.bad[0]}")
    return ImportResult(run, " ".join(said), training.bad)


class _TrajectoryImportJob(jobs.TableImportJob):
    def work(self) -> None:
        upload = self.upload
        if upload.purpose != Upload.Purpose.TRAJECTORIES:
            super().work()
            return
        self.record(total=100)
        told = time.monotonic()

        def tell(share: float) -> None:
            nonlocal told
            if time.monotonic() > told + 0.3:
                self.progress(int(100 * share))
                told = time.monotonic()

        def belong_to(environment: Environment) -> None:
            """So that deleting the environment stops this import."""
            self.record(environment=environment)

        access = Access(upload.author, upload.project, Role.EDITOR)
        names, file = (
            ImportNames.model_validate(upload.options),
            (uploads.path_of(upload), upload.name),
        )
        brought = import_files(access, [file], names, tell, self.held.writing, belong_to)
        run, done = brought.run, {"state": Upload.State.DONE, "done": F("total"), "file": ""}
        self.record(**done, message=brought.message, run=run.pk, environment=run.environment)


def import_upload(upload_id: int, held: HeldLease) -> None:
    if upload := uploads.active_uploads().filter(pk=upload_id).first():
        _TrajectoryImportJob(upload, held).run()
