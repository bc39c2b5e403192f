"""A project's labels."""

from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from environments.config import Config
from webapp.accounts.models import Project, Role
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.base import ConfigForm
from webapp.pages.lists import filter_from
from webapp.review import taxonomy
from webapp.review.finding import Id
from webapp.review.models import Label


class _Edited(Config):
    label: Id | None = None


@page(Project, get=Role.VIEWER, post=Role.EDITOR)
def labels(request: PageRequest, project: Project) -> HttpResponse:
    listed, id_ = taxonomy.labels_of(project), filter_from(request, _Edited).label
    label = get_object_or_404(project.labels, pk=id_) if id_ else Label(project=project)
    initial = {name: getattr(label, name) for name in taxonomy.LabelSettings.model_fields}
    form = ConfigForm(taxonomy.LabelSettings, request, initial, skip=[] if id_ else ["archived"])
    if form.posted:
        with form.checking():
            here = reverse("taxonomy", args=[project.pk])
            if id_ and "delete" in request.POST:
                taxonomy.delete(label)
                return go(request, here, f"{label.name} is deleted.")
            return go(request, here, f"{taxonomy.save(label, form.settings()).name} is saved.")
    uses = dict(request.sight.annotations.order_by().values_list("labels").annotate(Count("id")))
    rows = [(each, uses.get(each.pk, 0)) for each in listed]
    return render(request, "review/taxonomy.html", {"rows": rows, "form": form, "edited": id_})
