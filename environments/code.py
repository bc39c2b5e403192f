"""Python that users write for a grader, tools, a generator or an environment, with its files."""

import ast
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from environments.common import jsondata, limits
from environments.common.config import LAST, Config, code_editor
from environments.common.errors import InputError, field_error
from environments.common.files import Files, clean_path, content_of
from environments.common.text import quoted
from environments.sandboxes.spec import Script

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
PythonName = Annotated[str, Field(max_length=200, pattern=r"^[^\W\d]\w*$")]


def _is_requirement(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"[A-Za-z0-9][^\n]{0,300}", text):
        raise ValueError(f"{quoted(text)} is not a package, such as numpy==2.1.0")
    return text


Packages = Annotated[
    list[Annotated[str, AfterValidator(_is_requirement)]],
    Field(max_length=100, description="For pip to install, once. Pin their versions."),
]


class Dependencies(Config):
    """What a user's program needs in its sandbox."""

    packages: Packages = Field([], json_schema_extra=LAST)
    include: Files = Field(
        {},
        title="Other files",
        description="Modules that it imports, and data that it reads.",
        json_schema_extra=LAST,
    )
    setup: Script = Field(
        "",
        title="Set-up script",
        description="Runs once, with the network, to fetch what pip cannot. What it writes "
        "beside the files or under $HOME stays.",
        json_schema_extra=code_editor("sh") | LAST,
    )

    @field_validator("include", mode="before")
    @classmethod
    def _has_contents(cls, include: Any) -> Any:
        if isinstance(include, list):
            raise ValueError(
                "should map each path to its content. A list of paths works only in "
                "environment.yaml"
            )
        return include

    @field_validator("include")
    @classmethod
    def _is_small(cls, include: Files) -> Files:
        if sum(len(content_of(file)) for file in include.values()) > limits.ROW_BYTES:
            raise ValueError(too_large_to_include())
        return include


def too_large_to_include() -> str:
    limit = limits.format_size(limits.ROW_BYTES)
    return f"the files pass {limit}, the limit. Fetch large data with a “setup” script"


class Code(Dependencies):
    source: Script
    file: str = Field(
        "",
        max_length=200,
        title="File name",
        description="Such as grade.py. An export writes the Python to that file.",
        json_schema_extra=LAST,
    )

    @field_validator("file")
    @classmethod
    def _is_path(cls, file: str) -> str:
        return clean_path(file) if file.strip() else ""

    @model_validator(mode="after")
    def _source_fits(self) -> Self:
        if self.file in self.include:
            raise field_error((("include",), f"{quoted(self.file)} is the main file already"))
        try:
            self.check_source()
        except InputError as error:
            place = f"{self.file}: " if self.file else ""
            raise field_error((("source",), f"{place}{error}")) from error
        return self

    def check_source(self) -> None:
        """Raise `InputError` if it lacks what it must define. This runs none of it."""

    @cached_property
    def digest(self) -> str:
        """The same for two configs that load the same program."""
        return jsondata.digest(self.model_dump(mode="json", include=set(Code.model_fields)))


def parse_source(source: str) -> ast.Module:
    """Parsing runs nothing, so the web process may do it."""
    try:
        return ast.parse(source)
    except SyntaxError as error:
        raise InputError(f"line {error.lineno}: {error.msg}") from error
    except (RecursionError, MemoryError) as error:
        raise InputError("it is nested too deeply") from error


def find_definition(source: str, name: str) -> ast.AST | None:
    """The last `def` or `class` of that name, or else an import or assignment that may give it."""
    module = parse_source(source)
    for node in reversed(module.body):
        if isinstance(node, FunctionNode | ast.ClassDef) and node.name == name:
            return node
    return next((node for node in ast.walk(module) if _may_bind(node, name)), None)


def _may_bind(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.alias):
        return (node.asname or node.name) in (name, "*")
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)


def parameter_names(function: FunctionNode) -> list[str]:
    return [each.arg for each in (*function.args.args, *function.args.kwonlyargs)]


def check_parameters(source: str, function: str, allowed: Sequence[str]) -> list[str]:
    """The names that `function` takes, all of which must be `allowed`."""
    node = find_definition(source, function)
    if not isinstance(node, FunctionNode):
        raise InputError(f"should define {function}({', '.join(allowed)})")
    names = parameter_names(node)
    if unknown := [name for name in names if name not in allowed]:
        raise InputError(f"line {node.lineno}: “{unknown[0]}” is none of {', '.join(allowed)}")
    return names
