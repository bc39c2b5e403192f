"""What the labels say: failure counts, and agreement between raters."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from environments.common.config import Config
from webapp.accounts.models import Project, Role
from webapp.pages.access import PageRequest, page
from webapp.pages.lists import filter_from
from webapp.pages.views.review.search import chosen_filter, scope
from webapp.review import statistics
from webapp.review.search.filters import Id


class _AgreementQuery(Config):
    queue: Id | None = None


@page(Project, get=Role.VIEWER)
def failures(request: PageRequest, project: Project) -> HttpResponse:
    chosen = chosen_filter(request)
    found = statistics.count_failures(request.visibility, chosen)
    context = {
        "found": found,
        "most": max((max(each.rollouts, each.model_labelled) for each in found.labels), default=1),
        "slices": [("task", found.tasks), ("policy", found.policies), ("run", found.runs)],
    }
    return render(request, "review/failures.html", scope(project, chosen) | context)


@page(Project, get=Role.VIEWER)
def agreement(request: PageRequest, project: Project) -> HttpResponse:
    chosen = chosen_filter(request)
    id_ = filter_from(request, _AgreementQuery).queue
    queue = get_object_or_404(project.queues, pk=id_) if id_ else None
    context = {
        "found": statistics.measure_agreement(request.visibility, chosen, queue),
        "queue": queue,
        "queues": project.queues.all(),
    }
    return render(request, "review/agreement.html", scope(project, chosen) | context)
