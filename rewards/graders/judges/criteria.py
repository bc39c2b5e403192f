"""A rubric's criterion, as a user writes it or as a dataset does."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from environments.common.config import Config
from environments.common.errors import field_error
from environments.tasks import tag_list
from rewards.parsing.structured.verdicts import read_truth

_DATASET_NAMES = {
    "text": ("criterion", "question", "content", "description", "requirement"),
    "weight": ("points",),
    "tags": ("type", "axis", "category"),
    "met_if": ("pass_criteria",),
}
_DATASET_NOTES = ("id", "title")  # these cannot change a score. Any other key might


class Criterion(Config):
    text: str = Field(min_length=1, title="Criterion")
    weight: float = Field(1, ge=-1e6, le=1e6, description="Negative for a fault.")
    met_if: Literal["yes", "no"] = Field(
        "yes", title="Met if", description="The judge’s answer that meets it."
    )
    tags: list[str] = Field([], max_length=50, description="Each tag gets a score of its own.")
    label: str = Field(
        "",
        max_length=80,
        description="The label that reviewers give where it goes against the attempt.",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_any_shape(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"text": data}
        return _with_our_names(data) if isinstance(data, dict) else data

    @field_validator("met_if", mode="before")
    @classmethod
    def _yes_or_no(cls, answer: Any) -> Any:
        truth = read_truth(answer)
        return answer if truth is None else ("yes" if truth else "no")

    @field_validator("tags", mode="before")
    @classmethod
    def _tag_list(cls, tags: Any) -> Any:
        return tags if isinstance(tags, dict) else list(tag_list(tags))

    @model_validator(mode="after")
    def _counts(self) -> Self:
        if not self.weight:
            raise field_error((("weight",), "should be above or below 0"))
        return self

    @property
    def is_fault(self) -> bool:
        """Whether a yes from the judge goes against the attempt."""
        return (self.weight < 0) == (self.met_if == "yes")


def _with_our_names(given: dict[str, Any]) -> dict[str, Any]:
    """Parquet fills the keys that only other rows have with nulls, so those are left out."""
    data = {k: value for k, value in given.items() if value is not None and k not in _DATASET_NOTES}
    for ours, theirs in _DATASET_NAMES.items():
        found = [name for name in theirs if name in data]
        if found and ours not in data:
            data[ours] = data.pop(found[0])
    if isinstance(data.get("text"), str) and isinstance(data.get("explanation"), str):
        data["text"] = f"{data['text']} {data.pop('explanation')}".strip()
    return data
