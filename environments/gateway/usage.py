"""What an agent has used of the harness's limits."""

import math

from environments.harness import Harness
from environments.tasks import Task
from environments.trajectory import Step, Stop


class AgentUsage:
    """Waiting for a busy server is not counted, and replies that overlap count their time once."""

    def __init__(self, harness: Harness, task: Task) -> None:
        self.harness = harness
        self.max_seconds = task.max_seconds or harness.max_seconds or math.inf
        self.turns = self.tokens = 0
        self.seconds = 0.0  # the caller adds the agent's own
        self._counted_until = -math.inf

    def add_reply(self, step: Step, ended: float) -> None:
        self.turns += 1
        self.tokens += step.output_tokens or 0
        self.seconds += max(0.0, min(step.seconds or 0, ended - self._counted_until))
        self._counted_until = ended

    @property
    def seconds_left(self) -> float:
        return self.max_seconds - self.seconds

    @property
    def limit_reached(self) -> Stop | None:
        """That forbids another request."""
        if self.seconds_left <= 0:
            return Stop.TIME_LIMIT
        if self.tokens >= (self.harness.max_tokens or math.inf):
            return Stop.TOKEN_LIMIT
        return Stop.TURN_LIMIT if self.turns >= self.harness.max_turns else None
