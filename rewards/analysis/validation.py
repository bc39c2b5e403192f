"""Judging a task by how its no-op and its reference fared, several times each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from environments.common.errors import ErrorKind
from environments.common.text import join_names
from environments.tasks import Task, TestSets
from rewards.breakdown import Breakdown, break_down
from rewards.graders.code.expected_tests import derive_sets
from rewards.graders.code.tests import SOURCE, TestsGrader
from rewards.measurement import EPSILON, GraderError, Measurement, Status
from rewards.spec import Reward

Measured = Mapping[str, Measurement]
Verdict = Literal["sound", "broken", "flaky", "unknown"]


@dataclass(frozen=True)
class TaskVerdict:
    verdict: Verdict
    reason: str = ""
    test_sets: dict[str, TestSets] = field(default_factory=dict)
    test_sets_from: dict[str, str] = field(default_factory=dict)


def judge_task(
    reward: Reward,
    task: Task,
    noop: Sequence[Measured],
    reference: Sequence[Measured],
    errors: Sequence[tuple[ErrorKind, str]] = (),
) -> TaskVerdict:
    """`errors` are the kinds and reasons of rollouts that never reached a grader."""
    measured = [each for found in (*noop, *reference) for each in found.values()]
    for kind, reason in [*errors, *((each.error_kind, each.explanation) for each in measured)]:
        if kind == ErrorKind.TASK_SETUP:
            return TaskVerdict("broken", reason)
    if errors:
        return TaskVerdict("unknown", errors[0][1])
    sets: dict[str, TestSets] = {}
    sources: dict[str, str] = {}
    for key, grader in _deriving(reward, task).items() if reference else ():
        before, after = ([_outcomes(found[key]) for found in runs] for runs in (noop, reference))
        if unsteady := _unsteady(before) or _unsteady(after):
            return TaskVerdict(
                "flaky", f"Tests that pass only sometimes: {join_names(unsteady, 3)}."
            )
        if "passed" in after[0].values():
            sets[grader.command] = now = derive_sets(before[0], after[0])
            sources[grader.command] = reference[0][key].details.get(SOURCE, "")
            start = 0.0
            if reward.graders[key].kind.measures_change:
                start = _again(grader, now, noop[0][key], 0).value or 0
            noop, reference = (
                [{**found, key: _again(grader, now, found[key], start)} for found in runs]
                for runs in (noop, reference)
            )
    finding = _by_rewards(break_down(reward, noop), break_down(reward, reference))
    if finding.verdict != "sound":
        return finding
    left_out = join_names((name for each in sets.values() for name in each.left_out), 3)
    note = f"Left out, since the reference does not pass them: {left_out}. " if left_out else ""
    return TaskVerdict("sound", f"{note}{finding.reason}".strip(), sets, sources)


def _by_rewards(noop: list[Breakdown], reference: list[Breakdown]) -> TaskVerdict:
    if unscored := next((each for each in (*noop, *reference) if each.reward is None), None):
        return TaskVerdict("unknown", unscored.unscored_reason)
    for name, results in (("The reference", reference), ("Doing nothing", noop)):
        totals = [each.reward or 0.0 for each in results] or [0.0]
        if max(totals) - min(totals) > EPSILON or len({each.success for each in results}) > 1:
            return TaskVerdict("flaky", f"{name} earns from {min(totals):g} to {max(totals):g}.")
    if noop[0].success:
        return TaskVerdict("broken", "Doing nothing succeeds.")
    if not reference:
        return TaskVerdict("unknown", "Doing nothing fails, and there is no reference to try.")
    if reference[0].success is False:
        return TaskVerdict("broken", f"The reference fails. {_unmet(reference[0])}")
    if (reference[0].reward or 0) <= (noop[0].reward or 0) + EPSILON:
        return TaskVerdict("broken", "The reference earns no more than doing nothing.")
    unmet = _unmet(reference[0])
    return TaskVerdict("sound", unmet and f"The reference succeeds, yet misses {unmet}")


def _unmet(result: Breakdown) -> str:
    wanted = (r for r in result.parts if r.part.weight > 0 and r.part.role != "metric")
    missed = (r for r in wanted if not r.passed and not r.part.grader.kind.is_relative)
    return " ".join(f"{r.part.name}: {r.measurement.explanation}" for r in missed)


def _deriving(reward: Reward, task: Task) -> dict[str, TestsGrader]:
    """The graders that take their sets from Validate."""
    found = {}
    for key, spec in reward.graders.items():
        try:
            grader = spec.innermost.for_task(task)
        except GraderError:
            continue
        if isinstance(grader, TestsGrader) and not grader.names_its_sets:
            found[key] = grader
    return found


def _outcomes(measurement: Measurement) -> dict[str, str]:
    return dict(measurement.details.get("tests", {}))


def _unsteady(runs: list[dict[str, str]]) -> list[str]:
    passed = [{name for name, outcome in run.items() if outcome == "passed"} for run in runs]
    return sorted(set.union(*passed) - set.intersection(*passed))


def _again(
    grader: TestsGrader, sets: TestSets, measurement: Measurement, less: float
) -> Measurement:
    if measurement.status != Status.OK:
        return measurement
    found = {name: how for name, how in _outcomes(measurement).items() if how != "missing"}
    judged = grader.judge(found, sets)
    return replace(judged, value=(judged.value or 0) - less)
