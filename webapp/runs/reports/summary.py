"""A run's figures. The run page, the API and the command line all show this one object."""

from collections import Counter
from datetime import datetime
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from environments.common.text import pluralize
from environments.trajectory import Stop
from rewards.analysis.statistics import estimate, pass_rates
from rewards.audit.flags import MEANINGS
from rewards.combine import Floats
from rewards.spec import Part
from webapp.runs.launch.validation import ValidationReport
from webapp.runs.models import Run
from webapp.runs.reports.results import RunResults, results_of
from webapp.runs.run_types import ImportPlan

MAX_LABELS = 20
MANY_CUT_OFF = 0.05  # of a run's rollouts


class FieldFigures(BaseModel):
    field: str
    right: int
    given: int
    expected: int
    precision: float | None
    recall: float | None
    f1: float


class PartFigures(BaseModel):
    name: str
    mean: float | None
    pass_rate: float | None = Field(description="By its own value, whatever its condition.")
    applies_rate: float | None = Field(description="The share where its condition is met.")
    mean_contribution: float | None
    measured: int = Field(description="Scored rollouts that have a value for this part.")
    failed: int = Field(description="Of those, the ones that got the worst value for no answer.")
    fields: list[FieldFigures] = Field(description="Those that some target fills.")
    unexpected_fields: int = Field(description="Values given under names that no target has.")


class LabelFigures(BaseModel):
    label: str
    scored: int
    unscored: int
    successes: int
    mean_reward: float | None


class RunBrief(BaseModel):
    id: int
    name: str
    environment: int
    version: int
    reward_version: int | None  # None under a draft
    kind: Run.Kind
    source: int | None = Field(description="The run that it forks or grades again.")
    policy: str
    agent: str = Field(description="That played it. Empty for Rewardlab’s own loop.")
    state: Run.State
    reason: str = Field(description="Why the run ended early, if it did.")
    notice: str = Field(description="What the launch left out, if anything.")
    created: datetime
    ended: datetime | None
    rollouts: int
    scored: int
    unscored: int
    mean_reward: float | None = Field(description="Over the scored rollouts.")


class RunSummary(RunBrief):
    standard_error: float | None = Field(description="Clustered by task.")
    interval: tuple[float, float] | None = Field(description="95%, for the mean reward.")
    successes: int
    success_rate: float | None
    groups: int
    scored_groups: int = Field(description="Those with a scored rollout.")
    dead_groups: int
    pass_at_k: dict[str, float]
    pass_all_k: dict[str, float]
    pass_k_tasks: dict[str, int] = Field(description="Tasks with at least k scored rollouts.")
    tool_calls: int
    input_tokens: int | None
    output_tokens: int | None
    tokens_spent: int = Field(
        description="In all: also by judges, and by rollouts that were cut off and played again."
    )
    stops: dict[str, int]
    flags: dict[str, int] = Field(description="Rollouts with each sign of cheating.")
    unscored_reasons: dict[str, int] = Field(description="The ten most common.")
    parts: list[PartFigures]
    labels: list[LabelFigures]
    validation: ValidationReport | None
    left_out: list[str] = Field(description="An import's bad records, each with its cause.")
    warning: str = Field(description="Of many crashes, or a token limit that nobody set.")

    @property
    def usual_k(self) -> str | None:
        """The most attempts that half the tasks have, so that no headline rests on a few."""
        counts = self.pass_k_tasks
        return next((k for k in reversed(counts) if 2 * counts[k] >= counts["1"]), None)


def make_brief(run: Run) -> RunBrief:
    same = ("id", "name", "kind", "policy", "state", "reason", "notice", "created", "ended")
    return RunBrief(
        **{name: getattr(run, name) for name in same},
        agent=run.agent,
        environment=run.environment_id,
        source=run.source_id,
        version=run.version.number,
        reward_version=run.reward.number,
        rollouts=run.total,
        scored=run.scored,
        unscored=run.unscored,
        mean_reward=run.mean_reward,
    )


def summarize(run: Run) -> RunSummary:
    results = results_of(run)
    figures = results.once("figures", lambda: _figures(results))
    return RunSummary(
        **{**dict(make_brief(run)), **figures},
        warning=_crash_warning(figures["stops"]) or _cut_off_warning(run, figures["stops"]),
        validation=run.report if run.kind == Run.Kind.VALIDATION else None,
        left_out=run.plan_as(ImportPlan).left_out,
        tokens_spent=run.tokens_spent,
    )


