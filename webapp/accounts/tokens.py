"""API tokens."""

from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from webapp.accounts import secrets
from webapp.accounts.access import Access
from webapp.accounts.models import Project, Token, User


def create(project: Project, user: User | None, name: str) -> tuple[Token, str]:
    """The token, and its secret, which is not kept."""
    secret = secrets.new_secret("rlab_")
    return project.tokens.create(user=user, name=name, digest=secrets.digest(secret)), secret


def visible_to(access: Access) -> QuerySet[Token]:
    """One's own. An owner sees, and can revoke, all of the project's."""
    everyone = access.project.tokens.select_related("user")
    return everyone if access.can_manage else everyone.filter(user=access.user)


def authenticate(secret: str) -> Access | None:
    found = Token.objects.select_related("user", "project").filter(digest=secrets.digest(secret))
    if not (token := found.first()):
        return None
    now = timezone.now()
    if token.last_used is None or now - token.last_used > timedelta(minutes=1):
        found.update(last_used=now)
    return Access.of(token.user, token.project)
