"""A suite's export for a trainer: one task set that is drawn by weight, and one client."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

from environments.common.errors import InputError
from environments.tasks import Split
from rewards.training import dataset_row
from webapp.catalog.models import StoredTask, Version
from webapp.database import batches
from webapp.suites.training.mixture import Mixture, in_turns, interleave
from webapp.training import downloads


@dataclass(frozen=True)
class SuiteDownloads(downloads.Downloads):
    mixture: Mixture
    url: str
    keep_share: float = 1

    def versions(self) -> list[Version]:
        return [member.version for member in self.mixture.members]

    def pinned(self) -> dict[str, Any]:
        return {
            "url": self.url,
            "suite": self.mixture.version.suite_id,
            "version": self.mixture.version.number,
            "as_of": self.mixture.as_of,
            "keep_share": self.keep_share,
        }

    def rows(self, split: Split) -> Iterator[tuple[Version, dict[str, Any]]]:
        if not self.mixture.members:
            raise InputError("None of this suite’s environments can be trained on.")
        for batch in batches(self._drawn(split)):
            stored = StoredTask.objects.in_bulk({id_ for _, id_ in batch})
            for version, id_ in batch:
                row = dataset_row(version.harness, stored[id_].task)
                yield version, {**row, "environment": str(version.environment_id)}

    def _drawn(self, split: Split) -> Iterator[tuple[Version, int]]:
        """Each held-out task comes once, with the members taking turns."""
        versions = self.versions()
        ids = [
            list(downloads.tasks_of(each, split).values_list("stored_id", flat=True))
            for each in versions
        ]
        if split == "held_out":
            own = ([(version, id_) for id_ in ids[n]] for n, version in enumerate(versions))
            yield from filter(None, chain.from_iterable(zip_longest(*own)))
            return
        turns = [in_turns(len(own), versions[n].environment_id) for n, own in enumerate(ids)]
        shares = [member.share for member in self.mixture.members]
        for place in interleave(shares, self.mixture.row_count):
            yield versions[place], ids[place][next(turns[place])]
