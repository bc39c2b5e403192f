"""The first administrator, and the way back in for someone who lost a password."""

from django.contrib.auth.tokens import default_token_generator
from django.db import transaction
from django.urls import reverse
from django.utils.crypto import salted_hmac
from django.utils.http import urlsafe_base64_encode

from environments.common.errors import InputError
from webapp.accounts.models import Project, Role, User
from webapp.accounts.projects import default_project


def setup_secret() -> str | None:
    """For the link that creates the administrator. There is none once one exists."""
    if User.objects.filter(is_superuser=True).exists():
        return None
    return salted_hmac("first administrator", "", algorithm="sha256").hexdigest()[:40]


@transaction.atomic
def create_administrator(user: User) -> None:
    project = Project.objects.select_for_update().get(pk=default_project().pk)
    if setup_secret() is None:
        raise InputError("The administrator has just been created. Sign in instead.")
    user.is_superuser = True
    user.save()
    project.memberships.create(user=user, role=Role.OWNER)


def reset_path(user: User) -> str:
    """Works once, for three days."""
    encoded_id = urlsafe_base64_encode(str(user.pk).encode())
    return reverse(
        "password_reset_confirm", args=[encoded_id, default_token_generator.make_token(user)]
    )
