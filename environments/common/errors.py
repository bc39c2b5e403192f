"""How bad input is reported, in one line that names the place and the cause, and error kinds."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from pydantic import ValidationError

Location = tuple[str | int, ...]


class InputError(ValueError):
    """Something that a user gave us cannot be used. The message is fit to show them."""


class ErrorKind(StrEnum):
    """Goes beside the text of an error that leaves a rollout unscored. Code tests only this."""

    OTHER = ""
    TASK_SETUP = "task_setup"  # the task's image, repository, set-up script or service is broken
    BROKEN_TOOL = "broken_tool"  # a tool of the user's raised what it should not
    BROKEN_ENV = "broken_env"  # the harness's `env` raised, or an MCP server died
    STORE = "store"  # the snapshot store cannot be read or written just now
    POOL = "pool"  # the grader's process died, or the machine was too busy


class RolloutError(Exception):
    """Leaves a rollout unscored, since it is not the policy's fault."""

    def __init__(
        self, message: str = "", kind: ErrorKind = ErrorKind.OTHER, trace: str = ""
    ) -> None:
        """`trace` is the traceback, where the user's code raised."""
        super().__init__(message)
        self.kind = kind
        self.trace = trace


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Put `place` in front of any complaint about input that is raised inside."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{place}: {explain_error(error)}") from error
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def list_problems(error: ValidationError) -> list[tuple[Location, str]]:
    """Each of pydantic's complaints, reworded for someone who never saw the model class."""
    wording = {
        "extra_forbidden": "unknown key",
        "missing": "this is required",
        "model_type": "should be a set of keys and values",
    }
    return [
        (item["loc"], wording.get(item["type"]) or _plain(item["msg"]))
        for item in error.errors(include_url=False)
    ]


def explain_error(error: Exception) -> str:
    """The cause in one line. Errors other than pydantic's carry their own."""
    return describe(*first_problem(error)) if isinstance(error, ValidationError) else str(error)


def first_problem(error: ValidationError) -> tuple[Location, str]:
    """A misspelt key is both unknown and missing, and "unknown" points at the typing mistake."""
    return min(list_problems(error), key=lambda problem: problem[1] != "unknown key")


def describe(location: Location, message: str) -> str:
    return f"{format_location(location)}: {message}" if location else message


def format_location(location: Location) -> str:
    return ".".join(map(str, location))


def field_error(*found: tuple[Location, str]) -> ValidationError:
    """For a validator that looks at a whole model but knows which field is at fault."""
    return ValidationError.from_exception_data(
        "input",
        [
            {"type": "value_error", "loc": location, "input": None, "ctx": {"error": message}}
            for location, message in found
        ],
    )


def _plain(message: str) -> str:
    for prefix in ("Value error, ", "Input ", "String ", "List ", "Tuple "):
        message = message.removeprefix(prefix)
    return message.partition(", unable to parse")[0].removesuffix(" after validation, not 0")
