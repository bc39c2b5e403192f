"""The Train tab, and the monitor of a training."""

from typing import Any

from django.http import FileResponse, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from pydantic import Field

from environments.common.config import Config
from webapp.accounts import tokens
from webapp.accounts.models import Role
from webapp.audits import audits
from webapp.catalog import versions
from webapp.catalog.models import Environment
from webapp.pages.access import PageRequest, go, page
from webapp.pages.display import training_charts
from webapp.pages.display.forecast_chart import checked_rows
from webapp.pages.lists import filter_from, filter_in, page_of
from webapp.pages.secret_messages import show_once
from webapp.training import downloads, monitor, trainings
from webapp.training.models import TrainingSession
from webapp.work import worker_calls

SHARES = (1, 0.5, 0.25, 0.1, 0.01, 0)
VERSIONS_OFFERED = 50
WAYS = {
    "script": "Script",
    "trl": "TRL and Unsloth",
    "verl": "verl",
    "openenv": "OpenEnv",
    "http": "HTTP",
}


class _TrainQuery(Config):
    version: int | None = Field(None, ge=1, le=10**9)
    keep_share: trainings.KeepShare = 1
    way: str = "script"


@never_cache
@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def train(request: PageRequest, environment: Environment) -> HttpResponse:
    """Posting makes a token."""
    chosen = filter_from(request, _TrainQuery)
    version = versions.version_of(environment, chosen.version)
    if request.method == "POST":
        _, secret = tokens.create(
            environment.project, request.user, f"Training: {environment.name}"[:60]
        )
        about = "This token acts as you in this project. Give it to the trainer as REWARDLAB_TOKEN."
        show_once(request, secret, about)
        return redirect(request.get_full_path())
    shown = page_of(
        request, trainings.undeleted_trainings().filter(run__environment=environment), 10
    )
    audit = audits.list_audits(environment).filter(version=version).first()
    is_hidden = audit and audit.pk in request.visibility.hidden_runs
    counts = {split: downloads.tasks_of(version, split).count() for split in ("train", "held_out")}
    address = request.build_absolute_uri("/").rstrip("/")
    context = {
        "environment": environment,
        "version": version,
        "versions": environment.versions.select_related("reward")[:VERSIONS_OFFERED],
        "chosen": chosen,
        "way": chosen.way if chosen.way in WAYS else "script",
        "ways": WAYS,
        "shares": _shares(chosen.keep_share),
        "audit": audit,
        "report": audits.report_of(audit) if audit and not is_hidden else None,
        "counts": counts,
        "obstacles": downloads.reasons_not_to_train(version),
        "is_interactive": downloads.is_interactive(version),
        "address": address,
        "step_seconds": 2 * worker_calls.MAX_SECONDS,  # a last step is played, and then graded
        "first_task": downloads.tasks_of(version, "train").values_list("key", flat=True).first(),
        "page": shown,
        "hidden": request.visibility.hidden_runs,
    }
    return render(request, "training/train.html", context)


def _shares(present: float) -> list[tuple[str, str, bool]]:
    names = {1.0: "every group", 0.0: "no group"}
    return [
        (f"{share:g}", names.get(share, f"{100 * share:g}% of groups"), share == present)
        for share in sorted({*SHARES, present}, reverse=True)
    ]


@page(Environment, get=Role.VIEWER)
def handout(request: PageRequest, environment: Environment, number: int, name: str) -> FileResponse:
    version = versions.version_of(environment, number)
    share = filter_from(request, _TrainQuery).keep_share
    file = downloads.TrainerDownloads(version, request.build_absolute_uri("/"), share).open(name)
    return FileResponse(file, as_attachment=True, filename=name)


@page(trainings.undeleted_trainings(), get=Role.VIEWER)
def watch(request: PageRequest, training: TrainingSession) -> HttpResponse:
    curves = monitor.curves_of(training)
    sides = {step.split: step for step in curves.steps}  # the latest of each
    context = {
        **_head(training),
        "curves": curves,
        "latest": sides,
        "unscored": sum(step.unscored for step in curves.steps),
        "flagged": sum(step.flagged for step in curves.steps),
        "cards": training_charts.chart_cards(training, curves.steps, curves.forecast),
        "checked_rows": curves.forecast and checked_rows(curves.forecast),
        "shares": _shares(training.keep_share),
        "poll_seconds": 2 + training.step // 2000,
    }
    return render(request, "training/monitor.html", context)


@page(trainings.undeleted_trainings(), get=Role.VIEWER)
def step(request: PageRequest, training: TrainingSession) -> HttpResponse:
    stretch = filter_from(request, monitor.StepRange)
    if stretch.step is None:
        stretch = stretch.model_copy(update={"step": training.step})
    first = stretch.step
    last = stretch.step if stretch.to is None else stretch.to
    others = training.points.filter(**monitor.StepRange(split=stretch.split).lookups)
    numbers = others.values_list("step", flat=True)
    shown = page_of(request, monitor.groups_in(training, stretch), 20)
    groups = monitor.describe_groups(training, shown)
    members = [member for group in groups for member in group.members]
    context = {
        **_head(training),
        "stretch": stretch,
        "figures": monitor.figures_in(training, stretch),
        "page": shown,
        "groups": groups,
        "has_logged_advantages": any(each.logged_advantage is not None for each in members),
        "before": numbers.filter(step__lt=first).order_by("-step").first(),
        "after": numbers.filter(step__gt=last).order_by("step").first(),
    }
    return render(request, "training/step.html", context)


def _head(training: TrainingSession) -> dict[str, Any]:
    run = training.run
    reward = monitor.reward_of(training)
    # A log's parts get colours after the environment's own. This is not saved.
    known = run.environment.part_names
    known += [part.name for part in reward.parts if part.name not in known]
    return {"training": training, "run": run, "environment": run.environment, "reward": reward}


@page(trainings.undeleted_trainings(), post=Role.EDITOR)
def keep(request: PageRequest, training: TrainingSession) -> HttpResponse:
    trainings.change(training, filter_in(request.POST, trainings.TrainingChange))
    return go(request, training.get_absolute_url(), "That holds for the groups from now on.")


@page(trainings.undeleted_trainings(), post=Role.EDITOR)
def finish(request: PageRequest, training: TrainingSession) -> HttpResponse:
    trainings.finish(training)
    return go(request, training.get_absolute_url())


@page(trainings.undeleted_trainings(), post=Role.EDITOR)
def resume(request: PageRequest, training: TrainingSession) -> HttpResponse:
    trainings.resume(training)
    return go(request, training.get_absolute_url(), "It takes rollouts again.")
