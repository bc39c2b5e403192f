"""The list of runs, and a run's page."""

from functools import cache, partial
from typing import Any
from urllib.parse import urlencode

import numpy as np
from django.http import HttpResponse
from django.shortcuts import redirect, render

from webapp.accounts.models import Project, Role
from webapp.audits import red_team
from webapp.catalog import judges
from webapp.catalog.models import Environment
from webapp.database import plain_rows
from webapp.pages import studio_query
from webapp.pages.access import PageRequest, page
from webapp.pages.display import grid, run_charts
from webapp.pages.display.progress import describe_progress
from webapp.pages.lists import filter_from, page_of
from webapp.pages.views.audits import audits
from webapp.review.search import exporting
from webapp.runs.launch import branching, control, retrying
from webapp.runs.models import Run
from webapp.runs.reports import listing, unsolved
from webapp.runs.reports.results import RunResults, results_of
from webapp.runs.reports.summary import RunSummary, summarize
from webapp.studio import selection
from webapp.studio.backfill.gaps import StoredMeasurements, find_gaps

SHOWN_K = ("1", "2", "3", "4", "8", "16")
GROUP_KINDS = {
    "live": "Groups with signal",
    "dead": "Dead groups",
    "unsolved": "No attempt succeeds",
    "mixed": "Some succeed",
    "solved": "All succeed",
}
_HAS_CONTROL = {"outcome", "groups", "stop", "task", "sort", "flag"}


@page(Project, get=Role.VIEWER)
def run_list(request: PageRequest, project: Project) -> HttpResponse:
    """A suite's run may have thousands of members, so theirs are listed only in a search."""
    chosen = filter_from(request, listing.RunFilter)
    return _list(request, chosen.model_copy(update={"with_suites": bool(chosen.search)}))


@page(Environment, get=Role.VIEWER)
def environment_runs(request: PageRequest, environment: Environment) -> HttpResponse:
    chosen = filter_from(request, listing.RunFilter)
    return _list(request, chosen.model_copy(update={"environment": environment.pk}), environment)


def _list(
    request: PageRequest, chosen: listing.RunFilter, environment: Environment | None = None
) -> HttpResponse:
    shown = page_of(request, chosen.apply(request.access.project, request.visibility.hidden_runs))
    context = {
        "environment": environment,
        "filter": chosen,
        "page": shown,
        "hidden": request.visibility.hidden_runs,
        "states": Run.State.values,
        "has_suite_runs": not chosen.with_suites and request.access.project.suites.exists(),
        "is_live": any(run.is_active for run in shown),
    }
    return render(request, "runs/runs.html", context)


