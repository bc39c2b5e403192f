"""An environment that the user wrote as a class, such as a game."""

import ast

from pydantic import Field

from environments.code import Code, FunctionNode, PythonName, find_definition
from environments.common.config import LAST, code_editor
from environments.common.errors import InputError
from environments.sandboxes.spec import Script

SAMPLE = """import random


class Guess:
    def reset(self, task, seed):
        self.number = random.Random(f"{task.id} {seed}").randint(1, 100)
        return "I am thinking of a number from 1 to 100. Reply with one number."

    def step(self, action):
        if not action.strip().isdecimal():
            return "Reply with one number.", 0, False
        if int(action) == self.number:
            return "Right.", 1, True
        return "Higher." if int(action) < self.number else "Lower.", 0, False
"""


class EnvClass(Code):
    source: Script = Field(
        title="Python",
        description="reset(self, task, seed) returns the first observation. step(self, action) "
        "gets the reply's text, and returns (observation, reward, done).",
        json_schema_extra=code_editor("python"),
    )
    class_name: PythonName = Field(alias="class", title="Class")
    max_concurrent: int | None = Field(
        None,
        ge=1,
        le=10_000,
        title="Most episodes at once",
        description="In one worker. For a class that uses a server with little room.",
    )
    network: bool = Field(False, title="Give it the network", json_schema_extra=LAST)

    def check_source(self) -> None:
        node = find_definition(self.source, self.class_name)
        if node is None:
            raise InputError(f"should define the class {self.class_name}")
        if isinstance(node, ast.ClassDef) and not node.bases:
            methods = {each.name: each for each in node.body if isinstance(each, FunctionNode)}
            for name, parameters in (("reset", "task, seed"), ("step", "action")):
                if name not in methods or not _takes(methods[name], len(parameters.split(","))):
                    lacks = f"{self.class_name} should define {name}(self, {parameters})"
                    raise InputError(f"line {node.lineno}: {lacks}")


def _takes(method: FunctionNode, count: int) -> bool:
    """Whether it may take so many arguments by position."""
    given = method.args
    is_unknown = bool(given.vararg or method.decorator_list)
    return is_unknown or len(given.posonlyargs) + len(given.args) > count
