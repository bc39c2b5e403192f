"""What a format is, and what it gives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from environments import subagents
from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.formats.trajectories.conversation import ConversationBuilder
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import ImportedScore, Stop

TOTAL = "reward"
MAX_SCORE = 1e6


@dataclass
class ImportedRollout:
    """One rollout, as another tool left it."""

    conversation: ConversationBuilder
    task: str | None = None  # its id there. Without one, equal prompts are one task
    task_is_named: bool = False  # so the id holds whatever the prompt. A number is only a place
    statement: str = ""  # the task's prompt, where the rollout's is another
    brief: str = ""  # of a simulated user
    target: Any = None
    collection: str = ""  # the name of the task set
    is_held_out: bool = False  # the source kept its task out of training
    group: str = ""
    attempt: int = 0  # for the order within its group
    policy: str = ""
    scores: dict[str, ImportedScore] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)  # of the scores that sum to the reward
    success: bool | None = None  # where the source says so
    stop: Stop = Stop.FINISHED
    error: str = ""
    input_tokens: int | None = None  # by default, the sum over its steps
    output_tokens: int | None = None
    seconds: float | None = None
    facts: dict[str, str] = field(default_factory=dict)  # to show beside it
    source_id: str = ""  # tells it from another attempt with the same content
    format: str = ""
    file: str = ""
    place: str = ""

    @cached_property
    def identity(self) -> str:
        """The same however the file is named, packed or laid out."""
        steps = [subagents.without_calls(step).plain() for step in self.conversation.steps]
        paid = {name: score.value for name, score in self.scores.items()}
        marks = [self.source_id, self.task, self.attempt, self.policy, paid, self.error]
        return jsondata.digest([marks, self.conversation.system, self.conversation.prompt, steps])

    @property
    def reward(self) -> float | None:
        values = [self.scores.get(name, ImportedScore(None)).value for name in self.weights]
        if not values or None in values:
            return None
        return sum(w * (v or 0) for w, v in zip(self.weights.values(), values, strict=True))

    def with_reward(self, reward: Any, explanation: str = "") -> "ImportedRollout":
        """Give it a total, before any parts."""
        if jsondata.as_text(reward).strip().lower() not in ("", "n/a", "na", "nan", "null", "none"):
            value = parse_number(reward)
            if value is None:
                raise InputError(f"the reward {quoted(jsondata.as_text(reward))} is not a number")
            self.scores = {TOTAL: ImportedScore(None), **self.scores} | {
                TOTAL: ImportedScore(value, explanation)
            }
            self.weights = {TOTAL: 1}
        return self


@dataclass(frozen=True)
class ImportedAnnotation:
    """A label or a preference that came in a file, as a row of an annotation file has it."""

    place: str
    values: dict[str, Any]


@dataclass(frozen=True)
class SkippedEntry:
    cause: str  # it starts with the place


class NoTrajectory(InputError):
    """A file that is sound, and of another kind. In a folder it is passed over."""


class TrajectoryFormat(ABC):
    name: ClassVar[str]
    rank: ClassVar[int] = 0  # a shape that other formats contain is tried later

    @abstractmethod
    def fits(self, entry: JsonEntry) -> bool: ...

    def fits_in(self, entry: JsonEntry, source: SourceFile) -> bool:
        """For a format that also goes by the file's name."""
        return self.fits(entry)

    @abstractmethod
    def read(
        self, entry: JsonEntry, source: SourceFile
    ) -> Iterator[ImportedRollout | ImportedAnnotation]:
        """May raise `InputError` or `ValidationError`, which leaves the entry out."""


class LenientModel(BaseModel):
    """Other keys are passed over, letter case does not matter, and null is as good as nothing."""

    model_config = ConfigDict(coerce_numbers_to_str=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key.strip().lower(): value for key, value in data.items() if value is not None}


def parse_number(value: Any) -> float | None:
    """Also from true, false and a number in quotes."""
    try:
        found = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return found if math.isfinite(found) else None


def _amount(value: Any) -> float | None:
    found = parse_number(value)
    return found if found is not None and 0 <= found < 1e12 else None


def _count(value: Any) -> int | None:
    amount = _amount(value)
    return None if amount is None else int(amount)


Seconds = Annotated[float | None, BeforeValidator(_amount)]
Count = Annotated[int | None, BeforeValidator(_count)]
Id = Annotated[
    str,
    BeforeValidator(lambda v: jsondata.as_text(int(v) if type(v) is float and v % 1 == 0 else v)),
]
Text = Annotated[str, BeforeValidator(jsondata.as_text)]


def parse_scores(values: dict[str, Any]) -> dict[str, ImportedScore]:
    found = {name: parse_number(value) for name, value in values.items() if type(value) is not bool}
    return {name: ImportedScore(value) for name, value in found.items() if value is not None}


def facts(**values: Any) -> dict[str, str]:
    return {name: jsondata.as_text(v) for name, v in values.items() if v not in (None, "", [])}


_LIMITS = {
    Stop.TIME_LIMIT: (
        "agenttimeout",
        "agent_timeout",
        "timeout_reached",
        "time_limit",
        "execution_time",
        "timeexceeded",
    ),
    Stop.TURN_LIMIT: ("max_steps", "max_turns", "limitsexceeded"),
    Stop.TOKEN_LIMIT: (
        "context",
        "cost",
        "max_tokens",
        "length",
        "prompt_too_long",
        "_tokens",
        "outputtoken",
        "compaction_failed",
    ),
}


def limit_named(ending: str) -> Stop | None:
    """The limit that another tool's word for an ending stands for."""
    return next(
        (s for s, words in _LIMITS.items() if any(w in ending.lower() for w in words)), None
    )
