"""Signing in through OpenID Connect. Authlib speaks the protocol, and checks the ID token."""

import logging
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import authenticate, login
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.crypto import constant_time_compare, get_random_string
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST, require_safe

from environments.common.errors import InputError
from environments.common.text import excerpt
from webapp.accounts import identities
from webapp.accounts.models import User

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10


@require_POST
@login_required
def change(request: HttpRequest) -> HttpResponse:
    """Connect or disconnect the account. Whoever has found it signed in can do neither."""
    _provider()
    password = request.POST.get("password", "")
    user = authenticate(request, username=request.user.get_username(), password=password)
    if not isinstance(user, User):
        messages.error(request, "That is not this account’s password.")
    elif "disconnect" in request.POST:
        user.identities.all().delete()
        messages.success(request, f"You can no longer sign in with {settings.OIDC_NAME}.")
    else:  # our forms may not be redirected to another server
        key = request.session["oidc_connect_key"] = get_random_string(32)  # good for one use
        link = f"{reverse('oidc')}?connect={key}"
        return HttpResponse(headers={"Refresh": f"0; url={link}"})
    return redirect("account")


@require_safe
def start(request: HttpRequest) -> HttpResponse:
    provider, key = _provider(), request.GET.get("connect", "")
    expected = request.session.pop("oidc_connect_key", "")
    is_connecting = bool(expected) and constant_time_compare(key, expected)
    path = reverse("oidc-callback")
    back = settings.PUBLIC_URL + path if settings.PUBLIC_URL else request.build_absolute_uri(path)
    request.session["oidc"] = {"connects": is_connecting, "next": request.GET.get("next", "")}
    try:
        response: HttpResponse = provider.authorize_redirect(request, back)
    except Exception as error:  # whatever the provider sent in place of its settings
        return _failed(request, error)
    return response


@require_safe
def callback(request: HttpRequest) -> HttpResponse:
    provider, begun = _provider(), request.session.pop("oidc", {})
    try:
        claims = _claims(provider, request)
    except Exception as error:  # Authlib, its JOSE library and requests each have their own
        return _failed(request, error)
    if begun.get("connects") and isinstance(request.user, User):
        try:
            identities.connect(request.user, claims)
            messages.success(request, f"You can now sign in with {settings.OIDC_NAME}.")
        except InputError as error:
            messages.error(request, str(error))
        return redirect("account")
    user = identities.user_for(claims)
    if not user.is_active:
        messages.error(request, "This account is switched off.")
        return redirect("sign-in")
    login(request, user, "django.contrib.auth.backends.ModelBackend")
    wanted = begun.get("next", "")
    is_ours = wanted.startswith("/") and url_has_allowed_host_and_scheme(wanted, None)
    return redirect(wanted if is_ours else "home")


def _claims(provider: Any, request: HttpRequest) -> dict[str, Any]:
    token = provider.authorize_access_token(request)
    claims = dict(token["userinfo"])  # from the ID token, which has been checked
    is_named = claims.keys() & {"preferred_username", "email", "name"}
    if not is_named and provider.server_metadata.get("userinfo_endpoint"):
        more = provider.userinfo(token=token)
        claims = {**more, **claims} if more.get("sub") == claims["sub"] else claims
    return claims


def _failed(request: HttpRequest, error: Exception) -> HttpResponse:
    """The cause goes to the log alone, since anybody can make up a link that carries one."""
    logger.warning("Signing in with OpenID Connect failed: %s", excerpt(repr(error), 500))
    cause = "Try again. If it goes on, the server’s log says why."
    if getattr(error, "error", "") == "access_denied":
        cause = "You cancelled, or may not use this application."
    messages.error(request, f"Signing in with {settings.OIDC_NAME} did not work. {cause}")
    return redirect("account" if request.user.is_authenticated else "sign-in")


def _provider() -> Any:
    if not settings.OIDC_ISSUER:
        raise Http404
    return _client(settings.OIDC_ISSUER, settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET)


@lru_cache(maxsize=1)  # it keeps the provider's settings and keys
def _client(issuer: str, client_id: str, secret: str) -> Any:
    from authlib.integrations.django_client import OAuth  # an extra

    return OAuth().register(
        "provider",
        client_id=client_id,
        client_secret=secret or None,
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": "openid profile email",
            "code_challenge_method": "S256",
            "default_timeout": TIMEOUT_SECONDS,
        },
    )
