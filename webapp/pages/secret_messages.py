"""A new token or link is shown once, on the page after a redirect, so a reload makes no other."""

import json

from django.contrib import messages
from django.contrib.messages.storage.base import Message
from django.http import HttpRequest

from webapp.accounts.secrets import cipher

TAG = "secret"


def show_once(request: HttpRequest, secret: str, about: str) -> None:
    """Messages travel in a cookie or the session, so the secret is encrypted on its way."""
    sealed = cipher().encrypt(json.dumps({"secret": secret, "about": about}).encode())
    messages.success(request, sealed.decode(), extra_tags=TAG)


def secret_in(message: Message) -> dict[str, str] | None:
    if message.extra_tags != TAG:
        return None
    opened: dict[str, str] = json.loads(cipher().decrypt(message.message))
    return opened
