"""What all the tasks of an audit share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from environments.harness import Harness
from environments.tasks import Task
from rewards.audit import answers
from rewards.audit.answers import TargetStats
from rewards.graders.base import Grader
from rewards.measurement import GraderError
from rewards.spec import Part, Reward


@dataclass(frozen=True)
class AuditContext:
    harness: Harness
    reward: Reward
    target_stats: TargetStats
    peers: Sequence[Task] = ()  # to take other answers and solutions from
    seed: int = 0

    def has(self, is_wanted: Callable[[type[Grader]], bool]) -> bool:
        """Whether a part that counts has such a grader."""
        return any(is_wanted(part.grader.innermost.kind) for part in self.counting)

    @cached_property
    def counting(self) -> list[Part]:
        """The outcome first."""
        reward = self.reward
        needed = {reward.outcome, *(part.only_if for part in reward.parts)}
        parts = [part for part in reward.parts if part.role != "metric" or part.name in needed]
        return sorted(parts, key=lambda part: part.name != reward.outcome)

    def graders(self, task: Task) -> list[Grader]:
        """Less those that the task lacks a column for."""
        found = []
        for part in self.counting:
            with suppress(GraderError):
                if part.role != "score" or part.weight > 0:
                    found.append(part.grader.innermost.for_task(task))
        return found

    @cached_property
    def peer_answers(self) -> list[str]:
        found = (answers.right_answer(task, self.graders(task)) for task in self.peers)
        return list(filter(None, found))
