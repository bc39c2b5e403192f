"""Authentication and parsing, as Django REST framework plugs them in."""

from collections.abc import Mapping
from typing import IO, Any

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework import exceptions
from rest_framework.authentication import BaseAuthentication
from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from environments.common import jsondata, limits
from environments.common.errors import InputError, errors_at
from webapp.accounts import tokens
from webapp.accounts.access import Access
from webapp.api import list_limits


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, Access] | None:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        if access := tokens.authenticate(secret.strip()):
            return access.user or AnonymousUser(), access
        raise exceptions.AuthenticationFailed("This token is unknown, or has been revoked.")

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = BearerAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class BoundedJSONParser(BaseParser):
    media_type = "application/json"

    def parse(
        self,
        stream: IO[Any],
        media_type: str | None = None,
        parser_context: Mapping[str, Any] | None = None,
    ) -> Any:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        with errors_at("The request body"):
            body = stream.read(limit + 1)
            if len(body) > limit:
                raise InputError(f"larger than {limits.format_size(limit)}, which is the limit")
            try:
                text = body.decode("utf-8-sig")
            except UnicodeDecodeError as error:
                raise InputError("not UTF-8 text") from error
            if model := (parser_context or {}).get("model"):
                list_limits.check(text, model)
            return jsondata.parse(text)
