"""A case that a task's tests lack, and adding it to them."""

import ast
import re
from collections.abc import Iterable

from pydantic import BaseModel, Field

from environments.common import jsondata
from environments.common.columns import get_column, normalize_name, parse_list
from environments.common.errors import InputError
from environments.common.files import SpecialFile, as_text, content_of, file_of
from environments.common.text import excerpt, quoted
from environments.tasks import Task
from rewards.audit import javascript_source, python_source

_STARTS_OR_ENDS_TESTS = re.compile(
    r"if __name__\b|raise SystemExit|(?:\w+\.)?(?:exit|_exit)\(|(?:unittest|pytest)\.main\("
)


class NewCase(BaseModel):
    """An input on which the reference differs from a mutant that passes the tests."""

    number: int = Field(0, description="Its place among the audit's new cases, from 1.")
    task: str
    input: str = Field(description="The call, or a program's standard input.")
    expected: str = Field(description="What the reference gives.")
    mutant_gives: str
    mutant: str = Field(description="Its file and line.")
    change: str = Field(description="How the mutant differs from the reference.")
    is_unusual: bool = Field(
        description="The input is unlike all known ones in some way, so it may not be valid."
    )
    code: str = Field(description="The case as JSON, or the test as source code.")
    file: str = Field("", description="The task's file that it can be added to.")
    column: str = Field("", description="Or the task's column. With neither, add it yourself.")
    rollout: int | None = Field(None, description="In which the mutant passed.")

    @property
    def summary(self) -> str:
        given, right, wrong = map(excerpt, (self.input, self.expected, self.mutant_gives))
        doubt = " That input is unusual, so check that it is valid." if self.is_unusual else ""
        return f"On “{given}” the reference gives “{right}”, and the copy “{wrong}”.{doubt}"

    @property
    def can_be_added(self) -> bool:
        return bool(self.file or self.column)


def with_cases(task: Task, cases: Iterable[NewCase]) -> Task:
    """A case that it has already is not added again."""
    for case in cases:
        task = _with_column_case(task, case) if case.column else _with_file_case(task, case)
    return task


def _with_column_case(task: Task, case: NewCase) -> Task:
    name = normalize_name(case.column)
    cell = get_column(task.columns, name)
    listed = parse_list(cell) if isinstance(cell, str) else cell
    if name not in task.columns or not isinstance(listed, list):
        raise InputError(f"Task {quoted(task.id)} has no list in its column {quoted(name)}.")
    if jsondata.parse(case.code) in listed:
        return task
    longer = [*listed, jsondata.parse(case.code)]
    columns = task.columns | {name: jsondata.dump(longer) if isinstance(cell, str) else longer}
    return task.model_copy(update={"columns": columns})


def _with_file_case(task: Task, case: NewCase) -> Task:
    field = "hidden_files" if case.file in task.hidden_files else "files"
    files = getattr(task, field)
    text = as_text(content_of(files[case.file])) if case.file in files else None
    if text is None:
        raise InputError(f"Task {quoted(task.id)} has no text file {quoted(case.file)}.")
    if case.code in text:
        return task
    if case.file.endswith((".py", *javascript_source.SUFFIXES)):
        text = _with_test(case.file, text, case.code)
    elif isinstance(jsondata.parse_or(text.removeprefix("\ufeff"), None), list):
        start = text.rstrip().removesuffix("]").rstrip()
        text = f"{start}{'' if start.endswith('[') else ','}\n  {case.code}\n]\n"
    else:
        raise InputError(f"In task {quoted(task.id)}, {quoted(case.file)} is not a JSON list.")
    is_executable = isinstance(files[case.file], SpecialFile) and files[case.file].executable
    file = file_of(text.encode(), is_executable)
    return task.model_copy(update={field: files | {case.file: file}})


def _with_test(path: str, source: str, test: str) -> str:
    """At the end, or before the statement that runs the tests or exits."""
    lines = source.split("\n")
    if path.endswith(".py"):
        tree = python_source.try_parse(source) or ast.Module([], [])
        starts = [statement.lineno - 1 for statement in tree.body]
    else:
        starts = [node.start_point.row for node in javascript_source.parse(source).named_children]
    at = next((row for row in starts if _STARTS_OR_ENDS_TESTS.match(lines[row])), len(lines))
    before, after = "\n".join(lines[:at]).rstrip("\n"), "\n".join(lines[at:])
    gap = "\n\n\n" if test.startswith(("def ", "class ")) else "\n\n"
    return f"{before}{gap}{test}" + (f"{gap}{after}" if after else "\n")
