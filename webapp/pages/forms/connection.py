"""The form for a model connection."""

from cryptography.fernet import InvalidToken
from django.http import HttpRequest

from environments.common.errors import field_error
from webapp.accounts.connections import ConnectionSettings
from webapp.accounts.models import Connection
from webapp.accounts.secrets import cipher
from webapp.pages.forms.base import ConfigForm

_KEPT_SECONDS = 3600


class ConnectionForm(ConfigForm[ConnectionSettings]):
    """A refused form never shows the key that was typed. It carries it along, encrypted."""

    def __init__(self, request: HttpRequest, connection: Connection) -> None:
        names = ConnectionSettings.model_fields.keys() - {"key", "headers"}
        initial = {name: getattr(connection, name) for name in names if connection.pk}
        super().__init__(ConnectionSettings, request, initial)
        self._owner = f"typed by {request.user.pk}:"  # so that no other secret passes for one
        self._carried_key = request.POST.get("typed_key", "")
        self.forgets_key = "forget_key" in request.POST
        self.forgets_headers = "forget_headers" in request.POST

    def settings(self) -> ConnectionSettings:
        if self._carried_key and not self.draft.get("key"):
            self.draft["key"] = self._decrypted(self._carried_key)
        if self.forgets_key:
            self.draft.setdefault("key", "")
        if self.forgets_headers:
            self.draft.setdefault("headers", {})
        return super().settings()

    @property
    def typed_key(self) -> str:
        key = self.draft.get("key")
        return cipher().encrypt(f"{self._owner}{key}".encode()).decode() if key else ""

    def _decrypted(self, token: str) -> str:
        try:
            text = cipher().decrypt(token.encode(), ttl=_KEPT_SECONDS).decode()
        except InvalidToken:
            text = ""
        if not text.startswith(self._owner):
            raise field_error((("key",), "enter the key again"))
        return text.removeprefix(self._owner)
