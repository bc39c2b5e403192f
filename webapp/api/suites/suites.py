"""Endpoints for suites and their versions."""

from datetime import datetime

from pydantic import AliasPath, BaseModel, Field

from environments.common.config import Config
from rewards.folder import Name
from webapp.accounts.models import Role
from webapp.api.catalog import tasks
from webapp.api.catalog.environments import EditRequest
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.catalog.models import Upload
from webapp.imports.tables import uploads
from webapp.suites import suites
from webapp.suites.models import Suite


class SuiteBrief(ApiOutput):
    id: int
    name: str
    description: str
    version: int = Field(validation_alias="head_number")
    created: datetime


class NamedMember(BaseModel):
    environment: int
    name: str
    weight: float


class SuiteOut(SuiteBrief):
    version: int
    environments: list[NamedMember]

    @classmethod
    def of(cls, suite: Suite) -> "SuiteOut":
        names = dict(suites.environments_of(suite.head).values_list("pk", "name"))
        members = [
            NamedMember(environment=id_, name=names[id_], weight=weight)
            for id_, weight in suite.head.weights.items()
            if id_ in names
        ]
        return cls(**dict(SuiteBrief.model_validate(suite)), environments=members)


class SuiteVersionOut(ApiOutput):
    number: int
    author: str | None = Field(None, validation_alias=AliasPath("author", "username"))
    note: str
    summary: str
    created: datetime
    weights: dict[int, float] = Field(description="By the environment's id.")


class NewSuite(suites.SuiteDetails, suites.MemberChoice, EditRequest):
    pass


class SuiteDescription(Config):
    name: Name | None = None
    description: str | None = None

    def apply(self, suite: Suite) -> None:
        present = {"name": suite.name, "description": suite.description}
        given = self.model_dump(include=set(present), exclude_none=True)
        suites.describe(suite, suites.SuiteDetails(**present | given))


class SuiteEdit(SuiteDescription, suites.MemberChoice, EditRequest):
    pass


def suite_of(call: ApiRequest, id: int) -> Suite:
    return call.load(call.access.project.suites.all(), pk=id)


@endpoint(Role.VIEWER)
def list_suites(call: ApiRequest, query: Paging) -> Page[SuiteBrief]:
    found = call.access.project.suites.all()
    return Page[SuiteBrief].of(call, query, found, lambda p: map(SuiteBrief.model_validate, p))


@endpoint(Role.EDITOR, 201)
def create_suite(call: ApiRequest, body: NewSuite) -> SuiteOut:
    project = call.access.project
    return SuiteOut.of(suites.create(project, body, body.weights(project), body.save_info(call)))


@endpoint(Role.EDITOR, 202)
def import_suite(call: ApiRequest, file: uploads.File | None) -> tasks.UploadOut:
    """A zip of a folder with a suite.yaml. Poll the upload until it names the suite."""
    return tasks.show_upload(uploads.receive(call.access, Upload.Purpose.SUITE, None, file))


@endpoint(Role.VIEWER)
def get_suite(call: ApiRequest, id: int) -> SuiteOut:
    return SuiteOut.of(suite_of(call, id))


@endpoint(Role.EDITOR)
def describe_suite(call: ApiRequest, id: int, body: SuiteDescription) -> SuiteOut:
    body.apply(suite := suite_of(call, id))
    return SuiteOut.of(suite)


@endpoint(Role.VIEWER)
def list_suite_versions(call: ApiRequest, id: int, query: Paging) -> Page[SuiteVersionOut]:
    found = suite_of(call, id).versions.select_related("author")
    return Page[SuiteVersionOut].of(
        call, query, found, lambda page: map(SuiteVersionOut.model_validate, page)
    )


@endpoint(Role.EDITOR, 201)
def save_suite(call: ApiRequest, id: int, body: SuiteEdit) -> SuiteOut:
    """These members and weights, in place of all the present ones."""
    suite = suite_of(call, id)
    suites.save(suite, body.weights(suite.project), body.save_info(call))
    body.apply(suite)
    return SuiteOut.of(suite)
