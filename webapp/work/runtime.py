"""This process's lab. Only workers open sandboxes in it; the web app reads its snapshots."""

import shutil
from functools import cache
from urllib.parse import urlsplit

from django.conf import settings

from environments.sandboxes.proxy import Address
from environments.sandboxes.runtime import Lab
from environments.sandboxes.spec import SandboxSpec
from environments.storage.blobs import Shelf, ShelfWithTrash
from webapp.work import storage


@cache
def lab() -> Lab:
    def shelf(kind: str) -> Shelf:
        if kind == "snapshots":
            return ShelfWithTrash(storage.shelf(kind, with_copies=True), storage.shelf("trash"))
        return storage.shelf(kind)

    return Lab(settings.DATA / "lab", None, settings.PRIVATE_FOLDERS, shelf, _services())


def _services() -> list[Address]:
    database, broker = settings.DATABASES["default"], urlsplit(settings.BROKER_URL)
    found = [
        (database.get("HOST"), database.get("PORT") or 5432),
        (broker.hostname, broker.port or 6379),
    ]
    return [(str(host), int(str(port))) for host, port in found if host]


def trouble() -> str:
    """Why this machine has no sandbox, or nothing."""
    return lab().trouble(SandboxSpec())


def usage() -> dict[str, int]:
    own, disk = lab(), shutil.disk_usage(settings.DATA)
    return {
        "sandboxes": own.count_sandboxes(),
        "sandbox_places": own.settings.sandboxes,
        "disk_free": disk.free,
        "disk_size": disk.total,
    }
