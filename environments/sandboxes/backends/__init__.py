"""The ways to isolate a process: bubblewrap, Docker, or none."""

from functools import cache
from typing import Any

from environments.common.plugins import Registry


@cache
def backend_types() -> Registry[Any]:
    """Each `SandboxBackend`. Ours are listed, since Docker's SDK is slow to import."""
    built_in = {
        "bubblewrap": f"{__name__}.bubblewrap:BubblewrapBackend",
        "docker": f"{__name__}.docker:DockerBackend",
        "unisolated": f"{__name__}.unisolated:UnisolatedBackend",
    }
    return Registry(
        "sandboxes", "environments.sandboxes.base:SandboxBackend", built_in, reserved=("auto",)
    )
