"""Endpoints for the project, its people, tokens and model connections."""

from datetime import datetime

from django.urls import reverse
from pydantic import AliasPath, Field

from webapp.accounts import connections, projects, tokens
from webapp.accounts.access import ADMINISTRATOR
from webapp.accounts.models import Connection, Role, User
from webapp.api.paging import Page, Paging, Shown
from webapp.api.routing import Call, endpoint, one
from webapp.review.queues import queues


class ProjectOut(Shown):
    id: int
    name: str
    your_role: str


class NewProject(ProjectOut):
    token: str = Field(description="Yours, for the new project.")


class Member(Shown):
    id: int
    username: str = Field(validation_alias=AliasPath("user", "username"))
    role: str


class InvitationOut(Shown):
    id: int
    role: str
    note: str
    expires: datetime


class NewInvitation(InvitationOut):
    link: str


class TokenOut(Shown):
    id: int
    name: str
    created: datetime
    last_used: datetime | None


class NewToken(TokenOut):
    token: str = Field(description="Shown this once.")


class ConnectionOut(Shown):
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


class ConnectionCheck(Shown):
    works: bool
    message: str


@endpoint(Role.VIEWER)
def get_project(call: Call) -> ProjectOut:
    """The project that the token belongs to."""
    project = call.access.project
    return ProjectOut(id=project.pk, name=project.name, your_role=call.access.rank)


@endpoint(Role.OWNER)
def rename_project(call: Call, body: projects.Named) -> ProjectOut:
    projects.rename(call.access.project, body.name)
    return get_project(call)


@endpoint(ADMINISTRATOR, 201)
def create_project(call: Call, body: projects.Named) -> NewProject:
    project = projects.create(body.name, _person(call))
    _, secret = tokens.create(project, call.access.user, "Made with the project")
    return NewProject(id=project.pk, name=project.name, your_role=call.access.rank, token=secret)


@endpoint(Role.VIEWER)
def list_members(call: Call, query: Paging) -> Page[Member]:
    return Page[Member].of(call, query, call.access.project.memberships.select_related("user"))


@endpoint(Role.OWNER)
def change_member(call: Call, id: int, body: projects.RoleChoice) -> Member:
    membership = one(call.access.project.memberships.all(), pk=id)
    projects.change_role(membership, body.role)
    queues.restaff(call.access.project)
    return Member.model_validate(membership)


@endpoint(Role.OWNER)
def remove_member(call: Call, id: int) -> None:
    projects.change_role(one(call.access.project.memberships.all(), pk=id), None)
    queues.restaff(call.access.project)


@endpoint(Role.OWNER)
def list_invitations(call: Call, query: Paging) -> Page[InvitationOut]:
    invitations = projects.open_invitations().filter(project=call.access.project)
    return Page[InvitationOut].of(call, query, invitations)


@endpoint(Role.OWNER, 201)
def invite(call: Call, body: projects.InvitationRequest) -> NewInvitation:
    invitation, secret = projects.invite(call.access.project, _person(call), body)
    link = call.request.build_absolute_uri(reverse("join", args=[secret]))
    return NewInvitation(**dict(InvitationOut.model_validate(invitation)), link=link)


@endpoint(Role.OWNER)
def withdraw_invitation(call: Call, id: int) -> None:
    one(call.access.project.invitations.all(), pk=id).delete()


@endpoint(Role.VIEWER)
def list_tokens(call: Call, query: Paging) -> Page[TokenOut]:
    """Your own, or all of the project's if you are an owner."""
    return Page[TokenOut].of(call, query, tokens.visible_to(call.access))


@endpoint(Role.VIEWER, 201)
def create_token(call: Call, body: projects.Named) -> NewToken:
    token, secret = tokens.create(call.access.project, call.access.user, body.name)
    return NewToken(**dict(TokenOut.model_validate(token)), token=secret)


@endpoint(Role.VIEWER)
def revoke_token(call: Call, id: int) -> None:
    one(tokens.visible_to(call.access), pk=id).delete()


@endpoint(Role.VIEWER)
def list_connections(call: Call, query: Paging) -> Page[ConnectionOut]:
    return Page[ConnectionOut].of(call, query, connections.listed(call.access.project))


@endpoint(ADMINISTRATOR, 201)
def create_connection(call: Call, body: connections.ConnectionSettings) -> ConnectionOut:
    created = connections.save(Connection(project=call.access.project), body)
    return ConnectionOut.model_validate(created)


@endpoint(ADMINISTRATOR)
def change_connection(call: Call, id: int, body: connections.ConnectionSettings) -> ConnectionOut:
    return ConnectionOut.model_validate(connections.save(_connection(call, id), body))


@endpoint(ADMINISTRATOR)
def delete_connection(call: Call, id: int) -> None:
    _connection(call, id).delete()


@endpoint(Role.EDITOR)
def test_connection(call: Call, id: int) -> ConnectionCheck:
    """Asks the model for a few words."""
    return ConnectionCheck.model_validate(connections.check(_connection(call, id)))


def _connection(call: Call, id: int) -> Connection:
    return one(connections.listed(call.access.project), pk=id)


def _person(call: Call) -> User:
    assert call.access.user is not None  # the command line's token is only an editor
    return call.access.user
