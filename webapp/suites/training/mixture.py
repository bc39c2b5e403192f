"""What a trainer gets of a suite: the members that can be trained on, and their shares."""

import heapq
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from django.db.models import Count, Max

from environments.common import limits
from webapp.catalog.models import Version, VersionTask
from webapp.database import among
from webapp.suites import suites
from webapp.suites.models import SuiteVersion
from webapp.training import downloads

MIN_ROWS = 1000  # so that small shares are right too
MAX_GROWTH = 20  # the rows are at most so many times the tasks


@dataclass(frozen=True)
class MixtureMember:
    version: Version
    share: float
    tasks: int  # for training


class Mixture:
    """`as_of` is the id of a version. Each member is taken as it was when that was saved."""

    def __init__(self, version: SuiteVersion, as_of: int | None) -> None:
        self.version = version
        own = Version.objects.filter(environment__in=suites.environments_of(version)).order_by()
        self.as_of: int = as_of or own.aggregate(last=Max("pk", default=1))["last"]
        latest = own.filter(pk__lte=self.as_of).values("environment").annotate(last=Max("pk"))
        self._versions = Version.objects.filter(pk__in=among(row["last"] for row in latest))
        self.left_out: dict[str, str] = {}  # by name, why

    @cached_property
    def members(self) -> list[MixtureMember]:
        """In the suite's order."""
        heads = {
            v.environment_id: v for v in self._versions.select_related("environment", "reward")
        }
        counts, kept = self._task_counts(heads), []
        for id_, weight in self.version.weights.items():
            if not (weight and (head := heads.get(id_))):
                continue
            if reason := _obstacle(head, counts.get(id_, 0)):
                self.left_out[head.environment.name] = reason
            else:
                kept.append((head, weight, counts[id_]))
        total = sum(weight for _, weight, _ in kept)
        return [MixtureMember(head, weight / total, count) for head, weight, count in kept]

    def _task_counts(self, heads: dict[int, Version]) -> dict[int, int]:
        entries = VersionTask.objects.filter(
            environment__in=among(heads), stored__split="train", stored__set_aside=""
        )
        stays = entries.order_by().values_list("environment", "added", "removed")
        counts: dict[int, int] = {}
        for id_, added, removed, count in stays.annotate(count=Count("id")):
            if added <= heads[id_].number < removed:
                counts[id_] = counts.get(id_, 0) + count
        return counts

    @property
    def is_interactive(self) -> bool:
        return any(downloads.is_interactive(member.version) for member in self.members)

    @property
    def row_count(self) -> int:
        """Enough for every task to come once, within limits."""
        tasks = sum(member.tasks for member in self.members)
        wanted = max((math.ceil(m.tasks / m.share - 1e-6) for m in self.members), default=0)
        return min(max(MIN_ROWS, min(wanted, MAX_GROWTH * tasks)), max(limits.ROWS, tasks))


def _obstacle(version: Version, tasks: int) -> str:
    parts = version.reward.data.get("parts", ())
    if not tasks:
        return "It has no training task."
    if not parts:
        return "Its reward has no parts yet."
    if any(p["grader"]["type"] == "imported" and p.get("role") != "metric" for p in parts):
        return "Its reward is an imported score, which new rollouts lack."
    return ""


def interleave(shares: Sequence[float], count: int) -> Iterator[int]:
    """Places in `shares`, so that every start of the sequence has nearly those shares."""
    due = [(0.5 / share, place) for place, share in enumerate(shares)]
    heapq.heapify(due)
    for _ in range(count if due else 0):
        when, place = due[0]
        heapq.heapreplace(due, (when + 1 / shares[place], place))
        yield place


def in_turns(count: int, seed: int) -> Iterator[int]:
    """Each of so many places once, in a random order, and then again in another."""
    chance = random.Random(seed)
    while True:
        yield from chance.sample(range(count), count)
