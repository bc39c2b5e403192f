"""Choosing the tasks of an import that are held out."""

import math
from collections import Counter
from collections.abc import Mapping


def count_to_hold_out(percent: float, count: int) -> int:
    return math.floor(percent * count / 100 + 0.5)


class HoldOutCandidates:
    """Tasks are counted by start digest, since those that start alike share a split."""

    def __init__(self) -> None:
        self.held_out = Counter[str]()  # already, by the file or by the environment
        self.new = Counter[str]()
        self.earlier = Counter[str]()  # taken only where the new ones are too few

    def choose(self, wanted: int) -> set[str]:
        """The digests to hold out, so that as near to `wanted` tasks are held out as can be."""
        chosen = set(self.held_out)
        missing = wanted - sum(
            self.held_out[digest] + self.new[digest] + self.earlier[digest] for digest in chosen
        )
        for sizes in (self.new, self.earlier):
            free = {digest: size for digest, size in sizes.items() if digest not in chosen}
            taken = _closest(free, missing)
            missing -= sum(free[digest] for digest in taken)
            chosen |= taken
        return chosen


def _closest(sizes: Mapping[str, int], wanted: int) -> set[str]:
    """In the order of the digests, which is random and does not depend on that of the rows."""
    chosen = set()
    for digest in sorted(sizes):
        if sizes[digest] <= wanted:
            chosen.add(digest)
            wanted -= sizes[digest]
    others = ((size, digest) for digest, size in sizes.items() if digest not in chosen)
    size, digest = min(others, default=(0, ""))
    if 0 < size < 2 * wanted:  # too many, but nearer than without them
        chosen.add(digest)
    return chosen
