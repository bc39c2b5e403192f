"""Posting to a webhook, in the form that Slack's incoming webhooks take."""

import html
from datetime import timedelta

import requests
from cryptography.fernet import InvalidToken
from django.conf import settings
from django.db.models import QuerySet
from django.db.models.functions import Now

from webapp.accounts.secrets import cipher
from webapp.webhooks.messages import WebhookMessage, message_for
from webapp.webhooks.models import Webhook, WebhookDelivery
from webapp.work.leases import HeldLease

TIMEOUT_SECONDS = 10
WAITS = [timedelta(seconds=seconds) for seconds in (10, 60, 600, 3600)]  # after each failed try
MAX_AGE = timedelta(days=1)  # as where no worker ran meanwhile


class DeliveryFailed(Exception):
    def __init__(self, cause: str, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


def due_webhooks() -> QuerySet[Webhook]:
    due = WebhookDelivery.objects.filter(due__lte=Now())
    return Webhook.objects.filter(pk__in=due.values("webhook"))


def send_due(webhook_id: int, held: HeldLease) -> None:
    """A worker's job."""
    own = WebhookDelivery.objects.filter(webhook=webhook_id)
    own.filter(created__lt=Now() - MAX_AGE).delete()
    while delivery := own.filter(due__lte=Now()).first():
        held.check()
        row, is_last = own.filter(pk=delivery.pk), delivery.tries >= len(WAITS)
        with held.writing():  # first, so that one which breaks holds up no other
            if is_last:
                row.delete()
            else:
                row.update(tries=delivery.tries + 1, due=Now() + WAITS[delivery.tries])
        message = message_for(delivery)
        failure = message and send(delivery.webhook, delivery.event, message)
        if not (failure and failure.may_pass):
            row.delete()


def fail(webhook_id: int, held: HeldLease, message: str) -> None:
    with held.writing():
        Webhook.objects.filter(pk=webhook_id).update(last_tried=Now(), last_error=message)


def send(webhook: Webhook, event: str, message: WebhookMessage) -> DeliveryFailed | None:
    """The webhook's row says how it went, too."""
    link = (settings.PUBLIC_URL or webhook.site_url) + message.path
    body = {
        # Escaped as Slack asks, so that a name cannot become a mention or hide a link.
        "text": f"{html.escape(message.text, quote=False)}\n{link}",
        "mrkdwn": False,
        "unfurl_links": False,
        "event": event,
        "project": webhook.project.name,
        "url": link,
    }
    failure = None
    try:
        _post(webhook, body)
    except DeliveryFailed as error:
        failure = error
    Webhook.objects.filter(pk=webhook.pk).update(last_tried=Now(), last_error=str(failure or ""))
    return failure


def _post(webhook: Webhook, body: object) -> None:
    """No cause repeats the address, or what the server said, which may hold it."""
    try:
        url = cipher().decrypt(webhook.encrypted_url).decode()
        with requests.post(
            url, json=body, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as answer:
            status = answer.status_code
    except InvalidToken:
        raise DeliveryFailed("It was stored under another secret key. Add it again.") from None
    except requests.exceptions.SSLError:
        raise DeliveryFailed(f"The certificate of {webhook.host} is not trusted.") from None
    except requests.RequestException:
        raise DeliveryFailed(f"{webhook.host} could not be reached.", may_pass=True) from None
    if status >= 300:
        may_pass = status in (408, 429) or status >= 500
        raise DeliveryFailed(f"{webhook.host} answered with the status {status}.", may_pass)
