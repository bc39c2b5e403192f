"""The behaviours that every forecast has: each part, the length, and what else was seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from environments.trajectory import Stop, Trajectory
from rewards.analysis.groups import Ints
from rewards.analysis.learning_signal import LearningSignal
from rewards.audit.flags import MEANINGS
from rewards.behaviours.forecast import Forecaster
from rewards.combine import Flags, Floats
from rewards.spec import Reward

BehaviourKind = Literal["part", "length", "count", "cut_off", "flag", "label", "pattern"]


@dataclass(frozen=True)
class Behaviour:
    kind: BehaviourKind
    values: Floats


def forecaster_for(signal: LearningSignal, tasks: Ints) -> Forecaster:
    names = [part.name for part in signal.reward.parts]
    return Forecaster(signal.combined.totals, signal.advantages, names, signal.batch.groups, tasks)


def with_parts(
    reward: Reward, values: Floats, others: dict[str, Behaviour]
) -> dict[str, Behaviour]:
    """A part keeps its name, so another behaviour of that name gets its kind added."""
    found = {p.name: Behaviour("part", values[:, n]) for n, p in enumerate(reward.parts)}
    for name, behaviour in others.items():
        unit = "characters" if behaviour.kind == "length" else behaviour.kind.replace("_", " ")
        found[f"{name} ({unit})" if name in found else name] = behaviour
    return found


def observed(
    characters: Floats, tool_calls: Floats, was_cut_off: Flags, flags: Sequence[str]
) -> dict[str, Behaviour]:
    """Those that need no grader. Beside the length, only what some rollout shows is listed."""
    found = {"length": Behaviour("length", characters)}
    if tool_calls.any():
        found["tool calls"] = Behaviour("count", tool_calls)
    if was_cut_off.any():
        found["cut off"] = Behaviour("cut_off", was_cut_off.astype(float))
    seen = {flag for each in set(flags) for flag in each.split()}
    for flag in (flag for flag in MEANINGS if flag in seen):
        shown = np.array([flag in each for each in flags], dtype=float)
        found[MEANINGS[flag]] = Behaviour("flag", shown)
    return found


def is_cut_off(stop: str) -> bool:
    return stop.endswith("_limit") or stop == Stop.CRASHED


def observed_in(trajectories: Sequence[Trajectory], flags: Sequence[str]) -> dict[str, Behaviour]:
    return observed(
        np.array([sum(step.characters for step in each.steps) for each in trajectories], float),
        np.array([sum(1 for _ in each.calls()) for each in trajectories], float),
        np.array([is_cut_off(each.stop) for each in trajectories], bool),
        flags,
    )
