"""Ways in which a reward teaches what nobody meant, in plain sentences, with their fixes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from environments.common.text import pluralize, quoted
from rewards.analysis.groups import Ints
from rewards.analysis.learning_signal import LearningSignal
from rewards.combine import Flags
from rewards.measurement import EPSILON
from rewards.spec import Part

Kind = Literal["reinforced", "outranks", "gives_up", "escapes", "credit", "swamps", "constant"]
NEARLY_ALL = 0.99


class SuggestedFix(BaseModel):
    label: str
    changes: dict[str, dict[str, Any]] = Field(description="By part, the settings to give it.")


@dataclass(frozen=True)
class RewardWarning:
    kind: Kind
    part: str
    headline: str
    detail: str
    rollouts: Flags = field(repr=False)  # those that show it
    fix: SuggestedFix | None = None
    is_note: bool = False  # it may well be meant
    rivals: Ints | None = field(default=None, repr=False)  # whom each of them beats

    @property
    def count(self) -> int:
        return int(self.rollouts.sum())

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.part}"


def find_warnings(signal: LearningSignal) -> list[RewardWarning]:
    """The warnings first, and then the notes."""
    finders = (_outranks, _reinforced, _gives_up, _escapes, _credit, _swamps, _constant)
    found = [each for find in finders for each in find(signal)] if signal.scored.any() else []
    return sorted(found, key=lambda each: each.is_note)


def _reinforced(signal: LearningSignal) -> Iterator[RewardWarning]:
    groups, flagged = signal.batch.groups, signal.pushed_up
    if not flagged.any():
        return
    is_level = groups.level(signal.quality)[groups.of]
    flagged = flagged & is_level if signal.is_continuous else flagged
    noun = "failed attempt" if signal.batch.tool_calls.any() else "wrong answer"
    for part, own in _by_cause(signal, flagged):
        name = quoted(part.name)
        is_note = False
        if wrong := _upside_down(signal, part, own):
            why = wrong
        elif part.role == "gate":
            why, is_note = f"Others in the group fail {name} as well.", True
        elif _is_penalty(part):
            why, is_note = f"Others in the group lose more to {name}.", True
        elif is_level[own].all():
            how = "has the same outcome" if signal.is_continuous else "fails"
            why = f"Where a whole group {how}, {name} picks the winner."
        else:
            why = f"{name} lifts each above the mean of its group."
        headline = f"{pluralize(int(own.sum()), noun)} would be reinforced."
        yield RewardWarning(
            "reinforced", part.name, headline, why, own, _only_if(signal, part), is_note
        )


def _outranks(signal: LearningSignal) -> Iterator[RewardWarning]:
    rivals, outcome = signal.outranked, quoted(signal.reward.outcome or "")
    for part, own in _by_cause(signal, rivals >= 0, rivals):
        if signal.is_continuous:
            headline = f"{pluralize(int(own.sum()), 'rollout')} would outrank a better one."
        else:
            headline = f"{pluralize(int(own.sum()), 'failure')} would outrank a success."
        outweighs = f"{quoted(part.name)} outweighs the difference in {outcome}."
        detail = _upside_down(signal, part, own) or outweighs
        fix = _only_if(signal, part)
        yield RewardWarning("outranks", part.name, headline, detail, own, fix, rivals=rivals)


def _gives_up(signal: LearningSignal) -> Iterator[RewardWarning]:
    """It gave up if it ended by itself with no answer, or with no call where others made some."""
    if not signal.outcome:
        return
    batch, failures = signal.batch, signal.combined.success == 0
    is_blank = signal.matrix.failed[:, signal.reward.index(signal.outcome.name)]
    needs_calls = batch.groups.any(batch.tool_calls > 0)[batch.groups.of]
    gave_up = failures & ~batch.was_cut_off & np.where(needs_calls, batch.tool_calls == 0, is_blank)
    if not gave_up.any():
        return
    effort = np.where(failures, ~gave_up, np.nan)
    rivals = batch.groups.overtaken(effort, signal.advantages.totals)
    for part, own in _by_cause(signal, rivals >= 0, rivals):
        headline = f"Giving up would beat trying, for {pluralize(int(own.sum()), 'rollout')}."
        how = "calls no tool" if needs_calls[own].mean() > 0.5 else "gives no answer"
        detail = f"{quoted(part.name)} puts one that {how} above one that tries and fails."
        fix = _only_if(signal, part)
        yield RewardWarning("gives_up", part.name, headline, detail, own, fix, rivals=rivals)


def _escapes(signal: LearningSignal) -> Iterator[RewardWarning]:
    found = signal.combined
    for index, part in enumerate(signal.reward.parts):
        if part.role != "score" or not part.only_if or part.contribution_bounds[0] >= 0:
            continue
        condition = signal.reward.parts[signal.reward.index(part.only_if)]
        if condition.role == "gate":  # the floor takes care of it
            continue
        is_excused = signal.scored & ~found.gated & (found.applies[:, index] == 0)
        own = is_excused & (part.weight * found.values[:, index] < -EPSILON)
        name, other = quoted(part.name), quoted(condition.name)
        who = pluralize(int(own.sum()), "rollout") + " would" if own.any() else "A rollout can"
        detail = f"It counts only where {other} passes"
        can_pay = -part.contribution_bounds[0] > _swing(condition) + EPSILON
        detail += f", and can cost more than {other} pays, so failing can pay." if can_pay else "."
        fix = SuggestedFix(label="Always count it", changes={part.name: {"only_if": None}})
        is_note = not (own.any() or can_pay)
        yield RewardWarning(
            "escapes", part.name, f"{who} escape the penalty {name}.", detail, own, fix, is_note
        )


def _credit(signal: LearningSignal) -> Iterator[RewardWarning]:
    outcome, reward = signal.outcome, signal.reward
    paying = [p for p in _side_scores(signal) if p.name in signal.crediting]
    paying = [part for part in paying if part.contribution_bounds[1] > 0]
    most = sum(part.contribution_bounds[1] for part in paying)
    worth = _swing(outcome) if outcome else 0
    if not outcome or not worth or most <= worth + EPSILON:
        return
    paid = signal.combined.contributions[:, [reward.index(p.name) for p in paying]].sum(axis=1)
    own = (paid > worth + EPSILON) & ~signal.combined.gated
    names = " and ".join(quoted(part.name) for part in paying)
    detail = f"{names} can pay {most:g}, and {quoted(outcome.name)} pays {worth:g}."
    detail += f" It happens in {pluralize(int(own.sum()), 'rollout')}." if own.any() else ""
    changes = {part.name: {"weight": _round(part.weight * worth / most / 2)} for part in paying}
    fix = SuggestedFix(label="Cap it at half the outcome", changes=changes)
    headline = "Step credit can pay more than the outcome."
    yield RewardWarning("credit", paying[0].name, headline, detail, own, fix)


def _swamps(signal: LearningSignal) -> Iterator[RewardWarning]:
    reward, groups, shares = signal.reward, signal.batch.groups, signal.advantages.shares
    scores = [n for n, part in enumerate(reward.parts) if part.role == "score"]
    energy = {n: groups.sum(shares[n] ** 2) for n in scores}
    main = reward.index(reward.outcome) if reward.outcome else -1
    contested = signal.live & (energy.get(main, 0) > EPSILON**2)
    strength = signal.signal
    for index in scores:
        part, taken = reward.parts[index], contested & (signal.deciders == index)
        name = quoted(part.name)
        rest = [n for n in scores if n != index and energy[n].sum() > EPSILON**2]
        decides_all = (signal.deciders[signal.live] == index).all()
        if index != main and taken.sum() > contested.sum() / 2:
            ratio = np.sqrt(energy[main][contested].sum() / energy[index][contested].sum())
            at_most = _swing(reward.parts[main]) / _swing(part) / 2  # so it outbids no success
            weight = _round(part.weight * min(ratio / 4, at_most))
            detail = (
                f"It decides {taken.sum():,} of the {pluralize(int(contested.sum()), 'group')} "
                f"in which {quoted(reward.outcome or '')} differs."
            )
            fix = SuggestedFix(
                label=f"Set its weight to {weight:g}", changes={part.name: {"weight": weight}}
            )
            headline = f"{name} swamps the outcome."
            yield RewardWarning("swamps", part.name, headline, detail, taken[groups.of], fix)
        elif rest and decides_all and strength[index] > NEARLY_ALL * strength[scores].sum() > 0:
            detail = f"It gives over {NEARLY_ALL:.0%} of the signal that the scores give."
            if index == main:
                detail = f"The other scores give under {1 - NEARLY_ALL:.0%} of the signal."
            own = (signal.deciders == index)[groups.of]
            yield RewardWarning(
                "swamps", part.name, f"{name} swamps the rest.", detail, own, None, True
            )


def _constant(signal: LearningSignal) -> Iterator[RewardWarning]:
    groups, found = signal.batch.groups, signal.combined
    can_differ = (groups.sum(signal.scored) > 1).any()
    for index, part in enumerate(signal.reward.parts if signal.scored.sum() > 1 else ()):
        name, none = quoted(part.name), np.zeros(len(signal.scored), dtype=bool)
        if part.role == "gate" and not (found.reached[:, index] == 1).any():
            detail = "Every rollout gets the floor, so nothing is taught."
            yield RewardWarning("constant", part.name, f"No rollout passes {name}.", detail, none)
        paid = np.where(found.gated, np.nan, found.contributions[:, index])
        if part.role != "score" or not part.weight or np.isfinite(paid).sum() < 2:
            continue
        if found.gated.any() and np.nanmax(paid) > part.contribution_bounds[0] + EPSILON:
            continue  # it sets what failing a gate costs
        is_level = np.nanmax(paid) - np.nanmin(paid) <= EPSILON
        if is_level and (found.applies[~np.isnan(paid), index] == 0).all():
            headline, detail = f"{name} never counts.", "No rollout meets its condition."
        elif is_level:
            headline = f"{name} never varies."
            detail = f"It gives every rollout {np.nanmax(paid):g}, so it teaches nothing here."
        elif can_differ and not (np.abs(groups.centred(paid)) > EPSILON).any():
            headline = f"{name} never varies within a group."
            detail = "It differs only between tasks, so it teaches nothing here."
        else:
            continue
        # One that all get right may be a guard against what these rollouts have not tried.
        is_guard = is_level and np.nanmax(paid) >= part.contribution_bounds[1] - EPSILON
        fix = SuggestedFix(label="Make it a metric", changes={part.name: {"role": "metric"}})
        is_outcome = part.name == signal.reward.outcome
        offered = None if is_guard or is_outcome or _is_penalty(part) or not can_differ else fix
        is_note = bool(is_guard and not is_outcome)
        yield RewardWarning("constant", part.name, headline, detail, none, offered, is_note)


def _by_cause(
    signal: LearningSignal, flagged: Flags, rivals: Ints | None = None
) -> Iterator[tuple[Part, Flags]]:
    """The flagged rollouts, by the side part that lifts each most, above its rival or its group."""
    places, parts = np.flatnonzero(flagged), signal.reward.parts
    if not places.size:
        return
    lifts = signal.advantages.shares[:, places]
    lifts = lifts if rivals is None else lifts - signal.advantages.shares[:, rivals[places]]
    for index, part in enumerate(parts):
        if part.name == signal.reward.outcome and part.weight >= 0:
            lifts[index] = 0
        if part.role == "gate":  # whatever the others give, the floor is its doing
            lifts[index, signal.combined.reached[places, index] == 0] = np.inf
    causes = np.full(len(flagged), -1)
    causes[places] = np.where(lifts.max(axis=0) > EPSILON, lifts.argmax(axis=0), -1)
    counts = np.bincount(causes[places] + 1)[1:]
    for index in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        yield parts[index], causes == index


def _upside_down(signal: LearningSignal, part: Part, rollouts: Flags) -> str:
    """A sentence, if the cause is no side part but a setting that pays for failing."""
    if part.role == "gate" and signal.combined.gated[rollouts].any():
        return f"The floor pays more for failing {quoted(part.name)} than others earn by passing."
    is_outcome = part.name == signal.reward.outcome
    return f"The outcome, {quoted(part.name)}, has a negative weight." if is_outcome else ""


def _side_scores(signal: LearningSignal) -> list[Part]:
    return [p for p in signal.reward.parts if p.role == "score" and p.name != signal.reward.outcome]


def _is_penalty(part: Part) -> bool:
    return part.role == "score" and part.contribution_bounds[1] <= 0


def _swing(part: Part) -> float:
    low, high = part.contribution_bounds
    return high - low


def _only_if(signal: LearningSignal, part: Part) -> SuggestedFix | None:
    """Not where it would excuse a penalty, drop a condition, move other parts or never count."""
    outcome = signal.reward.outcome
    is_tied = part.only_if or any(other.only_if == part.name for other in signal.reward.parts)
    is_bonus = part.role == "score" and part.contribution_bounds[0] >= 0
    if is_tied or not is_bonus or not (signal.combined.success == 1).any():
        return None
    return SuggestedFix(
        label=f"Count it only if {outcome} passes", changes={part.name: {"only_if": outcome}}
    )


def _round(weight: float) -> float:
    """To two digits, toward 0."""
    unit = 10.0 ** (np.floor(np.log10(abs(weight))) - 1)
    return float(f"{np.trunc(weight / unit + np.sign(weight) * 1e-6) * unit:.2g}")
