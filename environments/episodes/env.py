"""The contract between the episode loop and whatever a policy acts on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from environments.trajectory import Step, ToolSpec


@dataclass(frozen=True)
class OpeningMessages:
    """What the policy is told before its first turn."""

    system: str
    prompt: str


class Env(Protocol):
    """Serves one episode at a time. The loop calls `reset`, `step` and `close` in a thread.

    They raise `RolloutError` for a fault that is not the policy's, which leaves the rollout
    unscored. A mistake of the policy's goes back to it as a call's result.
    """

    @property
    def snapshot(self) -> str | None:
        """Names the present state, for `reset` to go back to. None where that cannot be done."""

    def reset(self, snapshot: str | None = None) -> OpeningMessages:
        """Go to the task's start, or to `snapshot`."""

    def tools(self) -> Sequence[ToolSpec]:
        """Those that the policy is offered for this task."""

    def step(self, step: Step, seconds: float, own_tools: Collection[str] = ()) -> None:
        """Run the step's calls within `seconds`, and note the results and snapshots on it.

        `own_tools` are built-in tools that this policy may call though they are not offered.
        """

    def close(self, last_step: Step | None = None) -> None:
        """Release what it holds. A verdict on the whole episode is noted on `last_step`."""

    def abort(self) -> None:
        """Make a running method end soon. It is called from another thread."""
