"""One rollout, step by step, beside its reward."""

from typing import Any, Literal

from django.core.paginator import Paginator
from django.http import HttpResponse, JsonResponse, QueryDict
from django.shortcuts import redirect, render
from pydantic import Field

from environments.common.config import Config
from environments.storage.snapshots import SnapshotMissing
from environments.trajectory import Stop, without_verdicts
from webapp.accounts.models import Role
from webapp.api.routing import query_values
from webapp.audits import test_creation
from webapp.pages import studio_query
from webapp.pages.access import PageRequest, page
from webapp.pages.display import annotation_panel, markup, viewer
from webapp.pages.display.requests import requests_context
from webapp.pages.display.viewer import shorten
from webapp.pages.display.waterfall import build_curve, build_waterfall, step_rewards
from webapp.pages.lists import filter_from, filter_in
from webapp.review.search import paging
from webapp.review.search.filters import RolloutSearch
from webapp.runs.live import playing
from webapp.runs.models import Rollout
from webapp.runs.reports import listing
from webapp.runs.reports.results import results_of

TRANSCRIPT_STEPS = 40
GROUP_SHOWN = 12
MAX_FOLLOWED = 20_000

VISIBLE_ROLLOUTS = Rollout.objects.filter(run__deleted=False).select_related("run")


class _ReplayQuery(Config):
    step: int | None = Field(None, ge=0)
    view: Literal["step", "files", "state", "transcript", "context", "raw"] = "step"
    path: str = ""  # of a file, or with a closing slash of a folder
    among: str = ""  # the query string of the run page's list that led here
    found: str = ""  # or of the Find page's
    request: int | None = None  # of an agent, in “As sent”


