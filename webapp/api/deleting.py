"""Endpoints that delete things, and that say beforehand what would go with them."""

from pydantic import Field

from environments.common.config import Config
from webapp.accounts.access import ADMINISTRATOR
from webapp.accounts.models import Role
from webapp.api.catalog.environments import environment_of
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.suites.suites import suite_of
from webapp.catalog import recordings
from webapp.deleting.base import DeletionPlan
from webapp.deleting.environments import EnvironmentDeletion
from webapp.deleting.projects import ProjectDeletion
from webapp.deleting.recordings import RecordingDeletion
from webapp.deleting.review import LabelDeletion, QueueDeletion
from webapp.deleting.runs import RunDeletion, RunsDeletion
from webapp.deleting.suites import SuiteDeletion
from webapp.deleting.uploads import UploadDeletion


class ForceQuery(Config):
    force: bool = Field(False, description="Even if annotations are lost with it.")


def _delete_runs(deletion: RunsDeletion, query: ForceQuery) -> None:
    if not query.force:
        deletion.check_no_work_is_lost()
    deletion.carry_out()


@endpoint(Role.OWNER)
def plan_environment_deletion(call: ApiRequest, id: int) -> DeletionPlan:
    """What deleting it would delete. Nothing changes."""
    return EnvironmentDeletion(environment_of(call, id)).plan()


@endpoint(Role.OWNER)
def delete_environment(call: ApiRequest, id: int, query: ForceQuery) -> None:
    """With all that only it holds. If annotations would be lost, it is 409."""
    _delete_runs(EnvironmentDeletion(environment_of(call, id)), query)


@endpoint(Role.EDITOR)
def plan_run_deletion(call: ApiRequest, id: int) -> DeletionPlan:
    """What deleting it would delete. Nothing changes."""
    return RunDeletion(call.load(call.access.project.runs.all(), pk=id, while_blind=True)).plan()


@endpoint(Role.EDITOR)
def delete_run(call: ApiRequest, id: int, query: ForceQuery) -> None:
    """Annotations move to an imported copy of their rollout. If any would be lost, it is 409."""
    _delete_runs(
        RunDeletion(call.load(call.access.project.runs.all(), pk=id, while_blind=True)), query
    )


@endpoint(Role.OWNER)
def plan_suite_deletion(call: ApiRequest, id: int) -> DeletionPlan:
    """What deleting it would delete. Nothing changes."""
    return SuiteDeletion(suite_of(call, id)).plan()


@endpoint(Role.OWNER)
def delete_suite(call: ApiRequest, id: int) -> None:
    """Its environments stay, and so do their runs."""
    SuiteDeletion(suite_of(call, id)).carry_out()


def _recording(call: ApiRequest, id: int) -> RecordingDeletion:
    own = recordings.all_ready_recordings().filter(environment__project=call.access.project)
    return RecordingDeletion(call.load(own, pk=id))


@endpoint(Role.OWNER)
def plan_recording_deletion(call: ApiRequest, id: int) -> DeletionPlan:
    """What deleting it would delete. Nothing changes."""
    return _recording(call, id).plan()


@endpoint(Role.OWNER)
def delete_recording(call: ApiRequest, id: int) -> None:
    """The runs that have played it stay."""
    _recording(call, id).carry_out()


@endpoint(Role.EDITOR)
def delete_upload(call: ApiRequest, id: int) -> None:
    """With its file. An import that is under way stops, and what is imported already stays."""
    UploadDeletion(call.load(call.access.project.uploads.all(), pk=id)).carry_out()


@endpoint(Role.EDITOR)
def plan_queue_deletion(call: ApiRequest, id: int) -> DeletionPlan:
    """What deleting it would delete. Nothing changes."""
    return QueueDeletion(call.load(call.access.project.queues.all(), pk=id)).plan()


@endpoint(Role.EDITOR)
def plan_label_deletion(call: ApiRequest, id: int) -> DeletionPlan:
    """What deleting it would delete. Nothing changes."""
    return LabelDeletion(call.load(call.access.project.labels.all(), pk=id)).plan()


@endpoint(ADMINISTRATOR)
def plan_project_deletion(call: ApiRequest) -> DeletionPlan:
    """What deleting the token's project would delete. Nothing changes."""
    return ProjectDeletion(call.access.project).plan()


@endpoint(ADMINISTRATOR)
def delete_project(call: ApiRequest) -> None:
    """The token's project, once it has no environments. The first project cannot be deleted."""
    ProjectDeletion(call.access.project).carry_out()
