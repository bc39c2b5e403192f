"""OpenTelemetry traces in OTLP's JSON. Any trace's spans may be anywhere in the files."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from environments.common.errors import InputError
from environments.formats.traces import otlp_json
from environments.formats.traces.grouping import group_traces, summarize
from environments.formats.traces.rollouts import read_rollout
from environments.formats.traces.spans import Span, fuller
from environments.formats.trajectories.base import ImportedRollout, SkippedEntry
from environments.formats.trajectories.logs import LogFormat, LogReader
from environments.formats.trajectories.sources import JsonEntry, SourceFile


class OtlpTraces(LogFormat):
    name = "otlp"

    def fits(self, entry: JsonEntry) -> bool:
        return _is_otlp(entry)

    def reader(self) -> LogReader:
        return _SpanReader()


def _is_otlp(entry: JsonEntry) -> bool:
    """An export, or one of its resources. The Collector may write logs and metrics among them."""
    keys = ("resourcespans", "resource_spans", "resourcelogs", "resourcemetrics")
    return any(map(entry.has, keys)) or _is_from_tempo(entry) or _is_resource(entry)


def _is_from_tempo(entry: JsonEntry) -> bool:
    """Its API's first version has `batches`, and its second wraps the export in `trace`."""
    if not isinstance(entry.value, dict):
        return False
    inner = entry.value.get("trace")
    is_wrapped = isinstance(inner, dict) and "resourceSpans" in inner
    return is_wrapped or entry.keys - {"metrics"} == {"batches"}


def _is_resource(entry: JsonEntry) -> bool:
    return entry.listed_as == "resourceSpans" and isinstance(entry.value, dict)


class _SpanReader(LogReader):
    """It keeps the spans on disk, and has only one rollout's in memory at a time."""

    def __init__(self) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - `finish` closes it
        self._offsets: dict[str, list[int]] = defaultdict(list)  # by trace
        self._places: dict[str, str] = {}  # of each trace's first span
        self._faults: list[SkippedEntry] = []

    def add(self, entry: JsonEntry, source: SourceFile) -> Iterable[ImportedRollout]:
        read = otlp_json.read_resource if _is_resource(entry) else otlp_json.read_export
        place = source.place_of(entry)
        for span in read(entry.value.get("trace") or entry.value):
            if isinstance(span, InputError):
                self._faults.append(SkippedEntry(f"{place}: {span}"))
            else:
                self._places.setdefault(span.trace_id, place)
                self._offsets[span.trace_id].append(self._spool.tell())
                self._spool.write(f"{span.dump()}\n".encode())
        return ()

    def take_files(self, source: SourceFile) -> Iterator[SourceFile]:
        """A trace may go on in the next file, as when the Collector rotates them."""
        for other in source.bundle.by_path.values():
            if not other.is_taken and _starts_with_otlp(other):
                other.is_taken = True
                yield other

    def finish(self) -> Iterator[ImportedRollout | SkippedEntry]:
        yield from self._faults
        has_calls = False
        with self._spool:
            for trace_ids in group_traces(summarize(self._spans(id_)) for id_ in self._offsets):
                place = self._places[trace_ids[0]]
                try:
                    record = read_rollout([s for id_ in trace_ids for s in self._spans(id_)])
                except InputError as error:
                    has_calls = True
                    yield SkippedEntry(f"{place}: trace {trace_ids[0]}: {error}")
                    continue
                if record:
                    record.place, has_calls = place, True
                    yield record
        if self._places and not has_calls:
            cause = "no span is a call to a model, by the GenAI conventions or OpenInference’s"
            yield SkippedEntry(f"{next(iter(self._places.values()))}: {cause}")

    def _spans(self, trace_id: str) -> list[Span]:
        dumps: dict[str, str] = {}
        for offset in self._offsets[trace_id]:
            self._spool.seek(offset)
            dump = self._spool.readline().decode().removesuffix("\n")
            id_ = json.loads(dump)["id"]
            dumps[id_] = fuller(dump, dumps.get(id_, ""))
        return [Span(**json.loads(dump)) for dump in dumps.values()]


def _starts_with_otlp(source: SourceFile) -> bool:
    with suppress(InputError):
        return any(map(_is_otlp, islice(source.entries(), 1)))
    return False