@page(VISIBLE_ROLLOUTS, get=Role.VIEWER)
def replay(request: PageRequest, rollout: Rollout, under: str = "") -> HttpResponse:
    rollout.run = run = studio_query.under_reward(request, rollout.run, under)
    asked = filter_from(request, _ReplayQuery)
    (row, group) = listing.with_group(rollout)
    if run.reward_override and any(member.is_open for member in group):
        return redirect(run)  # which measures it
    rollout = row.rollout
    bounds = run.reward.spec.bounds
    outline = list(rollout.steps.values("number", "title", "excerpt", "has_error"))
    last = len(outline)
    number = last if asked.step is None else min(asked.step, last)
    earned = step_rewards(row.breakdown, last)
    place = group.index(rollout)
    first_shown = max(0, min(place - GROUP_SHOWN // 2, len(group) - GROUP_SHOWN))
    context: dict[str, Any] = {
        "rollout": rollout,
        "run": run,
        "environment": run.environment,
        "task": rollout.stored.task,
        "opening": viewer.opening_context(rollout.opening),
        "target": shorten(rollout.stored.target),
        "advantage": row.advantage,
        "waterfall": build_waterfall(row.breakdown, bounds),
        "curve": build_curve(earned, last, bounds),
        "outline": [{**step, "earned": earned.get(step["number"])} for step in outline],
        "number": number,
        "last": last,
        "facts": rollout.source.facts if rollout.source else {},
        "view": asked.view,
        "is_seated": playing.is_player(rollout, request.user),
        "parent": VISIBLE_ROLLOUTS.filter(pk=rollout.parent or 0).first(),
        "signs": viewer.cheating_signs(rollout),
        "bounds": test_creation.default_bounds(rollout, run.environment.head.reward.spec),
        **viewer.tabs_context(rollout),
        **viewer.expected_calls_context(rollout),
        "rival": _rival(rollout, group),
        "group": group[first_shown : first_shown + GROUP_SHOWN],
        "group_size": len(group),
        "previous_attempt": group[place - 1] if place else None,
        "next_attempt": next(iter(group[place + 1 :]), None),
        **_neighbours(request, rollout, asked),
        **annotation_panel.panel_context(request, rollout),
    }
    steps = rollout.steps.filter(number=number)
    if asked.view == "transcript":
        holding = max(0, (asked.step or 1) - 1) // TRANSCRIPT_STEPS + 1
        pages = Paginator(range(1, last + 1), TRANSCRIPT_STEPS)
        context["page"] = shown = pages.get_page(request.GET.get("page", holding))
        steps = rollout.steps.filter(number__in=list(shown))
    if asked.view == "raw":
        start = {"system": context["opening"]["system"], **context["task"].plain()}
        raw = shorten(markup.pretty_json(next((step.body for step in steps), start)))
        context |= {"raw": raw, "raw_html": markup.code_block(raw.text, "json")}
    elif asked.view == "context" and rollout.has_requests and number <= (rollout.inherited or last):
        every_step = [stored.step for stored in rollout.steps.all()]
        context |= requests_context(every_step, number, asked.request, request.GET.get("page"))
    elif asked.view == "context":
        context |= viewer.request_context(rollout, number)
    try:
        if asked.view == "files":
            context |= viewer.files_context(rollout, number, asked.path, request.GET.get("page"))
        elif asked.view == "state":
            context |= viewer.state_context(rollout, number)
        elif asked.view in ("step", "transcript"):
            context["steps"] = [viewer.step_context(step.number, step.step) for step in steps]
            is_at_error = rollout.stop == Stop.ERROR and number == last
            if is_at_error or not number:
                context["log"] = viewer.shortened_setup_log(rollout)
    except SnapshotMissing as missing:
        context["missing"] = str(missing)
    return render(request, "runs/replay.html", context)


def _rival(rollout: Rollout, group: list[Rollout]) -> Rollout | None:
    """The attempt of its group that is most unlike it in reward."""
    others = [each for each in group if each != rollout and not each.is_open]
    own = rollout.reward or 0.0
    gaps = {each: -1 if each.reward is None else abs(each.reward - own) for each in others}
    return max(gaps, key=gaps.__getitem__, default=None)


def _neighbours(request: PageRequest, rollout: Rollout, asked: _ReplayQuery) -> dict[str, Any]:
    """The rollouts before and after it in a filtered or sorted list, or else the next tasks."""
    if asked.found:
        wanted = filter_in(QueryDict(asked.found), RolloutSearch)
        found = paging.find_first(wanted, request.visibility, 50)
        if rollout.pk not in found.ids[:-1] and found.count != len(found.ids):
            found = paging.find_first(wanted, request.visibility, MAX_FOLLOWED)
        return _around(rollout, found.ids, found=asked.found)
    if not (among := asked.among):
        firsts = rollout.run.rollouts.filter(attempt=1).values_list("pk", flat=True)
        return {
            "before": firsts.filter(group__lt=rollout.group).order_by("-group").first(),
            "after": firsts.filter(group__gt=rollout.group).order_by("group").first(),
        }
    results = results_of(rollout.run)
    chosen = listing.RolloutFilter.model_validate(
        query_values(listing.RolloutFilter, QueryDict(among))
    )
    return _around(rollout, results.ids[chosen.apply(results)].tolist(), among=among)


def _around(rollout: Rollout, listed: list[int], **query: str) -> dict[str, Any]:
    ids = [None, *listed, None]
    place = ids.index(rollout.pk) if rollout.pk in ids else 0
    return {"before": ids[place - 1], "after": ids[place + 1], "in_list": True, **query}


@page(VISIBLE_ROLLOUTS, get=Role.VIEWER, while_blind=True)
def download(request: PageRequest, rollout: Rollout) -> HttpResponse:
    """A blind reviewer may only have it with `?reward=false`."""
    data = {
        "system": rollout.opening.system,
        "prompt": rollout.opening.prompt,
        "task": rollout.stored.task.plain(),
        "steps": rollout.step_bodies,
        "stop": rollout.stop,
    }
    if request.GET.get("reward") != "false":
        request.visibility.check_object(rollout)
        row, _ = listing.with_group(rollout)
        data |= row.breakdown.record()
    else:
        data["steps"] = [without_verdicts(step) for step in rollout.step_bodies]
    name = f'attachment; filename="rollout-{rollout.pk}.json"'
    return JsonResponse(
        data, json_dumps_params={"indent": 2}, headers={"Content-Disposition": name}
    )
