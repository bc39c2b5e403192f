"""The home page, the health check, and new projects."""

from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_safe

from webapp.accounts import projects
from webapp.accounts.models import Project, Role, User
from webapp.pages.access import PageRequest, current_access, page
from webapp.pages.forms.base import ConfigForm
from webapp.runs.reports.listing import RunFilter
from webapp.work import workers

LATEST = 7


@require_safe
@login_required
def home(request: HttpRequest) -> HttpResponse:
    access = current_access(request)
    return redirect(access.project) if access else render(request, "accounts/no_project.html")


@page(Project, get=Role.VIEWER)
def project_home(request: PageRequest, project: Project) -> HttpResponse:
    runs = list(RunFilter(with_suites=False).apply(project, ())[:LATEST])
    environments = list(project.environments.filter(archived=False).order_by("-id")[:LATEST])
    examples = (each for each in environments if each.name == "Word problems")
    context = {
        "runs": runs,
        "is_live": any(run.is_active for run in runs),
        "environments": environments,
        "example": next(examples, None) if project.has_examples else None,
    }
    return render(request, "home/home.html", context)


@require_safe
def health(request: HttpRequest) -> HttpResponse:
    try:
        ready = {"database": True, "worker": workers.any_alive()}
    except DatabaseError:
        ready = {"database": False, "worker": False}
    return JsonResponse(ready, status=200 if all(ready.values()) else 503)


@require_http_methods(["GET", "POST"])
@login_required
def new_project(request: HttpRequest) -> HttpResponse:
    if not (isinstance(request.user, User) and request.user.is_superuser):
        raise PermissionDenied("Only an administrator can create a project.")
    form = ConfigForm(projects.NameInput, request)
    if form.posted:
        with form.checking():
            return redirect(projects.create(form.settings().name, request.user))
    return render(request, "accounts/new_project.html", {"form": form})


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": "There is no such route."}, status=404)
    came_from_here = request.headers.get("Referer", "").endswith(request.get_full_path())
    context = {"back_url": "", "was_deleted": True} if came_from_here else {}
    return render(request, "404.html", context, status=404)
