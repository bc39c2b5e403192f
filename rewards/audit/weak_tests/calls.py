"""Calls of a solution, what comes of them, and running many of both in a sandbox."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from shlex import quote
from typing import Any, NamedTuple

from environments.common import limits
from environments.sandboxes import toolkit
from environments.sandboxes.shell import Sandbox
from environments.storage.diffs import same_data
from rewards.audit import javascript_source
from rewards.graders.code.base import PYTHON, fresh_path

UNKNOWN = "?"
TOLERANCE = 1e-6
BATCH_SECONDS = 60
VARIANT_SECONDS = 0.5  # of CPU time for all the calls of a variant, beside five slow ones
MAX_RESTARTS = 3  # of Node, which one version of the solution can end for all
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class SolutionCall(NamedTuple):
    function: str  # as module:name, or for JavaScript path:name. Empty for a program
    text: str  # the arguments and the keyword arguments, or a program's standard input


class Variant(NamedTuple):
    """One version of one of the solution's files, with what to ask it."""

    path: str
    source: str
    calls: Sequence[SolutionCall]
    most_misses: int  # unknown or unexpected outcomes, after which it stops
    expected: Sequence[str] | None = None


@dataclass(frozen=True)
class CallStyle:
    """How a task's tests reach its solution."""

    as_json: bool = False  # or else values are Python's literals
    is_javascript: bool = False  # of functions, which Node runs
    command: str = ""  # of a program that reads standard input
    tolerance: float = TOLERANCE

    @property
    def script(self) -> str:
        """The Python file that the command runs, if that is all it does."""
        found = re.fullmatch(r"\s*python3? +(?:-u +)?([\w./-]+\.py)\s*", self.command)
        return found[1] if found else ""

    def write(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=False) if self.as_json else repr(value)

    def read(self, text: str) -> Any:
        """Raises ValueError if it is not plain data."""
        try:
            value = json.loads(text) if self.as_json else ast.literal_eval(text)
            if self.as_json:
                json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        except _UNREADABLE as error:
            raise ValueError(text) from error
        return value

    def is_result(self, outcome: str) -> bool:
        """Whether the call ended cleanly, and gave plain data."""
        with suppress(ValueError):
            if outcome.startswith("="):
                self.read(outcome[1:])
                return True
        return False

    def differ(self, right: str, other: str) -> bool:
        """Whether a test that expects the first outcome would surely fail the second."""
        if right == other or UNKNOWN in (right, other):
            return False
        if not (self.is_result(right) and self.is_result(other)):
            return True
        one, two = (self.read(each[1:]) for each in (right, other))
        if self.command:
            one, two = _words(one), _words(two)
        elif not self.as_json and one == two:
            return False
        return not same_data(_as_lists(two), _as_lists(one), self.tolerance)


def _words(output: str) -> list[Any]:
    decimal = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?|-?\d{1,15}")
    return [float(word) if decimal.fullmatch(word) else word for word in output.split()]


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value


def write_files(sandbox: Sandbox, files: Mapping[str, str]) -> None:
    for path, text in files.items():
        sandbox.do(f"cat >{quote(path)}", text.encode())


class VariantRunner:
    def __init__(self, sandbox: Sandbox, style: CallStyle, solution: Mapping[str, str]) -> None:
        self.sandbox, self.style, self.solution = sandbox, style, solution
        if style.is_javascript:
            path = sandbox.put_scratch("run_variants.cjs", toolkit.javascript("run_variants"))
            self.command = f"node --max-old-space-size=256 {quote(path)}"
        else:
            script = toolkit.script("run_variants", "run_cases")
            self.command = f"{PYTHON} {quote(sandbox.put_scratch('run_variants.pyz', script))}"

    def run(
        self, variants: Sequence[Variant], seconds: float, hash_seed: int = 0
    ) -> list[list[str]]:
        """The outcomes of each, as far as it came. `seconds` are of CPU time, for one call."""
        outcomes: list[list[str]] = []
        for _ in range(1 + MAX_RESTARTS):
            if not (left := variants[len(outcomes) :]):
                break
            outcomes += self._run_batch(left, seconds, hash_seed)
        return outcomes + [[] for _ in variants[len(outcomes) :]]

    def _run_batch(
        self, variants: Sequence[Variant], seconds: float, hash_seed: int
    ) -> list[list[str]]:
        """If it is cut short, the list ends with the variant that was running."""
        calls = dict.fromkeys(call for variant in variants for call in variant.calls)
        numbers = {call: number for number, call in enumerate(calls)}
        report, style = fresh_path(self.sandbox), self.style
        job = {
            "report": report,
            "seconds": seconds,
            "variant_seconds": VARIANT_SECONDS + 5 * seconds,
            "as_json": style.as_json,
            "command": style.command,
            "script": style.script,
            "calls": list(calls),
            "variants": [
                each._asdict()
                | {"calls": [numbers[call] for call in each.calls], "source": self._source(each)}
                for each in variants
            ],
        }
        order = self.sandbox.put_scratch("job", json.dumps(job).encode())
        result = self.sandbox.run(
            f"exec {self.command} {quote(order)}",
            BATCH_SECONDS,
            PYTHONHASHSEED=str(hash_seed),
            PYTHONDONTWRITEBYTECODE="1",
        )
        if result.stopped:  # with a mutant still in place
            write_files(self.sandbox, self.solution)
        outcomes: list[list[str]] = [[] for _ in variants]
        last = 0
        for line in (self.sandbox.read(report, 32 * limits.MB) or b"").split(b"\n")[:-1]:
            with suppress(ValueError, TypeError, IndexError):
                number, outcome = json.loads(line)
                outcomes[number] += [outcome] if isinstance(outcome, str) else []
                last = number
        is_cut_short = style.is_javascript and result.status and not result.stopped
        return outcomes[: last + 1] if is_cut_short else outcomes

    def _source(self, variant: Variant) -> str:
        if not self.style.is_javascript:
            return variant.source
        functions = javascript_source.top_level_functions(variant.source)
        listed = ", ".join(f"{json.dumps(each.name)}: {each.expression}" for each in functions)
        return f"{variant.source}\n;globalThis.rewardlabFunctions = {{{listed}}};\n"
