"""Plays a task's reference solution to learn where it leads, and not as a rollout."""

from collections.abc import Callable, Iterator

from environments.episodes.env import Env
from environments.policies.reference import ReferencePolicy, steps_of
from environments.tasks import Task
from environments.trajectory import Step


def play_reference(
    env: Env, task: Task, seconds: float, only: Callable[[Step], bool] = lambda _: True
) -> Iterator[Step]:
    """Yield each step once `env` has run it. The only limit is `seconds` for each step."""
    assert task.reference is not None
    for step in filter(only, steps_of(task.reference)):
        env.step(step, seconds, ReferencePolicy.own_tools)
        yield step
