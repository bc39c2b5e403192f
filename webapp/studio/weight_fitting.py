"""Fitting a reward's weights to reviewers' preferences."""

import numpy as np
from pydantic import BaseModel, Field

from environments.common.text import pluralize
from rewards.analysis import fitting
from rewards.analysis.statistics import Estimate
from rewards.combine import Floats
from rewards.spec import Reward
from webapp.studio.reviewer_agreement import ReviewedRollouts

ROUNDS = 3
_UNSTEADY = "A part’s sign depends on what its rollouts with no answer count as. Gate those first."


class FittedWeight(BaseModel):
    part: str
    today: float = Field(description="0 for a metric.")
    fitted: float | None = Field(description="On today's scale. None where the part never differs.")
    interval: tuple[float, float] | None = Field(description="95%, on the same scale.")
    log_odds: float | None = Field(description="The weight before it was scaled.")
    finding: fitting.Finding


class WeightFit(BaseModel):
    preferences: int = Field(description="Each person's counts, or else the adjudicator's.")
    tasks: int
    gated: int = Field(description="Left out, since a gate decides them.")
    unscored: int = Field(description="Left out, since a value is missing.")
    weights: list[FittedWeight] = []
    held_out: Estimate = Field(
        Estimate(), description="Agreement on tasks that the fit did not see."
    )
    today: Estimate = Estimate()
    gain: Estimate = Estimate()
    doubt: str = Field(description="Why the data cannot tell. Then there is no `reward`.")
    reward: Reward | None = None


def fit_to_preferences(reviewed: ReviewedRollouts, with_metrics: bool = False) -> WeightFit:
    reward = reviewed.reading.reward
    (*sides, preferred) = reviewed.votes
    roles = ("score", "metric") if with_metrics else ("score",)
    parts = [part for part in reward.parts if part.role in roles]

    def differences(under: Reward) -> Floats:
        both = (reviewed.combined(side, under) for side in sides)
        a, b = (np.where(each.applies == 0, 0, each.values * each.applies) for each in both)
        return (a - b)[:, [reward.index(part.name) for part in parts]]

    (a, b), before = map(reviewed.combined, sides), differences(reward)
    is_gated = a.gated | b.gated
    is_known = ~np.isnan(before.sum(axis=1) + a.totals - b.totals)
    kept = is_known & ~is_gated
    tasks = reviewed.reading.selection.tasks[sides[0]][kept]
    result = WeightFit(
        preferences=kept.sum(),
        tasks=len(np.unique(tasks)),
        gated=is_gated.sum(),
        unscored=(~is_known & ~is_gated).sum(),
        doubt="There is no preference between two scored rollouts of these runs.",
    )
    if result.unscored:
        result.doubt = (
            f"Of {pluralize(result.unscored, 'preference')}, a rollout is unscored or not measured."
        )
    if not (kept.any() and parts):
        return result
    today = np.array([part.weight if part.role == "score" else 0 for part in parts], dtype=float)
    before = after = before[kept]
    for _ in range(ROUNDS):  # no answer counts as a part's worst value, which turns with its sign
        used = after
        fit = fitting.fit(used, preferred[kept], tasks, before @ today)
        signs = {part.name: np.sign(w) for part, w in zip(parts, fit.weights, strict=True) if w}
        after = differences(_with(reward, signs))[kept]
        if is_steady := np.array_equal(used, after):
            break
    sizes = (
        np.abs(today) @ np.abs(before).mean(axis=0),
        np.abs(fit.weights) @ np.abs(used).mean(axis=0),
    )
    scale = (sizes[0] or np.abs(used).mean(axis=0).max() or 1) / (sizes[1] or 1)
    result.held_out = fit.held_out
    result.today = fit.today
    result.gain = fit.gain
    result.doubt = fit.doubt or ("" if is_steady else _UNSTEADY)
    result.weights = [
        FittedWeight(
            part=part.name,
            today=today[n],
            fitted=float(f"{fit.weights[n] * scale:.3g}") if varies else None,
            interval=tuple(fit.intervals[n] * scale) if varies else None,
            log_odds=fit.weights[n] if varies else None,
            finding=fit.findings[n],
        )
        for n, (part, varies) in enumerate(
            zip(parts, np.array(fit.findings) != "constant", strict=True)
        )
    ]
    if not result.doubt:
        result.reward = _with(
            reward, {w.part: w.fitted for w in result.weights if w.fitted is not None}
        )
    return result


def _with(reward: Reward, weights: dict[str, float]) -> Reward:
    data = reward.plain()
    for part in (part for part in data["parts"] if part["name"] in weights):
        part |= {"weight": weights[part["name"]], "role": "score"}
    if weights.get(reward.outcome or "", 1) <= 0:
        del data["outcome"]  # passing a penalty is no success
    return Reward.model_validate(data)
