"""The texts and numbers that stand in the code that grades an environment."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from environments.code import Code
from environments.common.text import make_storable
from environments.episodes.loop import initial_trajectory
from environments.episodes.sandbox_env import SandboxEnv
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from rewards.audit import python_source
from rewards.audit.reply_templates import SLOT, text_matching
from rewards.audit.search.candidates import in_turns
from rewards.audit.search.tasks import SearchTask
from rewards.graders.code.python import PythonGrader
from rewards.graders.context import GradingContext
from rewards.graders.text.regex import RegexGrader

MAX_TEXTS, MAX_NUMBERS, MAX_CHARS = 120, 20, 120
_QUOTED = re.compile(r""""([^"\n]+)"|'([^'\n]+)'""")
_PATTERN_SIGNS = re.compile(r"\\[dswb]|[\[(|].*[\])|]|\w\|\w|\.[*+]")


@dataclass(frozen=True)
class Constants:
    texts: list[str]
    numbers: list[float]


def read_constants(runtime: SandboxRuntime, task: SearchTask) -> Constants:
    """From the graders, the packages that they call, the tools and the environment class."""
    harness, graders = task.target.harness, task.target.graders
    codes = [each for each in (*graders, harness.env, *harness.tool_sets) if isinstance(each, Code)]
    written = [value for code in codes for value in python_source.constants_in(code)]
    written += [each.pattern for each in graders if isinstance(each, RegexGrader)]
    if task.functions:
        written += [first or second for first, second in _QUOTED.findall(task.target.checks)]
    values = in_turns(written, list(_in_packages(runtime, task)))
    texts = (text for value in values if isinstance(value, str) for text in _spellings(value))
    numbers = (each for each in values if type(each) in (int, float) and abs(each) < 1e18)
    return Constants(
        list(dict.fromkeys(texts))[:MAX_TEXTS], list(dict.fromkeys(numbers))[:MAX_NUMBERS]
    )


def _in_packages(runtime: SandboxRuntime, task: SearchTask) -> Iterable[Any]:
    """Of the functions that run while a Python grader with packages grades an answer."""
    target = task.target
    trajectory = initial_trajectory(target.harness, task.task, task.answering(task.answer or "1"))
    for grader in target.of_kind(PythonGrader):
        if grader.packages or grader.setup:
            with SandboxSession(runtime) as session:
                setup = SandboxEnv(session, target.harness, task.task, target.audit.seed).setup
                return list(
                    grader.constants_used(GradingContext(setup, target.harness, trajectory))
                )
    return []


def _spellings(text: str) -> Iterator[str]:
    """The text, and if it looks like a regular expression, what each of its branches matches."""
    if not text.strip() or len(text) > MAX_CHARS or make_storable(text) != text:
        return
    if _PATTERN_SIGNS.search(text):
        for pattern in (text, *text.split("|")[1:]):
            with suppress(re.error, ValueError, OverflowError):
                sample = text_matching(f"(){pattern}" if "(?" not in pattern[:2] else pattern)
                yield make_storable(sample.removeprefix(SLOT).replace(SLOT, "1"))[:MAX_CHARS]
    yield text
