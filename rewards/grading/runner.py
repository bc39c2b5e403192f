"""Playing a rollout, and then running the graders that need its files or a sandbox."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from environments.agents.agent_env import AgentEnv
from environments.agents.spec import AgentSpec
from environments.episodes.loop import needs_sandbox_env, run_episode, run_in_thread
from environments.episodes.sandbox_env import SandboxEnv
from environments.episodes.simulator import UserSimulator
from environments.harness import Harness
from environments.policies.base import EpisodeSpec, Policy
from environments.policies.model import ModelPolicy
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from environments.trajectory import Step, Stop, Trajectory
from rewards.graders.context import GradingContext
from rewards.grading.measure import Examined, examine
from rewards.spec import Reward


@dataclass
class RolloutResult:
    trajectory: Trajectory
    examined: Examined = field(default_factory=dict)
    log: str = ""  # the digest of what building and set-up printed, and of a traceback


class RolloutRunner:
    """It belongs to one event loop. `seed` is the one that set-up scripts and tools get."""

    def __init__(
        self,
        runtime: SandboxRuntime,
        harness: Harness,
        reward: Reward,
        seed: int = 0,
        simulator: UserSimulator | None = None,
        *,
        is_urgent: bool = False,
        slots: threading.Semaphore | None = None,
        agent: AgentSpec | None = None,
    ) -> None:
        """A rollout queues for one of `slots`, unless the work is urgent.

        An `agent` plays each rollout in place of our own loop, with the policy as its model.
        """
        self.slots = slots or runtime.slots
        self.runtime, self.harness, self.reward, self.seed = runtime, harness, reward, seed
        self.simulator, self.is_urgent, self.agent = simulator, is_urgent, agent
        self._holds_sandbox = harness.holds_sandbox or agent is not None
        self._sessions: set[SandboxSession] = set()
        self._failures: dict[str, Any] = {}
        self._queue = asyncio.Lock()

    @property
    def activity(self) -> str:
        """The slow thing that is going on, for whoever is watching."""
        if self._queue.locked() and not self._sessions:
            return "Waiting for a sandbox: other runs have all of this worker's."
        return max((session.activity for session in self._sessions), default="")

    def at_once(self, wanted: int) -> int:
        """How many of so many rollouts this machine has room for."""
        needs_context = any(spec.needs_context for spec in self.reward.graders.values())
        has_slots = self._needs_slot and (self._holds_sandbox or needs_context)
        return min(wanted, self.runtime.settings.sandboxes) if has_slots else wanted

    @property
    def _needs_slot(self) -> bool:
        return (self._holds_sandbox or not self.harness.tool_sets) and not self.is_urgent

    async def play(
        self,
        episode: EpisodeSpec,
        policy: Policy,
        on_step: Callable[[int, Step], None] | None = None,
        on_played: Callable[[Trajectory], None] | None = None,
        finished: Trajectory | None = None,
        known: Examined | None = None,
    ) -> RolloutResult:
        """With `finished`, the policy is not called: that trajectory is examined.

        The measurements that are `known` are kept, and not made again.
        """
        known = known or {}
        graders = self.reward.graders.items()
        needs_context = self.reward.needs_context and any(
            spec.needs_context and key not in known for key, spec in graders
        )
        uses_sandbox_env = self.agent is not None or needs_sandbox_env(episode, self.harness)
        options: dict[str, Any] = {"simulator": self.simulator, "on_step": on_step}
        if not ((uses_sandbox_env and not finished) or needs_context):
            trajectory = finished or await run_episode(episode, self.harness, policy, **options)
            return RolloutResult(trajectory, known)
        async with self._session() as session:
            seed = self.seed if episode.environment_seed is None else episode.environment_seed
            sandbox_env: SandboxEnv
            if self.agent and not finished:
                from environments.agents.episode import run_agent  # aiohttp is slow to import

                assert isinstance(policy, ModelPolicy)
                sandbox_env = AgentEnv(session, self.harness, episode.task, seed, self.agent)
                trajectory = await run_agent(episode, policy, sandbox_env, on_step)
            else:
                sandbox_env = SandboxEnv(session, self.harness, episode.task, seed)
                options["env"] = sandbox_env if uses_sandbox_env else None
                trajectory = finished or await run_episode(episode, self.harness, policy, **options)
            played = RolloutResult(trajectory, known)
            if on_played:
                on_played(played.trajectory)
            if played.trajectory.stop != Stop.ERROR and needs_context:
                context = GradingContext(
                    sandbox_env.setup,
                    self.harness,
                    trajectory,
                    is_regrade=episode.is_regrade,
                    is_imported=bool(episode.origin),
                )
                played.examined = await run_in_thread(session, examine, self.reward, context, known)
            played.log = sandbox_env.setup.log
            if trajectory.error_trace or trajectory.error_output:
                played.log = await asyncio.to_thread(self._with_trace, played.log, trajectory)
        return played

    def _with_trace(self, log: str, trajectory: Trajectory) -> str:
        store = self.runtime.store
        earlier = store.get(log).rstrip() + b"\n\n" if log else b""
        if trajectory.error_output:
            return store.put(earlier + f"The agent printed:\n{trajectory.error_output}".encode())
        return store.put(earlier + f"Traceback:\n{trajectory.error_trace}".encode())

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[SandboxSession]:
        if needs_slot := self._needs_slot:
            async with self._queue:  # the slots are shared with other threads' loops
                while not self.slots.acquire(blocking=False):
                    await asyncio.sleep(0.01)
        session = SandboxSession(self.runtime, self._failures)
        self._sessions.add(session)
        try:
            yield session
        finally:
            self._sessions.discard(session)
            if needs_slot:
                self.slots.release()
            if session.sandboxes:
                await run_in_thread(session, session.close)
            else:
                session.close()
