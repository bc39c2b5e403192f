"""Endpoints for the behaviours that the miner finds."""

from pydantic import BaseModel, Field

from environments.common.errors import InputError
from webapp.accounts import connections
from webapp.accounts.models import Role
from webapp.api.catalog.environments import environment_of
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.studio import StudioRequest
from webapp.studio.behaviours import failure_kinds
from webapp.studio.behaviours.discovering import Discoveries, MinedStudy, discover
from webapp.studio.behaviours.failure_kinds import FailureKind, KindAdoption
from webapp.training.checks.step_times import times_of


class KindsRequest(StudioRequest):
    connection: int | None = Field(None, description="Of a model to name them. It needs an editor.")


class AdoptionRequest(StudioRequest, KindAdoption):
    pass


class FailureKinds(BaseModel):
    kinds: list[FailureKind]


class AdoptedKind(BaseModel):
    annotated: int


@endpoint(Role.VIEWER)
def find_behaviours(call: ApiRequest, id: int, body: StudioRequest) -> Discoveries:
    """Phrases, commands, tools and files that the reward pushes. No model is asked."""
    mined = _mined(call, id, body, or_training=True)
    return discover(mined, times_of(mined.study.selection))


@endpoint(Role.VIEWER)
def sort_failures(call: ApiRequest, id: int, body: KindsRequest) -> FailureKinds:
    kinds = failure_kinds.list_kinds(_mined(call, id, body))
    if body.connection is not None:
        call.access.require(Role.EDITOR)
        connection = connections.get_connection(call.access.project, body.connection, "connection")
        kinds = failure_kinds.named_by_model(kinds, connection)
    return FailureKinds(kinds=kinds)


@endpoint(Role.REVIEWER)
def adopt_failure_kind(call: ApiRequest, id: int, body: AdoptionRequest) -> AdoptedKind:
    """Gives each of its rollouts a label."""
    return AdoptedKind(annotated=failure_kinds.adopt(_mined(call, id, body), call.visibility, body))


def _mined(call: ApiRequest, id: int, body: StudioRequest, or_training: bool = False) -> MinedStudy:
    study = body.study(call, environment_of(call, id), or_training)
    if not study.signal:
        raise InputError("The reward has no parts, or is not measured on these runs yet.")
    return MinedStudy(study, study.signal)
