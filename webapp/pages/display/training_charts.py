"""The data of the training monitor's charts. static/charts.js draws it with Plotly."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import urlencode

from django.urls import reverse

from environments.common.text import pluralize
from webapp.pages.templatetags.environments import colour
from webapp.pages.templatetags.numbers import figure, percent
from webapp.training import monitor
from webapp.training.checks.findings import TrainingForecast
from webapp.training.models import TrainingSession
from webapp.training.monitor import StepFigures

Measure = Callable[[StepFigures], float | None]
_SPLITS = {"train": "training tasks", "held_out": "held-out tasks"}


def chart_cards(
    training: TrainingSession, steps: Sequence[StepFigures], forecast: TrainingForecast | None
) -> dict[str, list[dict[str, Any]]]:
    reward, environment = monitor.reward_of(training), training.run.environment
    page = reverse("training-step", args=[training.pk])

    def card(title: str, measure: Measure, tint: str, form: str, note: str = "") -> dict[str, Any]:
        lines = list(_lines(steps, measure, tint, page))
        chart = {"lines": lines, "format": form, "last": training.step}
        return {"title": title, "note": note, "chart": chart, "latest": _latest(lines, form)}

    def of_part(name: str) -> Measure:
        return lambda step: step.parts[name]

    parts: list[dict[str, Any]] = [
        card(part.name, of_part(part.name), f"part-{colour(environment, part.name)}", ".3f")
        | {"part": part}
        for part in reward.parts
    ]
    in_tokens = all(step.tokens is not None for step in steps if step.characters is not None)
    unit = "tokens" if in_tokens else "characters"
    top = [card("Mean reward", lambda step: step.mean_reward, "accent", ".3f", reward.formula)]
    if training.run.type.is_imported:
        top[0]["title"] = "Logged reward"
    if training.run.plan.get("is_matched"):
        formula = training.version.reward.spec.formula
        top.append(
            card("Environment’s reward", lambda s: s.graded_reward, "accent", ".3f", formula)
        )
    if reward.outcome:
        passed = f"passed {reward.outcome}"
        if reward.has_gates:
            passed += " and every gate"
        top.append(card("Success", lambda step: step.success_rate, "good", ".1%", passed))
    health = [
        card("Length", lambda step: getattr(step, unit), "muted", ",.1f", unit),
        card("Cut off", lambda step: step.cut_off_share, "muted", ".1%", "at a limit"),
        card("Dead groups", lambda step: step.dead_share, "muted", ".1%", "equal rewards"),
        card("Unscored", lambda step: step.unscored_share, "warn", ".1%", "in no mean"),
    ]
    if forecast:
        names = {line.kind: name for name, line in forecast.behaviours.items()}
        forecast_cards = {part.name: each for part, each in zip(reward.parts, parts, strict=True)}
        forecast_cards |= {} if in_tokens else {names["length"]: health[0]}
        for name, each in forecast_cards.items():
            line = forecast.behaviours[name]
            each["chart"]["forecast"] = line.best_of.get(forecast.size) if line.is_clear else None
    if training.run.type.is_imported:  # a log does not say how a rollout ended
        del health[1]
    if training.version.harness.tool_specs or any(step.flagged for step in steps):  # only calls
        health.append(card("Signs of cheating", lambda step: step.flagged_share, "bad", ".1%"))
    for each, span in zip(
        [top[0], *parts], [reward.bounds, *(p.range for p in reward.parts)], strict=True
    ):
        each["chart"]["range"] = span  # for a flat curve
    if training.run.type.is_imported and all(part.role == "metric" for part in reward.parts):
        del top[0]  # the log has no total
    return {"top": top, "parts": parts, "health": health}


def _latest(lines: list[Any], form: str) -> str:
    """The first line's last value, in the chart's format."""
    values = [y for y in lines[0]["y"] if y is not None] if lines else []
    latest = values[-1] if values else None
    if form.endswith("%"):
        return percent(latest)
    return figure(latest, 1 if form.endswith("1f") else 3)


def _lines(steps: Sequence[StepFigures], measure: Measure, tint: str, page: str) -> Iterator[Any]:
    for split, name in _SPLITS.items():
        if own := [step for step in steps if step.split == split]:
            yield {
                "name": name,
                "apart": split == "held_out",
                "colour": "text" if split == "held_out" else tint,
                "x": [step.step for step in own],
                "y": [measure(step) for step in own],
                "labels": [_label(step) for step in own],
                "links": [f"{page}?{urlencode(_stretch(step))}" for step in own],
            }


def _label(step: StepFigures) -> str:
    several = f"steps {step.step:,} to {step.last_step:,}"
    where = several if step.last_step > step.step else f"step {step.step:,}"
    return f"{where} · {pluralize(step.rollouts, 'rollout')}, {step.unscored:,} unscored"


def _stretch(step: StepFigures) -> dict[str, Any]:
    last = {"to": step.last_step} if step.last_step > step.step else {}
    return {"step": step.step, **last, "split": step.split}
