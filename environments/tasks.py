"""A task: one problem."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from environments import jsondata, limits
from environments.columns import normal_columns, normal_name, written_list
from environments.config import MULTILINE, Config
from environments.text import holds_phrase, quoted

Split = Literal["train", "held_out"]

_SPLITS = {
    "train": ("", "train", "training"),
    "held_out": ("held_out", "heldout", "holdout", "test", "eval", "val", "validation", "dev"),
}


def task_id(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("should be text or a number")
    text = str(value).strip()
    if not text or len(text) > limits.ID_CHARS or not text.isprintable():
        raise ValueError(f"should be 1 to {limits.ID_CHARS} characters on one line")
    return text


TaskId = Annotated[str, BeforeValidator(task_id)]


class Reference(Config):
    """A solution that should earn the full reward."""

    completion: str = Field(json_schema_extra=MULTILINE)


class Task(Config):
    id: TaskId
    prompt: str
    target: str | None = None
    reference: Reference | None = None
    split: Split = "train"
    tags: tuple[str, ...] = ()
    columns: dict[str, Any] = Field({}, description="The task's row; graders can read it.")

    @field_validator("prompt")
    @classmethod
    def _not_blank(cls, prompt: str) -> str:
        if not prompt.strip():
            raise ValueError("is empty")
        return prompt

    @field_validator("target", mode="before")
    @classmethod
    def _target_as_text(cls, target: Any) -> str | None:
        text = jsondata.as_text(target)
        return text if text.strip() else None

    @field_validator("reference", mode="before")
    @classmethod
    def _reference_or_none(cls, reference: Any) -> Any:
        if isinstance(reference, str):
            reference = {"completion": reference}
        return None if reference == {"completion": ""} else reference

    @field_validator("split", mode="before")
    @classmethod
    def _known_split(cls, split: Any) -> str:
        name = jsondata.as_text(split)
        for known, spellings in _SPLITS.items():
            if normal_name(name) in spellings:
                return known
        raise ValueError(f"{quoted(name)} is neither “train” nor “held_out”")

    @field_validator("tags", mode="before")
    @classmethod
    def _tag_list(cls, tags: Any) -> tuple[str, ...]:
        return tag_list(tags)

    @field_validator("columns")
    @classmethod
    def _normal_columns(cls, columns: dict[str, Any]) -> dict[str, Any]:
        return normal_columns(columns)

    @property
    def holds_target(self) -> bool:
        """Whether a policy could find the target by reading the prompt."""
        target = (self.target or "").strip().casefold()
        is_an_option = "options" in self.columns or (len(target) == 1 and "a" <= target <= "z")
        return not is_an_option and holds_phrase(self.prompt.casefold(), target)


def prompt_digest(prompt: str) -> str:
    """The same for prompts that differ only in letter case or spacing."""
    return jsondata.digest(" ".join(prompt.casefold().split()))


def tag_list(tags: Any) -> tuple[str, ...]:
    """Tags from a list, a JSON list, or text with commas or semicolons between them."""
    if isinstance(tags, str) and (listed := written_list(tags)) is not None:
        tags = listed
    items = tags if isinstance(tags, list | tuple) else [tags]
    pieces = (piece for item in items for piece in re.split("[,;\n]", jsondata.as_text(item)))
    return tuple(dict.fromkeys(filter(None, map(str.strip, pieces))))
