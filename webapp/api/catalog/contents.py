"""Endpoints for all of an environment at once, which `rewardlab push` and `pull` use."""

from django.http import FileResponse
from pydantic import BaseModel, Field

from environments.common.errors import InputError
from environments.formats.tables.base import check_size
from webapp.accounts.models import Role
from webapp.api.catalog.environments import environment_of
from webapp.api.routing import ApiRequest, endpoint
from webapp.audits import reward_tests
from webapp.catalog import contents
from webapp.catalog.models import Version
from webapp.imports.tables import uploads


class SavedContents(BaseModel):
    environment: int
    version: int
    warning: str = Field(description="Names the reward tests that it breaks, or did not run.")

    @classmethod
    def of(cls, call: ApiRequest, version: Version) -> "SavedContents":
        warning = reward_tests.warning_for_version(version, call.visibility)
        return cls(environment=version.environment_id, version=version.number, warning=warning)


@endpoint(Role.VIEWER)
def get_contents(call: ApiRequest, id: int) -> FileResponse:
    """The latest version as JSON lines. The first has a `revision` and all but the tasks. Each
    further line is a task."""
    environment = environment_of(call, id)
    call.visibility.check_tests(environment)
    return FileResponse(contents.export(environment), as_attachment=True, filename="contents.jsonl")


@endpoint(Role.EDITOR)
def replace_contents(call: ApiRequest, id: int, file: uploads.File | None) -> SavedContents:
    """From a file like the one that GET gives. 409 if its `revision` is no longer the latest. If
    its first line lists all `task_ids`, unchanged tasks can be left out."""
    environment = environment_of(call, id)
    call.visibility.check_tests(environment)
    return SavedContents.of(call, contents.update(environment, _given(file), call.access.user))


@endpoint(Role.EDITOR, 201)
def create_from_contents(call: ApiRequest, file: uploads.File | None) -> SavedContents:
    """From a file like an environment's contents. 409 if its name is taken."""
    version = contents.create(call.access.project, _given(file), call.access.user)
    return SavedContents.of(call, version)


def _given(file: uploads.File | None) -> uploads.File:
    if file is None:
        raise InputError("Send the contents as “file”.")
    check_size(file.size or 0)
    return file
