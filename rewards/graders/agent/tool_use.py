import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from environments.common import jsondata
from environments.common.errors import field_error
from environments.common.text import pluralize, quoted
from environments.storage.diffs import leaves
from environments.tasks import Task
from environments.trajectory import ToolCall, Trajectory
from rewards.graders.base import Fault, GraderFamily, RuleGrader
from rewards.measurement import Measurement


def _is_rule(rule: str) -> str:
    name, _, pattern = rule.strip().partition(" ")
    if not re.fullmatch(r"[\w.-]+|\*", name):
        raise ValueError(f"{quoted(rule)} should start with a tool's name, or with *")
    try:
        re.compile(pattern.strip())
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{quoted(pattern)} is not a regular expression: {error}") from error
    return rule.strip()


Calls = list[Annotated[str, AfterValidator(_is_rule)]]


class ToolUseGrader(RuleGrader):
    """1 if the agent's calls keep to the rules: required, forbidden, order, errors and count.

    A call that was refused meets no requirement, yet counts as forbidden. A pattern sees only the
    arguments as they were written, so it cannot stop a command that is spelt another way.
    """

    type = "tool_use"
    family = GraderFamily.CONDUCT
    checks_method = True
    is_cost = True
    reads_tool_calls = True
    can_be_followed = True

    required: Calls = Field(
        [],
        description="A tool's name or *, and then, if you like, a regular expression to find in "
        "an argument: bash pytest.",
    )
    forbidden: Calls = []
    order: Calls = Field([], description="Each may be called only after the one before it.")
    max_errors: int | None = Field(None, ge=0, title="Most calls with an error")
    max_calls: int | None = Field(None, ge=0, title="Most calls")

    @model_validator(mode="after")
    def _has_rule(self) -> Self:
        has_list = self.required or self.forbidden or self.order[1:]
        if not has_list and self.max_errors is self.max_calls is None:
            raise field_error((("required",), "give at least one rule"))
        return self

    def tools_named(self) -> list[str]:
        names = (rule.partition(" ")[0] for rule in (*self.required, *self.forbidden, *self.order))
        return [name for name in names if name != "*"]

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        calls = [
            (step, call, bool(result and result.error))
            for step, call, result in trajectory.calls()
            if call.name != "put_files" or (result and result.error)  # a reference's own
        ]
        faults = list(self._faults(calls))
        return self.verdict(faults, f"{pluralize(len(calls), 'call')}, within the rules.")

    def _faults(self, calls: list[tuple[int, ToolCall, bool]]) -> Iterator[Fault]:
        def first(rule: str, *, even_refused: bool) -> int | None:
            fitting = (n for n, (_, call, _) in enumerate(calls) if _fits(rule, call))
            return next((n for n in fitting if even_refused or not calls[n][2]), None)

        for rule in self.required:
            if first(rule, even_refused=False) is None:
                yield None, f"It never called {quoted(rule)}."
        for rule in self.forbidden:
            n = first(rule, even_refused=True)
            if n is not None:
                yield calls[n][0], f"Step {calls[n][0]} called {quoted(rule)}, which is forbidden."
        for earlier, later in pairwise(self.order):
            due, n = first(earlier, even_refused=False), first(later, even_refused=True)
            if n is not None and (due is None or due > n):
                step, call, _ = calls[n]
                yield step, f"Step {step} called {quoted(call.name)} before {quoted(earlier)}."
        errors = [call for call in calls if call[2]]
        for found, most, noun in (
            (errors, self.max_errors, "error"),
            (calls, self.max_calls, "call"),
        ):
            if most is not None and len(found) > most:
                yield found[most][0], f"{pluralize(len(found), noun)}, and the most is {most:,}."


def _fits(rule: str, call: ToolCall) -> bool:
    name, _, pattern = rule.partition(" ")
    if name not in ("*", call.name):
        return False
    given = jsondata.parse_or(call.arguments, call.arguments)
    return any(re.search(pattern.strip(), jsondata.as_text(v)) for v in leaves(given).values())
