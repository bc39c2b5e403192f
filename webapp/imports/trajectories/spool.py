"""An import's records, read to the end and kept on disk before anything is stored."""

import copy
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

from django.db.models import Count, QuerySet

from environments.common import jsondata
from environments.common.errors import InputError
from environments.formats.trajectories import (
    Found,
    ImportedAnnotation,
    ImportedRollout,
    SkippedEntry,
)
from environments.trajectory import Step
from rewards.measurement import EPSILON
from webapp.accounts.models import Project
from webapp.catalog.models import Environment
from webapp.database import batches
from webapp.runs.launch.launching import MAX_ROLLOUTS
from webapp.runs.models import OriginRow, Rollout, Run

MAX_NAMED = 1000


@dataclass(slots=True)
class SpooledRecord:
    """What stays in memory of a record."""

    offset: int
    identity: str
    file: str
    has_id: bool
    reward: float | None
    size: int
    has_error: bool  # so it is stored without its reward


class ImportSpool:
    def __init__(self, spool: IO[bytes], found: Iterable[Found]) -> None:
        self.spool = spool
        self.spooled_records: list[SpooledRecord] = []
        self.remarks: list[ImportedAnnotation] = []
        self.bad: list[str] = []
        self.bad_count = self.repeats = 0
        self._collections: dict[str, set[str]] = defaultdict(set)
        seen = Counter[Any]()
        for each in found:
            if isinstance(each, SkippedEntry):
                self.bad_count += 1
                if self.bad_count <= MAX_NAMED:
                    self.bad.append(each.cause)
            elif isinstance(each, ImportedAnnotation):
                self.remarks.append(each)
            else:
                self._add(each, seen)
            if max(len(self.spooled_records), len(self.remarks)) > MAX_ROLLOUTS:
                raise InputError(f"A run can hold {MAX_ROLLOUTS:,} rollouts, and there are more.")
        self._drop_repeated_files()

    def _add(self, record: ImportedRollout, seen: Counter[Any]) -> None:
        """Without an id, two equal records of one file are two attempts that came out alike."""
        key = "" if record.source_id else record.file, record.identity, record.reward
        self._collections[record.file] |= {record.collection} - {""}
        seen[key] += 1
        if seen[key] > 1 and record.source_id:
            self.repeats += 1
            return
        if seen[key] > 1:
            record.identity = jsondata.digest([record.identity, seen[key]])
        marks, offset = (
            (record.identity, record.file, bool(record.source_id), record.reward),
            self.spool.tell(),
        )
        pickle.dump(_outline(record), self.spool)
        pickle.dump(record.conversation.steps, self.spool)
        size = self.spool.tell() - offset
        self.spooled_records.append(SpooledRecord(offset, *marks, size, bool(record.error)))

    def _drop_repeated_files(self) -> None:
        first: dict[frozenset[Any], str] = {}
        for file, spooled_records in self._by_file().items():
            first.setdefault(
                frozenset((spooled.identity, spooled.reward) for spooled in spooled_records), file
            )
        count, files = len(self.spooled_records), set(first.values())
        self.spooled_records = [
            spooled for spooled in self.spooled_records if spooled.file in files
        ]
        self.repeats += count - len(self.spooled_records)

    def _by_file(self) -> dict[str, list[SpooledRecord]]:
        found = defaultdict(list)
        for spooled in self.spooled_records:
            found[spooled.file].append(spooled)
        return found

    def records(self, spooled_records: Iterable[SpooledRecord]) -> Iterator[ImportedRollout]:
        for record in self.outlines(spooled_records):
            record.conversation.steps = pickle.load(self.spool)
            yield record

    def outlines(self, spooled_records: Iterable[SpooledRecord]) -> Iterator[ImportedRollout]:
        """Much quicker to read: their steps hold only what the user said."""
        for spooled in spooled_records:
            self.spool.seek(spooled.offset)
            record: ImportedRollout = pickle.load(self.spool)
            named = self._collections[spooled.file]
            if len(named) == 1:  # a crashed trial may not say
                [record.collection] = named
            yield record

    def known(self, project: Project, matched: Environment | None = None) -> dict[str, int]:
        """The run that holds each record that was imported before.

        Two evaluations may share some short answers. So a record without an id counts only where
        its whole file is known, or the whole of that run is here, as when a file has grown.
        The two sides of a new pair stay together. Each environment whose tasks are `matched`
        has its own rollouts, apart from those of any other import.
        """
        holders: dict[str, set[int]] = defaultdict(set)
        stored = OriginRow.objects.filter(rollout__run__in=earlier_imports(project, matched))
        for batch in batches(self.spooled_records):
            rewards = {spooled.identity: spooled.reward for spooled in batch}
            unscored = {spooled.identity for spooled in batch if spooled.has_error}
            rows = stored.filter(identity__in=rewards).values_list(
                "identity", "rollout__run_id", "rollout__reward"
            )
            for identity, run, reward in rows:
                is_unscored = reward is None and identity in unscored
                if matched or is_unscored or _is_same(reward, rewards[identity]):
                    holders[identity].add(run)
        overlaps = Counter(run for runs in holders.values() for run in runs)
        sizes = (
            Rollout.objects.filter(run__in=list(overlaps)).values_list("run").annotate(Count("id"))
        )
        whole = {run for run, size in sizes if overlaps[run] == size}
        found = {}
        for spooled_records in self._by_file().values():
            is_known = all(spooled.identity in holders for spooled in spooled_records)
            for spooled in spooled_records:
                runs = holders.get(spooled.identity, set())
                if runs := runs if is_known or spooled.has_id else runs & whole:
                    found[spooled.identity] = max(runs, key=overlaps.__getitem__)
        pairs = [(r.values.get("identity"), r.values.get("rival_identity")) for r in self.remarks]
        rivals = {side for pair in pairs if not found.keys() >= set(pair) for side in pair}
        return {identity: run for identity, run in found.items() if identity not in rivals}


def _outline(record: ImportedRollout) -> ImportedRollout:
    steps = enumerate(record.conversation.steps)
    said = [Step(user=step.user) for index, step in steps if step.user or index == 0]
    outline = copy.copy(record)  # which keeps the identity of the whole
    outline.conversation = replace(record.conversation, steps=said)
    return outline


def earlier_imports(project: Project, matched: Environment | None) -> QuerySet[Run]:
    imports = project.runs.filter(kind=Run.Kind.IMPORT)
    if matched:
        return imports.filter(environment=matched)
    return imports.exclude(environment__collection="")


def _is_same(a: float | None, b: float | None) -> bool:
    return a == b if a is None or b is None else abs(a - b) <= EPSILON
