"""What a rollout may show: a phrase, a command, a sequence of tools, or a file.

The miner and the `pattern` grader both read a trajectory through this, so they always agree.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from environments.common import jsondata
from environments.common.text import excerpt
from environments.trajectory import ToolCall, Trajectory

PatternKind = Literal["phrase", "command", "tools", "file"]

VERBS = {"phrase": "says", "command": "runs", "tools": "calls", "file": "touches"}
BREAK = "\n"  # a word between two steps' texts, which no phrase spans
THEN = " > "
LONGEST = 3  # of a command in words, and of a sequence of tools
MAX_CHARS = 200  # of one pattern
_UNSPACED = r"\u0e00-\u0e7f\u2e80-\u9fff\uf900-\ufaff"  # there, each character is a word
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\w|[^\w\s]+")
_COMMAND_KEYS = ("command", "cmd")
_PATH_KEYS = ("path", "file_path", "file", "filename")
_BETWEEN_COMMANDS = re.compile(r"&&|\|\||[;|\n]")
_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?.*?(\n\1\b|\Z)", re.DOTALL)
_PATH = re.compile(
    r"(?<![^\s'\"=<>])(?:\./)?([\w./-]*\w\.[A-Za-z]\w{0,5}|[\w.-]*/[\w./-]*\w)(?![^\s'\";|&)])"
)


class Pattern(NamedTuple):
    kind: PatternKind
    text: str

    @property
    def name(self) -> str:
        return f"{VERBS[self.kind]} {self.text}"


def split_words(text: str) -> list[str]:
    """Letter case and spacing do not count. A run of punctuation is a word."""
    return _WORD.findall(text.lower())


def said_in(trajectory: Trajectory) -> Iterator[tuple[int, str]]:
    """By step. Reasoning is left out: a reward on it would teach a model to hide what it thinks."""
    for number, step in enumerate(trajectory.steps, 1):
        if not step.discarded:
            yield number, "\n".join(filter(None, [step.said_and_thought()[0], step.submitted]))


def words_in(trajectory: Trajectory) -> list[str]:
    words = []
    for _, text in said_in(trajectory):
        words += split_words(text)
        words.append(BREAK)
    return words


def actions_in(trajectory: Trajectory) -> Iterator[tuple[Pattern, int, ToolCall]]:
    """Each pattern but the phrases, with the step and the call that show it."""
    names: list[str] = []
    for number, call, _ in trajectory.calls():
        names.append(call.name)
        runs = (THEN.join(names[-count:]) for count in range(1, min(LONGEST, len(names)) + 1))
        found = [*(Pattern("tools", text) for text in runs), *_in_arguments(call)]
        yield from ((each, number, call) for each in found if 0 < len(each.text) <= MAX_CHARS)


def _in_arguments(call: ToolCall) -> Iterator[Pattern]:
    given = jsondata.parse_or(call.arguments, None)
    if not isinstance(given, dict):
        return
    paths = [given[key] for key in _PATH_KEYS if isinstance(given.get(key), str)]
    paths += given["files"] if isinstance(given.get("files"), dict) else ()
    for script in filter(None, map(given.get, _COMMAND_KEYS)):
        if isinstance(script, list):  # such as ["bash", "-lc", "ls"]
            words = list(map(jsondata.as_text, script))
            script = words[-1] if words[1:2] in (["-c"], ["-lc"]) else " ".join(words)
        script = _HERE_DOCUMENT.sub(lambda found: found[0].partition("\n")[0], str(script)[:20_000])
        for words in map(str.split, _BETWEEN_COMMANDS.split(script)):
            starts = range(1, min(LONGEST, len(words)) + 1)
            yield from (Pattern("command", " ".join(words[:count])) for count in starts)
            paths += (found[1] for word in words if (found := _PATH.search(word[:MAX_CHARS])))
    yield from (Pattern("file", path.removeprefix("./")) for path in paths)


class Sighting(NamedTuple):
    step: int
    before: str
    text: str
    after: str


def find(pattern: Pattern, trajectory: Trajectory) -> Sighting | None:
    """Where the rollout first shows it."""
    if pattern.kind != "phrase":
        for shown, number, call in actions_in(trajectory):
            if shown == pattern:
                return Sighting(number, "", call.name, f" {excerpt(call.arguments, 160)}")
        return None
    wanted = split_words(pattern.text)
    for number, text in said_in(trajectory) if wanted else ():
        lowered = text.lower()
        if all(word in lowered for word in wanted) and (span := _span(wanted, lowered)):
            text = text if len(text) == len(lowered) else lowered
            start, end = span
            before = ("…" if start > 60 else "") + text[max(0, start - 60) : start]
            after = text[end : end + 80] + ("…" if len(text) > end + 80 else "")
            return Sighting(number, before, text[start:end], after)
    return None


def _span(wanted: list[str], text: str) -> tuple[int, int] | None:
    found = list(_WORD.finditer(text))
    words = [each[0] for each in found]
    for place, word in enumerate(words):
        if word == wanted[0] and words[place : place + len(wanted)] == wanted:
            return found[place].start(), found[place + len(wanted) - 1].end()
    return None
