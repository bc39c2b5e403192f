"""The one cache for large values that a process derives from the database, such as arrays.

A value is kept under the id of what it was made from, along with that thing's revision. Asking
with another revision makes it anew. Small values belong in Django's cache, and a large run's
arrays also have a stored tier, in `runs/storage/packing.py`.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

MAX_BYTES = 1_500_000_000  # room for the studio to work on the largest run

Value = TypeVar("Value")


class _CacheEntry(NamedTuple):
    revision: object
    value: Any
    size: int


_entries: OrderedDict[tuple["CacheSection[Any]", Hashable], _CacheEntry] = OrderedDict()
"""The least recently used comes first."""
_lock = threading.Lock()


class CacheSection(Generic[Value]):
    """The values of one type. All sections share `MAX_BYTES`."""

    def __init__(self, max_entries: int, size_of: Callable[[Value], int]) -> None:
        """`size_of` estimates a value's bytes, with what it will work out and keep later."""
        self.max_entries, self.size_of = max_entries, size_of

    def get(self, key: Hashable, revision: object) -> Value | None:
        with _lock:
            entry = _entries.get((self, key))
            if entry is None or entry.revision != revision:
                return None
            _entries.move_to_end((self, key))
        value: Value = entry.value
        return value

    def put(self, key: Hashable, revision: object, value: Value) -> None:
        entry = _CacheEntry(revision, value, self.size_of(value))
        with _lock:
            _entries.pop((self, key), None)
            _entries[self, key] = entry
            own = [name for name in _entries if name[0] is self]
            for name in own[: -self.max_entries]:
                del _entries[name]
            total = sum(each.size for each in _entries.values())
            while total > MAX_BYTES:
                _, oldest = _entries.popitem(last=False)
                total -= oldest.size

    def get_or_make(self, key: Hashable, revision: object, make: Callable[[], Value]) -> Value:
        """No lock is held meanwhile, so two threads may both make it."""
        value = self.get(key, revision)
        if value is None:
            value = make()
            self.put(key, revision, value)
        return value


def clear() -> None:
    with _lock:
        _entries.clear()
