"""Reviewing one item of a queue, or settling it."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from webapp.accounts.models import Role
from webapp.audits import test_creation
from webapp.pages.access import PageRequest, go, page
from webapp.pages.display import annotation_panel, viewer
from webapp.pages.display.waterfall import build_waterfall
from webapp.pages.forms.base import Form
from webapp.pages.lists import filter_in, page_of
from webapp.review.blinding import Visibility, live_items
from webapp.review.models import Assignment, LabelingJob, Queue, QueueItem
from webapp.review.queues import queues, reviewing
from webapp.runs.models import Rollout
from webapp.runs.reports import listing

SHOWN_STEPS = 60
KEYS = {
    "success": "s",
    "failure": "f",
    "a": "a",
    "b": "b",
    "tie": "t",
    "confirm": "y",
    "reject": "n",
}


@never_cache
@page(Queue, get=Role.REVIEWER)
def next_item(request: PageRequest, queue: Queue) -> HttpResponse:
    if item := reviewing.take_next_item(request.visibility, queue):
        return redirect(item)
    is_waiting = request.visibility.to_review.filter(queue=queue).exists()
    said = (
        "Others have the remaining items in hand."
        if is_waiting
        else "Nothing is left for you here."
    )
    return go(request, queue.get_absolute_url(), said)


@never_cache
@page(live_items().select_related("queue", "suggestion"), get=Role.VIEWER, post=Role.REVIEWER)
def item(request: PageRequest, item: QueueItem) -> HttpResponse:
    visibility = request.visibility
    queue = item.queue
    form = Form()
    if request.method == "POST":
        with form.checking():
            return _act(request, item)
    why_not = reviewing.reason_not_to_review(visibility, item)
    reviews = list(visibility.annotations.filter(item=item).prefetch_related("labels"))
    settles = bool(why_not) and reviewing.may_settle(visibility, item)
    mine = [each for each in reviews if each.author == request.user and each.is_final == settles]
    typed: dict[str, Any] = {}
    if request.method == "POST":
        typed = {**request.POST.dict(), "label_names": request.POST.getlist("labels")}
    turns = Assignment.objects.filter(item__in=queues.items(queue), user=request.user)
    through = turns.exclude(state=Assignment.State.HELD).order_by("id")
    is_decided = item.state in (QueueItem.State.AGREED, QueueItem.State.SETTLED)
    own = through.filter(item=item).first()
    context = {
        "item": item,
        "queue": queue,
        "form": form,
        "why_not": "" if settles else why_not,
        "settles": settles,
        "reviews": [each for each in reviews if why_not or each not in mine],
        "given": typed or (mine[-1] if mine else None),
        "has_reviewed": bool(mine),
        "verdicts": [(verdict, KEYS[verdict]) for verdict in queue.verdicts],
        "inquiry": LabelingJob.objects.filter(queue=queue).first(),
        "suggestion": visibility.annotations.filter(pk=item.suggestion_id or 0).first(),
        "figures": queues.queue_progress(visibility, queue),
        "done": through.count(),
        "previous": (through.filter(pk__lt=own.pk) if own else through).last(),
        "sides": [
            _side(request, rollout, letter, queue.hides_reward and not is_decided)
            for rollout, letter in ((item.rollout, "A" if item.rival else ""), (item.rival, "B"))
            if rollout
        ],
        "task": item.rollout.stored.task,
        "target": viewer.shorten(item.rollout.stored.target),
        "environment": item.rollout.run.environment,
        "view": "transcript",
        "rollout": item.rollout,
        "bounds": test_creation.default_bounds(
            item.rollout, item.rollout.run.environment.head.reward.spec
        ),
        "test_name": ", ".join(dict.fromkeys(n for each in reviews for n in each.label_names))[
            :200
        ],
        **annotation_panel.panel_context(request, item.rollout, in_queue=True),
    }
    return render(request, "review/item.html", context)


def _act(request: PageRequest, item: QueueItem) -> HttpResponse:
    do = request.POST.get("do")
    if do == "skip":
        reviewing.skip(request.visibility, item)
    elif do == "settle":
        reviewing.settle(request.visibility, item, filter_in(request.POST, reviewing.Review))
        following = reviewing.to_settle(Visibility(request.access), item.queue).first()
        return go(
            request,
            (following or item.queue).get_absolute_url(),
            "" if following else "Nothing is left to settle.",
        )
    else:
        reviewing.review(request.visibility, item, filter_in(request.POST, reviewing.Review))
    return redirect("next-item", item.queue_id)


def _side(
    request: PageRequest, rollout: Rollout, letter: str, hides_reward: bool
) -> dict[str, Any]:
    shown = page_of(request, rollout.steps.all(), SHOWN_STEPS, f"{letter}page".lower())
    side = {
        "rollout": rollout,
        "letter": letter,
        "opening": viewer.opening_context(rollout.opening),
        "page": shown,
        "pager": f"{letter}page".lower(),
        "steps": [viewer.step_context(stored.number, stored.step) for stored in shown],
    }
    if not (hides_reward or rollout.run_id in request.visibility.hidden_runs):
        row, _ = listing.with_group(rollout)
        side["waterfall"] = build_waterfall(row.breakdown, rollout.run.reward.spec.bounds)
        side |= viewer.expected_calls_context(rollout)
    return side
