"""An uploaded file's life: received, mapped, queued for a worker, and cleared away."""

import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from django.conf import settings
from django.core.files.storage import FileSystemStorage, storages
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from django.utils.text import slugify
from pydantic import Field

from environments.common import limits
from environments.common.config import Config
from environments.common.errors import InputError, errors_at
from environments.common.text import make_storable
from environments.formats.attempts import AttemptMapping, ParsedAttempt, map_attempts, read_attempts
from environments.formats.tables import Table, TableRow
from environments.formats.tables.base import check_size
from environments.storage.blobs import LocalBlobStore
from webapp.accounts.access import Access
from webapp.catalog.models import Environment, Upload
from webapp.work import broker, leases

if TYPE_CHECKING:
    File = UploadedFile[bytes]
else:
    File = UploadedFile

SAMPLE_ROWS = 20  # are read at once, to find the columns
KEPT_FOR = timedelta(days=1)


class AttemptImport(Config):
    mapping: AttemptMapping | None = Field(
        None, description="Without it, each row has `task`, and `completion` or `messages`."
    )
    name: str = Field("", max_length=255, description="By default, the file's.")

    @property
    def is_in_order(self) -> bool:
        return bool(self.mapping and not (self.mapping.task or self.mapping.prompt))

    def attempts(self, rows: Iterable[TableRow]) -> Iterator[ParsedAttempt]:
        return map_attempts(self.mapping, rows) if self.mapping else read_attempts(rows)


def receive(
    access: Access,
    purpose: str,
    environment: Environment | None,
    file: File | None,
    options: Config | None = None,
) -> Upload:
    """Keep the file, if its first rows can be read. One that needs no mapping is queued at once."""
    if file is None:
        raise InputError("Choose a file.")
    name = make_storable(file.name or "")[-255:]
    with errors_at(name):
        check_size(file.size or 0, limits.FILE_BYTES)
    upload = Upload(
        project=access.project,
        environment=environment,
        author=access.user,
        purpose=purpose,
        name=name,
    )
    upload.file.save(uuid.uuid4().hex, file)
    try:
        if purpose in (
            Upload.Purpose.ENVIRONMENT,
            Upload.Purpose.SUITE,
            Upload.Purpose.TRAJECTORIES,
        ):
            queue(upload, options or Config())
        else:
            open_table(upload).head(SAMPLE_ROWS)
    except InputError:
        discard(upload)
        raise
    return upload


def zip_folder(files: Sequence[File], paths: Sequence[str]) -> File:
    """A folder as a browser sends it: the files, and apart from them their paths."""
    if len(paths) != len(files):
        raise InputError("The browser did not say where the files lie in the folder. Zip it.")
    result = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the upload object
    with zipfile.ZipFile(result, "w") as archive:
        for file, path in zip(files, paths, strict=True):
            with archive.open(path, "w", force_zip64=True) as member:
                shutil.copyfileobj(file, member)
    return UploadedFile(result, f"{slugify(paths[0].partition('/')[0])}.zip", size=result.tell())


def zip_files(files: Sequence[File]) -> File:
    """Several that were chosen at once, as one zip."""
    names = [file.name or "file" for file in files]
    paths = [  # from different folders, files can have one name
        f"{index}/{name}" if name in names[:index] else name for index, name in enumerate(names)
    ]
    result = zip_folder(files, paths)
    result.name = f"{names[0]} and {len(names) - 1} more"
    return result


def open_table(upload: Upload) -> Table:
    if not upload.file:
        raise InputError(f"{upload.name} has been imported already.")
    return Table(path_of(upload), upload.name)


def path_of(upload: Upload) -> Path:
    """On this machine. From S3 it is fetched once, and the copy goes after a day."""
    if isinstance(storages["default"], FileSystemStorage):
        return Path(upload.file.path)
    copies, name = LocalBlobStore(settings.DATA / "uploads" / "copies"), upload.file.name or ""
    if not copies.freshen(name):
        copies.drop_unused(KEPT_FOR.total_seconds())
        copies.path.mkdir(exist_ok=True)
        draft = copies.path / uuid.uuid4().hex
        with upload.file.open("rb") as source, draft.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        draft.rename(copies.path / name)
    return copies.path / name


@transaction.atomic
def queue(upload: Upload, options: Config) -> None:
    """A failed import can be queued again, with another mapping."""
    idle = Upload.objects.filter(pk=upload.pk, state__in=(Upload.State.NEW, Upload.State.FAILED))
    fresh = {"done": 0, "total": 0, "message": "", "started": None, "failure_seen": False}
    if not idle.update(state=Upload.State.QUEUED, options=options.plain(), **fresh):
        raise InputError(f"{upload.name} is being imported, or has been.")
    upload.refresh_from_db()
    broker.notify_workers(upload.work)


@transaction.atomic
def cancel(upload: Upload) -> None:
    leases.revoke(upload.work)
    upload.refresh_from_db()
    message = "The import was cancelled."
    if made := upload.purpose == Upload.Purpose.SUITE and upload.options.get("made"):
        message += f" No suite was made. Under Environments, {len(made):,} of its members stay."
    active_uploads().filter(pk=upload.pk).update(state=Upload.State.FAILED, message=message)
    upload.refresh_from_db()


def mark_failure_seen(upload: Upload) -> None:
    Upload.objects.filter(pk=upload.pk, state=Upload.State.FAILED).update(failure_seen=True)


def active_uploads() -> QuerySet[Upload]:
    return Upload.objects.filter(state__in=Upload.ACTIVE)


def drop_partial_recording(upload: Upload) -> None:
    if upload.recording and not upload.recording.attempt_count:
        upload.recording.delete()
        upload.recording = None


def discard(upload: Upload) -> None:
    drop_partial_recording(upload)
    upload.file.delete(save=False)
    upload.delete()


def discard_stale() -> None:
    stale = Upload.objects.filter(created__lt=timezone.now() - KEPT_FOR)
    for upload in stale.exclude(state__in=Upload.ACTIVE):
        discard(upload)
