"""Finding rollouts across runs, and acting on what is found."""

from typing import Annotated, Any, Literal, cast
from urllib.parse import parse_qsl

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Max, Q
from django.http import FileResponse, HttpResponse, QueryDict
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from pydantic import BeforeValidator, ValidationError

from environments.common.columns import normalize_name
from environments.common.config import Config
from environments.common.errors import InputError, explain_error
from environments.common.text import pluralize
from environments.trajectory import Stop
from rewards.audit.flags import MEANINGS
from webapp.accounts.models import Project, Role
from webapp.pages.access import PageRequest, go, page
from webapp.pages.display import annotation_panel
from webapp.pages.lists import filter_from, filter_in, query_of
from webapp.review.blinding import Visibility
from webapp.review.labels import bulk, taxonomy
from webapp.review.labels.annotations import AnnotationContent
from webapp.review.models import Queue, SavedView, rater
from webapp.review.queues import queues, sampling
from webapp.review.search import exporting, filters, paging, saved_views
from webapp.review.search.filters import Id, RolloutSearch
from webapp.review.search.training_data import REASONS
from webapp.runs.models import Run, StepRow

PAGE_SIZE = 25
RUNS_OFFERED = 200


def _page_number(given: str) -> int:
    return max(1, int(given)) if given.isdecimal() and len(given) < 10 else 1


class _Paging(Config):
    page: Annotated[int, BeforeValidator(_page_number)] = 1
    count: bool = False


class _ExportQuery(exporting.Export):
    kind: exporting.Kind = "csv"
    confirmed: bool = False  # the user has seen what is left out


class _BulkAction(Config):
    do: Literal["annotate", "take-back", "save-view", "new-queue", "ask", ""] = ""
    queue: Id | None = None
    kind: exporting.Kind | None = None
    filter: str = ""
    ids: list[Id] = []


def chosen_filter(request: PageRequest) -> RolloutSearch:
    """Choosing an environment gives up a run of another one, which the form still sends."""
    chosen = filter_from(request, RolloutSearch)
    if chosen.run and chosen.environment:
        run = request.access.project.runs.filter(pk=chosen.run)
        if run.exclude(environment=chosen.environment).exists():
            return chosen.model_copy(update={"run": None})
    return chosen


def scope(project: Project, chosen: RolloutSearch) -> dict[str, Any]:
    """For the controls that choose an environment and a run."""
    runs = (
        project.runs.filter(environment=chosen.environment)
        if chosen.environment
        else project.runs.all()
    )
    offered = [
        *runs.select_related("version__reward")[:RUNS_OFFERED],
        *runs.filter(pk=chosen.run or 0),
    ]
    lately = project.runs.values("environment").annotate(last=Max("id")).order_by("-last")
    is_offered = Q(pk__in=[row["environment"] for row in lately[:RUNS_OFFERED]], archived=False)
    is_offered |= Q(pk=chosen.environment or 0)
    environments = project.environments.filter(is_offered).order_by("name")
    return {
        "filter": chosen,
        "counted_in": chosen.to_narrow(),
        "lacks_run": chosen.run and chosen.run not in [run.pk for run in offered],
        "lacks_environment": chosen.environment not in [None, *(e.pk for e in environments)],
        "plain": chosen.plain(),
        "here": query_of(chosen),
        "runs": list(dict.fromkeys(offered)),
        "environments": environments,
    }


@page(Project, get=Role.VIEWER)
def find(request: PageRequest, project: Project) -> HttpResponse:
    chosen = RolloutSearch()
    context = dict[str, Any]()
    try:
        chosen = chosen_filter(request)
        asked = filter_from(request, _Paging)
        end = asked.page * PAGE_SIZE
        context["found"] = found = paging.find_first(
            chosen, request.visibility, end, asked.count, end - PAGE_SIZE
        )
        pages: Paginator[Any] = Paginator(cast(Any, found), PAGE_SIZE)
        context["page"] = shown = pages.get_page(asked.page)
        context["rows"] = filters.search_results(request.visibility, shown, chosen.q)
    except (InputError, ValidationError) as error:
        context["refusal"] = explain_error(error).replace("low:", "“from”").replace("high:", "“to”")
    context |= scope(project, chosen)
    runs = [run for run in context["runs"] if chosen.run in (None, run.pk)]
    views = [(view, query_of(RolloutSearch(**view.filter))) for view in project.views.all()]
    parts = {part["name"] for run in runs for part in run.reward.data["parts"]}
    context |= {
        "labels": taxonomy.labels_of(project),
        "chosen_label": taxonomy.by_name(project).get(normalize_name(chosen.label)),
        "parts": sorted((parts | {chosen.part}) - {""}),
        "tools": _tools(runs),
        "raters": _raters(request.visibility),
        "stops": [stop.value for stop in Stop],
        "flags": list(MEANINGS),
        "severities": annotation_panel.SEVERITIES,
        "views": views,
        "view": next((view for view, query in views if query == context["here"]), None),
        "narrowed": chosen.model_dump(include={"policy", "among", "ids"}, exclude_defaults=True),
        "exports": exporting.KINDS,
        "queues": project.queues.filter(closed=False).exclude(mode=Queue.Mode.CONFIRM),
        "may_annotate": request.access.is_at_least(Role.REVIEWER),
        "hides_some": bool(request.visibility.hidden),
    }
    return render(request, "review/find.html", context)


