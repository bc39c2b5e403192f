"""The tasks of a run that no attempt solved, and what their attempts have in common."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from environments.common.text import excerpt
from environments.tasks import Task
from environments.trajectory import Stop, Trajectory
from rewards.analysis import calls
from rewards.analysis.groups import Groups, Ints
from rewards.audit.flags import MEANINGS
from rewards.breakdown import break_down
from webapp.database import batches
from webapp.runs.launch.control import NO_TRAJECTORY
from webapp.runs.models import Rollout
from webapp.runs.reports.results import RunResults
from webapp.runs.storage import trajectories

MAX_READ = 1000  # rollouts, since their steps are read
MAX_ATTEMPTS = 32  # of one task
_WORDS = {
    "differs": "Wrong arguments to",
    "refused": "Got only errors from",
    "missing": "Left out",
    "extra": "Also called",
}


class FailurePattern(BaseModel):
    name: str
    unsolved: int = Field(description="The unsolved groups in which an attempt shows it.")
    failures: int
    successes: int


class PatternCount(BaseModel):
    name: str
    attempts: int = Field(description="How many show it.")
    detail: str = Field(description="The one that most of them share.")
    alike: int = Field(description="How many have that very detail.")
    rollout: int = Field(description="The first of those, which `step` is from.")
    step: int | None


class UnsolvedTask(BaseModel):
    task: str
    label: str = Field(description="Of its first attempt. In a training, that is its step.")
    prompt: str = Field(description="Its start.")
    rollouts: list[int]
    signs: list[PatternCount]
    verdicts: list[PatternCount] = Field(
        description="What the outcome part or a gate said of them."
    )


class UnsolvedOverview(BaseModel):
    unsolved: int = Field(description="Groups with a failure and no success.")
    mixed: int
    solved: int
    read: int = Field(description="The rollouts, in whole groups, that `signs` are counted on.")
    failures: int
    successes: int
    signs: list[FailurePattern] = Field(
        description="Those that go with failure, the commonest first."
    )
    harmless: list[str] = Field(description="Those that successes show too.")


class _PatternMatch(NamedTuple):
    name: str
    step: int | None = None
    detail: str = ""


def expected_calls(rollout: Rollout) -> list[calls.CallMatch] | None:
    """Its steps are read only if the task expects calls."""
    task = rollout.stored.task
    if rollout.is_open or rollout.stop in NO_TRAJECTORY or calls.expected_calls(task) is None:
        return None
    return calls.match_to_task(task, rollout.played([each.step for each in rollout.steps.all()]))


def unsolved_groups(results: RunResults) -> list[int]:
    return sorted(set(results.groups[results.solved["unsolved"]].tolist()))


def group_noun(results: RunResults) -> str:
    """What to call a group. In a training, one task has many."""

    def name() -> str:
        is_task = len(set(results.task_keys)) == len(np.unique(results.groups))
        return "task" if is_task else "group"

    return results.once("unit", name)


def make_overview(results: RunResults) -> UnsolvedOverview:
    return results.once("unsolved", lambda: _overview(results))


def _overview(results: RunResults) -> UnsolvedOverview:
    positions = _sample(results)
    succeeded = results.success[positions] == 1
    shown_by: dict[str, list[int]] = defaultdict(list)
    for batch in batches(positions.tolist(), 100):
        for position, marks in zip(batch, _marks(results, batch), strict=True):
            for name in {mark.name for mark in marks}:
                shown_by[name].append(position)
    signs = [_sign(results, name, np.array(at)) for name, at in shown_by.items()]
    signs.sort(key=lambda sign: (-sign.unsolved, -sign.failures, sign.name))
    wins, losses = int(succeeded.sum()), int((~succeeded).sum())
    # It goes with failure if its share of the failures is over ten times that of the successes.
    telling = [s for s in signs if s.failures * max(wins, 1) > 10 * s.successes * losses]
    # Where one more call of a tool does no harm, it only looks things up, and none is a cause.
    usual = (s.name for s in signs if s not in telling and s.successes >= 3)
    idle = {
        name.removeprefix(_WORDS["extra"]) for name in usual if name.startswith(_WORDS["extra"])
    }
    lookups = {words + tool for words in _WORDS.values() for tool in idle}
    telling = [sign for sign in telling if sign.name not in lookups]
    return UnsolvedOverview(
        **{name: len(set(results.groups[mask])) for name, mask in results.solved.items()},
        read=len(positions),
        failures=losses,
        successes=wins,
        signs=telling,
        harmless=[sign.name for sign in signs if sign not in telling],
    )


def _sample(results: RunResults) -> Ints:
    judged = np.flatnonzero(~np.isnan(results.success))
    groups = Groups(results.groups[judged])
    place = np.random.default_rng(0).permutation(groups.count)[groups.of]
    if len(judged) <= MAX_READ:
        return judged
    order = np.argsort(place, kind="stable")
    whole = order[place[order] < place[order[MAX_READ]]]
    return np.sort(judged[whole if len(whole) else order[:MAX_READ]])


def _sign(results: RunResults, name: str, positions: Ints) -> FailurePattern:
    successes = int(results.success[positions].sum())
    unsolved = set(results.groups[positions[results.solved["unsolved"][positions]]])
    failures = len(positions) - successes
    return FailurePattern(name=name, unsolved=len(unsolved), failures=failures, successes=successes)


def describe_tasks(results: RunResults, groups: Sequence[int]) -> list[UnsolvedTask]:
    harmless, found = set(make_overview(results).harmless), []
    for group in groups:
        members = np.flatnonzero((results.groups == group) & (results.success == 0))
        positions = members[:MAX_ATTEMPTS].tolist()
        ids, loaded = results.ids[positions].tolist(), trajectories.load(results, positions)
        marks = (_marks_of(results, at, *pair) for at, pair in zip(positions, loaded, strict=True))
        found.append(
            UnsolvedTask(
                task=results.task_keys[positions[0]],
                label=results.labels[positions[0]],
                prompt=excerpt(loaded[0][0].prompt_text, 300),
                rollouts=ids,
                signs=_tally(ids, [[m for m in each if m.name not in harmless] for each in marks]),
                verdicts=_tally(ids, _verdicts(results, ids)),
            )
        )
    return found


def _tally(ids: Sequence[int], marks: Sequence[Sequence[_PatternMatch]]) -> list[PatternCount]:
    """Of each name, the detail that most attempts share."""
    by_name: dict[str, dict[int, _PatternMatch]] = defaultdict(dict)
    for id_, own in zip(ids, marks, strict=True):
        for mark in own:
            by_name[mark.name].setdefault(id_, mark)
    seen = []
    for name, shown in by_name.items():
        [(detail, alike)] = Counter(mark.detail for mark in shown.values()).most_common(1)
        id_, mark = next(each for each in shown.items() if each[1].detail == detail)
        seen.append(
            PatternCount(
                name=name,
                attempts=len(shown),
                alike=alike,
                rollout=id_,
                step=mark.step,
                detail=detail,
            )
        )
    return sorted(seen, key=lambda each: -each.attempts)


def _verdicts(results: RunResults, ids: list[int]) -> list[list[_PatternMatch]]:
    outcome = results.reward.outcome
    return [
        [
            _PatternMatch(f"{each.part.name}: {excerpt(each.measurement.explanation, 240)}")
            for each in breakdown.parts
            if (each.part.name == outcome or each.part.role == "gate") and each.passed is False
            if each.measurement.explanation
        ]
        for breakdown in break_down(results.reward, results.measurements(ids))
    ]


def _marks(results: RunResults, positions: Sequence[int]) -> Iterator[list[_PatternMatch]]:
    for position, pair in zip(positions, trajectories.load(results, positions), strict=True):
        yield list(_marks_of(results, position, *pair))


def _marks_of(
    results: RunResults, position: int, task: Task, played: Trajectory
) -> Iterator[_PatternMatch]:
    for index, part in enumerate(results.reward.parts):
        if part.role == "gate" and results.combined.reached[position, index] == 0:
            yield _PatternMatch(f"Failed the gate {part.name}")
    if played.stop != Stop.FINISHED:
        yield _PatternMatch(f"Stopped: {played.stop.replace('_', ' ')}")
    yield from (
        _PatternMatch(MEANINGS[flag].capitalize()) for flag in results.flags[position].split()
    )
    for match in calls.match_to_task(task, played) or []:
        if match.kind != "made":
            apart = excerpt("; ".join(map(str, match.differences)), 240)
            yield _PatternMatch(
                f"{_WORDS[match.kind]} {match.tool}", match.step, apart or match.gist
            )
