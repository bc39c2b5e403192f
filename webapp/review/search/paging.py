"""The first pages of what a filter finds, without the cost of counting all of it.

The index of a word that most steps have takes a second to read, for 100,000 rollouts. But then a
few hundred rollouts fill a page, so those are read in their order, and the rest is not counted.
"""

from dataclasses import dataclass

from django.db.models import Max, QuerySet

from webapp.database import batches, plain_rows
from webapp.review.blinding import Visibility
from webapp.review.search.filters import RolloutSearch
from webapp.runs.models import Rollout, SearchText
from webapp.runs.storage import search

FEW_STEPS = 100_000  # among no more than these, all is counted
STRIDE, SAMPLE, MAX_READ = 200, 600, 5000  # rollouts


@dataclass(frozen=True)
class FoundIds:
    ids: list[int]  # the first ones
    count: int | None  # None where there are more than those
    skipped: int = 0  # before those

    @property
    def is_uncounted(self) -> bool:
        return self.count is None

    def __len__(self) -> int:
        return self.skipped + len(self.ids) if self.count is None else self.count

    def __getitem__(self, part: slice) -> list[Rollout]:
        ids = self.ids[part.start - self.skipped : part.stop - self.skipped]
        rollouts = Rollout.objects.prefetch_related("run__environment").in_bulk(ids)
        return [rollouts[id_] for id_ in ids if id_ in rollouts]


def find_first(
    chosen: RolloutSearch,
    visibility: Visibility,
    wanted: int,
    must_count: bool = False,
    skip: int = 0,
) -> FoundIds:
    """It reaches past the first `wanted`, or else to the end. It may leave out `skip` of them."""
    must_count = (
        must_count or SearchText.objects.aggregate(n=Max("id", default=0))["n"] <= FEW_STEPS
    )
    found = (
        _by_reading(chosen, visibility, wanted) if chosen.searches() and not must_count else None
    )
    if found is not None:
        return found
    matching = chosen.apply(visibility)
    if not chosen.searches():
        ids = _ids(matching[skip : wanted + 1])
        if skip + len(ids) > wanted:
            return FoundIds(ids, None if chosen.part and not must_count else matching.count(), skip)
        if ids or not skip:
            return FoundIds(ids, skip + len(ids), skip)
    ids = _ids(matching)
    return FoundIds(ids, len(ids))


def _by_reading(chosen: RolloutSearch, visibility: Visibility, wanted: int) -> FoundIds | None:
    """None where the words are too rare for that."""
    others = chosen.model_copy(update={"q": "", "tool": ""})
    candidates = _ids(others.apply(visibility)[: MAX_READ + 1])
    found = list[int]()
    read = 0
    for ids in batches(candidates[:MAX_READ], STRIDE):
        read += len(ids)
        for query in chosen.searches():
            held = set(search.matching_among(query, ids).values_list("rollout", flat=True))
            ids = [id_ for id_ in ids if id_ in held]
        found += ids
        if read == len(candidates):
            break
        if len(found) > wanted:
            return FoundIds(found, None)
        if read >= SAMPLE and len(found) / read < wanted / MAX_READ:
            return None
    return FoundIds(found, len(found)) if read == len(candidates) else None


def _ids(rollouts: QuerySet[Rollout]) -> list[int]:
    return [row[0] for row in plain_rows(rollouts.values_list("pk"))]
