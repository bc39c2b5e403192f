"""Deleting an upload and its file, which would else be kept for a day."""

from collections.abc import Iterator
from functools import partial

from django.conf import settings
from django.core.files.storage import default_storage
from django.db import transaction

from environments.storage.blobs import LocalBlobStore
from webapp.catalog.models import Recording, Upload
from webapp.deleting.base import DeletedItems, Deletion
from webapp.work import garbage_collection, leases


class UploadDeletion(Deletion):
    kind = "upload"

    def __init__(self, upload: Upload) -> None:
        self.upload = upload
        self.name = upload.name

    def losses(self) -> Iterator[DeletedItems]:
        yield DeletedItems(kind="uploaded file", count=1 if self.upload.file else 0)

    def notes(self) -> Iterator[str]:
        if self.upload.state == Upload.State.DONE:
            yield "What was imported from it stays."
        elif self.upload.is_active:
            yield "Its import stops."

    def _delete(self) -> None:
        discard(self.upload)
        if self.upload.state not in (Upload.State.NEW, Upload.State.DONE):
            garbage_collection.request_collection()  # of the tasks that its import had stored


def discard(upload: Upload) -> None:
    """In a transaction, whatever its state."""
    leases.revoke(upload.work)
    row = Upload.objects.filter(pk=upload.pk)
    Recording.objects.filter(pk__in=row.values("recording"), attempt_count=0).update(deleted=True)
    row.delete()
    if name := upload.file.name:
        transaction.on_commit(partial(_remove_file, name))


def _remove_file(name: str) -> None:
    LocalBlobStore(settings.DATA / "uploads" / "copies").remove(name)  # if it was fetched from S3
    default_storage.delete(name)
