"""The contract between the episode loop and whatever a policy acts on."""

from collections.abc import Collection, Sequence
from typing import Protocol

from environments.trajectory import Opening, Step


class Env(Protocol):
    """Serves one episode at a time. The loop calls `reset`, `step` and `close` in a thread.

    They raise `RolloutError` for a fault that is not the policy's, which leaves the rollout
    unscored. A mistake of the policy's goes back to it as a call's result.
    """

    @property
    def snapshot(self) -> str | None:
        """Names the present files and state. None where there are none."""

    def reset(self, earlier: Sequence[Step] = ()) -> Opening | None:
        """Go to the task's start, or to where `earlier` led.

        Returns what the policy is told beyond the harness and the task, if there is anything.
        """

    def step(self, step: Step, seconds: float, own_tools: Collection[str] = ()) -> None:
        """Carry the step out within `seconds`, and note on it what came of it.

        `own_tools` are built-in tools that this policy may call though they are not offered.
        """

    def close(self, last_step: Step | None = None) -> None:
        """Release what it holds. A verdict on the whole episode is noted on `last_step`."""

    def abort(self) -> None:
        """Make a running method end soon. It is called from another thread."""
