"""A worker's search for overlap."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from django.db.models.functions import Left

from environments.common.text import excerpt
from environments.tasks import prompt_digest
from webapp.catalog.tasks import TaskFilter
from webapp.database import insert_rows, plain_rows
from webapp.runs.models import Run
from webapp.suites import suites
from webapp.suites.models import OverlapPair, OverlapSearch
from webapp.suites.overlap import searches
from webapp.work.leases import HeldLease

SHOWN_CHARS = 600
_BENCHMARK, _HELD_OUT, _TRAIN = range(3)  # of two that are alike, the later is the copy
_COLUMNS = (
    *("search_id", "kind", "similarity", "environment_id", "task_key", "prompt_digest", "prompt"),
    *("other_environment_id", "other_key", "other_prompt"),
)


class _Prompt(NamedTuple):
    tier: int
    place: int  # of its member in the suite
    environment: int | None
    key: str
    digest: str
    start: str  # the same for tasks that begin alike, files included
    text: str
    is_set_aside: bool = False


def search(search_id: int, held: HeldLease) -> None:
    if not (asked := searches.active().filter(pk=search_id).first()):
        return
    own = searches.active().filter(pk=search_id)

    def tell(share: float) -> None:
        held.check()
        own.update(state=Run.State.RUNNING, percent_done=round(100 * share))

    tell(0)
    found = list(_prompts(asked))
    rows = [(search_id, *row) for row in _pairs(found, asked.threshold, tell)]
    with held.writing():
        insert_rows(OverlapPair, _COLUMNS, rows)
        count = sum(each.tier != _BENCHMARK for each in found)
        own.update(state=Run.State.FINISHED, percent_done=100, task_count=count, benchmark=[])


def fail(search_id: int, held: HeldLease, message: str) -> None:
    with held.writing():
        own = searches.active().filter(pk=search_id)
        own.update(state=Run.State.FAILED, message=message, benchmark=[])


def _prompts(asked: OverlapSearch) -> Iterator[_Prompt]:
    """Without the tasks that are set aside for good."""
    for number, text in asked.benchmark:
        yield _Prompt(_BENCHMARK, 0, None, str(number), prompt_digest(text), f"row {number}", text)
    version = asked.suite.head
    places = {id_: place for place, id_ in enumerate(version.weights, 1)}
    for head in suites.member_heads(version).order_by("environment").iterator():
        id_, entries = head.environment_id, TaskFilter().apply(head)
        columns = ("key", "stored__split", "stored__prompt_digest", "stored__start_digest")
        text_start = Left("stored__prompt", searches.BENCHMARK_CHARS)
        rows = entries.values_list(*columns, text_start, "stored__set_aside")
        for key, split, digest, start, text, reason in plain_rows(rows):
            if not searches.may_be_trained_on(reason):
                continue
            start = start if head.harness.shows_whole_start else f"{id_} {key}"
            tier = _HELD_OUT if split == "held_out" else _TRAIN
            yield _Prompt(tier, places[id_], id_, key, digest, start, text, bool(reason))


def _pairs(
    found: list[_Prompt], threshold: float, tell: Callable[[float], None]
) -> Iterator[tuple[object, ...]]:
    """For each copy, its most alike original of the earliest tier."""
    from rewards.analysis import near_duplicates  # a slow import that other work never needs

    tiers, places = (
        np.array([getattr(p, name) for p in found], np.int64) for name in ("tier", "place")
    )
    is_set_aside = np.array([each.is_set_aside for each in found], bool)
    sides = tiers * 2**20 + is_set_aside * 2**19 + places
    matches = [
        near_duplicates.find_near_duplicates(
            [p.text for p in found], places, sides, threshold, tell
        )
    ]
    for name in ("start", "digest"):  # the very same ones, however few telling words they have
        keys = np.unique([getattr(each, name) for each in found], return_inverse=True)[1]
        copies, originals = near_duplicates.neighbours(keys, sides, np.random.default_rng(0))
        kept = (tiers[originals] == _BENCHMARK) == (name == "digest")
        matches.append(near_duplicates.Matches(copies[kept], originals[kept], np.ones(kept.sum())))
    copies, originals, similarities = map(np.concatenate, zip(*matches, strict=True))
    # A held-out task may well be in a benchmark.
    kept = (tiers[copies] == _TRAIN) | (tiers[originals] == _HELD_OUT)
    kept &= (tiers[originals] < tiers[copies]) | (places[originals] != places[copies])
    copies, originals, similarities = copies[kept], originals[kept], similarities[kept]
    order = np.lexsort((sides[originals], -similarities, tiers[originals], copies))
    for index in order[np.unique(copies[order], return_index=True)[1]]:
        copy, original = found[copies[index]], found[originals[index]]
        kind = (
            OverlapPair.Kind.BENCHMARK if original.tier == _BENCHMARK else OverlapPair.Kind.HELD_OUT
        )
        kind = OverlapPair.Kind.MEMBERS if original.tier == copy.tier else kind
        yield (
            *(kind.value, float(similarities[index])),
            *(copy.environment, copy.key, copy.digest, excerpt(copy.text, SHOWN_CHARS)),
            *(original.environment, original.key, excerpt(original.text, SHOWN_CHARS)),
        )
