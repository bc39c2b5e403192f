"""An import's records, read to the end and kept on disk before anything is stored."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from django.db.models import Count

from environments import jsondata
from environments.errors import InputError
from environments.formats.trajectories import Found, Record, Remark, Skipped
from webapp.accounts.models import Project
from webapp.database import batches
from webapp.runs.launching import MOST_ROLLOUTS
from webapp.runs.models import Origin, Rollout, Run

MOST_NAMED = 1000


@dataclass(slots=True)
class Slip:
    """What stays in memory of a record."""

    offset: int
    identity: str
    file: str
    has_id: bool


class Arrivals:
    def __init__(self, spool: IO[bytes], found: Iterable[Found]) -> None:
        self.spool = spool
        self.slips: list[Slip] = []
        self.remarks: list[Remark] = []
        self.bad: list[str] = []
        self.bad_count = self.repeats = 0
        seen = Counter[tuple[str, str]]()
        for each in found:
            if isinstance(each, Skipped):
                self.bad_count += 1
                self.bad += [each.cause] * (self.bad_count <= MOST_NAMED)
            elif isinstance(each, Remark):
                self.remarks.append(each)
            else:
                self._add(each, seen)
            if max(len(self.slips), len(self.remarks)) > MOST_ROLLOUTS:
                raise InputError(f"A run can hold {MOST_ROLLOUTS:,} rollouts, and there are more.")
        self._drop_repeated_files()

    def _add(self, record: Record, seen: Counter[tuple[str, str]]) -> None:
        """Without an id, two equal records of one file are two attempts that came out alike."""
        key = "" if record.source_id else record.file, record.identity
        seen[key] += 1
        if seen[key] > 1 and record.source_id:
            self.repeats += 1
            return
        if seen[key] > 1:
            record.identity = jsondata.digest([record.identity, seen[key]])
        self.slips.append(
            Slip(self.spool.tell(), record.identity, record.file, bool(record.source_id))
        )
        pickle.dump(record, self.spool)

    def _drop_repeated_files(self) -> None:
        first: dict[frozenset[str], str] = {}
        for file, slips in self._by_file().items():
            first.setdefault(frozenset(slip.identity for slip in slips), file)
        count, files = len(self.slips), set(first.values())
        self.slips = [slip for slip in self.slips if slip.file in files]
        self.repeats += count - len(self.slips)

    def _by_file(self) -> dict[str, list[Slip]]:
        found = defaultdict(list)
        for slip in self.slips:
            found[slip.file].append(slip)
        return found

    def records(self, slips: Iterable[Slip]) -> Iterator[Record]:
        for slip in slips:
            self.spool.seek(slip.offset)
            yield pickle.load(self.spool)

    def known(self, project: Project) -> dict[str, int]:
        """The run that holds each record that was imported before.

        Two evaluations may share some short answers. So a record without an id counts only where
        its whole file is known, or the whole of that run is here, as when a file has grown.
        """
        holders: dict[str, set[int]] = defaultdict(set)
        stored = Origin.objects.filter(rollout__run__in=project.runs.filter(kind=Run.Kind.IMPORT))
        for batch in batches(slip.identity for slip in self.slips):
            for identity, run in stored.filter(identity__in=batch).values_list(
                "identity", "rollout__run_id"
            ):
                holders[identity].add(run)
        overlaps = Counter(run for runs in holders.values() for run in runs)
        sizes = (
            Rollout.objects.filter(run__in=list(overlaps)).values_list("run").annotate(Count("id"))
        )
        whole = {run for run, size in sizes if overlaps[run] == size}
        found = {}
        for slips in self._by_file().values():
            is_known = all(slip.identity in holders for slip in slips)
            for slip in slips:
                runs = holders.get(slip.identity, set())
                if runs := runs if is_known or slip.has_id else runs & whole:
                    found[slip.identity] = max(runs, key=overlaps.__getitem__)
        return found
