"""Endpoints for the installation as a whole."""

from pydantic import Field

from environments.common.config import Config
from webapp import system
from webapp.accounts.access import ADMINISTRATOR
from webapp.api.routing import ApiRequest, endpoint


class ClearingRequest(Config):
    adopt: bool = Field(False, description="This store is the right one, and only ours.")


@endpoint(ADMINISTRATOR)
def get_system(call: ApiRequest) -> system.SystemState:
    """Workers, queues, sandboxes and disk use, over all projects."""
    return system.system_state()


@endpoint(ADMINISTRATOR)
def clear_store(call: ApiRequest, body: ClearingRequest) -> None:
    """Have a worker free the snapshots that nothing refers to."""
    system.clear_store(body.adopt)
