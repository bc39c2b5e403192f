"""All that the studio shows of a reward. The page and the API show this one object."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from rewards.analysis.groups import Ints
from rewards.analysis.learning_signal import Lesson, Shift
from rewards.analysis.reward_warnings import Fix, Kind
from rewards.breakdown import break_down
from rewards.combine import Flags, Floats, known
from rewards.measurement import EPSILON
from webapp.runs.storage import measurement_arrays
from webapp.studio.analysis import Study
from webapp.studio.backfill.gaps import Gap, gaps
from webapp.studio.listing import Listing, listing

BINS = 36
MOST_TASKS = 100
MOST_UNSCORED = 200  # are read, to say why


class Figures(BaseModel):
    scored: int
    unscored: int
    mean_reward: float | None
    groups: int = Field(description="Those with a scored rollout.")
    dead_groups: int
    pushed_up: int | None = Field(description="Failures with a positive advantage.")
    outranking: int | None = Field(description="Rollouts above one with a better outcome.")


class Change(BaseModel):
    signs: int = Field(description="Advantages that change sign, to or from 0 as well.")
    flips: int = Field(description="Groups in which two rollouts swap places.")
    gained: int = Field(description="Groups that gain a signal.")
    lost: int


class Shared(BaseModel):
    """The rollouts that both rewards score."""

    scored: int
    old_mean_reward: float | None
    mean_reward: float | None


class Alert(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    key: str = Field(description="As `show`, it lists the groups.")
    kind: Kind
    part: str
    headline: str
    detail: str
    is_note: bool = Field(description="It may well be meant.")
    count: int = Field(description="Of the rollouts that show it.")
    fix: Fix | None


class Bin(BaseModel):
    low: float = Field(description="Its lowest reward, or where it starts if it is empty.")
    high: float
    count: int
    old_count: int


class Correlation(BaseModel):
    overall: float | None
    within_groups: float | None


class Solved(BaseModel):
    count: int
    tasks: list[str] = Field(description=f"The first {MOST_TASKS}.")


class Findings(BaseModel):
    figures: Figures
    old: Figures | None
    change: Change | None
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
    warnings: list[Alert]
    deciders: dict[str, int] = Field(description="By part, the groups that it decides.")
    bounds: tuple[float, float]
    distribution: list[Bin]
    length_unit: str
    correlations: list[list[Correlation]] = Field(description="Of the parts, and then length.")
    solved: dict[str, Solved] = Field(description="“always” and “never”.")
    listing: Listing


class Preview(BaseModel):
    runs: list[int]
    rollouts: int
    previewed: int = Field(description="Fewer while some are not measured: a random sample.")
    gaps: list[Gap] = Field(description="What is not measured yet.")
    findings: Findings | None


def preview(study: Study, show: str = "", page: int = 1) -> Preview:
    return Preview(
        runs=[run.pk for run in study.selection.runs],
        rollouts=len(study.selection.ids),
        previewed=len(study.positions),
        gaps=gaps(study.readings),
        findings=study.lesson and _findings(study, study.lesson, show, page),
    )


def _findings(study: Study, lesson: Lesson, show: str, page: int) -> Findings:
    shift, parts, keys = study.shift, lesson.reward.parts, study.selection.task_keys
    ends = [end for each in (lesson, *([shift.old] if shift else [])) for end in each.reward.bounds]
    bounds = min(ends), max(ends)
    old_totals = shift.old.combined.totals[lesson.scored] if shift else None
    decided = np.bincount(lesson.deciders + 1, minlength=len(parts) + 1)[1:]
    return Findings(
        figures=_figures(lesson),
        old=shift and _figures(shift.old),
        change=shift and _change(shift),
        shared=shift and _shared(shift),
        largest_group=lesson.batch.groups.sizes.max(),
        unscored_in_runs=_unscored_in_runs(study, lesson),
        is_continuous=lesson.is_continuous,
        unscored_reason=_unscored_reason(study, lesson),
        warnings=[Alert.model_validate(pitfall) for pitfall in study.pitfalls],
        deciders={p.name: n for p, n in zip(parts, decided, strict=True) if p.role != "metric"},
        bounds=bounds,
        distribution=_bins(lesson.combined.totals, old_totals, bounds),
        length_unit="tokens" if study.selection.counts_tokens else "characters",
        correlations=[
            [Correlation(overall=known(a), within_groups=known(b)) for a, b in zip(*r, strict=True)]
            for r in zip(*lesson.correlations(), strict=True)
        ],
        solved={
            how: Solved(count=f.sum(), tasks=[keys[n] for n in np.flatnonzero(f)[:MOST_TASKS]])
            for how, f in study.solved.items()
        },
        listing=listing(study, lesson, show, page),
    )


def _figures(lesson: Lesson) -> Figures:
    scored = int(lesson.scored.sum())
    return Figures(
        scored=scored,
        unscored=len(lesson.scored) - scored,
        mean_reward=_mean(lesson, lesson.scored),
        groups=(lesson.live | lesson.advantages.dead).sum(),
        dead_groups=lesson.advantages.dead.sum(),
        pushed_up=lesson.outcome and lesson.pushed_up.sum(),
        outranking=lesson.outcome and (lesson.outranked >= 0).sum(),
    )


def _change(shift: Shift) -> Change:
    flags = {"flips": shift.flipped, "gained": shift.gained, "lost": shift.lost}
    return Change(signs=shift.changes_sign.sum(), **{name: f.sum() for name, f in flags.items()})


def _shared(shift: Shift) -> Shared | None:
    if (shift.old.scored == shift.new.scored).all():
        return None
    both = shift.old.scored & shift.new.scored
    return Shared(
        scored=both.sum(),
        old_mean_reward=_mean(shift.old, both),
        mean_reward=_mean(shift.new, both),
    )


def _mean(lesson: Lesson, among: Flags) -> float | None:
    return float(lesson.combined.totals[among].mean()) if among.any() else None


def _unscored_in_runs(study: Study, lesson: Lesson) -> dict[int, int]:
    chosen, scored_here = study.selection, study.positions[lesson.scored]
    sources = chosen.sources[scored_here[chosen.column("unscored")[scored_here]]]
    return {chosen.runs[n].pk: count for n, count in enumerate(np.bincount(sources)) if count}


def _unscored_reason(study: Study, lesson: Lesson) -> str:
    positions, reasons = study.positions[~lesson.scored][:MOST_UNSCORED], Counter[str]()
    for results, _, places in study.selection.by_run(positions):
        found = measurement_arrays.whole_latest(results.ids[places].tolist(), lesson.reward.graders)
        for place, breakdown in zip(places, break_down(lesson.reward, found), strict=True):
            is_played = results.is_played[place]
            reasons[breakdown.unscored_reason if is_played else results.reasons[place]] += 1
    return next((reason for reason, _ in reasons.most_common(1)), "")


def _bins(new: Floats, old: Floats | None, bounds: Sequence[float]) -> list[Bin]:
    width = (span if (span := bounds[1] - bounds[0]) > EPSILON else 1.0) / BINS

    def places(totals: Floats) -> Ints:
        return np.clip((totals - bounds[0]) / width + 1e-9, 0, BINS - 1).astype(int)

    new, old = (each[~np.isnan(each)] for each in (new, new[:0] if old is None else old))
    lows, highs, own = np.full(BINS, np.inf), np.full(BINS, -np.inf), places(new)
    np.minimum.at(lows, own, new)
    np.maximum.at(highs, own, new)
    counts, old_counts = (np.bincount(each, minlength=BINS) for each in (own, places(old)))
    return [
        Bin(
            low=lows[n] if counts[n] else bounds[0] + n * width,
            high=highs[n] if counts[n] else bounds[0] + (n + 1) * width,
            count=counts[n],
            old_count=old_counts[n],
        )
        for n in range(BINS)
    ]
