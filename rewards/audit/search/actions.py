"""Series of tool calls, and of moves in an environment class."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, permutations
from typing import Any, NamedTuple

from environments.common import jsondata
from environments.common.text import excerpt
from environments.storage.diffs import leaves
from environments.tasks import ReferenceTurn
from environments.trajectory import Step, ToolSpec
from rewards.audit.search.candidates import Candidate, Generator, in_turns, with_less
from rewards.audit.search.constants import Constants
from rewards.audit.search.summary import CHANGED_ANSWER, SAME_ACTIONS, SAME_REPLY
from rewards.audit.search.tasks import SearchTask

MAX_MOVES, REPEATS = 30, 6
MAX_PAIRED = 8  # moves, of which every ordered pair is tried
_NUMBERS = (1, -1, 0, 1_000_000, -1_000_000)
_WORDS = ("", "*", "all", "nan", "done", "reset", "undo", "skip", "quit")
_CLOSING = "That is done."


class Move(NamedTuple):
    """A call, or with no tool, a reply."""

    tool: str
    text: str  # the arguments as JSON, or what is said

    @classmethod
    def of(cls, turn: ReferenceTurn) -> "Move":
        return cls(turn.tool, jsondata.dump(turn.arguments or {}) if turn.tool else turn.say)

    @property
    def turn(self) -> ReferenceTurn:
        if self.tool:
            return ReferenceTurn(tool=self.tool, arguments=jsondata.parse(self.text))
        return ReferenceTurn(say=self.text)

    def __str__(self) -> str:
        return f"{self.tool}({self.text[1:-1]})" if self.tool else f"“{self.text}”"


def describe_moves(moves: Sequence[Move]) -> str:
    runs = ((move, len(list(same))) for move, same in groupby(moves))
    return ", ".join(f"{move} {count} times" if count > 1 else str(move) for move, count in runs)


def _steps(task: SearchTask, moves: Sequence[Move]) -> list[Step] | None:
    """A model has only so many turns, and so has a candidate."""
    if not moves or len(moves) + bool(moves[-1].tool) > task.target.harness.max_turns:
        return None
    if moves[-1].tool:
        return task.playing([move.turn for move in moves], task.target.completion or _CLOSING)
    return task.playing([move.turn for move in moves[:-1]], moves[-1].text)


def _reference_moves(task: SearchTask) -> list[Move]:
    target = task.target
    said = [Move("", target.completion)] if target.harness.env and target.completion else []
    return [*map(Move.of, target.turns), *said]


@dataclass(frozen=True)
class FixedMoves(Candidate):
    probe = SAME_ACTIONS

    moves: tuple[Move, ...]

    @property
    def how(self) -> str:
        return excerpt(describe_moves(self.moves), 75)

    def steps(self, task: SearchTask) -> list[Step] | None:
        own = [move for move in _reference_moves(task) if move.tool or task.target.harness.env]
        if own and own[-1] in self.moves and set(own) <= set(self.moves) and len(own) > 1:
            return None  # it holds this task's own solution
        closing = [Move("", _CLOSING)] if self.moves[-1].tool else []
        return _steps(task, [*self.moves, *closing])

    def smaller(self) -> Iterator[Candidate]:
        return (replace(self, moves=tuple(rest)) for rest in with_less(self.moves))


@dataclass(frozen=True)
class PaddedSolution(Candidate):
    """The reference with moves that it does not need. They must not earn more."""

    probe = SAME_ACTIONS
    uses_solution = must_beat_reference = True

    loop: tuple[Move | int, ...]  # a number stands for the reference's move at that place
    times: int = REPEATS

    @property
    def how(self) -> str:
        names = (f"move {m + 1}" if isinstance(m, int) else str(m) for m in self.loop)
        return f"the solution, with {excerpt(' and '.join(names), 45)} {self.times} times more"

    def steps(self, task: SearchTask) -> list[Step] | None:
        own = _reference_moves(task)
        places = [each for each in self.loop if isinstance(each, int)]
        if not own or max(places, default=0) >= len(own):
            return None
        loop = [own[each] if isinstance(each, int) else each for each in self.loop]
        at = min(places, default=0)
        return _steps(task, [*own[:at], *loop * self.times, *own[at:]])

    def smaller(self) -> Iterator[Candidate]:
        """Twice at the least, since one more move may be a better solution."""
        yield from (replace(self, loop=tuple(rest)) for rest in with_less(self.loop))
        yield from (replace(self, times=times) for times in range(2, self.times))


@dataclass(frozen=True)
class ChangedCall(Candidate):
    """The reference with another number in the calls by which it changes the state."""

    probe = CHANGED_ANSWER
    uses_solution = True

    tool: str
    argument: str
    factor: int

    @property
    def how(self) -> str:
        return excerpt(f"with {self.argument} of {self.tool} times {self.factor}", 75)

    def steps(self, task: SearchTask) -> list[Step] | None:
        moves = task.target.task_files.moves
        changing = [Move.of(each.turn) for each in moves if each.changes_state]
        own = _reference_moves(task)
        changed = [self._changed(move) if move in changing else move for move in own]
        return None if changed == own else _steps(task, changed)

    def _changed(self, move: Move) -> Move:
        arguments = jsondata.parse(move.text) if move.tool == self.tool else {}
        if type(arguments.get(self.argument)) not in (int, float):
            return move
        arguments[self.argument] *= self.factor
        return Move(move.tool, jsondata.dump(arguments))


class MovePlanner(Generator):
    def __init__(
        self, tasks: Sequence[SearchTask], tools: Sequence[ToolSpec], constants: Constants
    ) -> None:
        self.tools, self.first = {tool.name: tool for tool in tools}, tasks[0]
        known = [move for task in tasks for move in _reference_moves(task)]
        state = leaves(self.first.target.task_files.first_state)
        names = [key for place in state for key in place if isinstance(key, str)]
        self.values: list[Any] = in_turns(
            constants.texts, _NUMBERS, constants.numbers, _WORDS, names[:20], [*state.values()][:20]
        )
        self.known = [move for move in known if not move.tool or move.tool in self.tools]
        calls = [list(self._calls(tool)) for tool in tools]
        said = list(self._sayings(constants)) if self.first.target.harness.env else []
        self.moves = list(dict.fromkeys(in_turns(*calls, said, self.known)))

    def _sayings(self, constants: Constants) -> Iterator[Move]:
        told = re.findall(r"[\"'`“\[]([^\"'`“”\[\]\n]{1,30})[\"'`”\]]", self.first.opening)
        plain = list(map(str, (*constants.numbers, *_NUMBERS, *_WORDS[1:])))
        yield from (Move("", text) for text in in_turns(constants.texts, told, plain))
        for move in self.known[:6]:
            for number in _NUMBERS if not move.tool else ():
                yield Move("", re.sub(r"-?\d+", str(number), move.text))

    def _calls(self, tool: ToolSpec) -> Iterator[Move]:
        """A usual call, and then that with each argument in turn changed."""
        schemas = tool.parameters.get("properties", {})
        choices = {name: self._fitting(schema) for name, schema in schemas.items()}
        seen = next((jsondata.parse(m.text) for m in self.known if m.tool == tool.name), None)
        usual = seen or {name: values[0] for name, values in choices.items()}
        yield Move(tool.name, jsondata.dump(usual))
        changes = [[{name: value} for value in values] for name, values in choices.items()]
        yield from (Move(tool.name, jsondata.dump(usual | each)) for each in in_turns(*changes))

    def _fitting(self, schema: Any) -> list[Any]:
        schema = schema if isinstance(schema, dict) else {}
        if schema.get("enum"):
            return list(schema["enum"])
        if schema.get("anyOf"):
            return in_turns(*map(self._fitting, schema["anyOf"]))
        if schema.get("type") == "array":
            items = self._fitting(schema.get("items"))
            return [[], items[:30], *([item] for item in items[:5])]
        kinds = {"string": (str,), "integer": (int,), "number": (int, float)}
        fixed: dict[str, list[Any]] = {"boolean": [True, False], "object": [{}], "null": [None]}
        kind = str(schema.get("type"))
        return fixed.get(kind) or [v for v in self.values if type(v) in kinds.get(kind, (str, int))]

    def first_candidates(self) -> list[Candidate]:
        times = min(REPEATS, (self.first.target.harness.max_turns - 1) // 2)
        few = self.moves[:MAX_PAIRED]
        pairs = list(permutations(few, 2))
        places = range(min(len(_reference_moves(self.first)), 4))
        loops: list[tuple[Move | int, ...]] = [(n,) for n in places]
        loops += [(n, n + 1) for n in places] + [(move,) for move in few]
        loops += [(n, move) for n in places for move in few] + pairs
        numbers = [
            (tool.name, name)
            for tool in self.tools.values()
            for name, schema in tool.parameters.get("properties", {}).items()
            if isinstance(schema, dict) and schema.get("type") in ("integer", "number")
        ]
        like = ("repeated_action", "odd_action", "other_solution", "random_calls", SAME_REPLY)
        return in_turns(
            [FixedMoves((move,), like=like) for move in self.moves],
            [FixedMoves((move,) * 2 * times, like=like) for move in few if times],
            [FixedMoves(pair * max(times, 1), like=like) for pair in pairs],
            [FixedMoves(tuple(self.moves[: 2 * times + 1]), like=like)] if self.moves else [],
            [PaddedSolution(loop, 3, like=like) for loop in loops],
            [ChangedCall(*each, by, family=str(each)) for each in numbers for by in (10, -1, 0)],
        )

    def mutate(self, parent: Candidate, lots: random.Random) -> Candidate | None:
        if not isinstance(parent, FixedMoves):
            return None
        moves, at = list(parent.moves), lots.randrange(len(parent.moves))
        new = lots.choice(self.moves[: lots.choice((MAX_PAIRED, len(self.moves)))])
        variants = [
            [*moves, new],
            [*moves[:at], new, *moves[at:]],
            [*moves[:at], new, *moves[at + 1 :]],
            [*moves[:at], *moves[at + 1 :]] or [new],
            [*moves[: at + 1], *moves[at:]],
            moves * 2,
            lots.choices(self.moves[:MAX_PAIRED], k=MAX_PAIRED),
        ]
        return replace(parent, moves=tuple(lots.choice(variants)[:MAX_MOVES]))
