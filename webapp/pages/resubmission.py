"""A form that is sent twice, as by a double click, acts once.

Two requests are the same submission if they come from the same showing of a page and hold the same
values. The first one runs. A repeat waits for it, and is then sent to the same place. A form that
was refused is forgotten, so it can be sent again.
"""

import hashlib
import json
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import DatabaseError, IntegrityError, transaction
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.crypto import salted_hmac

from webapp import database
from webapp.pages import refusals
from webapp.pages.models import FormSubmission

ID_FIELD = "submission_id"  # static/submit.js sets it anew each time that a page is shown
CSRF_FIELD = "csrfmiddlewaretoken"  # differs in each rendering, so it serves without scripts
KEPT_FOR = timedelta(hours=1)
MAX_WAIT_SECONDS = 120
POLL_SECONDS = 0.05
_REDIRECT_HEADERS = ("Location", "HX-Redirect")


class ResubmissionMiddleware:
    """It stands before the session's middleware, so it sees every cookie that an answer sets."""

    def __init__(self, respond: Callable[[HttpRequest], HttpResponse]) -> None:
        self.respond = respond

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if not _is_submission(request):
            return self.respond(request)
        digest = _digest(request)
        try:
            if repeated := _claim_or_repeat(request, digest):
                return repeated
        except DatabaseError as error:
            if not database.is_outage(error):
                raise
            return refusals.database_outage(request)
        response = self.respond(request)
        try:
            _record(request, digest, response)
        except DatabaseError as error:
            if not database.is_outage(error):  # in an outage, the answer is still worth sending
                raise
        return response


def _is_submission(request: HttpRequest) -> bool:
    """Of htmx's requests, only those that a person's click made have an id. Previews have none."""
    if request.method != "POST" or request.path.startswith("/api/"):
        return False
    if ID_FIELD in request.POST:
        return True
    return CSRF_FIELD in request.POST and not refusals.is_partial(request)


def _digest(request: HttpRequest) -> str:
    """With the browser's cookie in it, nobody else's request can get this one's answer."""
    fields = dict(request.POST.lists())
    files = []
    for name, uploads in request.FILES.lists():
        for upload in uploads:
            content = hashlib.sha256()
            for chunk in upload.chunks():
                content.update(chunk)
            upload.seek(0)
            files.append([name, upload.name, content.hexdigest()])
    browser = request.COOKIES.get(settings.CSRF_COOKIE_NAME)
    sent = json.dumps([browser, request.get_full_path(), fields, files])
    return salted_hmac("form submissions", sent, algorithm="sha256").hexdigest()


def _claim_or_repeat(request: HttpRequest, digest: str) -> HttpResponse | None:
    """None if this request is to run. Otherwise, the answer to a repeat."""
    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while True:
        first = FormSubmission.objects.filter(digest=digest).first()
        if first is None and _claim(digest):
            return None
        if first and first.outcome:
            return _repeat(request, first.outcome)
        if time.monotonic() > deadline:
            cause = "This form was sent already, and has not finished. Look for its result first."
            return refusals.refuse_plainly(request, cause, status=409)
        time.sleep(POLL_SECONDS)


def _claim(digest: str) -> bool:
    try:
        with transaction.atomic():
            FormSubmission.objects.filter(created__lt=timezone.now() - KEPT_FOR).delete()
            FormSubmission.objects.create(digest=digest)
    except IntegrityError:
        return False
    return True


def _record(request: HttpRequest, digest: str, response: HttpResponse) -> None:
    """A whole page that was accepted redirects. One that is shown again was refused."""
    submission = FormSubmission.objects.filter(digest=digest)
    redirect = {name: response[name] for name in _REDIRECT_HEADERS if name in response}
    if redirect:
        cookies = [cookie.OutputString() for cookie in response.cookies.values()]
        outcome = {"status": response.status_code, "headers": redirect, "cookies": cookies}
        submission.update(outcome=outcome)
    elif refusals.is_partial(request) and response.status_code == 200:
        submission.update(outcome={"status": 200})
    else:
        submission.delete()


def _repeat(request: HttpRequest, outcome: dict[str, Any]) -> HttpResponse:
    """The browser dropped the first answer, so its cookies and messages are sent again."""
    if "headers" not in outcome:
        cause = "That was done already. Reload the page to see it."
        return refusals.refuse_plainly(request, cause, status=409)
    response = HttpResponse(status=outcome["status"], headers=outcome["headers"])
    for cookie in outcome["cookies"]:
        response.cookies.load(cookie)
    return response
