"""The base of everything that users configure."""

from typing import Any

from pydantic import BaseModel, ConfigDict, JsonValue

MULTILINE: dict[str, JsonValue] = {"multiline": True}
"""For a field's `json_schema_extra`: forms give it a box of several lines."""


LAST: dict[str, JsonValue] = {"last": True}
"""For a field's `json_schema_extra`: forms put it after the others."""


def code_editor(language: str) -> dict[str, JsonValue]:
    """For a field's `json_schema_extra`: forms give it a code editor."""
    return {"code": language}


class Config(BaseModel):
    """Unchangeable, and strict about unknown keys. Forms and API schemas derive from its fields."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        defer_build=True,  # a command uses few of them, and so starts sooner
    )

    def plain(self) -> dict[str, Any]:
        """As JSON data, without the settings that are at their default."""
        return self.model_dump(mode="json", exclude_defaults=True)
