import logging
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest, QueryDict
from django.utils.cache import patch_vary_headers
from django.utils.deprecation import MiddlewareMixin

from environments.common.text import make_storable
from webapp import database
from webapp.pages import refusals

logger = logging.getLogger(__name__)

View = Callable[[HttpRequest], HttpResponse]


def storable_input(respond: View) -> View:
    """No NUL from an address or a form reaches a query: PostgreSQL would refuse it."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if "\x00" in request.path:
            return HttpResponseBadRequest("The address holds a NUL character.")
        request.GET = _cleaned(request.GET)  # type: ignore[assignment]
        if not request.path.startswith("/api/"):  # the API has its own parsers
            request.POST = _cleaned(request.POST)  # type: ignore[assignment]
        return respond(request)

    return middleware


def _cleaned(data: QueryDict) -> QueryDict:
    """Browsers also send every line break as CRLF."""
    cleaned = QueryDict(mutable=True)
    for key, values in data.lists():
        cleaned.setlist(key, [make_storable(value).replace("\r\n", "\n") for value in values])
    return cleaned


def vary_by_htmx(respond: View) -> View:
    """Or Back could show, as a whole page, what the browser kept of htmx's request for a part."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = respond(request)
        patch_vary_headers(response, ["HX-Request"])
        return response

    return middleware


class DatabaseOutage(MiddlewareMixin):
    """It is no fault of ours, and a client may try again."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not database.is_outage(error):
            return None
        logger.warning("The database could not be used: %s", error)
        return refusals.database_outage(request)
