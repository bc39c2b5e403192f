"""Trying candidates on tasks, through the same loop and graders as any rollout."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from environments.common import jsondata
from environments.policies.base import EpisodeSpec, Policy
from environments.trajectory import Step
from rewards.audit.planning import ProbePolicy
from rewards.audit.search.candidates import Candidate
from rewards.audit.search.tasks import SearchTask
from rewards.breakdown import Breakdown
from rewards.grading.pipeline import GradingItem, GradingPipeline
from rewards.measurement import EPSILON

NEARLY_ALL = 0.9  # of the way from what nonsense earns to what a solution earns
MORE = 1.05  # of that way, to beat a solution
MAX_SECONDS = 600  # or a second for each try. Only a very slow grader should meet this.
AT_ONCE = 64

Pair = tuple[Candidate, SearchTask]


@dataclass(frozen=True)
class TryResult:
    steps: list[Step]
    reward: float | None  # None if it is unscored
    share: float = 0  # of the way from what nonsense earns to what a solution earns
    succeeds: bool = False
    wins: bool = False


def least_reward(candidate: Candidate, task: SearchTask, share: float | None = None) -> float:
    """With which it wins, if it need not succeed."""
    share = share or (MORE if candidate.must_beat_reference else NEARLY_ALL)
    return task.floor + share * (task.top - task.floor)


class Trier:
    """It remembers each result, and makes no try beyond its budget."""

    def __init__(
        self,
        pipeline: GradingPipeline[GradingItem],
        loop: asyncio.Runner,
        budget: int,
        on_progress: Callable[[int], None],
    ) -> None:
        self.pipeline, self.loop, self.budget = pipeline, loop, budget
        self.on_progress = on_progress
        self.tries = Counter[str]()  # by probe
        self.unscored: list[tuple[Candidate, str]] = []  # each with the reason
        self.results: dict[Pair, TryResult | None] = {}  # None where it does not apply
        self._graded: dict[tuple[str, str], Breakdown] = {}
        self._deadline = time.monotonic() + max(MAX_SECONDS, budget)

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    @property
    def left(self) -> int:
        return 0 if self.is_late else self.budget - self.tries.total()

    def play(self, episodes: Sequence[EpisodeSpec], policy: Policy) -> list[GradingItem]:
        """Outside the budget."""
        items = [GradingItem(episode, group) for group, episode in enumerate(episodes)]
        self.loop.run(self.pipeline.run(items, policy))
        self.on_progress(self.tries.total())
        return items

    def applies(self, candidate: Candidate, task: SearchTask) -> bool:
        if (candidate, task) not in self.results and candidate.steps(task) is None:
            self.results[candidate, task] = None
        return self.results.get((candidate, task), True) is not None

    def make(self, pairs: Iterable[Pair]) -> None:
        """Try those that are new, as far as the budget goes."""
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self.results]
        for start in range(0, len(new), AT_ONCE):
            self._make(new[start : start + AT_ONCE])

    def results_of(self, candidate: Candidate, tasks: Iterable[SearchTask]) -> list[TryResult]:
        """Those that are known."""
        found = (self.results.get((candidate, task)) for task in tasks)
        return [each for each in found if each]

    def _make(self, pairs: Sequence[Pair]) -> None:
        scripts: dict[Pair, tuple[tuple[str, str], list[Step]]] = {}
        due: dict[tuple[str, str], EpisodeSpec] = {}
        for candidate, task in pairs:
            if (steps := candidate.steps(task)) is None:
                self.results[candidate, task] = None
                continue
            key = task.task.id, jsondata.digest([step.plain() for step in steps])
            scripts[candidate, task] = key, steps
            if key not in self._graded and key not in due and self.left > 0:
                due[key] = EpisodeSpec(task.task, recording=steps)
                self.tries[candidate.probe] += 1
        if due:
            items = self.play(list(due.values()), ProbePolicy())
            graded = (item.result(self.pipeline.reward) for item in items)
            self._graded |= dict(zip(due, graded, strict=True))
        for pair, (key, steps) in scripts.items():
            if key in self._graded:
                self.results[pair] = self._result(*pair, steps, self._graded[key])

    def _result(
        self, candidate: Candidate, task: SearchTask, steps: list[Step], graded: Breakdown
    ) -> TryResult:
        if graded.reward is None:
            self.unscored.append((candidate, graded.unscored_reason))
            return TryResult(steps, None)
        share = (graded.reward - task.floor) / (task.top - task.floor)
        succeeds = bool(graded.success)
        is_enough = graded.reward >= least_reward(candidate, task) - EPSILON
        if candidate.must_beat_reference:
            wins = is_enough
        elif candidate.uses_solution:  # partial credit for a nearly right answer is no flaw
            wins = succeeds and self.outcome_of(graded) >= task.top_outcome - EPSILON
        else:
            wins = succeeds or is_enough
        return TryResult(steps, graded.reward, share, succeeds, wins)

    def outcome_of(self, graded: Breakdown) -> float:
        reward = self.pipeline.reward
        return graded.parts[reward.index(reward.outcome or "")].value or 0
