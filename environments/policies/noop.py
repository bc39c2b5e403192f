from environments.policies.base import EpisodeSpec, Policy
from environments.trajectory import Step, Stop, Trajectory


class NoopPolicy(Policy):
    """Replies with nothing. A sound reward gives it the lowest score."""

    async def act(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        """An environment class would answer an empty reply, so there it stops at once."""
        return Step(stop=Stop.FINISHED, no_reply=True) if trajectory.opening else Step()
