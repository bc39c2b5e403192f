"""Runs against each other, and two rollouts side by side."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

import numpy as np
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from environments.common.config import Config
from environments.common.errors import InputError
from rewards.analysis import calls
from rewards.analysis.advantages import METHODS
from rewards.analysis.learning_signal import LearningSignal
from rewards.breakdown import break_down
from rewards.combine import nan_to_none
from webapp.accounts.models import Role
from webapp.catalog.models import Environment, RewardVersion
from webapp.pages import studio_query
from webapp.pages.access import PageRequest, page
from webapp.pages.display import viewer
from webapp.pages.display.waterfall import build_waterfall
from webapp.pages.lists import filter_from
from webapp.pages.studio_query import StudioQuery
from webapp.pages.views.runs.replay import GROUP_SHOWN, VISIBLE_ROLLOUTS
from webapp.runs.models import Rollout
from webapp.runs.storage import measurement_arrays
from webapp.studio import comparing, selection

SHOWN_STEPS = 60


class _CompareQuery(Config):
    runs: list[selection.RunId] = []
    reward: str | None = None
    first: int | None = None  # the run that the others are compared with; by default, the oldest


@page(Environment, get=Role.VIEWER)
def compare(request: PageRequest, environment: Environment) -> HttpResponse:
    given = filter_from(request, _CompareQuery)
    ids = sorted(given.runs, key=lambda id_: (id_ != given.first, id_))
    context = studio_query.choices_context(environment, studio_query.StudioParams(runs=ids))
    context |= {"environment": environment, "chosen": context["chosen"] if ids else []}
    context["versions"] = studio_query.reward_versions(environment)
    try:
        runs = selection.runs_numbered(environment, ids)
        request.visibility.check(runs)
        reward = comparing.common_reward(environment, runs, given.reward, request.user)
    except InputError as error:
        return render(request, "studio/compare.html", {**context, "refusal": str(error)})
    reading = comparing.measurements_of(runs, reward)
    found = comparing.compare(reading, reward.number)
    viewed = [run.under(reward) for run in runs]
    context |= {
        "chosen": viewed,
        "reward": reward,
        "comparison": found,
        "splits": [(each, list(zip(viewed, each.agents, strict=True))) for each in found.splits],
        "there": urlencode({"runs": ids, "reward": reward.slug}, doseq=True),
        "waiting": studio_query.backfill_context(request, [reading], found.gaps),
    }
    return render(request, "studio/compare.html", context)


@page(VISIBLE_ROLLOUTS, get=Role.VIEWER)
def beside(request: PageRequest, rollout: Rollout, other: int) -> HttpResponse:
    environment = rollout.run.environment
    pair = [rollout, get_object_or_404(VISIBLE_ROLLOUTS, pk=other, run__environment=environment)]
    asked = StudioQuery.of(request, environment)
    runs = [*asked.asked.runs, *(each.run_id for each in pair)]
    reward = asked.reward if asked.asked.reward else rollout.run.reward
    question = replace(asked, asked=asked.asked.model_copy(update={"runs": runs}), reward=reward)
    study = question.study()
    signals = [(reward, study.signal)]
    if question.against and study.readings[1:]:
        signals.append((question.against, study.shift.old if study.shift else None))
    ids = study.selection.ids[study.positions]
    sides = []
    made = []
    for each in pair:
        each.run, places = each.run.under(reward), np.flatnonzero(ids == each.pk).tolist()
        played = each.played([stored.step for stored in each.steps.all()])
        steps = [viewer.step_context(*step) for step in enumerate(played.steps[:SHOWN_STEPS], 1)]
        made.append(calls.calls_made(played))
        scores = [_score(each, version, signal, places) for version, signal in signals]
        prompt = (
            viewer.shorten(each.opening.prompt)
            if each.opening.prompt != each.stored.prompt
            else None
        )
        sides.append({"rollout": each, "steps": steps, "scores": scores, "prompt": prompt})
        sides[-1] |= viewer.expected_calls_context(each)
    mates = rollout.run.rollouts.filter(group=rollout.group).exclude(pk=rollout.pk)
    context = {
        "environment": environment,
        "question": question,
        "method": METHODS[question.asked.method],
        "sides": sides,
        "pairs": calls.align_calls(*(each[: calls.MAX_CALLS] for each in made)),
        "is_cut": max(map(len, made)) > calls.MAX_CALLS,
        "mates": mates.order_by("attempt")[:GROUP_SHOWN],
        "tasks": [
            (task, viewer.shorten(task.prompt))
            for task in {(e.task_key, e.stored.prompt): e.stored for e in pair}.values()
        ],
        "view": "transcript",
    }
    return render(request, "studio/beside.html", context)


def _score(
    rollout: Rollout, version: RewardVersion, signal: LearningSignal | None, places: list[int]
) -> dict[str, Any]:
    reward = version.spec
    [found] = break_down(
        reward, measurement_arrays.load_latest_measurements([rollout.pk], reward.graders)
    )
    advantage = nan_to_none(signal.advantages.totals[places[0]]) if signal and places else None
    return {
        "version": version,
        "waterfall": build_waterfall(found, reward.bounds),
        "advantage": advantage,
    }
