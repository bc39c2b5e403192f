"""Endpoints for the installation as a whole."""

from pydantic import Field

from environments.common.config import Config
from webapp import system
from webapp.accounts.access import ADMINISTRATOR
from webapp.api.routing import Call, endpoint


class Clearing(Config):
    adopt: bool = Field(False, description="This store is the right one, and only ours.")


@endpoint(ADMINISTRATOR)
def get_system(call: Call) -> system.System:
    """Workers, queues, sandboxes and disk use, over all projects."""
    return system.state()


@endpoint(ADMINISTRATOR)
def clear_store(call: Call, body: Clearing) -> None:
    """Have a worker free the snapshots that nothing refers to."""
    system.clear_store(body.adopt)
