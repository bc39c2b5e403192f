"""What a grader may look at beyond the text: a rollout's snapshots, and fresh sandboxes."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from environments.common import machine
from environments.episodes.loop import run_episode
from environments.episodes.sandbox_env import SandboxEnv
from environments.harness import Harness
from environments.policies.base import EpisodeSpec
from environments.policies.reference import ReferencePolicy
from environments.sandboxes.base import MachineBusy, SandboxDied, SandboxError
from environments.sandboxes.shell import Sandbox
from environments.sandboxes.task_setup import TaskSetup
from environments.sandboxes.workspace import WorkspaceTooLarge
from environments.storage.snapshots import Changes, SnapshotStore, Tree
from environments.tasks import Task
from environments.tools.editing import put
from environments.trajectory import Step, Stop, Trajectory
from rewards.measurement import GraderError, PolicyFault

Result = TypeVar("Result")


@dataclass(frozen=True)
class GradingContext:
    setup: TaskSetup
    harness: Harness
    trajectory: Trajectory
    began_at: str | None = None  # for a context whose trajectory is cut to no steps
    is_regrade: bool = False
    is_imported: bool = False  # it was played elsewhere, so it may have no snapshots
    shared: dict[str, Any] = field(default_factory=dict, init=False)  # among this rollout's parts

    @property
    def task(self) -> Task:
        return self.setup.task

    @property
    def store(self) -> SnapshotStore:
        return self.setup.store

    @property
    def first(self) -> str:
        """The snapshot that the rollout really began with, should set-up give another today."""
        steps = self.trajectory.steps
        return (steps[0].before if steps else self.began_at) or self.setup.snapshot

    @property
    def last(self) -> str:
        steps = self.trajectory.steps
        last = next((step.after for step in reversed(steps) if step.after), "")
        if self.is_imported and steps and not last:
            raise GraderError(
                "This grader needs the files or the state that the agent left, and an imported "
                "rollout has none."
            )
        return last or self.first

    @property
    def first_tree(self) -> Tree:
        return self.store.tree(self.first)

    @property
    def tree(self) -> Tree:
        return self.store.tree(self.last)

    @property
    def state(self) -> Any:
        can_change = self.harness.tool_sets or self.harness.has_instances or self.task.state
        return self.store.state(self.first if self.is_imported and not can_change else self.last)

    def at_each_step(self) -> Iterator[tuple[int, "GradingContext"]]:
        """The context before any step, as number 0, and then after each."""
        steps, first = self.trajectory.steps, self.first
        for number in range(len(steps)):
            so_far = replace(self.trajectory, steps=steps[:number], stop=Stop.FINISHED)
            yield number, replace(self, trajectory=so_far, began_at=first)
        yield len(steps), self

    def at_start(self) -> "GradingContext":
        """Of an attempt that does nothing."""
        nothing = replace(self.trajectory, steps=[], stop=Stop.FINISHED)
        return replace(self, trajectory=nothing, began_at=self.setup.snapshot)

    def of_reference(self) -> "GradingContext":
        """Of a rollout of the task's reference solution, under the harness's limits."""
        task = self.task.model_copy(update={"verifier": None})
        sandbox_env = SandboxEnv(self.setup.session, self.harness, task, self.setup.seed)
        played = asyncio.run(
            run_episode(EpisodeSpec(task), self.harness, ReferencePolicy(), env=sandbox_env)
        )
        if played.stop == Stop.ERROR:
            raise SandboxError(played.error, played.error_kind)
        return replace(self, trajectory=played, began_at=None, is_imported=False)

    def replay(self) -> tuple[list[Step], str]:
        """The steps as the harness's `env` answers them now, and where that first differs."""
        sandbox_env = SandboxEnv(self.setup.session, self.harness, self.task, self.setup.seed)
        try:
            _, steps, difference = sandbox_env.replay(self.trajectory.steps)
            if steps:
                sandbox_env.finish_replay(steps[-1])
        finally:
            sandbox_env.release()
        return steps, difference

    def in_sandbox(self, tree: Tree, extra: Changes, work: Callable[[Sandbox], Result]) -> Result:
        """`work` in a fresh sandbox that holds `tree`, with `extra` on top.

        It is tried again if the sandbox dies or the machine runs out of memory meanwhile.
        """
        session = self.setup.session
        self.setup.prepare()  # set-up takes long, so it holds nobody's turn
        for is_last_try in (False, True):
            with session.turn(session.runtime.grading):
                kills = machine.out_of_memory_kills()
                try:
                    result = self._try(tree, extra, work, is_last_try)
                except WorkspaceTooLarge as error:
                    raise self._blamed(tree)(str(error)) from error
                except SandboxDied:
                    session.check()
                    continue
            if machine.out_of_memory_kills() == kills:
                return result
            if is_last_try:
                self._check_memory()
                return result
        if machine.is_overloaded():
            raise MachineBusy
        raise PolicyFault("The code ended its sandbox twice, most likely by passing a limit.")

    def _blamed(self, tree: Tree) -> type[GraderError | PolicyFault]:
        return GraderError if tree == self.first_tree else PolicyFault

    def _check_memory(self) -> None:
        """The kernel also kills in a container at its own limit, which is the code's fault."""
        spec = self.setup.spec
        is_container = self.setup.session.runtime.backend_for(spec).name == "docker"
        if not (is_container and machine.has_free_memory(spec.memory_mb)):
            raise SandboxError("The machine ran out of memory twice while the code ran.")

    def _try(
        self, tree: Tree, extra: Changes, work: Callable[[Sandbox], Result], is_last_try: bool
    ) -> Result:
        workspace = self.setup.open(tree)
        try:
            put(workspace, {path: entry for path, entry in extra.items() if path[0] != "/"})
            try:
                put(workspace, {path: entry for path, entry in extra.items() if path[0] == "/"})
            except WorkspaceTooLarge as error:
                raise GraderError(f"A hidden file lies outside the workspace. {error}") from error
            if cause := self.setup.start_service(workspace.sandbox):
                raise self._blamed(tree)(cause)
            return work(workspace.sandbox)
        except SandboxDied as error:
            self.setup.session.check()
            if is_last_try and workspace.sandbox.channel.was_killed():
                raise SandboxError("The sandbox was killed from outside, twice.") from error
            raise
        finally:
            self.setup.session.release(workspace.sandbox)
