"""The behaviours that the miner finds in stored runs. The page and the API show this one object."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from rewards.analysis.learning_signal import LearningSignal
from rewards.behaviours import patterns, usual
from rewards.behaviours.forecast import BehaviourForecast
from rewards.behaviours.mining import Discovery
from rewards.behaviours.patterns import Pattern, PatternKind
from rewards.combine import Flags, Floats
from rewards.spec import Part, Reward
from webapp.studio.analysis import RewardAnalysis
from webapp.studio.behaviours.sample import MinedSample, sample_of, steps_of

EXAMPLES = 3
PENALTY_SHARE = 0.25  # of the most that the reward pays


class PatternExample(BaseModel):
    rollout: int
    step: int
    before: str
    text: str
    after: str


class FoundBehaviour(BaseModel):
    shows: PatternKind
    text: str = Field(description="With `shows`, the settings of a `pattern` grader.")
    name: str
    variants: list[str] = Field(description="Others that nearly the same rollouts show.")
    direction: Literal["up", "down"]
    z: float
    rollouts: int
    shares: tuple[float | None, float | None] = Field(
        description="Of the rollouts that show it: among failures and successes, or early and late."
    )
    forecast: BehaviourForecast
    examples: list[PatternExample]


class Discoveries(BaseModel):
    rollouts: int
    unplayed: int = Field(description="That broke off or never ran, and so are in no figure.")
    read: int = Field(description="Fewer in a large run: a random sample of whole groups.")
    patterns: int = Field(description="That were tested.")
    paid: list[FoundBehaviour] = Field(description="Pushed beyond what outcome and length explain.")
    with_success: list[FoundBehaviour] = Field(description="“down” goes with failure.")
    changed: list[FoundBehaviour] | None = Field(
        description="Over a training's steps, or from run to run. Null for one ordinary run."
    )
    lengths: tuple[float, float] | None = Field(description="In characters, early and late.")


class MinedStudy:
    """A reward's figures, with an entry for each rollout that the miner has read."""

    def __init__(self, study: RewardAnalysis, signal: LearningSignal) -> None:
        self.study, self.signal = study, signal
        self.sample: MinedSample = sample_of(study.selection)
        self.ids = study.selection.ids[self.sample.positions]
        self.success = self.per_row(signal.combined.success)

    def per_row(self, values: Floats) -> Floats:
        """From an entry for each rollout of the signal. NaN for one that is not measured yet."""
        whole = np.full(len(self.study.selection.ids), np.nan)
        whole[self.study.positions] = values
        return whole[self.sample.positions]

    def per_rollout(self, shown: Flags) -> Floats:
        """The other way round. NaN for one that was not read."""
        whole = np.full(len(self.study.selection.ids), np.nan)
        whole[self.sample.positions] = shown
        return whole[self.study.positions]

    def examples(self, pattern: Pattern, rows: Flags) -> Iterator[PatternExample]:
        """From different tasks, spread over the run."""
        candidates = np.flatnonzero(rows)
        firsts = np.unique(self.sample.rollouts.tasks[candidates], return_index=True)[1]
        spread = np.linspace(0, len(firsts) - 1, min(EXAMPLES, len(firsts))).round().astype(int)
        ids = self.ids[candidates[firsts[spread]]].tolist()
        for id_, played in zip(ids, steps_of(ids), strict=True):
            if seen := patterns.find(pattern, played):
                yield PatternExample(rollout=id_, **seen._asdict())


def discover(mined: MinedStudy, times: Floats | None) -> Discoveries:
    """`times` says for each rollout of the selection how late it came."""
    signal, rollouts, success = mined.signal, mined.sample.rollouts, mined.success
    forecaster = usual.forecaster_for(signal, mined.study.selection.tasks[mined.study.positions])

    def described(found: list[Discovery], *sides: Flags) -> list[FoundBehaviour]:
        return [
            _described(mined, each, forecaster.forecast(mined.per_rollout(each.shown)), sides)
            for each in found
        ]

    rewards, outcome = mined.per_row(_without_length(signal)), mined.per_row(signal.quality)
    by_outcome = success == 0, success == 1
    changed = lengths = None
    if times is not None and len(ends := _early_and_late(times[mined.sample.positions])):
        changed = described(rollouts.changed(times[mined.sample.positions]), *ends)
        lengths = rollouts.lengths[ends[0]].mean(), rollouts.lengths[ends[1]].mean()
    return Discoveries(
        rollouts=np.count_nonzero(mined.study.selection.is_played),
        unplayed=np.count_nonzero(~mined.study.selection.is_played),
        read=len(mined.ids),
        patterns=rollouts.table.matrix.shape[1],
        paid=described(rollouts.paid_beyond_outcome(rewards, outcome), *by_outcome),
        with_success=described(rollouts.going_with_success(success), *by_outcome),
        changed=changed,
        lengths=lengths,
    )


def _without_length(signal: LearningSignal) -> Floats:
    """The rewards, less what is paid for length alone, in whichever unit that is counted."""
    reward, combined = signal.reward, signal.combined
    is_length = [
        part.grader.kind.rewards_brevity and part.only_if in (None, reward.outcome)
        for part in reward.parts
    ]
    paid = combined.contributions[:, is_length].sum(axis=1)
    return combined.totals - np.where(combined.gated, 0, paid)


def _early_and_late(times: Floats) -> list[Flags]:
    """The first and the last quarter of the steps, or of the runs. Nothing if there is only one."""
    known = np.unique(times[~np.isnan(times)])
    count = max(1, len(known) // 4)
    return [times <= known[count - 1], times >= known[-count]] if len(known) > 1 else []


def _described(
    mined: MinedStudy, found: Discovery, forecast: BehaviourForecast, sides: tuple[Flags, ...]
) -> FoundBehaviour:
    examples = list(mined.examples(found.pattern, found.shown))
    pattern = found.pattern
    if pattern.kind == "phrase" and examples:  # as someone wrote it
        pattern = Pattern("phrase", " ".join(examples[0].text.split()))
    first, second = (found.shown[side].mean() if side.any() else None for side in sides)
    return FoundBehaviour(
        shows=pattern.kind,
        text=pattern.text,
        name=pattern.name,
        variants=[each.name for each in found.variants],
        direction="up" if found.z > 0 else "down",
        z=found.z,
        rollouts=np.count_nonzero(found.shown),
        shares=(first, second),
        forecast=forecast,
        examples=examples,
    )


def part_for(pattern: Pattern, reward: Reward, is_penalty: bool) -> Part:
    """To add to `reward`."""
    taken, start = {part.name for part in reward.parts}, pattern.name[:50].strip()
    names = (f"{start} {number}".removesuffix(" 1") for number in range(1, len(taken) + 2))
    weight = -float(f"{PENALTY_SHARE * (reward.bounds[1] if reward.bounds[1] > 0 else 1):.2g}")
    return Part.model_validate(
        {
            "name": next(name for name in names if name not in taken),
            "grader": {"type": "pattern", "shows": pattern.kind, "text": pattern.text},
            **({"weight": weight} if is_penalty else {"role": "metric"}),
        }
    )
