"""Adding a webhook, and trying it."""

from typing import Self

from cryptography.fernet import InvalidToken
from pydantic import AnyHttpUrl, Field, field_validator, model_validator

from environments.common.config import Config
from environments.common.errors import field_error
from environments.common.text import quoted
from rewards.folder import Name
from webapp.accounts.models import Project
from webapp.accounts.secrets import cipher
from webapp.webhooks import sending
from webapp.webhooks.messages import WebhookMessage
from webapp.webhooks.models import Webhook


class WebhookSettings(Config):
    name: Name = Field(description="Such as the channel's.")
    url: str = Field(
        max_length=2000, title="Address", description="Stored encrypted, and never shown again."
    )
    on_runs: bool = Field(True, title="When a run ends")
    on_findings: bool = Field(True, title="When an audit has findings")
    on_warnings: bool = Field(True, title="When a training has a warning")

    @field_validator("url")
    @classmethod
    def _is_web_address(cls, url: str) -> str:
        try:
            return str(AnyHttpUrl(url.strip()))
        except ValueError:
            raise ValueError("should be like https://hooks.slack.com/services/…") from None

    @model_validator(mode="after")
    def _wants_something(self) -> Self:
        if not (self.on_runs or self.on_findings or self.on_warnings):
            raise field_error((("on_runs",), "choose at least one event"))
        return self


def create(project: Project, settings: WebhookSettings, site_url: str) -> Webhook:
    return project.webhooks.create(
        **settings.model_dump(exclude={"url"}),
        encrypted_url=cipher().encrypt(settings.url.encode()).decode(),
        host=(AnyHttpUrl(settings.url).host or "")[:255],
        site_url=site_url.rstrip("/"),
    )


def with_unreadable_addresses() -> list[str]:
    names = []
    for webhook in Webhook.objects.all():
        try:
            cipher().decrypt(webhook.encrypted_url)
        except InvalidToken:
            names.append(webhook.name)
    return names


def send_test(webhook: Webhook) -> None:
    """`last_error` then says how it went."""
    text = f"This is a test of the webhook {quoted(webhook.name)}."
    sending.send(webhook, "test", WebhookMessage(text, webhook.project.get_absolute_url()))
    webhook.refresh_from_db()
