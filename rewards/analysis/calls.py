"""The calls that a rollout made, against those that its task expects or another rollout made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from os.path import commonprefix
from typing import Any, Literal

from pydantic import BaseModel, Field

from environments.common import jsondata
from environments.common.text import excerpt
from environments.tasks import Task
from environments.trajectory import Trajectory

MAX_CALLS = 300  # of one side: pairing them takes the square of that
MAX_MISMATCHES = 30  # of one pair
SHOWN_CHARS = 100
_ABSENT = object()


@dataclass(frozen=True)
class ComparedCall:
    tool: str
    arguments: Any
    step: int | None = None
    failed: bool = False

    @property
    def gist(self) -> str:
        values = self.arguments.values() if isinstance(self.arguments, dict) else [self.arguments]
        return excerpt(", ".join(map(jsondata.as_text, values)), 120)


class ArgumentMismatch(BaseModel):
    argument: str
    given: str | None = Field(description="Null where the call has no such argument.")
    expected: str | None

    def __str__(self) -> str:
        if self.given is None:
            return f"{self.argument} lacks {self.expected}"
        return f"{self.argument} is {self.given}, not {self.expected or 'absent'}"


class CallMatch(BaseModel):
    """One expected call, one that was made, or the two of them."""

    kind: Literal["made", "differs", "refused", "missing", "extra"]
    tool: str
    step: int | None
    gist: str = Field(description="The start of its arguments.")
    differences: list[ArgumentMismatch] = []


def expected_calls(task: Task) -> list[ComparedCall] | None:
    """A target's `actions`, as tau-bench has them, or the reference's calls on a state."""
    target = jsondata.parse_or(task.target or "", None)
    actions = target.get("actions") if isinstance(target, dict) else None
    if isinstance(actions, list):
        if not all(map(_is_call, actions)):
            return None
        own = (each for each in actions if each.get("requestor") != "user")
        return [
            ComparedCall(each["name"], each.get("arguments", each.get("kwargs")) or {})
            for each in own
        ]
    turns = task.reference.calls if task.reference and task.state else []
    return [ComparedCall(turn.tool, turn.arguments or {}) for turn in turns if turn.tool] or None


def _is_call(action: Any) -> bool:
    is_named = isinstance(action, dict) and isinstance(action.get("name"), str)
    return is_named and bool(action.keys() & {"arguments", "kwargs"})


def calls_made(trajectory: Trajectory) -> list[ComparedCall]:
    """Many tools report a refusal only by starting their answer with “Error”."""
    return [
        ComparedCall(
            call.name,
            jsondata.parse_or(call.arguments or "{}", call.arguments),
            step,
            bool(result and (result.error or result.content.startswith("Error"))),
        )
        for step, call, result in trajectory.calls()
    ]


def match_to_task(task: Task, trajectory: Trajectory) -> list[CallMatch] | None:
    """The expected calls in their order, then the others. None where that cannot be told.

    Order does not count. A call that failed changed nothing, so it stands only for an expected
    call that was not made otherwise.
    """
    made, expected = calls_made(trajectory), expected_calls(task)
    if expected is None or not (made or expected) or max(len(made), len(expected)) > MAX_CALLS:
        return None
    paired = _paired(expected, made)
    found = [_match(made[paired[at]] if at in paired else None, w) for at, w in enumerate(expected)]
    others = (call for at, call in enumerate(made) if at not in paired.values())
    return found + [_match(call, None) for call in others if not call.failed]


def _paired(expected: Sequence[ComparedCall], made: Sequence[ComparedCall]) -> dict[int, int]:
    """By their places. The nearest pairs are taken first."""
    candidates = (
        (call.failed, len(_apart(call.arguments, wanted.arguments)), place, call_place)
        for place, wanted in enumerate(expected)
        for call_place, call in enumerate(made)
        if call.tool == wanted.tool
    )
    paired: dict[int, int] = {}
    for *_, place, call_place in sorted(candidates):
        if place not in paired and call_place not in paired.values():
            paired[place] = call_place
    return paired


def _match(call: ComparedCall | None, wanted: ComparedCall | None) -> CallMatch:
    [first, *_] = filter(None, [call, wanted])
    told: dict[str, Any] = {"tool": first.tool, "step": first.step, "gist": first.gist}
    if not (call and wanted):
        return CallMatch(kind="extra" if call else "missing", **told)
    told["differences"] = apart = compare_arguments(call.arguments, wanted.arguments)
    if call.failed:
        return CallMatch(kind="refused", **told)
    return CallMatch(kind="differs" if apart else "made", **told)


def compare_arguments(given: Any, expected: Any) -> list[ArgumentMismatch]:
    found = []
    for path, *values in _apart(given, expected):
        one, other = _shown([None if each is _ABSENT else jsondata.dump(each) for each in values])
        found.append(
            ArgumentMismatch(argument=path.lstrip(".") or "arguments", given=one, expected=other)
        )
    return found


def _apart(one: Any, other: Any) -> list[tuple[str, Any, Any]]:
    return list(islice(_unequal(one, other, ""), MAX_MISMATCHES))


def _unequal(one: Any, other: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in other | one:
            yield from _unequal(one.get(key, _ABSENT), other.get(key, _ABSENT), f"{path}.{key}")
    elif isinstance(one, list) and isinstance(other, list):
        for place, pair in enumerate(zip_longest(one, other, fillvalue=_ABSENT)):
            yield from _unequal(*pair, f"{path}[{place}]")
    elif one != other or isinstance(one, bool) != isinstance(other, bool):
        yield path, one, other


def _shown(texts: list[str | None]) -> list[str | None]:
    """Long texts from a little before where they part."""
    shared = len(commonprefix([text or "" for text in texts]))  # noqa: RUF071 - these are no paths
    start = shared - 20 if shared > SHOWN_CHARS - 20 else 0
    end = start + SHOWN_CHARS

    def window(text: str) -> str:
        before = "…" if start else ""
        after = "…" if len(text) > end else ""
        return before + text[start:end] + after

    return [text and window(text) for text in texts]


@dataclass(frozen=True)
class CallPair:
    left: ComparedCall | None
    right: ComparedCall | None
    differences: Sequence[ArgumentMismatch] = ()  # `given` is the left one's

    @property
    def is_same(self) -> bool:
        return bool(self.left and self.right and not self.differences)


def align_calls(left: Sequence[ComparedCall], right: Sequence[ComparedCall]) -> list[CallPair]:
    """In their order: equal calls side by side, and between those, calls to the same tool."""
    pairs = []
    for equal, ones, others in _stretches(left, right, whole=True):
        for same_tool, some, more in [(True, ones, others)] if equal else _stretches(ones, others):
            if same_tool:
                both = zip(some, more, strict=True)
                pairs += [
                    CallPair(a, b, compare_arguments(a.arguments, b.arguments)) for a, b in both
                ]
            else:
                pairs += [*(CallPair(a, None) for a in some), *(CallPair(None, b) for b in more)]
    return pairs


def _stretches(
    left: Sequence[ComparedCall], right: Sequence[ComparedCall], whole: bool = False
) -> list[tuple[bool, Sequence[ComparedCall], Sequence[ComparedCall]]]:
    keys = ([(c.tool, whole and jsondata.digest(c.arguments)) for c in s] for s in (left, right))
    codes = SequenceMatcher(None, next(keys), next(keys), autojunk=False).get_opcodes()
    return [(tag == "equal", left[a:b], right[c:d]) for tag, a, b, c, d in codes]
