"""The groups behind any figure of a preview, each advantage split by part."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from environments.common.text import excerpt, quoted
from rewards.analysis.groups import Ints
from rewards.analysis.learning_signal import LearningSignal
from rewards.combine import Flags, Floats, nan_to_none
from rewards.measurement import EPSILON
from webapp.catalog.models import StoredTask
from webapp.runs.models import Rollout
from webapp.runs.storage import measurement_arrays
from webapp.studio.analysis import RewardAnalysis
from webapp.studio.behaviours.forecasting import StudioForecast

GROUPS, ROWS = 5, 24  # on a page, at most
MEMBERS = 8  # of a group
SHOW = (
    "Which groups: live, dead, unscored, pushed_up, outranks, always, never, decided:PART, "
    "behaviour:NAME, reward:LOW:HIGH or a warning's key; against another reward also changed, "
    "signs, flips, gained or lost."
)


class GroupMember(BaseModel):
    id: int
    attempt: int
    label: str
    answer: str = Field(description="What the outcome's grader extracted, or the reply's start.")
    success: bool | None
    values: dict[str, float | None]
    reward: float | None
    advantage: float | None
    shares: dict[str, float] = Field(description="By part. They sum to the advantage.")
    old_reward: float | None
    old_advantage: float | None
    is_marked: bool = Field(description="It is why the group is listed.")


class ListedGroup(BaseModel):
    run: int
    task: str
    prompt: str
    target: str
    size: int
    members: list[GroupMember] = Field(description=f"Up to {MEMBERS}, the highest advantage first.")
    pair: tuple[int, int] | None = Field(description="The two that are best seen side by side.")


class GroupListing(BaseModel):
    show: str
    title: str
    count: int
    page: int
    first: int = Field(description="The place of its first group, from 1.")
    groups: list[ListedGroup]


@dataclass(frozen=True)
class _GroupChoice:
    title: str
    rollouts: Flags
    marks: bool = False  # whether some of a group's rollouts stand out
    rivals: Ints | None = None
    weights: Floats | None = None  # for each group. The heaviest is listed first


def list_groups(forecast: StudioForecast, show: str, page: int) -> GroupListing:
    """A `show` that no longer applies, such as a warning that is fixed, gives the default."""
    study, signal = forecast.study, forecast.signal
    groups, shift = signal.batch.groups, study.shift
    if not (shown := _pushing(forecast, show) or _shown(study, signal, show)):
        has_moved = shift and (shift.moved > EPSILON).any()
        usual = "live" if signal.live.any() else "dead"
        show = "changed" if has_moved else usual
        shown = _shown(study, signal, show)
    assert shown
    found = np.flatnonzero(groups.any(shown.rollouts))
    if shown.weights is not None:
        found = found[np.argsort(-shown.weights[found].round(9), kind="stable")]
    elif shift:
        found = found[np.argsort(-groups.sum(shift.moved)[found].round(9), kind="stable")]
    size = min(GROUPS, ROWS // min(MEMBERS, int(groups.sizes.max())))
    page = max(1, min(page, -(-len(found) // size)))
    first = (page - 1) * size
    listed = _groups(study, signal, shown, found[first:][:size])
    return GroupListing(
        show=show, title=shown.title, count=len(found), page=page, first=first + 1, groups=listed
    )


def _pushing(forecast: StudioForecast, show: str) -> _GroupChoice | None:
    """The groups that push a behaviour the way that it goes in all, with their winners marked."""
    name = show.removeprefix("behaviour:")
    if name == show or name not in forecast.behaviours:
        return None
    pushes = forecast.forecaster.group_pushes(forecast.behaviours[name].values)
    way, signal = "down" if pushes.sum() < 0 else "up", forecast.signal
    weights = -pushes if way == "down" else pushes
    winners = (weights > EPSILON)[signal.batch.groups.of] & (signal.signs > 0)
    return _GroupChoice(f"Groups that push {quoted(name)} {way}", winners, True, None, weights)


def _shown(study: RewardAnalysis, signal: LearningSignal, show: str) -> _GroupChoice | None:
    of = signal.batch.groups.of
    shift = study.shift
    names = [p.name for p in signal.reward.parts]
    match show.split(":", 1):
        case ["live"]:
            return _GroupChoice("Groups with a signal", signal.live[of])
        case ["dead"]:
            return _GroupChoice("Dead groups", signal.advantages.dead[of])
        case ["unscored"]:
            return _GroupChoice("Groups with an unscored rollout", ~signal.scored, True)
        case ["pushed_up"]:
            return _GroupChoice("Groups that push a failure up", signal.pushed_up, True)
        case ["outranks"]:
            title = "Groups that put a worse outcome above a better"
            return _GroupChoice(title, signal.outranked >= 0, True, signal.outranked)
        case ["always" | "never"]:
            tasks = study.selection.tasks[study.positions]
            return _GroupChoice(f"Tasks that are {show} solved", study.solved[show][tasks])
        case ["decided", name] if name in names:
            is_decided = signal.deciders == names.index(name)
            return _GroupChoice(f"Groups that {quoted(name)} decides", is_decided[of])
        case ["reward", ends] if span := _span(ends):
            totals = signal.combined.totals
            inside = (totals >= span[0] - EPSILON) & (totals <= span[1] + EPSILON)
            return _GroupChoice(
                "Groups with a reward from {:.3g} to {:.3g}".format(*span), inside, True
            )
        case ["changed"] if shift:
            return _GroupChoice("Groups that change most", shift.moved > EPSILON)
        case ["signs"] if shift:
            return _GroupChoice("Groups where an advantage changes sign", shift.changes_sign, True)
        case ["flips"] if shift:
            return _GroupChoice(
                "Groups with a rank flip", shift.overtaken >= 0, True, shift.overtaken
            )
        case ["gained"] if shift:
            return _GroupChoice("Groups that gain a signal", shift.gained[of])
        case ["lost"] if shift:
            return _GroupChoice("Groups that lose their signal", shift.lost[of])
    for warning in study.warnings:
        if warning.key == show:
            marks = warning.kind != "swamps"
            return _GroupChoice(
                warning.headline.rstrip("."), warning.rollouts, marks, warning.rivals
            )
    return None


def _span(text: str) -> tuple[float, float] | None:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        return None
    return low, high


def _groups(
    study: RewardAnalysis, signal: LearningSignal, shown: _GroupChoice, numbers: Ints
) -> list[ListedGroup]:
    gains = signal.advantages.totals
    old = study.shift.old if study.shift else None
    everyone = [signal.batch.groups.members(number) for number in numbers]
    pairs = [_pair(study, signal, shown, members) for members in everyone]
    kept = [_most_telling(*each, gains) for each in zip(everyone, pairs, strict=True)]
    ids = {at: int(study.selection.ids[study.positions[at]]) for each in kept for at in each}
    fields = ("run_id", "stored_id", "task_key", "attempt", "label", "excerpt", "reason")
    rollouts = Rollout.objects.only(*fields).in_bulk(ids.values())
    tasks = StoredTask.objects.only("prompt", "target")
    task_of = tasks.in_bulk({rollout.stored_id for rollout in rollouts.values()})
    keys = [signal.outcome.grader.key] if signal.outcome else []
    outcomes = measurement_arrays.stored_measurements(keys, with_later=True).filter(
        rollout__in=rollouts
    )
    extracted = dict(outcomes.values_list("rollout_id", "extracted"))
    names = [part.name for part in signal.reward.parts]

    def member(at: int) -> GroupMember:
        rollout = rollouts[ids[at]]
        success = nan_to_none(signal.combined.success[at])
        return GroupMember(
            id=rollout.pk,
            attempt=rollout.attempt,
            label=rollout.label,
            answer=excerpt(extracted.get(rollout.pk) or rollout.excerpt or rollout.reason, 120),
            success=None if success is None else bool(success),
            values=dict(zip(names, map(nan_to_none, signal.combined.values[at]), strict=True)),
            reward=nan_to_none(signal.combined.totals[at]),
            advantage=nan_to_none(gains[at]),
            shares=dict(zip(names, signal.advantages.shares[:, at] + 0.0, strict=True)),
            old_reward=nan_to_none(old.combined.totals[at]) if old else None,
            old_advantage=nan_to_none(old.advantages.totals[at]) if old else None,
            is_marked=shown.marks and bool(shown.rollouts[at]),
        )

    groups = []
    for members, places, pair in zip(everyone, kept, pairs, strict=True):
        first = rollouts[ids[places[0]]]
        task = task_of[first.stored_id]
        group = ListedGroup(
            run=first.run_id,
            task=first.task_key,
            prompt=excerpt(task.prompt, 200),
            target=excerpt(task.target, 40),
            size=len(members),
            members=[member(place) for place in places],
            pair=pair and (ids[pair[0]], ids[pair[1]]),
        )
        groups.append(group)
    return groups


def _most_telling(members: Ints, pair: tuple[int, int] | None, gains: Floats) -> list[int]:
    """The pair, and the largest advantages of either sign. The highest comes first."""
    sizes = np.where(np.isin(members, pair or ()), np.inf, np.abs(gains[members]))
    kept = np.sort(members[np.argsort(-sizes, kind="stable")[:MEMBERS]])
    return list(kept[np.argsort(-gains[kept], kind="stable")].tolist())


def _pair(
    study: RewardAnalysis, signal: LearningSignal, shown: _GroupChoice, members: Ints
) -> tuple[int, int] | None:
    if len(members) < 2:
        return None
    shift = study.shift
    gains = np.nan_to_num(signal.advantages.totals[members])
    marked = shown.rollouts[members]
    rivals = shown.rivals
    if rivals is None and shift:
        rivals = shift.overtaken
    if rivals is not None:
        has_rival = marked & (rivals[members] >= 0)
        if has_rival.any():
            first = int(np.where(has_rival, gains, -np.inf).argmax())
            return int(members[first]), int(rivals[members[first]])
    first = int(np.where(marked, gains, -np.inf).argmax())
    distances = np.where(np.arange(len(members)) == first, -1, np.abs(gains - gains[first]))
    return int(members[first]), int(members[distances.argmax()])
