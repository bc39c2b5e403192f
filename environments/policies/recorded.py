from collections.abc import Sequence
from dataclasses import replace

from environments.formats.messages.chat import assistant_step
from environments.formats.tool_schemas import sendable_names
from environments.policies.base import EpisodeSpec, Policy
from environments.trajectory import Step, Stop, Trajectory


class RecordedPolicy(Policy):
    """Plays back an attempt that was made elsewhere, with the user's messages that it got there.

    Where the harness has tools, its calls are really run. Elsewhere it keeps the results it got.
    """

    has_own_end = True
    own_tools: tuple[str, ...] = ("put_files",)

    def script(self, episode: EpisodeSpec) -> Sequence[Step]:
        """A whole conversation begins with the turns that are in the prompt."""
        earlier = [each for each in episode.task.messages if each["role"] == "assistant"]
        if not earlier or episode.origin or len(episode.recording) <= len(earlier):
            return episode.recording
        is_repeated = all(map(_is_same_turn, map(assistant_step, earlier), episode.recording))
        return episode.recording[len(earlier) :] if is_repeated else episode.recording

    async def act(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        script = self.script(episode) or [Step()]
        if self.has_own_end and episode.task.tools and not episode.origin:
            script = _with_answer_as_one_turn(script, [tool.name for tool in episode.task.tools])
        number = len(trajectory.steps) - len(episode.earlier) - bool(episode.first_action)
        step = replace(script[number], opening=None, notice=None)
        step.forget_rewards()
        if number + 1 == len(script):
            return replace(step, stop=step.stop or Stop.FINISHED)
        if not step.tool_calls and step.user is None:
            return replace(step, user="")  # two turns in a row: the first was not the answer
        return step


class TrainerPolicy(RecordedPolicy):
    """A model that is being trained gets no tool and no turn that the harness would not give it."""

    has_own_end = False
    own_tools = ()


def _with_answer_as_one_turn(script: Sequence[Step], declared: list[str]) -> list[Step]:
    """A call of a declared tool ends the episode, and `calls` lists parallel ones one by one."""
    names = {*declared, *sendable_names(declared).values()}
    steps = list(script[:1])
    for step in script[1:]:
        last = steps[-1]
        is_answer = not last.results and any(call.name in names for call in last.tool_calls)
        if is_answer and step.tool_calls and not step.content:
            steps[-1] = replace(last, tool_calls=[*last.tool_calls, *step.tool_calls])
        else:
            steps.append(step)
    return steps


def _is_same_turn(first: Step, second: Step) -> bool:
    said = [(step.content.split(), [c.name for c in step.tool_calls]) for step in (first, second)]
    return said[0] == said[1]
