"""What the pages that save a version share."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import render

from environments.common.errors import InputError
from environments.common.text import excerpt
from webapp.audits import reward_tests
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import SaveInfo
from webapp.pages.access import PageRequest, go
from webapp.pages.forms.base import Form


def save_info(request: PageRequest) -> SaveInfo:
    base = request.POST.get("base", "")
    if not base.isdecimal() or len(base) > 9:
        raise InputError("The form does not say which version it was made from. Reload the page.")
    return SaveInfo(request.user, request.POST.get("note", "").strip(), int(base))


def saved(request: PageRequest, version: Version, before: int, url: str) -> HttpResponse:
    changed = f"Saved as version {version.number}: {version.summary}. {excerpt(version.note)}"
    response = go(request, url, changed if version.number != before else "Nothing has changed.")
    if warning := reward_tests.warning_for_version(version, request.visibility):
        messages.warning(request, warning)
    return response


def editor(
    request: PageRequest,
    template: str,
    environment: Environment,
    form: Form,
    **context: Any,
) -> HttpResponse:
    """After a conflict the form keeps what was typed, and saving again goes on top of the news."""
    started_from = request.POST.get("base", context.get("base") or environment.head_number)
    context |= {
        "environment": environment,
        "form": form,
        "started_from": started_from,
        "base": environment.head_number if form.conflict else started_from,
    }
    return render(request, template, context, status=409 if form.conflict else 200)
