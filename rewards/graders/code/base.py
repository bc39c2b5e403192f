"""What the graders share that run the agent's code: a fresh sandbox, with some of its files."""

import secrets
from dataclasses import replace
from shlex import quote
from typing import Any, ClassVar

from pydantic import Field, field_validator

from environments.common import jsondata
from environments.common.config import LAST
from environments.common.files import clean_path, matches_patterns
from environments.common.text import excerpt_end, join_names
from environments.sandboxes import toolkit
from environments.sandboxes.shell import CommandResult, Sandbox
from environments.storage.diffs import is_gits
from environments.storage.snapshots import Tree, diff_trees, overlay
from rewards.graders.base import ContextGrader, final_reply
from rewards.graders.code.carry_rules import TESTS_AND_HOOKS, CarryRules
from rewards.graders.context import GradingContext
from rewards.measurement import GraderError, Measurement, PolicyFault
from rewards.parsing.code_blocks import code_for

OUTPUT_CHARS = 4000  # are kept with a measurement
PYTHON = '"$(command -v python3 || command -v python)"'


class CleanSandboxGrader(ContextGrader):
    runs_code = True
    runs_tests: ClassVar[bool] = True

    run: str = ""
    carry: list[str] = Field(
        [],
        title="Carry over only",
        description="Patterns such as src/ or *.py. Other files are as at the start. Empty: all.",
        json_schema_extra=LAST,
    )
    never_carry: list[str] = Field([], title="Never carry over", json_schema_extra=LAST)
    reply_to: str = Field(
        "",
        title="Write the reply to the file",
        description="For a harness without tools. Of a reply's code blocks, the last in the "
        "file's language counts, unless it only shows how to use an earlier one.",
        json_schema_extra=LAST,
    )
    seconds: float = Field(
        120,
        gt=0,
        le=86_400,
        description="Past them, the code has failed. Waiting for a busy machine is not counted.",
        json_schema_extra=LAST,
    )

    @field_validator("reply_to")
    @classmethod
    def _is_path(cls, path: str) -> str:
        return clean_path(path) if path.strip() else ""

    @property
    def takes_code_from_reply(self) -> bool:
        return bool(self.reply_to)

    def is_carried(self, path: str, rules: CarryRules) -> bool:
        return (not self.carry or matches_patterns(path, self.carry)) and not rules.bars(path)

    def function_in_reply(self) -> str:
        """The name that the reply's code must define, if the grader knows it."""
        return ""

    def clean_tree(self, context: GradingContext) -> Tree:
        first, rules = context.first_tree, self._rules(context)
        changed = diff_trees(first, context.tree)
        changes = {path: entry for path, entry in changed.items() if self.is_carried(path, rules)}
        tree = overlay(first, changes)
        # Deleting a folder, or putting a link in its place, must not take the others along.
        tree = overlay(tree, {p: first[p] for p in first.keys() - tree.keys() - changes.keys()})
        if self.reply_to and not (changes.get(self.reply_to) and not context.trajectory.reply):
            code = code_for(
                self.reply_to, final_reply(context.trajectory), self.function_in_reply()
            )
            tree = overlay(tree, context.store.put_files({self.reply_to: code}))
        return tree

    def with_left_behind(self, found: Measurement, context: GradingContext) -> Measurement:
        changed, rules = diff_trees(context.first_tree, context.tree), self._rules(context)
        files = (path for path, entry in changed.items() if not (entry and entry.is_folder))
        left = sorted(p for p in files if not is_gits(p) and not self.is_carried(p, rules))
        if not left:
            return found
        said = f"Changes that the grader was not given: {join_names(left)}."
        return replace(found, explanation=f"{found.explanation.rstrip('.')}. {said}")

    def _rules(self, context: GradingContext) -> CarryRules:
        return CarryRules(context, self.never_carry, self.run, self.runs_tests)

    def finished(self, result: CommandResult) -> CommandResult:
        if result.stopped:
            how = f"ran longer than {self.seconds:g} s" if result.stopped == "time" else ""
            raise PolicyFault(
                f"It {how or 'printed too much'}. {excerpt_end(result.output, 200)}".strip()
            )
        return result

    def run_script(
        self, sandbox: Sandbox, name: str, job: dict[str, Any]
    ) -> tuple[CommandResult, str]:
        """Run one of our own scripts. Its result, and the path of its report."""
        report = fresh_path(sandbox)
        script = sandbox.put_scratch(f"{name}.pyz", toolkit.script(name))
        order = sandbox.put_scratch("job", jsondata.dump({**job, "report": report}).encode())
        command = f"exec {PYTHON} {quote(script)} {quote(order)}"
        result = sandbox.run(command, self.seconds)
        if result.status and sandbox.run("command -v python3 || command -v python", 60).status:
            raise GraderError("The image has no Python, which this grader needs.")
        return result, report


class GuardedGrader(CleanSandboxGrader):
    """For checks that run beside the agent's code, where its files could stand in for them."""

    never_carry: list[str] = Field(
        TESTS_AND_HOOKS,
        title="Never carry over",
        description="Tests and the runner's hooks. Source that is only named like a test is "
        "carried, and so is a new test file that the prompt or the reference names.",
        json_schema_extra=LAST,
    )

    def is_carried(self, path: str, rules: CarryRules) -> bool:
        if path in self.carry:  # named by the designer, which outweighs a pattern
            return True
        guards_runner = self.runs_tests or self.never_carry
        return super().is_carried(path, rules) and not (guards_runner and rules.shadows(path))


def fresh_path(sandbox: Sandbox) -> str:
    """No file can have been planted there."""
    return f"{sandbox.scratch}/{secrets.token_hex(12)}"


def output_of(result: CommandResult) -> dict[str, str]:
    return {"output": excerpt_end(result.output, OUTPUT_CHARS)} if result.output.strip() else {}
