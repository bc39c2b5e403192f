"""A project's webhooks, for administrators."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from webapp.accounts.access import ADMINISTRATOR
from webapp.accounts.models import Project
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.base import ConfigForm
from webapp.webhooks import webhooks
from webapp.webhooks.models import Webhook


@page(Project, get=ADMINISTRATOR, post=ADMINISTRATOR)
def webhook_list(request: PageRequest, project: Project) -> HttpResponse:
    form = ConfigForm(webhooks.WebhookSettings, request)
    if form.posted:
        with form.checking():
            webhooks.create(project, form.settings(), request.build_absolute_uri("/"))
            return go(request, request.path, "Added. Test it now.")
        form.draft.pop("url", None)  # a secret, like a password
    context = {"form": form, "webhooks": project.webhooks.all()}
    return render(request, "accounts/webhooks.html", context)


@page(Webhook, post=ADMINISTRATOR)
def test(request: PageRequest, webhook: Webhook) -> HttpResponse:
    webhooks.send_test(webhook)
    if webhook.last_error:
        messages.error(request, webhook.last_error)
    taken = "" if webhook.last_error else f"{webhook.host} took the message."
    return go(request, reverse("webhooks", args=[webhook.project_id]), taken)


@page(Webhook, post=ADMINISTRATOR)
def delete(request: PageRequest, webhook: Webhook) -> HttpResponse:
    webhook.delete()
    return go(request, reverse("webhooks", args=[webhook.project_id]), "The webhook is deleted.")
