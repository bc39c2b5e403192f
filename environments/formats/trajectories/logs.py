"""Formats in which many entries make one rollout, such as a log with an event on each line."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from environments.common.errors import InputError
from environments.formats.trajectories.base import ImportedRollout, SkippedEntry, TrajectoryFormat
from environments.formats.trajectories.sources import JsonEntry, SourceFile


class LogReader(ABC):
    """Is given a file's entries in order. It sets the `place` of each rollout that it makes."""

    @abstractmethod
    def add(self, entry: JsonEntry, source: SourceFile) -> Iterable[ImportedRollout]:
        """Gives the rollouts that are now whole. An `InputError` leaves only this entry out."""

    def take_files(self, source: SourceFile) -> Iterable[SourceFile]:
        """Other files that belong to this one. Their entries are added after its own."""
        return ()

    @abstractmethod
    def finish(self) -> Iterable[ImportedRollout | SkippedEntry]: ...


class LogFormat(TrajectoryFormat):
    @abstractmethod
    def reader(self) -> LogReader: ...

    def read(self, entry: JsonEntry, source: SourceFile) -> Iterator[ImportedRollout]:
        """Of a log that has this entry alone."""
        reader = self.reader()
        yield from reader.add(entry, source)
        for found in reader.finish():
            if isinstance(found, SkippedEntry):
                raise InputError(found.cause)
            yield found
