"""This process's lab. Only workers open sandboxes in it; the web app reads its snapshots."""

from functools import cache

from django.conf import settings

from environments.lab import Lab
from environments.sandboxes.spec import SandboxSpec


@cache
def lab() -> Lab:
    return Lab(settings.DATA / "lab", hidden=[settings.DATA])


def trouble() -> str:
    """Why this machine has no sandbox, or nothing."""
    return lab().trouble(SandboxSpec())
