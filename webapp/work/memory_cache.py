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
_sections: list["CacheSection[Any]"] = []
_lock = threading.Lock()


class CacheSection(Generic[Value]):
    """The values of one type. All sections share `MAX_BYTES`."""

    def __init__(self, max_entries: int, size_of: Callable[[Value], int]) -> None:
        """`size_of` estimates a value's bytes, with what it will work out and keep later."""
        self.max_entries, self.size_of = max_entries, size_of
        self._keys: OrderedDict[Hashable, None] = OrderedDict()  # in the order of `_entries`
        self._bytes = 0
        _sections.append(self)

    def get(self, key: Hashable, revision: object) -> Value | None:
        with _lock:
            entry = _entries.get((self, key))
            if entry is None or entry.revision != revision:
                return None
            _entries.move_to_end((self, key))
            self._keys.move_to_end(key)
        value: Value = entry.value
        return value

    def put(self, key: Hashable, revision: object, value: Value) -> None:
        entry = _CacheEntry(revision, value, self.size_of(value))
        with _lock:
            self._remove(key)
            _entries[self, key], self._keys[key] = entry, None
            self._bytes += entry.size
            while len(self._keys) > self.max_entries:
                self._remove(next(iter(self._keys)))
            while sum(section._bytes for section in _sections) > MAX_BYTES:
                section, oldest = next(iter(_entries))
                section._remove(oldest)

    def _remove(self, key: Hashable) -> None:
        if entry := _entries.pop((self, key), None):
            del self._keys[key]
            self._bytes -= entry.size

    def get_or_make(self, key: Hashable, revision: object, make: Callable[[], Value]) -> Value:
        """No lock is held meanwhile, so two threads may both make it."""
        value = self.get(key, revision)
        if value is None:
            value = make()
            self.put(key, revision, value)
        return value


def clear() -> None:
    with _lock:
        for section, key in list(_entries):
            section._remove(key)
