"""The store that all processes share, in a folder or in S3, and which databases use it."""

import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

from django.conf import settings
from django.core.files.storage import FileSystemStorage, storages

from environments.storage.blobs import BlobStore, LocalBlobStore
from webapp.work import leases
from webapp.work.models import StoreStatus

KINDS = ("snapshots", "trash", "verdicts", "pins")
"""The blob stores that hold data."""


@cache
def open_blob_store(kind: str, with_copies: bool = False) -> BlobStore:
    storage = storages["store"]
    if isinstance(storage, FileSystemStorage):
        return LocalBlobStore(Path(storage.path(kind)))
    from webapp.work.s3 import CachingS3BlobStore, S3BlobStore  # boto3 is an extra

    if with_copies:
        return CachingS3BlobStore(storage, kind, LocalBlobStore(settings.DATA / "lab" / "copies"))
    return S3BlobStore(storage, kind)


def get_store_status() -> StoreStatus:
    return StoreStatus.objects.get_or_create(pk=1)[0]


def mark() -> None:
    """Write this database's name into the first store that it meets."""
    with suppress(OSError):  # `unavailable_reason` tells
        own = get_store_status()
        if not own.is_marked:
            open_blob_store("databases").write(own.name.hex, b"")
            StoreStatus.objects.update(is_marked=True)


def unavailable_reason() -> str:
    """Why this process's store is not the right one, or nothing."""
    mark()
    try:
        if open_blob_store("databases").look(get_store_status().name.hex):
            return ""
    except OSError as error:
        return f"The store cannot be used: {error.strerror or error}."
    return "Its store is not the one that this database began with. Check REWARDLAB_STORE."


def check_in() -> bool:
    """Find out whether a copy of this database uses the store too. False if that must wait.

    A copy has the same name. So each check leaves a new token in the database and in the store.
    A database that finds another's token there takes a new name, and then each sees the other.
    """
    with leases.hold("store:1") as held:
        if not held or unavailable_reason():
            return False
        own, marks, token = get_store_status(), open_blob_store("databases"), uuid.uuid4().hex
        found = (marks.read(own.name.hex) or b"").decode(errors="replace")
        name = own.name if found in (own.token, own.last_token) else uuid.uuid4()
        if name != own.name:
            marks.write(name.hex, found.encode())
        with held.writing():  # first, and with the last token, in case the store's write fails
            StoreStatus.objects.update(name=name, token=token, last_token=found)
        marks.write(name.hex, token.encode())
        with held.writing():
            StoreStatus.objects.update(last_token=token)
        return True
    return False


def other_databases() -> list[str]:
    """That have used the store. What they refer to is unknown here, so nothing may be cleared."""
    own = get_store_status().name.hex
    return [each.name for each in open_blob_store("databases") if each.name != own]


def adopt() -> None:
    """Make this process's store the database's own, and no other's."""
    open_blob_store("databases").write(
        get_store_status().name.hex, get_store_status().token.encode()
    )
    for name in other_databases():
        open_blob_store("databases").remove(name)
