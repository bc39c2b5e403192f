from collections.abc import Sequence
from dataclasses import replace

from environments.policies.base import EpisodeSpec, Policy
from environments.trajectory import Step, Stop, Trajectory


class RecordedPolicy(Policy):
    """Plays back an attempt that was made elsewhere, with the user's messages that it got there.

    Where the harness has tools, its calls are really run. Elsewhere it keeps the results it got.
    """

    has_own_end = True
    own_tools: tuple[str, ...] = ("put_files",)

    def script(self, episode: EpisodeSpec) -> Sequence[Step]:
        return episode.recording

    async def act(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        script = self.script(episode) or [Step()]
        number = len(trajectory.steps) - len(episode.earlier) - bool(episode.first_action)
        step = script[number]
        if number + 1 == len(script):
            return replace(step, stop=step.stop or Stop.FINISHED)
        if not step.tool_calls and step.user is None:
            return replace(step, user="")  # two turns in a row: the first was not the answer
        return replace(step)
