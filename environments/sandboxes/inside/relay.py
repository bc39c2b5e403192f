"""Listens on a container's loopback, and carries each connection over stdin and stdout.

It first prints its port. After that, each frame is a head and so many bytes of one connection.
A frame with no bytes opens a connection that is new, and ends one that is known.
"""

from __future__ import annotations

import itertools
import socket
import struct
import sys
import threading
from contextlib import suppress

HEAD = struct.Struct(">II")  # the connection's number, and the count of bytes
PIECE_BYTES = 1 << 16

_connections: dict[int, socket.socket] = {}
_writing = threading.Lock()


def main() -> None:
    listener = socket.socket()
    listener.bind(("127.0.0.1", 0))
    listener.listen(1024)
    print(listener.getsockname()[1], flush=True)
    threading.stack_size(1 << 18)
    threading.Thread(target=_accept, args=[listener], daemon=True).start()
    while True:
        head = sys.stdin.buffer.read(HEAD.size)
        if len(head) < HEAD.size:
            return
        number, size = HEAD.unpack(head)
        data = sys.stdin.buffer.read(size)
        with suppress(KeyError, OSError):
            if data:
                _connections[number].sendall(data)
            else:
                _connections[number].shutdown(socket.SHUT_RDWR)


def _accept(listener: socket.socket) -> None:
    for number in itertools.count():
        with suppress(OSError, RuntimeError):  # the agent has opened too many
            connection = listener.accept()[0]
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_carry, args=[number, connection], daemon=True).start()


def _carry(number: int, connection: socket.socket) -> None:
    _connections[number] = connection
    _write(number, b"")
    with connection, suppress(OSError):
        for data in iter(lambda: connection.recv(PIECE_BYTES), b""):
            _write(number, data)
    del _connections[number]
    _write(number, b"")


def _write(number: int, data: bytes) -> None:
    with _writing:
        sys.stdout.buffer.write(HEAD.pack(number, len(data)) + data)
        sys.stdout.buffer.flush()
