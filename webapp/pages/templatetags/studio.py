"""The words on the studio's pages."""

from django import template

from environments.common import text
from rewards.behaviours import second_opinions
from rewards.behaviours.forecast import BehaviourForecast
from rewards.behaviours.patterns import VERBS
from webapp.pages.templatetags.numbers import figure, signed
from webapp.runs.models import Run
from webapp.studio.backfill.gaps import Gap
from webapp.studio.preview import HistogramBin
from webapp.studio.weight_fitting import FittedWeight, WeightFit

register = template.Library()

_WEIGHT_REMARKS = {
    "constant": "It never differs within a pair, so it keeps its weight.",
    "tangled": "It always moves with other parts, so only their sum is known.",
    "unclear": "Its sign is not certain.",
}


@register.filter
def weight_remark(weight: FittedWeight) -> str:
    return _WEIGHT_REMARKS.get(weight.finding or "", "")


@register.filter
def fit_summary(fitted: WeightFit) -> str:
    """Which preferences the weights were fitted to."""
    preferences = text.pluralize(fitted.preferences, "preference")
    clauses = [f"{preferences} on {text.pluralize(fitted.tasks, 'task')}"]
    if fitted.gated:
        clauses.append(f"{fitted.gated:,} left out for a gate")
    if fitted.unscored:
        clauses.append(f"{fitted.unscored:,} left out as unscored")
    return "; ".join(clauses)


@register.filter
def gap_sentence(gap: Gap) -> str:
    """Why a part lacks measurements. It follows the part's name."""
    errors = f"gave an error on {text.pluralize(gap.errors, 'rollout')}."
    if not gap.missing:
        return errors if gap.errors else "waits for those."
    missing = f"is not measured on {text.pluralize(gap.missing, 'rollout')}"
    if gap.needs != "text":
        missing += f", and needs a {gap.needs}"
    return f"{missing}. It {errors}" if gap.errors else f"{missing}."


@register.filter
def bin_filter(histogram_bin: HistogramBin) -> str:
    """The value of `show` that lists the groups with a reward in this bin."""
    return f"reward:{histogram_bin.low:.12f}:{histogram_bin.high:.12f}"


@register.filter
def bin_title(histogram_bin: HistogramBin, is_compared: object) -> str:
    rewards = figure(histogram_bin.low, 3)
    if histogram_bin.high != histogram_bin.low:
        rewards += f" to {figure(histogram_bin.high, 3)}"
    if is_compared:
        return f"{rewards}: {histogram_bin.old_count:,} → {histogram_bin.count:,}"
    return f"{rewards}: {histogram_bin.count:,}"


@register.filter
def shares_in_words(bars: list[tuple[str, float, float, float]]) -> str:
    """Each part's share of an advantage, for a screen reader."""
    return " ".join(f"{name} {signed(share)}" for name, share, _, _ in bars) or "nothing"


@register.filter
def run_under_reward(run: Run) -> str:
    """Such as “run 3”, “run 3 under v2” or “run 3 under the draft”."""
    if not (reward := run.reward_override):
        return f"run {run.pk}"
    article = "" if reward.pk else "the "
    return f"run {run.pk} under {article}{reward.label}"


@register.filter
def push_in_words(forecast: BehaviourForecast) -> str:
    if forecast.direction == "none" or forecast.push is None:
        return "No group pushes it."
    within = " (95%: {:+.3g} to {:+.3g})".format(*forecast.interval) if forecast.interval else ""
    shares = (f"{name} {push:+.3g}" for name, push in forecast.push_by_part.items() if push)
    return f"Push {forecast.push:+.3g}{within}, from {', '.join(shares)}."


@register.filter
def pattern_verb(kind: str) -> str:
    return VERBS[kind]


@register.filter
def step_span(steps: tuple[int, int]) -> str:
    return second_opinions.step_span(*steps)
