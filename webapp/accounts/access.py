"""Who may do what in a project."""

from dataclasses import dataclass

from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet

from webapp.accounts.models import Project, Role, User

ADMINISTRATOR = "administrator"
RANKS = (*Role.values, ADMINISTRATOR)
"""Each may do all that the ones before it may."""


@dataclass(frozen=True)
class Access:
    user: User | None  # None for the command line
    project: Project
    rank: str

    @classmethod
    def of(cls, user: User | None, project: Project) -> "Access | None":
        """None for an outsider."""
        if user is None:
            return cls(None, project, Role.EDITOR)
        if not user.is_active:
            return None
        if user.is_superuser:
            return cls(user, project, ADMINISTRATOR)
        membership = project.memberships.filter(user=user).first()
        return cls(user, project, membership.role) if membership else None

    def is_at_least(self, rank: str) -> bool:
        return RANKS.index(self.rank) >= RANKS.index(rank)

    def require(self, rank: str) -> None:
        if not self.is_at_least(rank):
            raise PermissionDenied(f"This needs the {rank} role, and yours is {self.rank}.")

    @property
    def author_name(self) -> str:
        return self.user.username if self.user else "command line"

    @property
    def can_review(self) -> bool:
        return self.is_at_least(Role.REVIEWER)

    @property
    def can_edit(self) -> bool:
        return self.is_at_least(Role.EDITOR)

    @property
    def can_manage(self) -> bool:
        return self.is_at_least(Role.OWNER)

    @property
    def is_administrator(self) -> bool:
        return self.rank == ADMINISTRATOR


def projects_of(user: User) -> QuerySet[Project]:
    everything = Project.objects.all()
    return everything if user.is_superuser else everything.filter(memberships__user=user)
