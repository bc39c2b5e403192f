"""Fitting a reward's weights to reviewers' preferences."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from environments.text import counted
from rewards import fitting
from rewards.spec import Reward
from rewards.statistics import Estimate
from webapp.studio.checking import Reviewed


class Weight(BaseModel):
    part: str
    today: float = Field(description="0 for a metric.")
    fitted: float | None = Field(description="On today's scale. None where the part never differs.")
    interval: tuple[float, float] | None = Field(description="95%, on the same scale.")
    log_odds: float | None = Field(description="The weight before it was scaled.")
    finding: fitting.Finding


class Weighing(BaseModel):
    preferences: int = Field(description="Each person's counts, or else the adjudicator's.")
    tasks: int
    gated: int = Field(description="Left out, since a gate decides them.")
    unscored: int = Field(description="Left out, since a value is missing.")
    weights: list[Weight] = []
    held_out: Estimate = Field(
        Estimate(), description="Agreement on tasks that the fit did not see."
    )
    today: Estimate = Estimate()
    gain: Estimate = Estimate()
    doubt: str = Field(description="Why the data cannot tell. Then there is no `reward`.")
    reward: Reward | None = None


def weigh(reviewed: Reviewed, with_metrics: bool = False) -> Weighing:
    reward, (*sides, preferred) = reviewed.reading.reward, reviewed.votes
    roles = ("score", "metric") if with_metrics else ("score",)
    chosen = [index for index, part in enumerate(reward.parts) if part.role in roles]
    a, b = map(reviewed.combined, sides)
    values = [np.where(each.applies == 0, 0, each.values * each.applies) for each in (a, b)]
    differences, is_gated = (values[0] - values[1])[:, chosen], a.gated | b.gated
    is_known = ~np.isnan(differences).any(axis=1) & ~np.isnan(a.totals - b.totals)
    kept = is_known & ~is_gated
    tasks = reviewed.reading.selection.tasks[sides[0]][kept]
    result = Weighing(
        preferences=kept.sum(),
        tasks=len(np.unique(tasks)),
        gated=is_gated.sum(),
        unscored=(~is_known & ~is_gated).sum(),
        doubt="There is no preference between two scored rollouts of these runs.",
    )
    if result.unscored:
        result.doubt = (
            f"{counted(result.unscored, 'preference')} lack a value. Measure the parts first."
        )
    if not (kept.any() and chosen):
        return result
    parts = [reward.parts[index] for index in chosen]
    today = np.array([part.weight if part.role == "score" else 0 for part in parts], dtype=float)
    fit = fitting.fit(differences[kept], preferred[kept], tasks, today)
    varies = np.array(fit.findings) != "constant"
    spread = np.abs(differences[kept]).mean(axis=0)
    scale = (np.abs(today) @ spread or spread.max() or 1) / (np.abs(fit.weights) @ spread or 1)
    result.held_out, result.today, result.gain = fit.held_out, fit.today, fit.gain
    result.doubt = fit.doubt
    result.weights = [
        Weight(
            part=part.name,
            today=today[n],
            fitted=float(f"{fit.weights[n] * scale:.3g}") if varies[n] else None,
            interval=tuple(fit.intervals[n] * scale) if varies[n] else None,
            log_odds=fit.weights[n] if varies[n] else None,
            finding=fit.findings[n],
        )
        for n, part in enumerate(parts)
    ]
    if not fit.doubt:
        new: dict[str, Any] = {
            w.part: {"weight": w.fitted, "role": "score"}
            for w in result.weights
            if w.fitted is not None
        }
        data = reward.plain()
        data["parts"] = [part | new.get(part["name"], {}) for part in data["parts"]]
        if reward.outcome in new and new[reward.outcome]["weight"] <= 0:
            del data["outcome"]  # passing a penalty is no success
        result.reward = Reward.model_validate(data)
    return result
