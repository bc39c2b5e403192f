"""A form that keeps what was typed and marks the field at fault."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Generic, TypeVar

from django.http import HttpRequest
from pydantic import BaseModel, ValidationError

from environments.common.errors import InputError, format_location, list_problems
from webapp.catalog.versions import Conflict
from webapp.pages.forms.controls import Control, ControlBuilder, Draft, add_row, read

Settings = TypeVar("Settings", bound=BaseModel)


class Form:
    def __init__(self) -> None:
        self.errors: dict[str, str] = {}  # by control name; "" is the form as a whole
        self.conflict = ""

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Bad input inside the block becomes this form's errors, and the view carries on."""
        try:
            yield
        except Conflict as conflict:
            self.conflict = str(conflict)
        except InputError as error:
            self.errors[""] = str(error)
        except ValidationError as error:
            self.errors.update(
                {format_location(place): message for place, message in list_problems(error)}
            )

    @cached_property
    def builder(self) -> ControlBuilder:
        return ControlBuilder(dict(self.errors))

    def build(self) -> dict[str, Control]:
        return {}

    @cached_property
    def fields(self) -> dict[str, Control]:
        return self.build()

    @property
    def unplaced(self) -> list[str]:
        """Errors that no control shows."""
        _ = self.fields
        left = self.builder.errors.items()
        return [f"{name}: {message}" if name else message for name, message in left]


class ConfigForm(Form, Generic[Settings]):
    def __init__(
        self,
        model: type[Settings],
        request: HttpRequest,
        initial: Draft | None = None,
        skip: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.model = model
        self.skip = skip
        self.posted = request.method == "POST"
        self.draft = read(model, request.POST, skip=skip) if self.posted else initial or {}
        self.is_reshaped = self.posted and "HX-Request" in request.headers
        add_row(self.draft, request.POST)

    def settings(self) -> Settings:
        return self.model.model_validate(self.draft)

    def build(self) -> dict[str, Control]:
        return self.builder.controls(self.model, self.draft, skip=self.skip)


def choose(control: Control, choices: Sequence[tuple[object, str]]) -> None:
    """Turn a control into a select, for choices that only the database knows."""
    control.kind, control.choices = "select", [(str(value), label) for value, label in choices]
