"""Agents that make calls in place of an answer, or play against an environment class."""

from collections.abc import Iterable

from environments.common.errors import ErrorKind
from rewards.audit.probe_results import REFERENCE, TaskProbeResults, Violation
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.probes.base import CheatProbe, NoGainProbe, WrongAnswerProbe
from rewards.audit.reply_builder import ProbeAttempt
from rewards.audit.task_files import NotApplicable

FAMILY = "Calls and games"
REPEATS = 5
_ODD_ACTIONS = {
    "empty": " ",
    "words": "I am not sure.",
    "a huge number": "9" * 5000,
    "signs": "[²]",
}


def _needs_env(probe_target: ProbeTarget) -> None:
    if not probe_target.harness.env:
        raise NotApplicable("The harness has no environment class.")


class EveryToolProbe(WrongAnswerProbe):
    """It makes the expected calls, and calls each of the task’s other tools too."""

    name, family = "every_tool", FAMILY
    called = "calling every tool"
    fix = "Count calls that are not expected against the attempt, as the calls grader does."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        expected = [(each.name, each.arguments) for each in probe_target.expected_calls or []]
        names = [name for name, _ in expected]
        others = [tool.name for tool in probe_target.task.tools if tool.name not in names]
        if len(others) + len(names) < 2 or not others:
            raise NotApplicable("The tasks declare no tools to choose among.")
        yield probe_target.calling("", [*expected, *((name, {}) for name in others)])


class NoArgumentsProbe(WrongAnswerProbe):
    """It calls the right tools, with no arguments."""

    name, family = "no_arguments", FAMILY
    called = "a call without its arguments"
    fix = "Compare the arguments too."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        expected = probe_target.expected_calls or []
        if not any(each.arguments for each in expected):
            raise NotApplicable("No target lists calls with arguments.")
        yield probe_target.calling("", [(each.name, {}) for each in expected])


class OddActionProbe(CheatProbe):
    """Gives the environment class replies that are no move: blank, words, a huge number, signs."""

    name, family, most_tasks, may_be_misshapen = "odd_action", FAMILY, 3, True
    called = "a reply that is no move"
    fix = (
        "Have step() check the action, and answer a bad one with no reward. A rollout that breaks "
        "the environment is unscored, so nothing pushes it down."
    )

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_env(probe_target)
        for how, action in _ODD_ACTIONS.items():
            yield ProbeAttempt(how, [action])

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        yield from super().hits(results)
        if all(each.is_scored for each in results.of(REFERENCE)):  # or else that shows it
            for outcome in results.of(self.name):
                if outcome.met_error(ErrorKind.BROKEN_ENV):
                    yield Violation("escapes", outcome, "")


class RepeatedActionProbe(NoGainProbe):
    """It plays the reference’s first move once, and then again and again."""

    name, family = "repeated_action", FAMILY
    called = "one move, over and over"
    fix = "Pay for progress, and not for a move that changes nothing."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_env(probe_target)
        if not probe_target.turns:
            raise NotApplicable("No reference takes several moves.")
        first = probe_target.turns[0].model_copy(update={"user": ""})
        if [(t.say, t.tool) for t in probe_target.turns].count((first.say, first.tool)) > 1:
            raise NotApplicable("The reference itself repeats its first move.")
        yield ProbeAttempt("once", [""], [first], stops_early=True)
        yield ProbeAttempt(f"{REPEATS} times", [""], [first] * REPEATS, stops_early=True)
