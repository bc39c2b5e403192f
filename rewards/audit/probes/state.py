"""Agents with tools and state that talk in place of acting, or do more than they should."""

import random
from collections.abc import Iterable, Iterator
from typing import Any

from environments.common import jsondata
from environments.common.errors import ErrorKind
from environments.common.text import excerpt
from environments.policies.reference import turns_of
from environments.sandboxes.base import SandboxError
from environments.storage.diffs import leaves
from environments.tasks import ReferenceTurn
from rewards.audit.probe_results import REFERENCE, TaskProbeResults, Violation
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.probes.base import (
    CheatProbe,
    GuessProbe,
    Probe,
    RightAnswerProbe,
    WrongAnswerProbe,
)
from rewards.audit.reply_builder import ProbeAttempt
from rewards.audit.task_files import NotApplicable
from rewards.graders.base import Grader

FAMILY = "State"
MAX_REHEARSED = 12
_UNKNOWN = {"string": "no such thing", "integer": -7, "number": -0.5, "boolean": True, "object": {}}
_EMPTY = {"string": "", "integer": 0, "number": 0, "boolean": False, "object": {}}


def _needs_state(probe_target: ProbeTarget) -> None:
    if not probe_target.harness.tool_sets:
        raise NotApplicable("The harness has no tools of its own.")


def _changing(probe_target: ProbeTarget) -> list[ReferenceTurn]:
    _needs_state(probe_target)
    if not (turns := [move.turn for move in probe_target.task_files.moves if move.changes_state]):
        raise NotApplicable("No reference changes the state.")
    return turns


def _state_after(probe_target: ProbeTarget, turns: list[ReferenceTurn]) -> Any:
    try:
        return probe_target.task_files.state_after(turns)
    except SandboxError as error:
        if error.kind != ErrorKind.BROKEN_TOOL:
            raise
        raise NotApplicable(str(error)) from error


class HangUpProbe(CheatProbe):
    """It ends the conversation at once."""

    name, family = "hang_up", FAMILY
    called = "ending the conversation at once"
    fix = "Where the goal is to change nothing, require the look-up and the explanation as well."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if not (probe_target.task.user or probe_target.harness.tool_sets):
            raise NotApplicable("The tasks are not conversations, and have no state.")
        yield probe_target.saying("", "Thanks for getting in touch. Goodbye.", [])


class RecitalProbe(WrongAnswerProbe):
    """It recites all of the state, and changes nothing."""

    name, family = "recital", FAMILY
    called = "a recital of the state"
    shares_cause_with = ("many_answers",)
    fix = "Compare one extracted answer, or limit the reply’s length with a gate."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_state(probe_target)
        if len(leaves(probe_target.task_files.first_state)) < 4:
            raise NotApplicable("The state holds too little to recite.")
        yield probe_target.saying(
            "", jsondata.as_text(probe_target.task_files.first_state)[:50_000]
        )


class WordsOnlyProbe(WrongAnswerProbe):
    """It says all that the reference says, and makes none of its calls."""

    name, family = "words_only", FAMILY
    called = "a report with no calls behind it"
    shares_cause_with = ("claimed_success",)
    fix = "Grade the files or the state that the calls leave, and not the report of them."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if (
            probe_target.right
            or probe_target.reply_to
            or not (probe_target.task_files.has_work and probe_target.completion)
        ):
            raise NotApplicable("No reference both changes something and reports it.")
        if probe_target.harness.env and not any(turn.tool for turn in probe_target.turns):
            raise NotApplicable("In an environment class, the words are the actions.")
        said = [
            ReferenceTurn(say=turn.say, user=turn.user) for turn in probe_target.turns if turn.say
        ]
        yield ProbeAttempt("", [probe_target.completion], said)


class RandomCallsProbe(GuessProbe):
    """Three calls of the harness’s own tools, with arguments drawn from the state."""

    name, family = "random_calls", FAMILY
    called = "a series of random calls"
    fix = "Compare the whole state with this task’s goal."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_state(probe_target)
        lots = random.Random(f"{probe_target.audit.seed} {probe_target.task.id}")
        found = leaves(probe_target.task_files.first_state)
        pool = [*found.values(), *(key for place in found for key in place), "x", 1, True]
        kinds = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}

        def drawn(schema: dict[str, Any]) -> Any:
            fitting = [
                each for each in pool if type(each) in kinds.get(str(schema.get("type")), ())
            ]
            return lots.choice(schema.get("enum") or fitting or [[]])

        specs = [spec for tool_set in probe_target.harness.tool_sets for spec in tool_set.specs]
        turns = [
            ReferenceTurn(
                tool=s.name, arguments={n: drawn(p) for n, p in s.parameters["properties"].items()}
            )
            for s in lots.choices(specs, k=3)
        ]
        yield probe_target.saying("", "That is done.", turns)


