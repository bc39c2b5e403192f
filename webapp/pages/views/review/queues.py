"""The list of queues, making one, asking a model, and a queue's own page."""

from collections import Counter, defaultdict
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from environments.common.config import Config
from webapp.accounts import connections
from webapp.accounts.models import Project, Role
from webapp.pages.access import PageRequest, go, page
from webapp.pages.display.progress import describe_progress
from webapp.pages.forms.base import ConfigForm, choose
from webapp.pages.lists import filter_from, page_of
from webapp.pages.views.review.search import chosen_filter, scope
from webapp.review import statistics
from webapp.review.labels import taxonomy
from webapp.review.labels.annotations import REVIEWABLE
from webapp.review.labels.consensus import Opinions
from webapp.review.models import LabelingJob, Queue, QueueItem
from webapp.review.queues import model_labeling, queues, reviewing
from webapp.review.search.filters import RolloutSearch


class _ItemsQuery(Config):
    state: QueueItem.State | None = None


@page(Project, get=Role.VIEWER)
def queue_list(request: PageRequest, project: Project) -> HttpResponse:
    shown = page_of(request, project.queues.all(), 25)
    rows = [(each, queues.queue_progress(request.visibility, each)) for each in shown]
    return render(request, "review/queues.html", {"page": shown, "rows": rows})


def _staffing(
    request: PageRequest, form: ConfigForm[Any], ticked: list[str] | None
) -> dict[str, Any]:
    """The reviewers are ticked, not typed. Without `ticked`, all are."""
    if form.posted:
        ticked = form.draft["reviewers"] = request.POST.getlist("reviewers")
    names = [user.username for user in queues.candidates(request.access.project)]
    return {
        "form": form,
        "candidates": [(name, ticked is None or name in ticked) for name in names],
    }


def _drawn_from(request: PageRequest, chosen: RolloutSearch) -> dict[str, Any]:
    found = chosen.apply(request.visibility)
    count = found.count()
    reviewable = found.filter(REVIEWABLE).count()
    counts = {"count": count, "reviewable": reviewable, "unplayed": count - reviewable}
    return scope(request.access.project, chosen) | counts


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def new(request: PageRequest, project: Project) -> HttpResponse:
    chosen = chosen_filter(request)
    initial = {} if chosen.ids else {"size": 50}
    form = ConfigForm(queues.NewQueue, request, initial, skip=["reviewers", "seed"])
    context = _staffing(request, form, None)
    if form.posted:
        with form.checking():
            return redirect(queues.create(request.visibility, chosen, form.settings()))
    return render(request, "review/new_queue.html", context | _drawn_from(request, chosen))


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def ask(request: PageRequest, project: Project) -> HttpResponse:
    chosen = chosen_filter(request)
    listed = list(connections.list_connections(project))
    form = ConfigForm(
        model_labeling.LabelingSettings, request, skip=["reviewers", "name", "instructions"]
    )
    context = _staffing(request, form, None)
    if form.posted:
        with form.checking():
            return redirect(model_labeling.start(request.visibility, chosen, form.settings()).queue)
    choose(form.fields["connection"], [(each.pk, each.name) for each in listed])
    context |= {"has_connection": bool(listed), "labels": taxonomy.active_labels(project)}
    return render(request, "review/ask.html", context | _drawn_from(request, chosen))


@never_cache  # or Back would show what is left as it was
@page(Queue, get=Role.VIEWER, post=Role.EDITOR)
def queue(request: PageRequest, queue: Queue) -> HttpResponse:
    visibility = request.visibility
    inquiry = LabelingJob.objects.filter(queue=queue).first()
    initial = {name: getattr(queue, name) for name in ("name", "instructions", "closed")}
    form = ConfigForm(queues.QueueChange, request, initial, skip=["reviewers"])
    context = _staffing(request, form, list(queue.reviewers.values_list("username", flat=True)))
    if form.posted:
        with form.checking():
            return _change(request, queue, inquiry, form)
    state = filter_from(request, _ItemsQuery).state
    items = queues.items(queue)
    items = items.filter(state=state) if state else items
    shown = page_of(request, items.select_related("rollout", "rival"))
    reviews = defaultdict(list)
    for review in visibility.annotations.filter(item__in=list(shown)).prefetch_related("labels"):
        reviews[review.item_id].append(review)
    if inquiry:
        opinions = Opinions.of(visibility.annotations.filter(item__queue=queue))
        context["answers"] = Counter(opinions.consensus.values())
    shares = queues.queue_progress(visibility, queue)
    is_blind = visibility.hidden_runs or (queue.hides_reward and (shares.open or shares.disputed))
    context |= {
        "queue": queue,
        "inquiry": inquiry,
        "figures": shares,
        "agreement": next(
            iter(statistics.measure_agreement(visibility, RolloutSearch(), queue).kinds), None
        ),
        "to_settle": reviewing.to_settle(visibility, queue).first(),
        "state": state,
        "shows_rewards": queue.mode != Queue.Mode.PAIR and not is_blind,
        "checked": next((item.rollout.run.environment_id for item in shown), None),
        "page": shown,
        "rows": [(item, reviews[item.pk]) for item in shown],
    }
    if inquiry and inquiry.is_active:
        context["progress"] = describe_progress(
            inquiry.work, inquiry.done, inquiry.total, inquiry.started
        )
    return render(request, "review/queue.html", context)


def _change(
    request: PageRequest,
    queue: Queue,
    inquiry: LabelingJob | None,
    form: ConfigForm[queues.QueueChange],
) -> HttpResponse:
    do = request.GET.get("do")
    if inquiry and do in ("cancel", "resume"):
        (model_labeling.cancel if do == "cancel" else model_labeling.resume)(inquiry)
        return redirect(queue)
    form.draft = {"name": "", "instructions": "", **form.draft}
    queues.change(queue, form.settings())
    return go(request, queue.get_absolute_url(), "The queue is saved.")