@page(Run, get=Role.VIEWER)
def run(request: PageRequest, run: Run, under: str = "") -> HttpResponse:
    """`under` names another reward to see it under."""
    run = studio_query.under_reward(request, run, under)
    rewards = [run.under(each) for each in studio_query.reward_versions(run.environment)]
    head: dict[str, Any] = {"run": run, "environment": run.environment, "rewards": rewards}
    head["exports"] = exporting.KINDS
    head["annotations"] = cache(partial(_annotation_count, request, run))
    if not run.is_active:
        head["can_retry"] = retrying.can_retry(run)
        head["can_grade_again"] = retrying.can_grade_again(run)
        is_its_own = not run.type.retry_refusal and not run.reward_override
        head["needs_correction"] = is_its_own and run.unscored and not head["can_retry"]
    if selection.count_unmeasured(run):
        readings = [StoredMeasurements(selection.select([run]), run.reward.spec)]
        head["there"] = urlencode({"runs": run.pk, "reward": run.reward.slug})
        head["waiting"] = studio_query.backfill_context(request, readings, find_gaps(readings))
        return render(request, "runs/run.html", head)
    results = results_of(run)
    summary = summarize(run)
    reward = results.reward
    chosen = filter_from(request, listing.RolloutFilter)
    shown = page_of(request, chosen.apply(results))
    parts = [
        {
            "part": part,
            "figures": figures,
            "chart": _histogram(results, part.name),
        }
        for part, figures in zip(reward.parts, summary.parts, strict=True)
    ]
    rates = [(k, rate, summary.pass_k_tasks[k]) for k, rate in summary.pass_at_k.items()]
    rates = rates[: int(summary.usual_k or 0)]
    context = {
        **head,
        "forecast": judges.describe_cost(run.environment.head, run.total, summary.groups),
        "reward": reward,
        "summary": summary,
        "rates": [
            (k, rate, summary.pass_all_k[k])
            for k, rate, _ in rates
            if k in SHOWN_K or k == rates[-1][0]
        ],
        "widest_rate": rates[-1] if rates else None,
        "outcomes": ("success", "failure", "scored", "unscored", "open"),
        "group_kinds": GROUP_KINDS,
        "unsolved": results.once("unsolved groups", lambda: len(unsolved.unsolved_groups(results))),
        "unit": partial(unsolved.group_noun, results),
        "unsolved_url": run.url_of("unsolved", run.pk),
        "is_one_part": [(part.role, part.weight) for part in reward.parts] == [("score", 1)],
        "settings_line": _settings_line(run, summary),
        "total_chart": _histogram(results, ""),
        "pass_chart": run_charts.pass_curves(summary),
        "parts": parts,
        "filter": chosen,
        "narrowed": chosen.model_dump(exclude_defaults=True, exclude=_HAS_CONTROL, mode="json"),
        "among": urlencode(chosen.plain()),
        "has_groups": summary.groups < summary.rollouts,
        "page": shown,
        "rows": listing.list_rollouts(results, shown.object_list, run),  # type: ignore[arg-type]
        **grid.grid_context(request, results, run),
    }
    if run.kind == Run.Kind.AUDIT and not run.reward_override:
        context |= {"is_audit": True, **audits.shown(run)}
    elif run.kind == Run.Kind.RED_TEAM:
        context |= {
            "queue": red_team.queue_of(run),
            "high_mark": red_team.high_score_threshold(run),
        }
        context["high_scorers"] = red_team.high_scorers(run).count()
    if run.is_active:
        context["poll_seconds"] = 1 + run.total // 20_000
    if run.is_active and not run.type.is_open_ended:
        context["progress"] = describe_progress(
            run.work, run.done, run.total, run.started, run.done_at_start
        )
    return render(request, "runs/run.html", context)


def _histogram(results: RunResults, name: str) -> run_charts.Histogram:
    """Of a part, or of the total."""

    def make() -> run_charts.Histogram:
        if not name:
            return run_charts.histogram(results.rewards, results.reward.bounds)
        part = results.reward.parts[results.reward.index(name)]
        return run_charts.histogram(results.part_values(name), part.range, name)

    return results.once(("histogram", name), make)


def _annotation_count(request: PageRequest, run: Run) -> int:
    annotated = np.array(plain_rows(request.visibility.annotations.values_list("trajectory")))
    return int(np.isin(annotated, results_of(run.under(None)).trajectories).sum())


def _settings_line(run: Run, summary: RunSummary) -> str:
    facts = [run.policy]
    if run.launch["policy"] == "model":
        settings = {**run.launch.get("sampling", {}), "seed": run.launch.get("seed", 0)}
        facts += [f"{name.replace('_', ' ')} {value}" for name, value in settings.items()]
    elif run.harness.uses_sandbox_env and not run.type.is_imported:
        facts.append(f"seed {run.launch.get('seed', 0)}")
    if user_model := run.launch.get("user_model"):
        facts.append(f"user simulated by {user_model}")
    if summary.output_tokens is not None:
        facts.append(f"{summary.input_tokens or 0:,} tokens in, {summary.output_tokens:,} out")
    in_rollouts = (summary.input_tokens or 0) + (summary.output_tokens or 0)
    if run.version.reward.spec.judged_parts:
        facts.append(f"{run.tokens_spent:,} tokens spent in all, with its judges")
    elif not run.is_active and run.tokens_spent > in_rollouts:
        facts.append(f"{run.tokens_spent:,} tokens spent in all")
    return " · ".join(facts)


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
