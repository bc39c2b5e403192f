"""The list of runs, and a run's page."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import numpy as np
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from rewards.combine import known
from rewards.groups import Groups
from webapp.accounts.models import Project, Role
from webapp.catalog import judges
from webapp.catalog.models import Environment
from webapp.pages import charts, studying
from webapp.pages.access import PageRequest, go, page
from webapp.pages.lists import filter_from, page_of
from webapp.pages.progress import progress
from webapp.pages.templatetags.display import colour
from webapp.pages.views import auditing
from webapp.review import exporting
from webapp.review.finding import TRAJECTORY
from webapp.runs import branching, control, listing
from webapp.runs.models import Run
from webapp.runs.results import Results, results_of
from webapp.runs.summary import RunSummary, summarise
from webapp.studio import red_teaming, selection
from webapp.studio.gaps import Reading, gaps

GRID_CELLS = 1200
TALLEST_COLUMN = 16  # larger groups are drawn as rows
SHOWN_K = ("1", "2", "3", "4", "8", "16")
_HAS_CONTROL = {"outcome", "groups", "stop", "task", "sort", "flag"}


@page(Project, get=Role.VIEWER)
def run_list(request: PageRequest, project: Project) -> HttpResponse:
    return _list(request, filter_from(request, listing.RunFilter))


@page(Environment, get=Role.VIEWER)
def environment_runs(request: PageRequest, environment: Environment) -> HttpResponse:
    chosen = filter_from(request, listing.RunFilter)
    return _list(request, chosen.model_copy(update={"environment": environment.pk}), environment)


def _list(
    request: PageRequest, chosen: listing.RunFilter, environment: Environment | None = None
) -> HttpResponse:
    shown = page_of(request, chosen.apply(request.access.project, request.sight.veiled_runs))
    context = {
        "environment": environment,
        "filter": chosen,
        "page": shown,
        "veiled": request.sight.veiled_runs,
        "states": Run.State.values,
        "is_live": any(run.is_active for run in shown),
    }
    return render(request, "runs/runs.html", context)


@page(Run, get=Role.VIEWER)
def run(request: PageRequest, run: Run, under: str = "") -> HttpResponse:
    """`under` names another reward to see it under."""
    request.sight.check([run])
    run = studying.viewed(request, run, under)
    rewards = [run.under(each) for each in studying.versions(run.environment)]
    head: dict[str, Any] = {"run": run, "environment": run.environment, "rewards": rewards}
    head["exports"] = exporting.KINDS
    head["annotations"] = request.sight.annotations.filter(
        trajectory__in=run.rollouts.values(id_=TRAJECTORY)
    ).count()
    if selection.lacking(run):
        readings = [Reading(selection.select([run]), run.reward.spec)]
        head["there"] = urlencode({"runs": run.pk, "reward": run.reward.slug})
        head["waiting"] = studying.waiting(request, readings, gaps(readings))
        return render(request, "runs/run.html", head)
    results, summary = results_of(run), summarise(run)
    reward, chosen = results.reward, filter_from(request, listing.RolloutFilter)
    shown = page_of(request, chosen.apply(results))
    parts = [
        {
            "part": part,
            "figures": figures,
            "chart": charts.histogram(
                results.part_values(part.name),
                part.range,
                f"part-{colour(run.environment, part.name)}",
                part.name,
            ),
        }
        for part, figures in zip(reward.parts, summary.parts, strict=True)
    ]
    rates = [(k, rate, summary.pass_k_tasks[k]) for k, rate in summary.pass_at_k.items()]
    rates = rates[: int(summary.usual_k or 0)]
    context = {
        **head,
        "forecast": judges.forecast(run.environment.head, run.total, summary.groups),
        "reward": reward,
        "summary": summary,
        "rates": [
            (k, rate, summary.pass_all_k[k])
            for k, rate, _ in rates
            if k in SHOWN_K or k == rates[-1][0]
        ],
        "widest_rate": rates[-1] if rates else None,
        "outcomes": ("success", "failure", "scored", "unscored", "open"),
        "settings_line": _settings_line(run, summary),
        "total_chart": charts.histogram(results.rewards, reward.bounds, "accent"),
        "pass_chart": charts.pass_curves(summary),
        "parts": parts,
        "filter": chosen,
        "narrowed": chosen.model_dump(exclude_defaults=True, exclude=_HAS_CONTROL, mode="json"),
        "among": urlencode(chosen.plain()),
        "has_groups": summary.groups < summary.rollouts,
        "page": shown,
        "rows": listing.listed(results, shown.object_list, run),  # type: ignore[arg-type]
        **_grid(request, results),
    }
    if run.kind == Run.Kind.AUDIT and not run.view:
        context |= {"is_audit": True, **auditing.shown(run)}
    elif run.kind == Run.Kind.RED_TEAM:
        context |= {"queue": red_teaming.queue_of(run), "high_mark": red_teaming.high_mark(run)}
        context["high_scorers"] = red_teaming.high_scorers(run).count()
    if run.is_active:
        context["poll_seconds"] = 1 + run.total // 20_000
    if run.is_active and run.kind != Run.Kind.TRAINING:
        context["progress"] = progress(
            run.work, run.done, run.total, run.started, run.done_at_start
        )
    return render(request, "runs/run.html", context)


def _settings_line(run: Run, summary: RunSummary) -> str:
    facts = [run.policy]
    if run.launch["policy"] == "model":
        settings = {**run.launch.get("sampling", {}), "seed": run.launch.get("seed", 0)}
        facts += [f"{name.replace('_', ' ')} {value}" for name, value in settings.items()]
    elif run.harness.has_world and run.kind != Run.Kind.IMPORT:
        facts.append(f"seed {run.launch.get('seed', 0)}")
    if user_model := run.launch.get("user_model"):
        facts.append(f"user simulated by {user_model}")
    if summary.output_tokens is not None:
        facts.append(f"{summary.input_tokens or 0:,} tokens in, {summary.output_tokens:,} out")
    if run.version.reward.spec.judged_parts:
        facts.append(f"{run.tokens_spent:,} tokens spent in all, with its judges")
    return " · ".join(facts)


@dataclass(frozen=True)
class _Cell:
    id: int
    state: str
    reward: float | None
    success: float | None
    shade: int  # 0 to 100


def _grid(request: PageRequest, results: Results) -> dict[str, Any]:
    """One page of groups."""
    groups = Groups(results.groups)
    tallest = int(groups.sizes.max(initial=1))
    shown = page_of(request, range(groups.count), max(1, min(120, GRID_CELLS // tallest)), "grid")
    low, high = results.reward.bounds
    shades = np.nan_to_num((results.rewards - low) / ((high - low) or 1) * 100).astype(int)

    def cell(at: int) -> _Cell:
        figures = known(results.rewards[at]), known(results.success[at])
        return _Cell(int(results.ids[at]), results.states[at], *figures, int(shades[at]))

    columns = [(results.task_keys[groups.first[n]], [*map(cell, groups.members(n))]) for n in shown]
    longest = max((len(key) for key, _ in columns), default=0) if len(columns) <= 40 else 0
    return {
        "grid_column": min(110, max(26, 6 * longest)),
        "grid": columns,
        "grid_page": shown,
        "grid_is_across": tallest > TALLEST_COLUMN,
    }


@page(Run, post=Role.EDITOR)
def cancel(request: PageRequest, run: Run) -> HttpResponse:
    control.cancel(run)
    return redirect(run.home)


@page(Run, post=Role.EDITOR)
def retry(request: PageRequest, run: Run) -> HttpResponse:
    control.retry(run)
    return redirect(run)


@page(Run, post=Role.EDITOR)
def regrade(request: PageRequest, run: Run) -> HttpResponse:
    return redirect(branching.regrade(run, None, request.user))


@page(Run, post=Role.EDITOR)
def delete(request: PageRequest, run: Run) -> HttpResponse:
    control.delete(run)
    return go(
        request, reverse("environment-runs", args=[run.environment_id]), "The run is deleted."
    )
