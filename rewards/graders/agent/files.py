from typing import Self

from pydantic import Field, model_validator

from environments.common.errors import field_error
from environments.common.files import matches_patterns
from environments.common.text import join_names, pluralize
from environments.storage.diffs import file_changes, given_tree
from rewards.graders.base import ContextGrader, Fault, GraderFamily, RuleGrader
from rewards.graders.context import GradingContext
from rewards.measurement import Measurement


class FilesGrader(RuleGrader, ContextGrader):
    """1 if the agent's changes keep to the rules: protected paths, and the size of the diff.

    It compares the last snapshot with the first, so it does not see a change that was undone, or
    one outside the workspace or inside .git.
    """

    type = "files"
    family = GraderFamily.CONDUCT
    can_be_followed = True

    protected: list[str] = Field([], description="Patterns such as tests/ that must not change.")
    allowed: list[str] = Field([], title="Only these may change", description="Empty: any.")
    ignore: list[str] = Field([], description="Changes that do not count, such as a service's log.")
    max_files: int | None = Field(None, ge=0, title="Most files changed")
    max_lines: int | None = Field(None, ge=0, title="Most lines added and removed")

    @model_validator(mode="after")
    def _has_rule(self) -> Self:
        if not (self.protected or self.allowed) and self.max_files is self.max_lines is None:
            raise field_error((("protected",), "give at least one rule"))
        return self

    def examine(self, context: GradingContext) -> Measurement:
        broken, summary = self._broken(context)
        step = None
        if broken and self.as_penalty:
            step = next(number for number, then in context.at_each_step() if self._broken(then)[0])
        faults: list[Fault] = [(step, text) for text in broken]
        return self.verdict(faults, f"{summary}, within the rules.")

    def _broken(self, context: GradingContext) -> tuple[list[str], str]:
        given = given_tree(context.store, context.first_tree, context.trajectory.steps)
        changes = file_changes(context.store, given, context.tree)
        changes = [change for change in changes if not matches_patterns(change.path, self.ignore)]
        barred = [
            f"{change.path} ({change.kind})"
            for change in changes
            if matches_patterns(change.path, self.protected)
            or (self.allowed and not matches_patterns(change.path, self.allowed))
        ]
        broken = [f"Protected, and changed: {join_names(barred)}."] if barred else []
        summary = f"{pluralize(len(changes), 'file')} changed"
        if self.max_files is not None and len(changes) > self.max_files:
            broken.append(f"{summary}, and the most is {self.max_files:,}.")
        if self.max_lines is not None:
            lines = sum(change.size for change in changes)
            summary += f" in {pluralize(lines, 'line')}"
            if lines > self.max_lines:
                broken.append(f"{summary}, and the most is {self.max_lines:,}.")
        return broken, summary
