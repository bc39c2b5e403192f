"""The buttons in the import page's section on traces."""

from django.http import HttpResponse
from django.urls import reverse

from webapp.accounts.models import Project, Role
from webapp.pages.access import PageRequest, go, page
from webapp.traces import status


@page(Project, post=Role.EDITOR)
def retry(request: PageRequest, project: Project) -> HttpResponse:
    status.retry(project)
    return go(request, _section(project), "A worker will read them again.")


@page(Project, post=Role.EDITOR)
def discard(request: PageRequest, project: Project) -> HttpResponse:
    status.without_rollout(project).delete()
    return go(request, _section(project), "The traces without a rollout are deleted.")


def _section(project: Project) -> str:
    return f"{reverse('import-run', args=[project.pk])}#traces"