def _tools(runs: list[Run]) -> list[str]:
    """To offer as one types. Those of some steps of the latest runs are enough for that."""
    steps = (StepRow.objects.filter(rollout__run=run).order_by() for run in runs[:8])
    titles = {title for each in steps for title in each.values_list("title", flat=True)[:1500]}
    names = {name for title in titles - {"Reply"} for name in title.split(", ")}
    return sorted(name for name in names if not name.endswith("…"))[:200]


def _raters(visibility: Visibility) -> list[str]:
    named = visibility.annotations.order_by().values_list("author_name", "is_imported", "model")
    return sorted({rater(*row) for row in named.distinct()[:200]})


@page(Project, get=Role.VIEWER)
def export(request: PageRequest, project: Project) -> HttpResponseBase:
    asked = filter_from(request, _ExportQuery)
    back = f"{reverse('find', args=[project.pk])}?{query_of(filter_from(request, RolloutSearch))}"
    try:
        selection = exporting.select(request.visibility, asked)
        if selection.left_out and not asked.confirmed:
            return _confirm_export(request, asked, selection, back)
        file, name = exporting.export(request.visibility, asked, selection)
    except InputError as error:
        messages.error(request, str(error))
        return redirect(back)
    return FileResponse(file, as_attachment=True, filename=name)


def _confirm_export(
    request: PageRequest, asked: _ExportQuery, selection: exporting.ExportSelection, back: str
) -> HttpResponse:
    counts = selection.left_out.items()
    context = {
        "title": exporting.KINDS[asked.kind][1],
        "given": parse_qsl(query_of(asked)),
        "selection": selection,
        "left_out": [(reason, REASONS[reason], count) for reason, count in counts],
        "back": back,
    }
    return render(request, "review/export.html", context)


@page(Project, post=Role.VIEWER)
def act(request: PageRequest, project: Project) -> HttpResponse:
    """On the ticked rollouts, or else on all that the filter finds."""
    order = filter_in(request.POST, _BulkAction)
    access = request.access
    listed = filter_in(QueryDict(order.filter), RolloutSearch)
    chosen = RolloutSearch(ids=order.ids) if order.ids else listed
    back = f"{reverse('find', args=[project.pk])}?{query_of(listed)}"
    if order.kind:
        there = reverse("export-rollouts", args=[project.pk])
        return redirect(f"{there}?{query_of(chosen)}&kind={order.kind}")
    if order.do in ("new-queue", "ask"):
        return redirect(f"{reverse(order.do, args=[project.pk])}?{query_of(chosen)}")
    if order.queue:
        access.require(Role.EDITOR)
    elif order.do:
        access.require(Role.REVIEWER)
    try:
        return go(request, back, _do(request, order, chosen, listed))
    except (InputError, ValidationError) as error:
        messages.error(request, explain_error(error))
    return redirect(back)


def _do(
    request: PageRequest, order: _BulkAction, chosen: RolloutSearch, listed: RolloutSearch
) -> str:
    if order.queue:
        queue = get_object_or_404(request.access.project.queues, pk=order.queue)
        added = queues.fill(request.visibility, queue, chosen, sampling.SampleSettings())
        return f"Added {pluralize(added, 'item')} to {queue.name}."
    if order.do == "save-view":
        given = saved_views.NewView(name=request.POST.get("name", ""), filter=listed)
        return f"Saved the view {saved_views.save(request.access, given).name}."
    if not order.do:
        return ""
    content = filter_in(request.POST, AnnotationContent)
    if order.do == "take-back":
        return f"Deleted {pluralize(bulk.undo(request.visibility, chosen, content), 'annotation')}."
    count = bulk.annotate(request.visibility, chosen, content)
    return (
        f"Annotated {pluralize(count, 'rollout')}."
        if count
        else "You had given them all just that."
    )


@page(SavedView, post=Role.REVIEWER)
def delete_view(request: PageRequest, view: SavedView) -> HttpResponse:
    saved_views.delete(request.access, view)
    return go(request, reverse("find", args=[view.project_id]), "The view is deleted.")
