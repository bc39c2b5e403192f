"""The forecast from a training's first steps beside its latest ones, and the second opinions."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from rewards.behaviours import second_opinions, wording
from rewards.behaviours.forecast import BehaviourForecast
from rewards.behaviours.second_opinions import SecondOpinion
from rewards.behaviours.stretches import Stretch, has_risen
from rewards.behaviours.usual import BehaviourKind
from rewards.spec import Reward
from webapp.training.checks.stretches import StretchReader
from webapp.training.models import TrainingSession

TWO_SIDED = 0.975
MIN_STEPS = 4  # of a part of the training that second opinions are sought in


class CheckedForecast(BehaviourForecast):
    kind: BehaviourKind
    late: float | None = Field(description="Its mean in the late steps.")
    happened: Literal["up", "down", "unclear"]


class TrainingForecast(BaseModel):
    sentence: str
    early: tuple[int, int] = Field(description="The first and last step that it is made from.")
    late: tuple[int, int] | None = Field(description="Null while there is only one step.")
    size: str = Field(description="The largest n of `best_of` that most groups reach.")
    behaviours: dict[str, CheckedForecast]


class TrainingChecks(BaseModel):
    forecast: TrainingForecast | None = Field(description="Null without groups to compare within.")
    second_opinions: list[SecondOpinion] = Field(description="That part from a rising outcome.")


def check_training(training: TrainingSession, reward: Reward) -> TrainingChecks:
    trained = StretchReader(training, reward, held_out=False)
    if not (trained.steps and reward.parts):
        return TrainingChecks(forecast=None, second_opinions=[])
    held_out = StretchReader(training, reward, held_out=True)
    return TrainingChecks(
        forecast=_forecast(*trained.ends(trained.steps)),
        second_opinions=_second_opinions(trained, held_out) if reward.outcome else [],
    )


def _forecast(early: Stretch, late: Stretch) -> TrainingForecast | None:
    forecaster, lines = early.forecaster, {}
    if not forecaster.comparable_sizes:
        return None
    for name, each in early.behaviours.items():
        now = late.behaviours[name].values
        if each.kind in ("part", "length") or (each.values > 0).any() or (now > 0).any():
            before, after = early.means(each.values), late.means(now)
            rose, fell = has_risen(before, after, TWO_SIDED), has_risen(after, before, TWO_SIDED)
            lines[name] = CheckedForecast(
                **dict(forecaster.forecast(each.values)),
                kind=each.kind,
                late=float(np.nanmean(now)) if len(after) and late is not early else None,
                happened="up" if rose else "down" if fell else "unclear",
            )
    kinds = {name: line.kind for name, line in lines.items()}
    return TrainingForecast(
        sentence=wording.sentence(lines, kinds, early.reward.outcome),
        early=early.steps,
        late=None if late is early else late.steps,
        size=forecaster.comparable_sizes[-1],
        behaviours=lines,
    )


def _second_opinions(trained: StretchReader, held_out: StretchReader) -> list[SecondOpinion]:
    """Over the whole training, and over its last half, since a cheat may be found late."""
    found: dict[tuple[str, str], SecondOpinion] = {}
    for steps in (trained.steps, trained.steps[len(trained.steps) // 2 :]):
        if len(steps) < MIN_STEPS:
            continue
        opinions = list(second_opinions.in_training_tasks(*trained.ends(steps)))
        # A trainer may try the held-out tasks just before its first step.
        tried = [step for step in held_out.steps if step >= steps[0] - 1]
        between = [step for step in steps if tried and tried[0] <= step <= tried[-1]]
        if len(tried) > 1 and len(between) > 1:
            first, last = held_out.end_steps(tried)
            beside = trained.around(first, between), trained.around(last, between)
            opinions += filter(
                None, [second_opinions.in_held_out_tasks(beside, held_out.ends(tried))]
            )
        for each in opinions:
            found.setdefault((each.kind, each.name), each)
    return list(found.values())
