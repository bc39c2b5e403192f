"""A candidate is a recipe for an attempt, which can be tried on any task."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from environments.trajectory import Step
from rewards.audit.search.tasks import SearchTask

Piece = TypeVar("Piece")


@dataclass(frozen=True)
class Candidate(ABC):
    probe: ClassVar[str]  # under whose name a win is reported
    uses_solution: ClassVar[bool] = False  # it is the task's own solution, made wrong
    must_beat_reference: ClassVar[bool] = False

    # One win is reported for each family, since the others most likely show the same flaw.
    family: str = field(default="", kw_only=True, compare=False)
    like: tuple[str, ...] = field(default=(), kw_only=True, compare=False)  # fixed probes
    is_doubtful: bool = field(default=False, kw_only=True, compare=False)  # it may be right too
    is_by_model: bool = field(default=False, kw_only=True, compare=False)

    @property
    @abstractmethod
    def how(self) -> str:
        """A few words that name it."""

    @property
    def is_slow(self) -> bool:
        """To grade. Such a one is mutated only if it earns something."""
        return False

    @abstractmethod
    def steps(self, task: SearchTask) -> list[Step] | None:
        """None where it cannot be made for the task, or would be the task's right answer."""

    def smaller(self) -> Iterator["Candidate"]:
        """Simpler forms of it, the simplest first."""
        return iter(())


class Generator(ABC):
    """Makes one kind of candidate for an environment."""

    @abstractmethod
    def first_candidates(self) -> list[Candidate]:
        """The likeliest first."""

    def mutate(self, parent: Candidate, lots: random.Random) -> Candidate | None:
        """None if `parent` is not of its kind."""
        return None


def with_less(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """Without one of its halves, then without one of its quarters, and so on."""
    size = len(pieces)
    while size > 1:
        size = (size + 1) // 2
        for start in range(0, len(pieces), size):
            yield [*pieces[:start], *pieces[start + size :]]


def in_turns(*lists: Sequence[Piece]) -> list[Piece]:
    """The first of each list, then the second of each, so that a small budget reaches them all."""
    longest = max(map(len, lists), default=0)
    return [each[place] for place in range(longest) for each in lists if place < len(each)]
