"""Endpoints for a project's webhooks."""

from datetime import datetime

from pydantic import Field

from webapp.accounts.access import ADMINISTRATOR
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.webhooks import webhooks


class WebhookOut(ApiOutput):
    id: int
    name: str
    host: str = Field(description="The rest of its address is never shown.")
    on_runs: bool
    on_findings: bool
    on_warnings: bool
    last_tried: datetime | None
    last_error: str = Field(description="Empty if that message was taken.")


@endpoint(ADMINISTRATOR)
def list_webhooks(call: ApiRequest, query: Paging) -> Page[WebhookOut]:
    return Page[WebhookOut].of(call, query, call.access.project.webhooks.all())


@endpoint(ADMINISTRATOR, 201)
def create_webhook(call: ApiRequest, body: webhooks.WebhookSettings) -> WebhookOut:
    site_url = call.request.build_absolute_uri("/")
    return WebhookOut.model_validate(webhooks.create(call.access.project, body, site_url))


@endpoint(ADMINISTRATOR)
def delete_webhook(call: ApiRequest, id: int) -> None:
    call.load(call.access.project.webhooks.all(), pk=id).delete()


@endpoint(ADMINISTRATOR)
def test_webhook(call: ApiRequest, id: int) -> WebhookOut:
    """Sends it a message now."""
    webhook = call.load(call.access.project.webhooks.all(), pk=id)
    webhooks.send_test(webhook)
    return WebhookOut.model_validate(webhook)
