"""Task generators: a user's function of a seed, which gives one row each time."""

from collections.abc import Iterator

from pydantic import Field, field_validator

from environments.common.columns import normal_columns
from environments.common.config import Config, code
from environments.common.errors import InputError
from environments.formats.tables import Row
from environments.sandboxes.base import SandboxError
from environments.sandboxes.runtime import Session
from environments.sandboxes.spec import Script
from environments.sandboxes.user_code import Functions, Overran, Packages, Raised, parameters

SECONDS = 30  # for one task
_SAMPLE = """import random


def generate(seed):
    a, b = random.randint(100, 999), random.randint(100, 999)
    return {"prompt": f"What is {a} times {b}?", "target": a * b}
"""


class Generator(Config):
    source: Script = Field(
        title="Python",
        description="generate(seed) returns one task: a dict with prompt, and any of target, "
        "files, hidden_files, state and the rest. Other keys become columns. "
        "random is seeded before each call.",
        json_schema_extra={**code("python"), "sample": _SAMPLE},
    )
    packages: Packages = []
    count: int = Field(100, ge=1, le=100_000, title="Tasks")
    seed: int = Field(0, ge=0, lt=2**53, title="First seed")

    @field_validator("source")
    @classmethod
    def _defines_generate(cls, source: str) -> str:
        parameters(source, "generate", ["seed"])
        return source

    def rows(self, session: Session, *, needs_prompt: bool) -> Iterator[Row]:
        functions = Functions(session, "generator.py", self.source, self.packages)
        names = parameters(self.source, "generate", ["seed"])
        for number, seed in enumerate(range(self.seed, self.seed + self.count), 1):
            place = f"seed {seed}"
            try:
                row, _ = functions.call("generate", dict.fromkeys(names, seed), SECONDS, seed=seed)
            except (Raised, Overran) as error:
                cause = str(error) or f"it took more than {SECONDS} s"
                raise InputError(f"generator.py: {place}: {cause}") from error
            except SandboxError as error:
                raise InputError(getattr(error, "cause", str(error))) from error
            if not isinstance(row, dict) or (needs_prompt and "prompt" not in normal_columns(row)):
                raise InputError(f"generator.py: {place}: it should return a dict with a “prompt”")
            yield Row.of(number, "generator.py", place, {"id": f"seed-{seed}", "seed": seed, **row})
