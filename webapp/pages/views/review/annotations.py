"""Changing a rollout's annotations, the inbox, and importing annotations."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from environments.common.config import Config
from environments.common.errors import InputError
from environments.formats.tables import SUFFIXES
from webapp.accounts.models import Project, Role
from webapp.imports.annotations.annotation_import import import_upload
from webapp.pages.access import PageRequest, go, page
from webapp.pages.display import annotation_panel
from webapp.pages.forms.base import Form
from webapp.pages.lists import filter_in, page_of
from webapp.pages.views.runs.replay import VISIBLE_ROLLOUTS
from webapp.review.labels import annotations, inbox
from webapp.review.models import Annotation
from webapp.review.search.filters import Id
from webapp.runs.models import Rollout


class _AnnotationAction(Config):
    do: str = "create"
    annotation: Id | None = None
    reply: Id | None = None
    in_queue: bool = False


class _ImportTarget(Config):
    run: Id | None = None
    model: annotations.ModelName = ""


@page(VISIBLE_ROLLOUTS, post=Role.REVIEWER, while_blind=True)
def annotate(request: PageRequest, rollout: Rollout) -> HttpResponse:
    """A refusal leaves the panel as it is, with what was typed."""
    order = filter_in(request.POST, _AnnotationAction)
    _change(request, rollout, order)
    return render(
        request,
        "review/notes.html",
        annotation_panel.panel_context(request, rollout, order.in_queue),
    )


def _change(request: PageRequest, rollout: Rollout, order: _AnnotationAction) -> None:
    access = request.access
    typed = request.POST
    if order.do == "create":
        given = filter_in(typed, annotations.NewAnnotation).model_copy(update={"model": ""})
        annotations.create(access, rollout, given)
    elif not (
        found := annotations.annotations_on(request.visibility, rollout)
        .filter(pk=order.annotation or 0)
        .first()
    ):
        raise InputError("That annotation has been deleted.")
    elif order.do == "edit":
        annotations.edit(access, found, filter_in(typed, annotations.AnnotationContent))
    elif order.do == "reply":
        annotations.reply(request.visibility, found, filter_in(typed, annotations.Reply))
    elif order.do == "delete_reply":
        for reply in found.comments.filter(pk=order.reply or 0):
            annotations.delete_reply(access, reply)
    elif order.do == "delete":
        annotations.delete(access, found)
    elif order.do in ("resolve", "reopen"):
        annotations.resolve(access, found, order.do == "resolve")


@page(Annotation, get=Role.VIEWER)
def show(request: PageRequest, annotation: Annotation) -> HttpResponse:
    get_object_or_404(request.visibility.annotations, pk=annotation.pk)
    inbox.notices(request.visibility).filter(annotation=annotation).update(is_read=True)
    if not (rollout := annotations.rollout_of(annotation.trajectory)):
        raise InputError("Its run has been deleted.")
    if annotation.item and (annotation.rival or rollout.run_id in request.visibility.hidden_runs):
        return redirect(annotation.item)
    step = "" if annotation.step is None else f"?step={annotation.step}"
    return redirect(f"{rollout.get_absolute_url()}{step}#note-{annotation.pk}")


@page(Project, get=Role.VIEWER, post=Role.VIEWER)
def notices(request: PageRequest, project: Project) -> HttpResponse:
    found = inbox.notices(request.visibility)
    if request.method == "POST":
        found.update(is_read=True)
        return redirect("inbox", project.pk)
    shown = page_of(request, found.select_related("annotation"))
    rows = [(each, annotations.rollout_of(each.annotation.trajectory)) for each in shown]
    return render(request, "review/inbox.html", {"page": shown, "rows": rows})


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def import_annotations(request: PageRequest, project: Project) -> HttpResponse:
    form = Form()
    into = filter_in(request.POST or request.GET, _ImportTarget)
    run = get_object_or_404(project.runs, pk=into.run) if into.run else None
    if request.method == "POST":
        with form.checking():
            file = request.FILES.get("file")
            intake = import_upload(request.access, run, file, into.model)
            there = reverse("failures", args=[project.pk], query={"run": run.pk} if run else {})
            return go(request, there, intake.message)
    context = {
        "form": form,
        "into": into,
        "runs": list(dict.fromkeys(filter(None, [run, *project.runs.all()[:200]]))),
        "suffixes": ",".join([*SUFFIXES, ".gz"]),
    }
    return render(request, "imports/annotations.html", context)
