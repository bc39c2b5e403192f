from environments.policies.base import Episode, Policy, PolicyError
from environments.trajectory import Step, Trajectory


class ReferencePolicy(Policy):
    """Gives the task's reference solution. A sound reward counts it as a success."""

    async def act(self, episode: Episode, trajectory: Trajectory) -> Step:
        if episode.task.reference is None:
            raise PolicyError("The task has no reference solution.")
        return Step(content=episode.task.reference.completion)
