"""One rollout, step by step, beside its reward."""

from dataclasses import dataclass
from typing import Any, Literal

from django.core.paginator import Paginator
from django.http import HttpResponse, JsonResponse, QueryDict
from django.shortcuts import render
from django.utils.safestring import SafeString
from pydantic import Field

from environments import jsondata
from environments.config import Config
from environments.errors import InputError
from environments.trajectory import Step, ToolCall, ToolResult
from webapp.accounts.models import Role
from webapp.api.routing import query_values
from webapp.pages import markup
from webapp.pages.access import PageRequest, page
from webapp.pages.lists import filter_from
from webapp.pages.waterfall import curve, step_rewards, waterfall
from webapp.runs import listing
from webapp.runs.models import Rollout
from webapp.runs.results import results_of

SHOWN_CHARS = 20_000  # of any one text; the download has it all
TRANSCRIPT_STEPS = 40
GROUP_SHOWN = 12

_KEPT = Rollout.objects.filter(run__deleted=False).select_related("run")


class _View(Config):
    step: int | None = Field(None, ge=0)
    view: Literal["step", "transcript", "raw"] = "step"
    among: str = ""  # the query string of the run page's list that led here


@page(_KEPT, get=Role.VIEWER)
def replay(request: PageRequest, rollout: Rollout) -> HttpResponse:
    run, asked = rollout.run, filter_from(request, _View)
    row, group = listing.with_group(rollout)
    rollout, bounds = row.rollout, run.version.reward.spec.bounds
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
        "prompt": _cut(rollout.stored.prompt),
        "system": run.version.harness.system,
        "target": _cut(rollout.stored.target),
        "advantage": row.advantage,
        "waterfall": waterfall(row.breakdown, bounds),
        "curve": curve(earned, last, bounds),
        "outline": [{**step, "earned": earned.get(step["number"])} for step in outline],
        "number": number,
        "last": last,
        "view": asked.view,
        "group": group[first_shown : first_shown + GROUP_SHOWN],
        "group_size": len(group),
        "previous_attempt": group[place - 1] if place else None,
        "next_attempt": next(iter(group[place + 1 :]), None),
        **_neighbours(rollout, asked.among),
    }
    steps = rollout.steps.filter(number=number)
    if asked.view == "transcript":
        holding = max(0, (asked.step or 1) - 1) // TRANSCRIPT_STEPS + 1
        pages = Paginator(range(1, last + 1), TRANSCRIPT_STEPS)
        context["page"] = shown = pages.get_page(request.GET.get("page", holding))
        steps = rollout.steps.filter(number__in=list(shown))
    if asked.view == "raw":
        start = {"system": context["system"], **context["task"].plain()}
        raw = _cut(markup.pretty_json(next((step.body for step in steps), start)))
        context |= {"raw": raw, "raw_html": markup.code(raw.text, "json")}
    else:
        context["steps"] = [_shown(step.number, step.step) for step in steps]
    return render(request, "runs/replay.html", context)


def _neighbours(rollout: Rollout, among: str) -> dict[str, Any]:
    """The rollouts before and after it in a filtered or sorted list, or else the next tasks."""
    if not among:
        firsts = rollout.run.rollouts.filter(attempt=1).values_list("pk", flat=True)
        before, after = (firsts.filter(group=rollout.group + step).first() for step in (-1, 1))
        return {"before": before, "after": after}
    results = results_of(rollout.run)
    chosen = listing.RolloutFilter.model_validate(
        query_values(listing.RolloutFilter, QueryDict(among))
    )
    ids = [None, *results.ids[chosen.apply(results)].tolist(), None]
    place = ids.index(rollout.pk) if rollout.pk in ids else 0
    return {"before": ids[place - 1], "after": ids[place + 1], "among": among}


@page(_KEPT, get=Role.VIEWER)
def download(request: PageRequest, rollout: Rollout) -> HttpResponse:
    row, _ = listing.with_group(rollout)
    data = {
        "system": rollout.run.version.harness.system,
        "task": rollout.stored.task.plain(),
        "steps": rollout.step_bodies,
        "stop": rollout.stop,
        **row.breakdown.record(),
    }
    name = f'attachment; filename="rollout-{rollout.pk}.json"'
    return JsonResponse(
        data, json_dumps_params={"indent": 2}, headers={"Content-Disposition": name}
    )


@dataclass(frozen=True)
class _Text:
    text: str
    left_out: int


def _cut(text: str) -> _Text:
    """A long text keeps its start and its end, where the answer usually is."""
    if len(text) <= SHOWN_CHARS:
        return _Text(text, 0)
    left_out, half = len(text) - SHOWN_CHARS, SHOWN_CHARS // 2
    return _Text(f"{text[:half]}\n\n[… {left_out:,} characters …]\n\n{text[-half:]}", left_out)


def _shown(number: int, step: Step) -> dict[str, Any]:
    said, thought = step.said_and_thought()
    results = list(step.results)
    calls = [(call.name, _arguments(call), _result_of(call, results)) for call in step.tool_calls]
    calls += [("", SafeString(), result) for result in results]
    return {
        "number": number,
        "step": step,
        "said": _cut(said),
        "thought": _cut(thought),
        "user": _cut(step.user or ""),
        "calls": [
            {
                "name": name,
                "arguments": arguments,
                "result": result,
                "output": result and _cut(result.content),
            }
            for name, arguments, result in calls
        ],
    }


def _result_of(call: ToolCall, unclaimed: list[ToolResult]) -> ToolResult | None:
    found = next((result for result in unclaimed if result.call_id == call.id), None)
    if found:
        unclaimed.remove(found)
    return found


def _arguments(call: ToolCall) -> SafeString:
    try:
        return markup.code(_cut(markup.pretty_json(jsondata.parse(call.arguments))).text, "json")
    except InputError:
        return markup.code(_cut(call.arguments).text, "")
