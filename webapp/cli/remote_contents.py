"""An environment on a server, as `push` and `pull` read and write it. It does not load Django."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from environments.common.errors import errors_at
from rewardlab import Refused, Server
from rewards.sync.contents import (
    ContentsHeader,
    PlainTask,
    SyncedContents,
    read_contents,
    write_contents,
)
from rewards.sync.state import SyncState


@dataclass(frozen=True)
class RemoteContents:
    server: Server
    id: int
    created: str  # when its first version was saved, which tells it from another server's

    @classmethod
    def at(cls, server: Server, id_: int) -> Self:
        created = server.call(f"environments/{id_}/versions/1/")["created"]
        return cls(server, id_, datetime.fromisoformat(created).astimezone(UTC).isoformat())

    @classmethod
    def linked(cls, server: Server, state: SyncState) -> Self | None:
        """The one on this server that the folder was last pushed to or pulled from."""
        for link in state.links:
            try:
                found = cls.at(server, link.environment)
            except Refused as error:
                if error.status != 404:
                    raise
            else:
                if found.created == link.created:
                    return found
        return None

    @property
    def link(self) -> str:
        return f"{self.server.url}/environments/{self.id}/"

    def read(self) -> tuple[SyncedContents, str]:
        """With its revision."""
        lines = io.BytesIO(self.server.request(f"environments/{self.id}/contents/"))
        with errors_at(f"{self.server.url} may run another version of Rewardlab. Its answer"):
            header, rows = read_contents(lines)
            return SyncedContents(header, {task["id"]: task for _, task in rows}), header.revision


def send_contents(
    server: Server, path: str, header: ContentsHeader, tasks: Iterable[PlainTask]
) -> dict[str, Any]:
    boundary, body = os.urandom(16).hex(), io.BytesIO()
    disposition = 'Content-Disposition: form-data; name="file"; filename="contents.jsonl"'
    body.write(f"--{boundary}\r\n{disposition}\r\n\r\n".encode())
    write_contents(body, header, tasks)
    body.write(f"\r\n--{boundary}--\r\n".encode())
    return dict(server.call(path, body.getvalue(), f"multipart/form-data; boundary={boundary}"))
