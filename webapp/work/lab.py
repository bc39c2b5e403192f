"""This process's lab. Only workers open sandboxes in it; the web app reads its snapshots."""

import shutil
from functools import cache

from django.conf import settings

from environments.lab import Lab
from environments.sandboxes.spec import SandboxSpec
from environments.shelves import Shelf
from webapp.work import storage


@cache
def lab() -> Lab:
    def shelf(kind: str) -> Shelf:
        return storage.shelf(kind, with_copies=kind == "snapshots")

    return Lab(settings.DATA / "lab", hidden=settings.PRIVATE_FOLDERS, shelf=shelf)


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
