"""Words, tones and shapes for the pages of suites."""

from collections.abc import Sequence

from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString

from webapp.suites.models import SuiteRun
from webapp.suites.reports.board import CONCERNS, CheckBrief, Concern
from webapp.training.monitor import StepFigures

register = template.Library()

_FAULTS = ("broken", "findings", "invalid")


@register.filter
def concern_words(concern: Concern) -> str:
    return CONCERNS[concern]


@register.filter
def concern_tone(concern: Concern) -> str:
    return "bad" if concern in _FAULTS else "warn"


@register.filter
def check_tone(check: CheckBrief) -> str:
    if check.faults or check.is_incomplete:
        return "bad" if check.faults else "warn"
    return "" if check.is_outdated else "good"


@register.simple_tag
def suite_run_pill(suite_run: SuiteRun) -> SafeString:
    tone = {"finished": "good", "failed": "bad"}.get(suite_run.state, "warn")
    tone = "accent" if suite_run.is_active else tone
    return format_html('<span class="pill {}">{}</span>', tone, suite_run.state)


@register.filter
def reward_points(steps: Sequence[StepFigures]) -> str:
    """Of a small curve, in a box of 100 by 24."""
    values = [step.mean_reward for step in steps if step.mean_reward is not None]
    low, high = min(values, default=0), max(values, default=0)
    return " ".join(
        f"{2 + 96 * place / max(1, len(values) - 1):.1f},"
        f"{22 - 20 * (value - low) / (high - low) if high > low else 12:.1f}"
        for place, value in enumerate(values)
    )
