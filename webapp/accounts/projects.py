"""Projects, their members, and invitations to them."""

from datetime import timedelta
from typing import Annotated, Literal

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from pydantic import Field, StringConstraints

from environments.common.config import Config
from environments.common.errors import InputError
from rewards.folder import Name
from webapp.accounts import secrets
from webapp.accounts.access import RANKS
from webapp.accounts.models import Invitation, Membership, Project, Role, User

INVITATION_DAYS = 7

RoleName = Literal["viewer", "reviewer", "editor", "owner"]


class NameInput(Config):
    name: Name


class RoleChoice(Config):
    role: RoleName


class InvitationRequest(Config):
    note: Annotated[str, StringConstraints(max_length=120)] = Field("", title="Who it is for")
    role: RoleName = "editor"


def default_project() -> Project:
    """The first one, which the command line uses."""
    return Project.objects.first() or Project.objects.create(name="Main")


@transaction.atomic
def create(name: str, owner: User) -> Project:
    project = Project.objects.create(name=name)
    project.memberships.create(user=owner, role=Role.OWNER)
    return project


def rename(project: Project, name: str) -> None:
    project.name = name
    project.save(update_fields=["name"])


@transaction.atomic
def change_role(membership: Membership, role: str | None) -> None:
    """With no role, the member is removed, and their tokens end."""
    project = membership.project
    user = membership.user
    owners = list(project.memberships.select_for_update().filter(role=Role.OWNER))
    if role != Role.OWNER and owners == [membership]:
        raise InputError("A project needs an owner. Make someone else an owner first.")
    if role != Role.OWNER:
        project.invitations.filter(author=user).delete()
    if role is None:
        project.tokens.filter(user=user).delete()
        membership.delete()
    else:
        membership.role = role
        membership.save(update_fields=["role"])


def invite(project: Project, author: User, request: InvitationRequest) -> tuple[Invitation, str]:
    """The invitation, and the secret for its link, which is not kept."""
    secret = secrets.new_secret()
    invitation = project.invitations.create(
        role=request.role,
        note=request.note,
        author=author,
        digest=secrets.digest(secret),
        expires=timezone.now() + timedelta(days=INVITATION_DAYS),
    )
    return invitation, secret


def open_invitations() -> QuerySet[Invitation]:
    return Invitation.objects.filter(expires__gt=timezone.now())


def find_invitation(secret: str) -> Invitation | None:
    return open_invitations().filter(digest=secrets.digest(secret)).first()


@transaction.atomic
def accept(invitation: Invitation, user: User) -> None:
    """Saves `user` if they are new. An invitation never lowers a member's role."""
    if not open_invitations().filter(pk=invitation.pk).delete()[0]:
        raise InputError("This invitation has just been used or withdrawn.")
    if user.pk is None:
        user.save()
    membership, _ = invitation.project.memberships.get_or_create(
        user=user, defaults={"role": invitation.role}
    )
    if RANKS.index(invitation.role) > RANKS.index(membership.role):
        change_role(membership, invitation.role)
