"""What trainers log of their rollouts: verl's dumps, and TRL's tables of completions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import excerpt, quoted
from environments.formats.messages.normalize import is_message
from environments.formats.trajectories.base import (
    TOTAL,
    ImportedRollout,
    TrajectoryFormat,
    facts,
    parse_number,
)
from environments.formats.trajectories.conversation import ConversationBuilder
from environments.formats.trajectories.decoded_chats import read_completion, read_prompt
from environments.formats.trajectories.sources import JsonEntry, SourceFile
from environments.trajectory import ImportedScore, Step

MAX_STEP = 10**9
FACT_CHARS = 2000
_NO_VALUE = ("", "nan", "none", "null", "n/a")
_TASK_COLUMNS = ("task_id", "instance_id")
_TARGET_COLUMNS = ("gts", "ground_truth", "target", "solution")
_VALIDATION_FOLDER = re.compile(r"(?<![a-z])(val|valid|validation|eval)s?(?![a-z])")
_TRAINING_FOLDER = re.compile(r"(?<![a-z])(train|training|rollouts?)(?![a-z])")


@dataclass
class TrainerRollout(ImportedRollout):
    step: int = 0
    advantage: float | None = None  # the trainer's own
    is_in_order: bool = False  # so a group's rows follow one another
    lacks_weights: bool = False  # the trainer added up `scores` with weights that it did not log
    extras: frozenset[str] = frozenset()  # the scores that do not look like a reward function's


class VerlFormat(TrajectoryFormat):
    name = "verl"
    rank = -1

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("input", "output", "score") and bool(entry.keys & {"step", "gts"})

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        row, path = _Row(entry), PurePosixPath(source.name)
        record = row.rollout("input", "output", default_step=path.name.partition(".")[0])
        record.is_held_out = _is_validation(path, record.step, "reward" in row.keys)
        # Newer versions write "PROMPT_ROLLOUT_TURN", of which the first names the group.
        record.group = re.sub(r"_\d+_\d+\Z", "", jsondata.as_text(row.pop("uid")))
        total = score = row.pop_number("score")
        # A reward function's own "score" overwrites the total, to which DAPO adds a penalty.
        penalty = parse_number(row.get("overlong_reward"))
        if score is not None and penalty is not None and not _includes(row, score, penalty):
            total = score + penalty
        if record.is_held_out and "reward" in row.keys:
            total = row.pop_number("reward")
        record.scores, record.weights = {TOTAL: ImportedScore(total)}, {TOTAL: 1}
        if penalty is not None or total != score:
            record.scores["score"] = ImportedScore(score)
        row.add_rest(record)
        yield record


def _is_validation(path: PurePosixPath, step: int, has_reward: bool) -> bool:
    """Both kinds of dump have the same file names, and only validation adds a "reward"."""
    folder = path.parent.name.lower()
    if _VALIDATION_FOLDER.search(folder):
        return True
    return has_reward and (step == 0 or not _TRAINING_FOLDER.search(folder))


def _includes(row: "_Row", score: float, penalty: float) -> bool:
    """Where the function returns a bare number, that is logged as "acc", and "score" stays."""
    number = parse_number(row.get("acc"))
    return "pred" not in row.keys and number is not None and abs(number + penalty - score) < 1e-5


class TrlFormat(TrajectoryFormat):
    name = "TRL"
    rank = -1

    def fits(self, entry: JsonEntry) -> bool:
        return entry.has("step", "prompt", "completion", "advantage")

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        row = _Row(entry)
        record = row.rollout("prompt", "completion")
        record.is_in_order = record.lacks_weights = True
        row.add_rest(record)
        yield record


class _Row:
    """Columns are taken out one by one. Those that are left become scores and facts."""

    def __init__(self, entry: JsonEntry) -> None:
        self.values: dict[str, Any] = dict(entry.value)
        self.keys = {key.strip().lower(): key for key in self.values}
        self.has_numbers_as_text = any(isinstance(self.get(n), str) for n in ("score", "advantage"))

    def get(self, name: str) -> Any:
        return self.values.get(self.keys.get(name, name))

    def pop(self, name: str) -> Any:
        return self.values.pop(self.keys.get(name, name), None)

    def pop_number(self, name: str) -> float | None:
        value = self.pop(name)
        text, number = jsondata.as_text(value), parse_number(value)
        if number is None and text.strip().lower() not in _NO_VALUE:
            raise InputError(f"its {name} {quoted(text)} is not a number")
        return number

    def rollout(self, prompt: str, completion: str, default_step: str = "") -> TrainerRollout:
        step = self.pop_number("step")
        step = parse_number(default_step) if step is None else step
        if step is None or step % 1 or not 0 <= step <= MAX_STEP:
            raise InputError(f"its step should be a whole number from 0 to {MAX_STEP:,}")
        conversation = _conversation(self.pop(prompt), self.pop(completion))
        record = TrainerRollout(conversation, step=int(step))
        record.advantage = self.pop_number("advantage")
        record.task = next((id_ for id_ in map(self.pop, _TASK_COLUMNS) if id_ is not None), None)
        if name := next((name for name in _TARGET_COLUMNS if name in self.keys), None):
            record.target = self.pop(name)
        if record.advantage is not None:
            record.facts["logged_advantage"] = f"{record.advantage:.6g}"
        return record

    def add_rest(self, record: TrainerRollout) -> None:
        extras, is_past_text = set(), False  # TRL puts its reward functions first
        for key, value in self.values.items():
            name = "reward function" if key.strip() == TOTAL else excerpt(key, 60)
            number = parse_number(value) if self.has_numbers_as_text else _as_number(value)
            if name not in ("", "pred") and (number is not None or value is None):
                record.scores[name] = ImportedScore(number)
                if is_past_text or not isinstance(value, float | None):
                    extras.add(name)
            else:
                is_past_text = True
                record.facts |= {k: v[:FACT_CHARS] for k, v in facts(**{key: value}).items()}
        record.extras = frozenset(extras)


def _as_number(value: Any) -> float | None:
    """verl writes NumPy's booleans as text. Other text, such as a predicted "42", is no score."""
    if isinstance(value, str):
        return {"True": 1.0, "False": 0.0}.get(value)
    return parse_number(value)


def _conversation(prompt: Any, completion: Any) -> ConversationBuilder:
    if prompt is None or completion is None:
        raise InputError(f"it has no {'prompt' if prompt is None else 'completion'}")
    messages = _as_messages(prompt)
    conversation = ConversationBuilder().set_context(
        messages or read_prompt(jsondata.as_text(prompt))
    )
    if replies := _as_messages(completion, may_be_text=bool(messages)):
        conversation.extend(replies)
    elif completion != []:
        read_completion(conversation, jsondata.as_text(completion))
    conversation.steps = conversation.steps or [Step()]
    return conversation


def _as_messages(value: Any, may_be_text: bool = True) -> list[Any]:
    """A column of mixed types holds JSON text."""
    if isinstance(value, str) and may_be_text and value.startswith("[{"):
        parsed = jsondata.parse_or(value, None)
        return parsed if isinstance(parsed, list) and all(map(is_message, parsed)) else []
    return value if isinstance(value, list) else []
