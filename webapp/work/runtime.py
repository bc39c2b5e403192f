"""This process's sandbox runtime. Only workers open sandboxes; the web app reads snapshots."""

import shutil
from functools import cache
from urllib.parse import urlsplit

from django.conf import settings

from environments.sandboxes.proxy import Address
from environments.sandboxes.runtime import SandboxRuntime
from environments.sandboxes.spec import SandboxSpec
from environments.storage.blobs import BlobStore, BlobStoreWithTrash
from webapp.work import storage


@cache
def get_runtime() -> SandboxRuntime:
    def blobs(kind: str) -> BlobStore:
        if kind == "snapshots":
            return BlobStoreWithTrash(
                storage.open_blob_store(kind, with_copies=True), storage.open_blob_store("trash")
            )
        return storage.open_blob_store(kind)

    return SandboxRuntime(settings.DATA / "lab", None, settings.PRIVATE_FOLDERS, blobs, _services())


def _services() -> list[Address]:
    database, broker = settings.DATABASES["default"], urlsplit(settings.BROKER_URL)
    found = [
        (database.get("HOST"), database.get("PORT") or 5432),
        (broker.hostname, broker.port or 6379),
    ]
    return [(str(host), int(str(port))) for host, port in found if host]


def unavailable_reason() -> str:
    """Why this machine has no sandbox, or nothing."""
    return get_runtime().unavailable_reason(SandboxSpec())


def usage() -> dict[str, int]:
    own, disk = get_runtime(), shutil.disk_usage(settings.DATA)
    return {
        "sandboxes": own.count_sandboxes(),
        "sandbox_places": own.settings.sandboxes,
        "disk_free": disk.free,
        "disk_size": disk.total,
    }
