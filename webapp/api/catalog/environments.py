"""Endpoints for environments and their versions."""

from datetime import datetime

from django.http import FileResponse
from pydantic import AliasPath, BaseModel, Field

from environments.common.config import Config
from environments.harness import Harness
from environments.tasks import Task
from environments.tools.sets import ToolSet
from rewards.folder import Name
from rewards.spec import Reward
from webapp.accounts.models import Role
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.audits import reward_tests
from webapp.catalog import diffs, environments, task_store, versions
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import SaveInfo, VersionChange

MAX_INLINE = 20_000


class VersionBrief(ApiOutput):
    number: int
    author: str | None = Field(None, validation_alias=AliasPath("author", "username"))
    note: str
    summary: str
    created: datetime
    task_count: int
    reward_version: int = Field(validation_alias=AliasPath("reward", "number"))


class VersionOut(VersionBrief):
    harness: Harness
    reward: Reward = Field(validation_alias=AliasPath("reward", "spec"))
    formula: str = Field(validation_alias=AliasPath("reward", "spec", "formula"))


class SavedVersion(VersionOut):
    warning: str = Field("", description="Names the reward tests that it breaks, or did not run.")

    @classmethod
    def of(cls, call: ApiRequest, version: Version) -> "SavedVersion":
        warning = reward_tests.warning_for_version(version, call.visibility)
        return cls.model_validate(version).model_copy(update={"warning": warning})


class EnvironmentBrief(ApiOutput):
    id: int
    name: str
    description: str
    tags: list[str]
    archived: bool
    version: int = Field(validation_alias="head_number")


class EnvironmentOut(EnvironmentBrief):
    latest: VersionOut = Field(validation_alias="head")


class EnvironmentQuery(environments.EnvironmentFilter, Paging):
    pass


class EditRequest(Config):
    note: str = ""
    base_version: int | None = Field(
        None, description="The version you read. 409 if the same thing has changed since."
    )

    def save_info(self, call: ApiRequest) -> SaveInfo:
        return SaveInfo(call.access.user, self.note, self.base_version)


class EnvironmentContents(Config):
    harness: Harness | None = None
    reward: Reward | None = None
    tasks: list[Task] = Field([], max_length=MAX_INLINE, description="Added, or updated by id.")

    def change(self) -> VersionChange:
        return VersionChange(self.harness, self.reward, task_store.store(self.tasks))


class NewEnvironment(EnvironmentContents, environments.EnvironmentDetails):
    pass


class DetailsPatch(environments.EnvironmentDetails):
    name: Name = Field("", description="Like the others, it stays if left out.")


class NewVersion(EnvironmentContents, EditRequest):
    """What is left out stays as it is."""


class DiffQuery(Paging):
    against: int | None = Field(None, description="By default, the version before.")


class DiffOut(ApiOutput):
    harness: list[str]
    reward: list[str]
    generator: list[str]
    changed_tasks: int
    tasks: list[diffs.TaskDiff]


class ToolSetOut(BaseModel):
    environment: int
    tool_set: ToolSet


class ToolSets(BaseModel):
    results: list[ToolSetOut]


@endpoint(Role.VIEWER)
def list_tool_sets(call: ApiRequest) -> ToolSets:
    """Those of the project's environments. To reuse one, put it in another harness."""
    found = environments.tool_sets(call.access.project)
    return ToolSets(results=[ToolSetOut(environment=e.pk, tool_set=each) for e, each in found])


def environment_of(call: ApiRequest, id: int) -> Environment:
    return call.load(call.access.project.environments.all(), pk=id)


def _version(call: ApiRequest, id: int, number: int) -> Version:
    return call.load(environment_of(call, id).versions.all(), number=number)


@endpoint(Role.VIEWER)
def list_environments(call: ApiRequest, query: EnvironmentQuery) -> Page[EnvironmentBrief]:
    return Page[EnvironmentBrief].of(call, query, query.apply(call.access.project))


@endpoint(Role.EDITOR, 201)
def create_environment(call: ApiRequest, body: NewEnvironment) -> EnvironmentOut:
    created = environments.create(
        call.access.project, body, body.change(), SaveInfo(call.access.user)
    )
    return EnvironmentOut.model_validate(created)


@endpoint(Role.VIEWER)
def get_environment(call: ApiRequest, id: int) -> EnvironmentOut:
    return EnvironmentOut.model_validate(environment_of(call, id))


@endpoint(Role.EDITOR)
def describe_environment(call: ApiRequest, id: int, body: DetailsPatch) -> EnvironmentOut:
    """Set the name and description, or archive it. None of that makes a version."""
    environments.describe(environment_of(call, id), body)
    return get_environment(call, id)


@endpoint(Role.VIEWER)
def list_versions(call: ApiRequest, id: int, query: Paging) -> Page[VersionBrief]:
    found = environment_of(call, id).versions.select_related("author", "reward")
    return Page[VersionBrief].of(call, query, found)


@endpoint(Role.EDITOR, 201)
def save_version(call: ApiRequest, id: int, body: NewVersion) -> SavedVersion:
    """Change the harness, the reward or tasks. If nothing differs, the latest version returns."""
    environment = environment_of(call, id)
    return SavedVersion.of(call, versions.save(environment, body.change(), body.save_info(call)))


@endpoint(Role.VIEWER)
def get_version(call: ApiRequest, id: int, number: int) -> VersionOut:
    return VersionOut.model_validate(_version(call, id, number))


@endpoint(Role.VIEWER)
def diff_version(call: ApiRequest, id: int, number: int, query: DiffQuery) -> DiffOut:
    version = _version(call, id, number)
    old = diffs.baseline(version, query.against)
    start = (query.page - 1) * query.page_size
    return DiffOut.model_validate(diffs.compare(old, version, start, query.page_size))


@endpoint(Role.EDITOR, 201)
def restore_version(call: ApiRequest, id: int, number: int, body: EditRequest) -> SavedVersion:
    """Save its contents as a new version."""
    restored = environments.restore(_version(call, id, number), body.save_info(call))
    return SavedVersion.of(call, restored)


@endpoint(Role.EDITOR, 201)
def duplicate_version(call: ApiRequest, id: int, number: int) -> EnvironmentOut:
    copy = environments.duplicate(_version(call, id, number), call.access.user)
    return EnvironmentOut.model_validate(copy)


@endpoint(Role.VIEWER)
def export_version(call: ApiRequest, id: int, number: int) -> FileResponse:
    """The environment's folder, zipped."""
    version = _version(call, id, number)
    call.visibility.check_tests(version.environment)
    file, name = environments.export(version)
    return FileResponse(file, as_attachment=True, filename=name)
