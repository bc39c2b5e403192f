"""The one gate in front of every page that shows something of a project's."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Concatenate, TypeVar

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRedirect

from webapp.accounts.access import Access, projects_of
from webapp.accounts.models import User
from webapp.api import errors
from webapp.pages import refusals, sections
from webapp.pages.refusals import is_partial
from webapp.review.blinding import Visibility
from webapp.review.labels import inbox

Subject = TypeVar("Subject", bound=Model)


class PageRequest(HttpRequest):
    user: User
    access: Access
    visibility: Visibility


PageView = Callable[Concatenate[PageRequest, Subject, ...], HttpResponseBase]


def page(
    model: type[Subject] | QuerySet[Subject],
    *,
    get: str | None = None,
    post: str | None = None,
    while_blind: bool = False,
) -> Callable[[PageView[Subject]], Callable[..., HttpResponseBase]]:
    """Load the `model` that the address names, and demand a role in its project for each method.

    To an outsider the object does not exist. To someone who reviews a run blind to the reward, the
    run and its rollouts are refused. A view that shows no reward says so with `while_blind`.
    """
    ranks = {"GET": get, "HEAD": get, "POST": post}

    def decorate(view: PageView[Subject]) -> Callable[..., HttpResponseBase]:
        @require_http_methods([method for method, rank in ranks.items() if rank])
        @login_required
        @wraps(view)
        def guarded(request: Any, pk: int, **others: Any) -> Any:
            subject: Any = get_object_or_404(model, pk=pk)
            if not (access := Access.of(request.user, subject.project)):
                raise Http404
            request.access, request.visibility = access, Visibility(access)
            try:
                access.require(str(ranks[request.method]))
                if not while_blind:
                    request.visibility.check_object(subject)
                if request.session.get("project") != access.project.pk:
                    request.session["project"] = access.project.pk
                return view(request, subject, **others)
            except errors.REFUSALS as error:
                return refusals.refuse(request, error)

        return guarded

    return decorate


def go(request: HttpRequest, url: str, message: str = "") -> HttpResponse:
    """Redirect the whole page, even where htmx asked for a part of it."""
    if message:
        messages.success(request, message)
    return HttpResponseClientRedirect(url) if is_partial(request) else redirect(url)


def current_access(request: HttpRequest) -> Access | None:
    """For the page's own project, or else the one that the user was in last."""
    if access := getattr(request, "access", None):
        return access  # type: ignore[no-any-return]
    user = getattr(request, "user", None)
    if not isinstance(user, User):
        return None
    projects = projects_of(user)
    project = projects.filter(pk=request.session.get("project", 0)).first() or projects.first()
    return Access.of(user, project) if project else None


def navigation(request: HttpRequest) -> dict[str, Any]:
    access = current_access(request)
    context: dict[str, Any] = {
        "access": access,
        "sections": sections.MAIN.items(),
        "provider_name": settings.OIDC_ISSUER and settings.OIDC_NAME,
        "back_url": refusals.back_url(request),
    }
    if not access:
        return context
    return context | {
        "projects": projects_of(access.user) if access.user else [],
        # A template calls these only if it shows them, and a part of a page does not.
        "unread": cache(lambda: inbox.count_unread(access)),
        "to_review": cache(lambda: Visibility(access).to_review.count()),
    }
