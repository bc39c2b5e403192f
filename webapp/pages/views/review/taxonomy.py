"""A project's labels."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from environments.common.config import Config
from webapp.accounts.models import Project, Role
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.base import ConfigForm
from webapp.pages.lists import filter_from, filter_in
from webapp.review import statistics
from webapp.review.labels import merging, taxonomy
from webapp.review.models import Label
from webapp.review.search.filters import Id


class _LabelQuery(Config):
    label: Id | None = None


@page(Project, get=Role.VIEWER, post=Role.EDITOR)
def labels(request: PageRequest, project: Project) -> HttpResponse:
    listed = taxonomy.labels_of(project)
    id_ = filter_from(request, _LabelQuery).label
    label = get_object_or_404(project.labels, pk=id_) if id_ else Label(project=project)
    initial = {name: getattr(label, name) for name in taxonomy.LabelSettings.model_fields}
    form = ConfigForm(taxonomy.LabelSettings, request, initial, skip=[] if id_ else ["archived"])
    if form.posted:
        with form.checking():
            here = reverse("taxonomy", args=[project.pk])
            return go(request, here, f"{taxonomy.save(label, form.settings()).name} is saved.")
    counts = statistics.rollouts_by_label(request.visibility)
    context = {
        "rows": [(each, counts[each.pk]) for each in listed],
        "others": [each for each in listed if each.pk != id_],
        "form": form,
        "edited": id_,
    }
    return render(request, "review/taxonomy.html", context)


@page(Label, post=Role.EDITOR)
def merge(request: PageRequest, label: Label) -> HttpResponse:
    into = get_object_or_404(
        label.project.labels, pk=filter_in(request.POST, merging.LabelMerge).into
    )
    merging.merge(label, into)
    there = reverse("taxonomy", args=[into.project_id])
    return go(request, there, f"{label.name} is merged into {into.name}.")