def _crash_warning(stops: dict[str, int]) -> str:
    count = stops.get(Stop.CRASHED, 0)
    if count <= MANY_CUT_OFF * sum(stops.values()):
        return ""
    return (
        f"The agent crashed in {pluralize(count, 'rollout')}. Those are graded as they stood, so "
        "a fault in the agent counts against it. Their last steps say why."
    )


def _cut_off_warning(run: Run, stops: dict[str, int]) -> str:
    count = stops.get(Stop.TOKEN_LIMIT, 0)
    if run.launch.get("policy") != "model" or count <= MANY_CUT_OFF * sum(stops.values()):
        return ""
    if (run.launch.get("sampling") or {}).get("max_tokens") or run.harness.max_tokens:
        return ""
    return (
        f"{pluralize(count, 'rollout')} met a token limit that this run did not set: a default for "
        "each reply, or the model’s context. A reply that is cut off counts as no answer. If that "
        "is not meant, launch again with more tokens per reply."
    )


def _figures(results: RunResults) -> dict[str, Any]:
    mean = estimate(results.rewards, results.tasks, results.reward.bounds)
    rates = {str(k): rate for k, rate in pass_rates(results.success, results.tasks).items()}
    # A live run may have moved on since its row was read, so these come from the arrays too.
    counts = {"scored": int(results.scored.sum()), "unscored": int(results.unscored.sum())}
    return dict(
        **counts,
        mean_reward=mean.mean,
        standard_error=mean.standard_error,
        interval=mean.interval,
        successes=int(np.nansum(results.success)),
        success_rate=_mean(results.success),
        groups=len(np.unique(results.groups)),
        scored_groups=len(np.unique(results.groups[results.scored])),
        dead_groups=len(np.unique(results.groups[results.dead])),
        pass_at_k={k: rate.any_of_k for k, rate in rates.items()},
        pass_all_k={k: rate.all_of_k for k, rate in rates.items()},
        pass_k_tasks={k: rate.tasks for k, rate in rates.items()},
        tool_calls=int(results.tool_calls.sum()),
        input_tokens=_total(results.input_tokens),
        output_tokens=_total(results.output_tokens),
        stops=dict(Counter(filter(None, results.stops)).most_common()),
        flags=_count_flags(results),
        unscored_reasons=dict(Counter(results.reasons[results.unscored]).most_common(10)),
        parts=[_part(results, part) for part in results.reward.parts],
        labels=_labels(results),
    )


def _count_flags(results: RunResults) -> dict[str, int]:
    counts = {flag: int(results.flagged(flag).sum()) for flag in MEANINGS}
    return {flag: count for flag, count in counts.items() if count}


def _part(results: RunResults, part: Part) -> PartFigures:
    cells = results.scored, results.reward.index(part.name)
    values = results.combined.values[cells]
    totals: dict[str, list[int]] = {}
    for fields in results.field_counts.get(part.name, {}).values():
        for name, counts in fields.items():
            totals[name] = [a + b for a, b in zip(totals.get(name, [0, 0, 0]), counts, strict=True)]
    return PartFigures(
        name=part.name,
        mean=_mean(values),
        pass_rate=_mean(results.combined.reached[cells]),
        applies_rate=_mean(results.combined.applies[cells]),
        mean_contribution=_mean(results.combined.contributions[cells]),
        measured=int((~np.isnan(values)).sum()),
        failed=int(results.matrix.failed[cells].sum()),
        fields=[_field(name, *counts) for name, counts in sorted(totals.items()) if counts[2]],
        unexpected_fields=sum(given for _, given, expected in totals.values() if not expected),
    )


def _field(name: str, right: int, given: int, expected: int) -> FieldFigures:
    return FieldFigures(
        field=name,
        right=right,
        given=given,
        expected=expected,
        precision=right / given if given else None,
        recall=right / expected,
        f1=2 * right / (given + expected),
    )


def _labels(results: RunResults) -> list[LabelFigures]:
    labels = list(filter(None, dict.fromkeys(results.labels)))
    masks = (
        {label: results.labels == label for label in labels} if len(labels) <= MAX_LABELS else {}
    )
    return [
        LabelFigures(
            label=label,
            scored=int(results.scored[mask].sum()),
            unscored=int(results.unscored[mask].sum()),
            successes=int(np.nansum(results.success[mask])),
            mean_reward=_mean(results.rewards[mask]),
        )
        for label, mask in masks.items()
    ]


def _mean(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))


def _total(values: Floats) -> int | None:
    return None if np.isnan(values).all() else int(np.nansum(values))
