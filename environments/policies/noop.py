from environments.policies.base import EpisodeSpec, Policy
from environments.trajectory import Step, Trajectory


class NoopPolicy(Policy):
    """Replies with nothing. A sound reward gives it the lowest score."""

    async def act(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        return Step()
