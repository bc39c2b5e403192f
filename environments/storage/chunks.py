"""A large file as a row of chunks, so that one that grows costs only its new end."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator

CHUNK_BYTES = 1 << 19  # stored snapshots depend on it: no smaller file is in chunks

_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class WholeChunks:
    """The start of a file, up to its last whole chunk, as far as it has been read."""

    def __init__(self) -> None:
        self.digests: list[str] = []
        self.hash = hashlib.sha256()
        self._crc = 0xFFFFFFFF

    @property
    def size(self) -> int:
        return len(self.digests) * CHUNK_BYTES

    def add(self, chunk: bytes, digest: str) -> None:
        self.digests.append(digest)
        self.hash.update(chunk)
        self._crc = zlib.crc32(chunk.translate(_MIRRORED), self._crc)

    @property
    def cksum(self) -> int:
        """As the program of that name gives it. Its CRC is zlib's, with the bits mirrored."""
        length = self.size.to_bytes(8, "little").rstrip(b"\0")
        return int(f"{zlib.crc32(length.translate(_MIRRORED), self._crc):032b}"[::-1], 2)


def in_chunks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) >= CHUNK_BYTES:
            yield bytes(memoryview(held)[:CHUNK_BYTES])
            del held[:CHUNK_BYTES]
    if held:
        yield bytes(held)
