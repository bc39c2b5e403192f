"""Endpoints for the project, its people, tokens and model connections."""

from datetime import datetime

from django.urls import reverse
from pydantic import AliasPath, Field

from webapp.accounts import connections, projects, tokens
from webapp.accounts.access import ADMINISTRATOR
from webapp.accounts.models import Connection, Role, User
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.review.queues import queues


class ProjectOut(ApiOutput):
    id: int
    name: str
    your_role: str


class NewProject(ProjectOut):
    token: str = Field(description="Yours, for the new project.")


class MemberOut(ApiOutput):
    id: int
    username: str = Field(validation_alias=AliasPath("user", "username"))
    role: str


class InvitationOut(ApiOutput):
    id: int
    role: str
    note: str
    expires: datetime


class NewInvitation(InvitationOut):
    link: str


class TokenOut(ApiOutput):
    id: int
    name: str
    created: datetime
    last_used: datetime | None


class NewToken(TokenOut):
    token: str = Field(description="Shown this once.")


class ConnectionOut(ApiOutput):
    id: int
    name: str
    provider: str
    base_url: str
    model: str
    key_variable: str
    has_key: bool
    header_names: list[str]
    concurrency: int | None
    input_price: float | None
    output_price: float | None


class ConnectionCheck(ApiOutput):
    works: bool
    message: str


@endpoint(Role.VIEWER)
def get_project(call: ApiRequest) -> ProjectOut:
    """The project that the token belongs to."""
    project = call.access.project
    return ProjectOut(id=project.pk, name=project.name, your_role=call.access.rank)


@endpoint(Role.OWNER)
def rename_project(call: ApiRequest, body: projects.NameInput) -> ProjectOut:
    projects.rename(call.access.project, body.name)
    return get_project(call)


@endpoint(ADMINISTRATOR, 201)
def create_project(call: ApiRequest, body: projects.NameInput) -> NewProject:
    project = projects.create(body.name, _person(call))
    _, secret = tokens.create(project, call.access.user, "Made with the project")
    return NewProject(id=project.pk, name=project.name, your_role=call.access.rank, token=secret)


@endpoint(Role.VIEWER)
def list_members(call: ApiRequest, query: Paging) -> Page[MemberOut]:
    return Page[MemberOut].of(call, query, call.access.project.memberships.select_related("user"))


@endpoint(Role.OWNER)
def change_member(call: ApiRequest, id: int, body: projects.RoleChoice) -> MemberOut:
    membership = call.load(call.access.project.memberships.all(), pk=id)
    projects.change_role(membership, body.role)
    queues.update_reviewers(call.access.project)
    return MemberOut.model_validate(membership)


@endpoint(Role.OWNER)
def remove_member(call: ApiRequest, id: int) -> None:
    projects.change_role(call.load(call.access.project.memberships.all(), pk=id), None)
    queues.update_reviewers(call.access.project)


@endpoint(Role.OWNER)
def list_invitations(call: ApiRequest, query: Paging) -> Page[InvitationOut]:
    invitations = projects.open_invitations().filter(project=call.access.project)
    return Page[InvitationOut].of(call, query, invitations)


@endpoint(Role.OWNER, 201)
def invite(call: ApiRequest, body: projects.InvitationRequest) -> NewInvitation:
    invitation, secret = projects.invite(call.access.project, _person(call), body)
    link = call.request.build_absolute_uri(reverse("join", args=[secret]))
    return NewInvitation(**dict(InvitationOut.model_validate(invitation)), link=link)


@endpoint(Role.OWNER)
def withdraw_invitation(call: ApiRequest, id: int) -> None:
    call.load(call.access.project.invitations.all(), pk=id).delete()


@endpoint(Role.VIEWER)
def list_tokens(call: ApiRequest, query: Paging) -> Page[TokenOut]:
    """Your own, or all of the project's if you are an owner."""
    return Page[TokenOut].of(call, query, tokens.visible_to(call.access))


@endpoint(Role.VIEWER, 201)
def create_token(call: ApiRequest, body: projects.NameInput) -> NewToken:
    token, secret = tokens.create(call.access.project, call.access.user, body.name)
    return NewToken(**dict(TokenOut.model_validate(token)), token=secret)


@endpoint(Role.VIEWER)
def revoke_token(call: ApiRequest, id: int) -> None:
    call.load(tokens.visible_to(call.access), pk=id).delete()


@endpoint(Role.VIEWER)
def list_connections(call: ApiRequest, query: Paging) -> Page[ConnectionOut]:
    return Page[ConnectionOut].of(call, query, connections.list_connections(call.access.project))


@endpoint(ADMINISTRATOR, 201)
def create_connection(call: ApiRequest, body: connections.ConnectionSettings) -> ConnectionOut:
    created = connections.save(Connection(project=call.access.project), body)
    return ConnectionOut.model_validate(created)


@endpoint(ADMINISTRATOR)
def change_connection(
    call: ApiRequest, id: int, body: connections.ConnectionSettings
) -> ConnectionOut:
    return ConnectionOut.model_validate(connections.save(_connection(call, id), body))


@endpoint(ADMINISTRATOR)
def delete_connection(call: ApiRequest, id: int) -> None:
    _connection(call, id).delete()


@endpoint(Role.EDITOR)
def test_connection(call: ApiRequest, id: int) -> ConnectionCheck:
    """Asks the model for a few words."""
    return ConnectionCheck.model_validate(connections.check(_connection(call, id)))


def _connection(call: ApiRequest, id: int) -> Connection:
    return call.load(connections.list_connections(call.access.project), pk=id)


def _person(call: ApiRequest) -> User:
    assert call.access.user is not None  # the command line's token is only an editor
    return call.access.user
