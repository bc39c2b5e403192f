"""What a grader may look at beyond the text: a rollout's snapshots, and fresh sandboxes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from environments.harness import Harness
from environments.sandboxes.base import Died
from environments.sandboxes.shell import Sandbox
from environments.sandboxes.workspace import Overfull
from environments.snapshots import Changes, Store, Tree
from environments.starts import Start
from environments.tasks import Task
from environments.tools.editing import put
from environments.trajectory import Stop, Trajectory
from rewards.measurement import CannotGrade, NoAnswer

Result = TypeVar("Result")


@dataclass(frozen=True)
class Scene:
    start: Start
    harness: Harness
    trajectory: Trajectory
    began_at: str | None = None  # for a scene whose trajectory is cut to no steps

    @property
    def task(self) -> Task:
        return self.start.task

    @property
    def store(self) -> Store:
        return self.start.store

    @property
    def first(self) -> str:
        """The snapshot that the rollout really began with, should set-up give another today."""
        steps = self.trajectory.steps
        return (steps[0].before if steps else self.began_at) or self.start.snapshot

    @property
    def last(self) -> str:
        return next((s.after for s in reversed(self.trajectory.steps) if s.after), "") or self.first

    @property
    def first_tree(self) -> Tree:
        return self.store.tree(self.first)

    @property
    def tree(self) -> Tree:
        return self.store.tree(self.last)

    @property
    def state(self) -> Any:
        return self.store.state(self.last)

    def moments(self) -> Iterator[tuple[int, "Scene"]]:
        """The scene before any step, as number 0, and then after each."""
        steps, first = self.trajectory.steps, self.first
        for number in range(len(steps)):
            so_far = replace(self.trajectory, steps=steps[:number], stop=Stop.FINISHED)
            yield number, replace(self, trajectory=so_far, began_at=first)
        yield len(steps), self

    def in_sandbox(self, tree: Tree, extra: Changes, work: Callable[[Sandbox], Result]) -> Result:
        """`work` in a fresh sandbox that holds `tree`, with `extra` on top.

        A sandbox that dies once may have been killed from outside. Twice, it is the code in it.
        """
        session = self.start.session
        for _ in range(2):
            with session.turn(session.lab.grading):
                try:
                    return self._try(tree, extra, work)
                except Overfull as error:
                    raise (CannotGrade if tree == self.first_tree else NoAnswer)(
                        str(error)
                    ) from error
                except Died:
                    session.check()
        raise NoAnswer("The code ended its sandbox twice, most likely by passing a limit.")

    def _try(self, tree: Tree, extra: Changes, work: Callable[[Sandbox], Result]) -> Result:
        workspace = self.start.open(tree)
        try:
            put(workspace, {path: entry for path, entry in extra.items() if path[0] != "/"})
            try:
                put(workspace, {path: entry for path, entry in extra.items() if path[0] == "/"})
            except Overfull as error:
                raise CannotGrade(f"A hidden file lies outside the workspace. {error}") from error
            if trouble := self.start.start_service(workspace.sandbox):
                raise (CannotGrade if tree == self.first_tree else NoAnswer)(trouble)
            return work(workspace.sandbox)
        finally:
            self.start.session.release(workspace.sandbox)
