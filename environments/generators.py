"""Task generators: a user's function of a seed, which gives one row each time."""

from collections.abc import Iterator

from pydantic import Field, field_validator

from environments.common.columns import normalize_columns
from environments.common.config import Config, code_editor
from environments.common.errors import InputError
from environments.formats.tables import TableRow
from environments.sandboxes.base import SandboxError
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.spec import Script
from environments.sandboxes.user_code import (
    Packages,
    UserCode,
    UserCodeError,
    UserCodeTimeout,
    check_parameters,
)

SECONDS = 30  # for one task
_SAMPLE = """import random


def generate(seed):
    a, b = random.randint(100, 999), random.randint(100, 999)
    return {"prompt": f"What is {a} times {b}?", "target": a * b}
"""


class TaskGenerator(Config):
    source: Script = Field(
        title="Python",
        description="generate(seed) returns one task: a dict with prompt, and any of target, "
        "files, hidden_files, state and the rest. Other keys become columns. "
        "random is seeded before each call.",
        json_schema_extra={**code_editor("python"), "sample": _SAMPLE},
    )
    packages: Packages = []
    count: int = Field(100, ge=1, le=100_000, title="Tasks")
    seed: int = Field(0, ge=0, lt=2**53, title="First seed")

    @field_validator("source")
    @classmethod
    def _defines_generate(cls, source: str) -> str:
        check_parameters(source, "generate", ["seed"])
        return source

    def rows(self, session: SandboxSession, *, needs_prompt: bool) -> Iterator[TableRow]:
        functions = UserCode(session, "generator.py", self.source, self.packages)
        names = check_parameters(self.source, "generate", ["seed"])
        for number, seed in enumerate(range(self.seed, self.seed + self.count), 1):
            place = f"seed {seed}"
            try:
                row, _ = functions.call("generate", dict.fromkeys(names, seed), SECONDS, seed=seed)
            except (UserCodeError, UserCodeTimeout) as error:
                cause = str(error) or f"it took more than {SECONDS} s"
                raise InputError(f"generator.py: {place}: {cause}") from error
            except SandboxError as error:
                raise InputError(getattr(error, "cause", str(error))) from error
            if not isinstance(row, dict) or (
                needs_prompt and "prompt" not in normalize_columns(row)
            ):
                raise InputError(f"generator.py: {place}: it should return a dict with a “prompt”")
            yield TableRow.of(
                number, "generator.py", place, {"id": f"seed-{seed}", "seed": seed, **row}
            )
