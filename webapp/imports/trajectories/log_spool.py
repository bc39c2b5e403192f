"""A trainer's log, kept on disk by step. Only a few numbers of each rollout stay in memory."""

import hashlib
import math
import pickle
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

from environments.common import jsondata
from environments.common.errors import InputError
from environments.formats.trajectories import Found
from environments.formats.trajectories.trainer_logs import TrainerRollout
from webapp.runs.launch.launching import MAX_ROLLOUTS
from webapp.training.recording import step_label


@dataclass
class LoggedStep:
    """One step's training or validation rollouts. Each array has an item for each of them."""

    number: int
    is_held_out: bool
    file: str
    is_in_order: bool
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    prompts: "array[int]" = field(default_factory=lambda: array("q"))  # hashed
    group_ids: "array[int]" = field(default_factory=lambda: array("q"))  # hashed, or 0 for none
    advantages: "array[float]" = field(default_factory=lambda: array("d"))
    content: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    replies: int = 0  # a hash of them all

    @property
    def label(self) -> str:
        return step_label(self.number, self.is_held_out)

    @property
    def digest(self) -> str:
        return self.content.hexdigest()[:32]


class LogSpool:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.count = self.repeats = 0
        self.formats: set[str] = set()
        self.has_value: dict[str, bool] = {}  # for each score in order: whether any is not 0
        self.extras: set[str] = set()
        self.lacks_weights = False
        self._steps: dict[tuple[int, bool, str], LoggedStep] = {}

    def take_from(self, found: Iterable[Found]) -> Iterator[Found]:
        """Keeps the rollouts that a trainer logged, and passes all else on."""
        for each in found:
            if isinstance(each, TrainerRollout):
                self._add(each)
            else:
                yield each

    def _add(self, record: TrainerRollout) -> None:
        self.count += 1
        if self.count > MAX_ROLLOUTS:
            raise InputError(f"A run can hold {MAX_ROLLOUTS:,} rollouts, and there are more.")
        key = record.step, record.is_held_out, record.file
        if key not in self._steps:
            self._steps[key] = LoggedStep(*key, record.is_in_order)
        step, conversation = self._steps[key], record.conversation
        record.source_id = f"{step.label}, row {len(step.offsets)}"
        step.content.update(f"{record.identity} {record.advantage}".encode())
        step.replies = hash((step.replies, *(each.content for each in conversation.steps)))
        step.offsets.append(self.file.tell())
        target = jsondata.as_text(record.target)
        step.prompts.append(hash((conversation.system, conversation.prompt, target, record.task)))
        step.group_ids.append(hash(record.group))
        step.advantages.append(math.nan if record.advantage is None else record.advantage)
        for name, score in record.scores.items():
            if score.value is not None:
                self.has_value[name] = self.has_value.get(name, False) or bool(score.value)
        self.formats.add(record.format)
        self.extras |= record.extras
        self.lacks_weights |= record.lacks_weights
        pickle.dump(record, self.file)

    def steps(self) -> list[LoggedStep]:
        """In order. A copy of a file counts once."""
        if len(self.formats) > 1:
            names = " and ".join(sorted(self.formats))
            raise InputError(f"These are logs of both {names}. Import one training at a time.")
        by_label: dict[str, LoggedStep] = {}
        for _, step in sorted(self._steps.items()):
            first = by_label.setdefault(step.label, step)
            if first.digest != step.digest:
                raise InputError(
                    f"{first.file} and {step.file} both hold {step.label}. Import one training "
                    "at a time, with its validation dumps in a folder named “validation”."
                )
        steps = list(by_label.values())
        self.repeats = self.count - sum(len(step.offsets) for step in steps)
        return steps

    def load(self, step: LoggedStep, row: int) -> tuple[TrainerRollout, int]:
        """With its size in bytes."""
        self.file.seek(step.offsets[row])
        record: TrainerRollout = pickle.load(self.file)
        return record, self.file.tell() - step.offsets[row]
