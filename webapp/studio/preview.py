"""All that the studio shows of a reward. The page and the API show this one object."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from rewards.analysis.groups import Ints
from rewards.analysis.learning_signal import LearningSignal, SignalDiff
from rewards.analysis.reward_warnings import Kind, SuggestedFix
from rewards.analysis.statistics import widened
from rewards.breakdown import break_down
from rewards.combine import Flags, Floats, nan_to_none
from rewards.measurement import EPSILON
from webapp.runs.storage import measurement_arrays
from webapp.studio.analysis import RewardAnalysis
from webapp.studio.backfill.gaps import Gap, find_gaps
from webapp.studio.behaviours.forecasting import RewardForecast, StudioForecast
from webapp.studio.listing import GroupListing, list_groups
from webapp.studio.reviewer_agreement import ReviewedRollouts

BINS = 36
MAX_TASKS = 100
MAX_UNSCORED = 200  # are read, to say why


class PreviewFigures(BaseModel):
    scored: int
    unscored: int
    mean_reward: float | None
    groups: int = Field(description="Those with a scored rollout.")
    dead_groups: int
    pushed_up: int | None = Field(description="Failures with a positive advantage.")
    outranking: int | None = Field(description="Rollouts above one with a better outcome.")


class PreviewChange(BaseModel):
    signs: int = Field(description="Advantages that change sign, to or from 0 as well.")
    flips: int = Field(description="Groups in which two rollouts swap places.")
    gained: int = Field(description="Groups that gain a signal.")
    lost: int


class Shared(BaseModel):
    """The rollouts that both rewards score."""

    scored: int
    old_mean_reward: float | None
    mean_reward: float | None


class PreviewWarning(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    key: str = Field(description="As `show`, it lists the groups.")
    kind: Kind
    part: str
    headline: str
    detail: str
    is_note: bool = Field(description="It may well be meant.")
    count: int = Field(description="Of the rollouts that show it.")
    fix: SuggestedFix | None


class HistogramBin(BaseModel):
    low: float = Field(description="Its lowest reward, or where it starts if it is empty.")
    high: float
    count: int
    old_count: int


class Correlation(BaseModel):
    overall: float | None
    within_groups: float | None


class SolvedTasks(BaseModel):
    count: int
    tasks: list[str] = Field(description=f"The first {MAX_TASKS}.")


class PreviewFindings(BaseModel):
    forecast: RewardForecast
    figures: PreviewFigures
    old: PreviewFigures | None
    change: PreviewChange | None
    shared: Shared | None = Field(
        description="Given where the two rewards score different rollouts, so that `figures` and "
        "`old` cannot be compared."
    )
    largest_group: int = Field(description="Its rollouts, scored or not.")
    unscored_in_runs: dict[int, int] = Field(
        description="By run, the rollouts that are scored here and unscored in the run itself."
    )
    is_continuous: bool = Field(description="Whether failures differ in their outcome.")
    unscored_reason: str = Field(description="The most common, among the first ones.")
    warnings: list[PreviewWarning]
    deciders: dict[str, int] = Field(description="By part, the groups that it decides.")
    bounds: tuple[float, float]
    distribution: list[HistogramBin]
    length_unit: str
    correlations: list[list[Correlation]] = Field(description="Of the parts, and then length.")
    solved: dict[str, SolvedTasks] = Field(description="“always” and “never”.")
    listing: GroupListing


class RewardPreview(BaseModel):
    runs: list[int]
    rollouts: int
    previewed: int = Field(description="Fewer while some are not measured: a random sample.")
    gaps: list[Gap] = Field(description="What is not measured yet.")
    findings: PreviewFindings | None


def build_preview(
    study: RewardAnalysis, reviewed: ReviewedRollouts, show: str = "", page: int = 1
) -> RewardPreview:
    return RewardPreview(
        runs=[run.pk for run in study.selection.runs],
        rollouts=len(study.selection.ids),
        previewed=len(study.positions),
        gaps=find_gaps(study.readings),
        findings=study.signal
        and _findings(StudioForecast(study, study.signal, reviewed), show, page),
    )


def _findings(forecast: StudioForecast, show: str, page: int) -> PreviewFindings:
    study, signal = forecast.study, forecast.signal
    shift = study.shift
    parts = signal.reward.parts
    keys = study.selection.task_keys
    ends = [end for each in (signal, *([shift.old] if shift else [])) for end in each.reward.bounds]
    old_totals = shift.old.combined.totals[signal.scored] if shift else None
    bounds = min(ends), max(ends)
    if any(each.reward.is_unbounded for each in (signal, *([shift.old] if shift else []))):
        bounds = widened(bounds, signal.combined.totals)
        bounds = bounds if old_totals is None else widened(bounds, old_totals)
    decided = np.bincount(signal.deciders + 1, minlength=len(parts) + 1)[1:]
    return PreviewFindings(
        forecast=forecast.report(),
        figures=_figures(signal),
        old=shift and _figures(shift.old),
        change=shift and _change(shift),
        shared=shift and _shared(shift),
        largest_group=signal.batch.groups.sizes.max(),
        unscored_in_runs=_unscored_in_runs(study, signal),
        is_continuous=signal.is_continuous,
        unscored_reason=_unscored_reason(study, signal),
        warnings=[PreviewWarning.model_validate(warning) for warning in study.warnings],
        deciders={p.name: n for p, n in zip(parts, decided, strict=True) if p.role != "metric"},
        bounds=bounds,
        distribution=_bins(signal.combined.totals, old_totals, bounds),
        length_unit="tokens" if study.selection.counts_tokens else "characters",
        correlations=[
            [
                Correlation(overall=nan_to_none(a), within_groups=nan_to_none(b))
                for a, b in zip(*r, strict=True)
            ]
            for r in zip(*signal.correlations(), strict=True)
        ],
        solved={
            how: SolvedTasks(count=f.sum(), tasks=[keys[n] for n in np.flatnonzero(f)[:MAX_TASKS]])
            for how, f in study.solved.items()
        },
        listing=list_groups(forecast, show, page),
    )


def _figures(signal: LearningSignal) -> PreviewFigures:
    scored = int(signal.scored.sum())
    return PreviewFigures(
        scored=scored,
        unscored=len(signal.scored) - scored,
        mean_reward=_mean(signal, signal.scored),
        groups=(signal.live | signal.advantages.dead).sum(),
        dead_groups=signal.advantages.dead.sum(),
        pushed_up=signal.outcome and signal.pushed_up.sum(),
        outranking=signal.outcome and (signal.outranked >= 0).sum(),
    )


def _change(shift: SignalDiff) -> PreviewChange:
    flags = {"flips": shift.flipped, "gained": shift.gained, "lost": shift.lost}
    return PreviewChange(
        signs=shift.changes_sign.sum(), **{name: f.sum() for name, f in flags.items()}
    )


def _shared(shift: SignalDiff) -> Shared | None:
    if (shift.old.scored == shift.new.scored).all():
        return None
    both = shift.old.scored & shift.new.scored
    return Shared(
        scored=both.sum(),
        old_mean_reward=_mean(shift.old, both),
        mean_reward=_mean(shift.new, both),
    )


def _mean(signal: LearningSignal, among: Flags) -> float | None:
    return float(signal.combined.totals[among].mean()) if among.any() else None


def _unscored_in_runs(study: RewardAnalysis, signal: LearningSignal) -> dict[int, int]:
    chosen = study.selection
    scored_here = study.positions[signal.scored]
    sources = chosen.sources[scored_here[chosen.column("unscored")[scored_here]]]
    return {chosen.runs[n].pk: count for n, count in enumerate(np.bincount(sources)) if count}


def _unscored_reason(study: RewardAnalysis, signal: LearningSignal) -> str:
    positions = study.positions[~signal.scored][:MAX_UNSCORED]
    reasons = Counter[str]()
    for results, _, places in study.selection.by_run(positions):
        found = measurement_arrays.load_latest_measurements(
            results.ids[places].tolist(), signal.reward.graders
        )
        for place, breakdown in zip(places, break_down(signal.reward, found), strict=True):
            is_played = results.is_played[place]
            reasons[breakdown.unscored_reason if is_played else results.reasons[place]] += 1
    return next((reason for reason, _ in reasons.most_common(1)), "")


def _bins(new: Floats, old: Floats | None, bounds: Sequence[float]) -> list[HistogramBin]:
    span = bounds[1] - bounds[0]
    width = (span if span > EPSILON else 1.0) / BINS

    def places(totals: Floats) -> Ints:
        return np.clip((totals - bounds[0]) / width + 1e-9, 0, BINS - 1).astype(int)

    new, old = (each[~np.isnan(each)] for each in (new, new[:0] if old is None else old))
    lows = np.full(BINS, np.inf)
    highs = np.full(BINS, -np.inf)
    own = places(new)
    np.minimum.at(lows, own, new)
    np.maximum.at(highs, own, new)
    counts, old_counts = (np.bincount(each, minlength=BINS) for each in (own, places(old)))
    return [
        HistogramBin(
            low=lows[n] if counts[n] else bounds[0] + n * width,
            high=highs[n] if counts[n] else bounds[0] + (n + 1) * width,
            count=counts[n],
            old_count=old_counts[n],
        )
        for n in range(BINS)
    ]
