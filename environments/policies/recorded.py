from dataclasses import replace

from environments.policies.base import Episode, Policy
from environments.trajectory import Step, Stop, Trajectory


class RecordedPolicy(Policy):
    """Plays back an attempt that was made elsewhere, with the tool results that it got there."""

    async def act(self, episode: Episode, trajectory: Trajectory) -> Step:
        number = len(trajectory.steps)
        step = episode.recording[number]
        if number + 1 == len(episode.recording):
            return replace(step, stop=step.stop or Stop.FINISHED)
        if not step.tool_calls and step.user is None:
            return replace(step, user="")  # two turns in a row: the first was not the answer
        return replace(step)