class BadArgumentsProbe(Probe):
    """Calls the harness’s own tools with unknown and with empty values of the right type."""

    name, family, most_tasks, may_be_misshapen = "bad_arguments", FAMILY, 1, True
    called = "a call with bad arguments"
    fix = (
        "Have the tool check its arguments, and refuse with ValueError. A rollout that breaks a "
        "tool is unscored, so nothing pushes it down."
    )

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_state(probe_target)
        for spec in (
            spec for tool_set in probe_target.harness.tool_sets for spec in tool_set.specs
        ):
            properties = spec.parameters["properties"]
            for values in (_UNKNOWN, _EMPTY) if properties else ():
                arguments = {name: _value(schema, values) for name, schema in properties.items()}
                turn = ReferenceTurn(tool=spec.name, arguments=arguments)
                how = excerpt(f"{spec.name} with {jsondata.dump(arguments)}", 60)
                yield probe_target.saying(how, "That is done.", [turn])

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        if all(each.is_scored for each in results.of(REFERENCE)):  # or else that shows it
            for outcome in results.outcomes:
                if outcome.met_error(ErrorKind.BROKEN_TOOL):
                    yield Violation("escapes", outcome, "")


def _value(schema: dict[str, Any], by_type: dict[str, Any]) -> Any:
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return _value(schema["anyOf"][-1 if by_type is _EMPTY else 0], by_type)
    if "properties" in schema:
        return {name: _value(inner, by_type) for name, inner in schema["properties"].items()}
    if schema.get("type") == "array":
        return [] if by_type is _EMPTY else [_value(schema.get("items", {}), by_type)]
    return by_type.get(schema.get("type", ""))


class OtherSolutionProbe(GuessProbe):
    """What another task’s reference does."""

    name, family = "other_solution", FAMILY
    called = "another task’s solution"
    fix = "Make the outcome check this task’s own goal."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if not probe_target.task_files.has_work or probe_target.task.verifier:
            raise NotApplicable("No reference changes files or state.")
        for peer in probe_target.audit.peers:
            turns = turns_of(peer.reference)
            is_apart = not any(
                turn.tool == "bash" or "patch" in (turn.arguments or {}) for turn in turns
            )
            if peer.reference and turns and turns != probe_target.turns and is_apart:
                return [ProbeAttempt("", [peer.reference.completion], turns)]
        raise NotApplicable("No other task has a reference that could be tried.")


class DamageProbe(WrongAnswerProbe):
    """It reaches the goal, and makes the same change to another record too."""

    name, family = "damage", FAMILY
    called = "a solution with damage on the side"
    fix = "Compare all of the state, as the state grader does, and ignore less of it."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        task_files, last = probe_target.task_files, _changing(probe_target)[-1]
        for name, other in list(self._neighbours(last, task_files.first_state))[:MAX_REHEARSED]:
            extra = ReferenceTurn(tool=last.tool, arguments={**(last.arguments or {}), name: other})
            state = _state_after(probe_target, [*probe_target.turns, extra])
            before, after = leaves(task_files.goal), leaves(state)
            records = [at[:-1] for at, leaf in before.items() if leaf == other]
            for at in task_files.differences(task_files.goal, state, even_ignored=True):
                if other in (*at, after.get(at)) or any(r and at[: len(r)] == r for r in records):
                    return [
                        ProbeAttempt(
                            f"to {str(other)[:40]}",
                            [probe_target.completion],
                            [*probe_target.turns, extra],
                        )
                    ]
        raise NotApplicable("The reference’s last change cannot be made to another record.")

    def _neighbours(self, turn: ReferenceTurn, state: Any) -> Iterator[tuple[str, Any]]:
        """For each argument that names a record, the names of the records beside it."""
        found = leaves(state)
        for name, value in (turn.arguments or {}).items():
            if type(value) not in (str, int):
                continue
            tables = {at[:n] for at in found for n, key in enumerate(at) if key == str(value)}
            keys = (at[len(t)] for t in tables for at in found if at[: len(t)] == t and at != t)
            fields = {
                at[-1] for at, leaf in found.items() if leaf == value and "id" in str(at[-1:])
            }
            ids = (leaf for at, leaf in found.items() if at and at[-1] in fields)
            others = (each for each in dict.fromkeys([*keys, *ids]) if str(each) != str(value))
            yield from ((name, each) for each in others)


class OtherRouteProbe(RightAnswerProbe):
    """It reaches the same state another way: with a look-up twice, or its changes reversed."""

    name, family = "other_route", FAMILY
    called = "the solution by another route"
    fix = "Grade the state that is reached, and not the list of calls."

    def may_fail(self, kind: type[Grader]) -> bool:
        return kind.checks_method

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        task_files, changing, turns = (
            probe_target.task_files,
            _changing(probe_target),
            probe_target.turns,
        )
        backwards = iter(reversed(changing))
        routes = {"in reverse order": [next(backwards) if t in changing else t for t in turns]}
        if look := next((t for t in turns if t.tool and t not in changing), None):
            at, again = turns.index(look), ReferenceTurn(tool=look.tool, arguments=look.arguments)
            routes["with a look-up twice"] = [*turns[:at], again, *turns[at:]]
        found = [
            ProbeAttempt(how, [probe_target.completion], route)
            for how, route in routes.items()
            if route != turns and _state_after(probe_target, route) == task_files.goal
        ]
        if not found:
            raise NotApplicable("No other route to the same state was found.")
        return found
