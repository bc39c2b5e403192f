"""Telling a person why a request was refused, in a way that keeps what they typed."""

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import trigger_client_event

from webapp.api import errors
from webapp.review.blinding import RewardHidden


def is_partial(request: HttpRequest) -> bool:
    """Whether htmx asks for a part of the page that is open."""
    return "HX-Request" in request.headers


def refuse(request: HttpRequest, error: Exception) -> HttpResponse:
    """A page that gives the cause and leads back. Under htmx, a notice on the page that is open."""
    cause = errors.reason_of(error)
    status = errors.status_of(error)
    if is_partial(request):
        return as_notice(cause, status)
    if isinstance(error, PermissionDenied):
        raise error  # for Django's own 403 page
    if isinstance(error, RewardHidden):
        text = render_to_string("review/reward_hidden.html", {"hidden": error}, request)
    else:
        text = render_to_string("refused.html", {"cause": cause}, request)
    return HttpResponse(text, status=status, headers=errors.headers_for(status))


def refuse_plainly(request: HttpRequest, cause: str, status: int) -> HttpResponse:
    """The same without the navigation, for where there is no session or no database."""
    if is_partial(request):
        return as_notice(cause, status)
    context = {"cause": cause, "back_url": back_url(request)}
    text = render_to_string("refused_plainly.html", context)
    return HttpResponse(text, status=status, headers=errors.headers_for(status))


def as_notice(cause: str, status: int = 400) -> HttpResponse:
    """Input that is refused is no error of the page's, so it stays out of the browser's console."""
    shown_status = 204 if status in (400, 409) else status
    response = HttpResponse(status=shown_status, headers=errors.headers_for(status))
    return trigger_client_event(response, "refused", {"cause": cause})


def database_outage(request: HttpRequest) -> HttpResponse:
    cause = "The database cannot be used just now. Try again, or see the server’s log."
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": cause}, status=503, headers=errors.headers_for(503))
    return refuse_plainly(request, cause, status=503)


def back_url(request: HttpRequest) -> str:
    """The page of ours that the request came from, if any."""
    referrer = request.headers.get("Referer", "")
    is_ours = url_has_allowed_host_and_scheme(referrer, {request.headers.get("Host", "")})
    is_this_page = request.method == "GET" and referrer.endswith(request.get_full_path())
    return referrer if is_ours and not is_this_page else ""
