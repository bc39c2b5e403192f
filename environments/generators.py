"""Task generators: a user's function of a seed, which gives one row each time."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field

from environments.code import Code, check_parameters
from environments.common.columns import normalize_columns
from environments.common.config import code_editor
from environments.common.errors import InputError
from environments.formats.dataset_rows import is_dataset_row
from environments.formats.tables import TableRow
from environments.sandboxes.base import SandboxError
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.spec import Script
from environments.sandboxes.user_code import UserCode, UserCodeError, UserCodeTimeout

SECONDS = 30  # for one task
_SAMPLE = """import random


def generate(seed):
    a, b = random.randint(100, 999), random.randint(100, 999)
    return {"prompt": f"What is {a} times {b}?", "target": a * b}
"""


class TaskGenerator(Code):
    source: Script = Field(
        title="Python",
        description="generate(seed) returns one task: a dict with prompt, and any of target, "
        "files, hidden_files, state and the rest. Other keys become columns. "
        "random is seeded before each call.",
        json_schema_extra={**code_editor("python"), "sample": _SAMPLE},
    )
    count: int = Field(100, ge=1, le=100_000, title="Tasks")
    seed: int = Field(0, ge=0, lt=2**53, title="First seed")

    def check_source(self) -> None:
        check_parameters(self.source, "generate", ["seed"])

    def rows(self, session: SandboxSession, *, needs_prompt: bool) -> Iterator[TableRow]:
        functions = UserCode(session, self, "generator.py")
        names = check_parameters(self.source, "generate", ["seed"])
        file = functions.name
        for number, seed in enumerate(range(self.seed, self.seed + self.count), 1):
            place = f"seed {seed}"
            try:
                row, _ = functions.call("generate", dict.fromkeys(names, seed), SECONDS, seed=seed)
            except UserCodeError as error:
                line = f"line {error.line}: " if error.line else ""
                raise InputError(f"{error.file}: {place}: {line}{error.error}") from error
            except UserCodeTimeout as error:
                raise InputError(f"{file}: {place}: it took more than {SECONDS} s") from error
            except SandboxError as error:
                raise InputError(getattr(error, "cause", str(error))) from error
            if not isinstance(row, dict) or (needs_prompt and not _has_prompt(row)):
                raise InputError(f"{file}: {place}: it should return a dict with a “prompt”")
            yield TableRow.of(number, file, place, {"id": f"seed-{seed}", "seed": seed, **row})


def _has_prompt(row: dict[str, Any]) -> bool:
    return "prompt" in normalize_columns(row) or is_dataset_row(row)
