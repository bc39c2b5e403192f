from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest, QueryDict

from environments.text import storable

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
        cleaned.setlist(key, [storable(value).replace("\r\n", "\n") for value in values])
    return cleaned
