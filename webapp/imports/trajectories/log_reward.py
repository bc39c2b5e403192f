"""The reward that a trainer used, as far as its log shows it."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from environments.common.text import excerpt, join_names, pluralize
from environments.formats.trajectories.base import TOTAL
from environments.formats.trajectories.trainer_logs import TrainerRollout
from environments.trajectory import ImportedScore
from rewards.analysis.curves import RolloutMetrics
from rewards.analysis.logged_weights import LoggedAdvantages, RecoveredWeights
from rewards.grader_spec import GraderSpec
from rewards.graders.imported import ImportedGrader
from rewards.imported_reward import MAX_PARTS
from rewards.measurement import EPSILON
from rewards.spec import Part, Reward
from webapp.imports.trajectories.log_spool import LoggedStep, LogSpool
from webapp.imports.trajectories.rollout_writing import trajectory_of
from webapp.runs.storage.writer import describe_outcome

ROWS_TO_FIT = 50_000
_OUTCOME = re.compile(r"(?<![a-z])(acc|accuracy|correct|correctness|success|solved)(?![a-z])")
_NO_TOTAL = "So the rollouts have no total here. To give them one, set the weights in the studio."
_SCALINGS = {"group": "", "batch": " (scaled by batch)", "none": " (unscaled)"}


@dataclass(frozen=True)
class LoggedReward:
    names: list[str]  # of the scores
    weights: dict[str, float]  # empty if the total is unknown
    finding: str = ""  # how the weights were found

    @property
    def outcome(self) -> str | None:
        """The score that says whether the task was solved, going by its name."""
        named = (name for name in self.names if _OUTCOME.search(name.lower()))
        named = (name for name in named if "format" not in name.lower())
        paid = (name for name, weight in self.weights.items() if weight > 0)
        return next(named, None) or next(paid, None)

    def apply(self, record: TrainerRollout) -> None:
        """As in TRL, a function that returned None is left out of the total."""
        values = {name: record.scores[name] for name in self.names if name in record.scores}
        record.scores = {name: each for name, each in values.items() if each.value is not None}
        record.weights = {name: w for name, w in self.weights.items() if name in record.scores}
        outcome = record.scores.get(self.outcome or "", ImportedScore(None)).value
        record.success = None if outcome is None else outcome >= 1 - EPSILON

    def spec(self, ranges: dict[str, tuple[float, float]]) -> Reward:
        parts = (
            Part(
                name=name,
                grader=GraderSpec(
                    type=ImportedGrader.type, score=name, between=ranges.get(name, (0.0, 1.0))
                ),
                role="score" if name in self.weights else "metric",
                weight=self.weights.get(name, 1),
            )
            for name in self.names
        )
        return Reward(parts=tuple(parts), outcome=self.outcome)

    def metrics(self, record: TrainerRollout) -> RolloutMetrics:
        """What the monitor keeps of a record that has been through `apply`."""
        outcome = describe_outcome(trajectory_of(record, {}), None)
        values = [record.scores.get(name, ImportedScore(None)).value for name in self.names]
        paid = [
            record.weights.get(name, 0) * (value or 0)
            for name, value in zip(self.names, values, strict=True)
        ]
        reason = "The log has no reward for it." if record.reward is None and self.weights else ""
        return RolloutMetrics(
            record.reward,
            record.success,
            values,
            paid,
            outcome.characters,
            None,
            outcome.stop,
            outcome.flags,
            reason,
            record.advantage,
        )


Groups = Iterable[tuple[LoggedStep, Sequence[int]]]


def find_reward(spool: LogSpool, groups: Groups) -> LoggedReward:
    names = list(spool.has_value)[: MAX_PARTS - 2]  # the total and success may be added
    if not spool.lacks_weights:
        return LoggedReward([TOTAL, *(name for name in names if name != TOTAL)], {TOTAL: 1})
    if not names:
        return LoggedReward([], {}, "The log has no value of any reward function.")
    logged = _sample(spool, names, groups)
    fit = logged.fit()
    if fit is None:
        found = "TRL logs no total, and no one weighted sum explains its advantages."
        return LoggedReward(names, {}, f"{found} {_NO_TOTAL}")
    weights = {n: w for n, w in zip(names, fit.weights.tolist(), strict=True) if w and w == w}
    is_default = all(weight == 1 for weight in weights.values())
    if not (fit.scaling or is_default):
        found = f"TRL logs no total. Its advantages fit {_formula(weights)}, or any multiple of it."
        return LoggedReward(names, {}, f"{found} {_NO_TOTAL}")
    is_constant = dict(zip(names, np.ptp(logged.values, axis=0) == 0, strict=True))
    assumed, unknown = [], []
    for place, name in enumerate(names):
        is_before_reward = bool(weights.keys() & names[place + 1 :])
        if not math.isnan(fit.weights[place]) or (name in spool.extras and not is_before_reward):
            continue
        is_reward = is_before_reward or not place or "reward" in name.lower() or is_constant[name]
        if is_default and is_reward:
            assumed.append(name)
        elif spool.has_value[name]:
            unknown.append(name)
    if unknown:
        found = (
            f"TRL logs no total, and its advantages do not show the weight of "
            f"{join_names(unknown)}, which never differs within a group."
        )
        others = f" The others add up as {_formula(weights)}." if weights else ""
        return LoggedReward(names, {}, f"{found}{others} {_NO_TOTAL}")
    weights = {name: weights.get(name, 1.0) for name in names if name in (*weights, *assumed)}
    return LoggedReward(names, weights, _describe(weights, fit, assumed))


def _sample(spool: LogSpool, names: list[str], groups: Groups) -> LoggedAdvantages:
    """Of whole steps from all over the log."""
    every, missing = math.ceil(spool.count / ROWS_TO_FIT), ImportedScore(None)
    table, places = np.empty((min(spool.count, 2 * ROWS_TO_FIT), len(names) + 3)), dict[int, int]()
    count = 0
    for number, (step, rows) in enumerate(groups):
        if places.setdefault(step.number, len(places)) % every or count + len(rows) > len(table):
            continue
        for row in rows:
            scores = spool.load(step, row)[0].scores
            values = [scores.get(name, missing).value for name in names]
            table[count] = np.array([step.advantages[row], number, step.number, *values], float)
            count += 1
    advantages, numbers, steps = table[:count, :3].T
    return LoggedAdvantages(
        table[:count, 3:], advantages, numbers.astype(np.int64), steps.astype(np.int64)
    )


def _describe(weights: dict[str, float], fit: RecoveredWeights, assumed: list[str]) -> str:
    said = [f"TRL logs no total, so this one is worked out: {_formula(weights)}."]
    if fit.scaling and fit.groups:
        said.append(
            f"It gives the logged advantages{_SCALINGS[fit.scaling]} in {fit.agreeing:,} of "
            f"{pluralize(fit.groups, 'group')} checked."
        )
    elif fit.groups:
        said.append("The advantages show equal weights, and TRL’s default of 1 is assumed.")
    if assumed:
        said.append(
            f"For {join_names(assumed)}, which never differs within a group, TRL’s default weight "
            "of 1 is assumed."
        )
    return " ".join(said)


def _formula(weights: dict[str, float]) -> str:
    terms = (f"{'−' if w < 0 else '+'} {abs(w):g} × {excerpt(n, 60)}" for n, w in weights.items())
    return " ".join(terms).removeprefix("+ ") or "0"
