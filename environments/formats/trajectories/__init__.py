"""Other tools' trajectories. A format is one class in this package, known by what a file holds."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

from environments.common.errors import InputError, errors_at
from environments.common.plugins import Registry
from environments.common.text import excerpt, join_names, quoted
from environments.formats.trajectories.base import (
    MAX_SCORE,
    ImportedAnnotation,
    ImportedRollout,
    NoTrajectory,
    SkippedEntry,
    TrajectoryFormat,
    facts,
)
from environments.formats.trajectories.logs import LogFormat, LogReader
from environments.formats.trajectories.sources import JsonEntry, SourceFile, SourceFiles
from environments.tasks import task_id
from environments.trajectory import Step, Stop

__all__ = [
    "Found",
    "ImportedAnnotation",
    "ImportedRollout",
    "SkippedEntry",
    "SourceFiles",
    "finished",
    "format_types",
    "formats",
    "read",
]

Found = ImportedRollout | ImportedAnnotation | SkippedEntry


@cache
def format_types() -> Registry[TrajectoryFormat]:
    return Registry("formats", f"{__name__}.base:TrajectoryFormat", __name__)


@cache
def formats() -> list[TrajectoryFormat]:
    kinds = format_types().values()
    return [kind() for kind in sorted(kinds, key=lambda kind: (kind.rank, kind.name))]


def read(bundle: SourceFiles, tell: Callable[[float], None] = lambda _: None) -> Iterator[Found]:
    """`tell` gets the share that has been read. A bad record costs only itself."""
    total, done = sum(source.size for source in bundle.by_path.values()) or 1, 0
    passed_over: list[tuple[SourceFile, str]] = []
    for source in bundle.sources():
        try:
            yield from _file(source, lambda read, done=done: tell((done + read) / total))  # type: ignore[misc]
        except NoTrajectory as error:
            passed_over.append((source, str(error)))
        done += source.size
    for source, cause in passed_over:
        if source.is_named and source not in bundle.notes:
            yield SkippedEntry(cause)


def _file(source: SourceFile, tell: Callable[[int], None]) -> Iterator[Found]:
    readers: dict[LogFormat, LogReader] = {}
    has_found = False
    for found in _entries(source, tell, readers):
        has_found = True
        yield found
    for kind, reader in list(readers.items()):
        for part in reader.take_files(source):
            try:
                yield from _entries(part, lambda _: None, readers)
            except NoTrajectory as error:
                yield SkippedEntry(str(error))
        for record in reader.finish():
            has_found = True
            yield _from_log(record, kind, source)
    if readers and not has_found:
        raise NoTrajectory(f"{source.name}: it has no messages")


def _entries(
    source: SourceFile, tell: Callable[[int], None], readers: dict[LogFormat, LogReader]
) -> Iterator[Found]:
    has_entries = False
    try:
        for entry in source.entries(tell):
            has_entries = True
            if entry.value not in (None, {}, []) or entry.fault:
                yield from _entry(entry, source, readers)
    except NoTrajectory:
        raise
    except InputError as error:
        yield SkippedEntry(f"{source.name}: {error}")
        return
    if not has_entries:
        raise NoTrajectory(f"{source.name}: it is empty")


def _entry(
    entry: JsonEntry, source: SourceFile, readers: dict[LogFormat, LogReader]
) -> list[Found]:
    place = source.place_of(entry)
    try:
        with errors_at(place):
            if entry.fault:
                raise InputError(entry.fault)
            kind = _format_of(entry, source, likely=readers)
            if isinstance(kind, LogFormat):
                if kind not in readers:
                    readers[kind] = kind.reader()
                return [_from_log(each, kind, source) for each in readers[kind].add(entry, source)]
            found: list[Found] = []
            for each in kind.read(entry, source):
                if isinstance(each, ImportedRollout):
                    each.format, each.file, each.place = kind.name, source.name, place
                    found.append(finished(each))
                else:
                    found.append(ImportedAnnotation(place, each.values))
            return found
    except InputError as error:
        if isinstance(error.__cause__, NoTrajectory):
            raise NoTrajectory(str(error)) from error
        return [SkippedEntry(str(error))]


def _format_of(
    entry: JsonEntry, source: SourceFile, likely: Iterable[TrajectoryFormat]
) -> TrajectoryFormat:
    for kind in (*likely, *formats()):
        if kind.fits_in(entry, source):
            return kind
    keys = f" (its keys: {join_names(sorted(entry.keys), 8)})" if entry.keys else ""
    installed = ", ".join(sorted(each.name for each in formats()))
    cause = f"not a trajectory in any known format{keys}. The formats are: {installed}"
    raise InputError(cause) if entry.place else NoTrajectory(cause)


def _from_log(record: ImportedRollout | SkippedEntry, kind: LogFormat, source: SourceFile) -> Found:
    if isinstance(record, SkippedEntry):
        return record
    record.format, record.file = kind.name, source.name
    try:
        return finished(record)
    except InputError as error:
        return SkippedEntry(f"{record.place}: {error}")


def finished(record: ImportedRollout) -> ImportedRollout:
    """One that an error ended is unscored, whatever the source gave it."""
    conversation = record.conversation
    if not (
        conversation.steps
        or conversation.prompt
        or conversation.system
        or record.error
        or record.scores
    ):
        raise InputError("it has no messages")
    for name, score in record.scores.items():
        if abs(score.value or 0) > MAX_SCORE and name in record.weights:
            raise InputError(f"{quoted(name)} is past {MAX_SCORE:,.0f}, the limit")
    record.scores = {n: s for n, s in record.scores.items() if abs(s.value or 0) <= MAX_SCORE}
    if record.task is not None:
        try:
            record.task = task_id(record.task)
        except ValueError as error:
            raise InputError(f"the task’s id {error}") from error
    record.policy = excerpt(record.policy, 100)
    if record.reward is None and (record.error or not (conversation.steps or record.scores)):
        record.stop = Stop.ERROR
        record.error = excerpt(record.error or "It ended before the agent’s first turn.", 300)
        return record
    cause, record.error, conversation.steps = record.error, "", conversation.steps or [Step()]
    if cause:
        _ = record.identity  # taken without the error, as earlier imports know it
        record.stop, record.error = Stop.ERROR, excerpt(cause, 300)
        record.facts |= facts(reward_in_the_source=record.reward)
    elif record.stop == Stop.ERROR:
        record.stop = Stop.FINISHED
    return record
