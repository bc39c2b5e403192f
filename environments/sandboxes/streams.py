"""The bytes that go to a sandbox's shell and come back, without holding more than is needed."""

from collections.abc import Iterable
from typing import NamedTuple


class ByteStream(NamedTuple):
    """Content that is read piece by piece."""

    size: int
    pieces: Iterable[bytes]


class MarkedOutput:
    """What lies between two markers in a stream. Of much, the start and the end are kept."""

    def __init__(self, opening: bytes, closing: bytes, kept: int) -> None:
        self.opening, self.closing, self.kept = opening, closing, kept
        self.text = bytearray()
        self.left_out = 0
        self.taken = 0
        self.is_closed = False

    def add(self, chunk: bytes) -> None:
        if self.is_closed:
            return
        searched = max(0, len(self.text) - len(self.closing))
        self.text += chunk
        if self.opening:
            found = self.text.find(self.opening)
            del self.text[: found + len(self.opening) if found >= 0 else -len(self.opening)]
            self.opening, searched = self.opening if found < 0 else b"", 0
        end = -1 if self.opening else self.text.find(self.closing, searched)
        if end >= 0:
            del self.text[end:]
            self.is_closed = True
        excess = len(self.text) - 2 * self.kept
        if excess > 0:
            del self.text[self.kept : self.kept + excess]
            self.left_out += excess

    def take(self, count: int) -> bytes:
        """Remove the first `count` bytes, and give them."""
        first = bytes(self.text[:count])
        del self.text[:count]
        self.taken += len(first)
        return first
