"""kombu's filesystem transport, made safe: its own shows a message before it is written."""

import time
import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps, loads


class FolderChannel(filesystem.Channel):
    def _put(self, queue: str, payload: Any, **kwargs: Any) -> None:  # type: ignore[override]
        folder, name = Path(self.data_folder_out), f"{time.time_ns()}_{uuid.uuid4()}"
        draft = folder / f"{name}.draft"
        draft.write_text(dumps(payload))
        draft.rename(folder / f"{name}.{queue}.msg")

    def _get(self, queue: str) -> Any:  # type: ignore[override]
        """Whoever deletes a message has it.

        kombu's own moves it to the temporary folder. Across filesystems that is a copy, which a
        second worker can empty in mid-read, and a message that cannot be read ends the worker.
        """
        for path in sorted(Path(self.data_folder_in).glob(f"*.{queue}.msg")):
            with suppress(OSError, ValueError):
                content = path.read_bytes()
                path.unlink()
                return loads(content)
        raise Empty

    def _queue_bind(self, *args: Any) -> None:
        """Only fanout reads the bindings file. We use none, and first starts race to write it."""

    def get_table(self, exchange: str) -> list[Any]:
        return []


class FolderTransport(filesystem.Transport):
    Channel = FolderChannel
    polling_interval = 0.05

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        """Celery looks for a signal to stop only between two calls, and asks for 2 s."""
        super().drain_events(connection, min(timeout or 0.1, 0.1))
