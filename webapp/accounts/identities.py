"""Accounts of people who sign in with an identity provider.

A person is known by the provider's id for them. An email address or a name never leads to an
existing account, since many providers let people choose theirs.
"""

import re
from collections.abc import Mapping
from itertools import count
from typing import Any

from django.db import transaction

from environments.common.errors import InputError
from webapp import database
from webapp.accounts.models import Identity, User

Claims = Mapping[str, Any]


@transaction.atomic
def user_for(claims: Claims) -> User:
    """A stranger gets a new account, with no password and in no project."""
    database.lock("identities")
    if identity := Identity.objects.filter(**_key(claims)).first():
        return identity.user
    user = User.objects.create_user(_free_username(claims))
    user.identities.create(**_key(claims))
    return user


@transaction.atomic
def connect(user: User, claims: Claims) -> None:
    """An account that only a first sign-in has made, and that is in no project, gives it up."""
    database.lock("identities")
    identity, _ = Identity.objects.get_or_create(**_key(claims), defaults={"user": user})
    other = identity.user
    if other == user:
        return
    if other.is_superuser or other.has_usable_password() or other.memberships.exists():
        raise InputError(f"That identity already signs in as {other.username}.")
    identity.user = user
    identity.save()


def _key(claims: Claims) -> dict[str, str]:
    return {"issuer": str(claims["iss"]), "subject": str(claims["sub"])}


def _free_username(claims: Claims) -> str:
    given = (claims.get(name) for name in ("preferred_username", "email", "name"))
    wanted = str(next(filter(None, given), "")).partition("@")[0]
    start = re.sub(r"[^\w.+-]+", "-", User.normalize_username(wanted)).strip("-.")[:100] or "user"
    names = (start if number == 1 else f"{start}-{number}" for number in count(1))
    return next(name for name in names if not User.objects.filter(username__iexact=name).exists())
