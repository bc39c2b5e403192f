"""A cached property for values that take long to make."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class unlocked_cached_property(Generic[Value]):
    """On Python 3.11, all instances wait while one makes its `functools.cached_property`."""

    def __init__(self, make: Callable[[Any], Value]) -> None:
        self.make = make

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        value = vars(instance)[self.make.__name__] = self.make(instance)
        return value
