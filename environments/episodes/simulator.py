"""The user in a conversation: a script, or a model with a private brief."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from environments.common.text import holds_phrase
from environments.policies.base import ContextFull, EpisodeSpec, Policy, PolicyError, PolicyUnusable
from environments.trajectory import Step, Trajectory

LEAVE = "<done/>"
INSTRUCTIONS = """You play a person who is writing to an assistant. Stay in that role.
Write only that person's next message, and keep it short. Give what your brief holds when it is \
asked for, and invent nothing beyond it. Never quote the brief.
Once your matter is settled, or clearly will not be, answer with {leave} alone.

Your brief:
{brief}"""


class UserSimulator(ABC):
    @abstractmethod
    async def answer(self, episode: EpisodeSpec, steps: Sequence[Step]) -> None:
        """Set `user` on the last step, or leave it to end the conversation."""

    @property
    def status_message(self) -> str:
        return ""

    async def close(self) -> None:  # noqa: B027 - a script holds nothing
        """Let go of connections."""


def user_exchanges(steps: Sequence[Step]) -> Iterator[tuple[str, str | None]]:
    """What the user read each time that it was their turn, and what they answered."""
    said: list[str] = []
    for step in steps:
        said.append(step.said_and_thought()[0])
        if step.user is not None or step is steps[-1]:
            yield "\n\n".join(filter(None, said)), step.user
            said = []


class ScriptedUser(UserSimulator):
    async def answer(self, episode: EpisodeSpec, steps: Sequence[Step]) -> None:
        if episode.task.user is None or not episode.task.user.script:
            raise PolicyError("The user simulator is scripted, and the task has no script.")
        unused, heard = list(episode.task.user.script), ""
        for heard, answered in user_exchanges(steps):  # noqa: B007 - the last is wanted below
            if used := next((line for line in unused if line.say == answered), None):
                unused.remove(used)
        for line in unused:
            phrases = [phrase.strip().casefold() for phrase in line.when.split("|")]
            if not line.when.strip() or any(holds_phrase(heard.casefold(), p) for p in phrases):
                steps[-1].user = line.say
                return


class ModelUser(UserSimulator):
    def __init__(self, model: Policy) -> None:
        self.model = model

    @property
    def status_message(self) -> str:
        return self.model.status_message and f"The user simulator: {self.model.status_message}"

    async def close(self) -> None:
        await self.model.close()

    async def answer(self, episode: EpisodeSpec, steps: Sequence[Step]) -> None:
        if episode.task.user is None or not episode.task.user.brief.strip():
            raise PolicyError("The user simulator is a model, and the task has no brief for it.")
        if any(step.user_leaves for step in steps):
            return
        system = INSTRUCTIONS.format(leave=LEAVE, brief=episode.task.user.brief)
        mirrored = Trajectory(system, "Hello. How can I help?", [Step(episode.task.prompt_text)])
        for heard, answered in user_exchanges(steps):
            mirrored.steps[-1].user = heard or "…"
            if answered is not None:
                mirrored.steps.append(Step(answered or "…"))
        try:
            reply = await self.model.act(episode, mirrored)
        except (PolicyError, PolicyUnusable) as error:
            raise type(error)(f"The user simulator failed. {error}") from error
        except ContextFull as error:
            raise PolicyError(f"The user simulator failed. {error}") from error
        steps[-1].user_tokens = reply.tokens or None
        text = reply.said_and_thought()[0].strip()
        if reply.stop or not text:
            how = f"stopped: {reply.stop.replace('_', ' ')}" if reply.stop else "was empty"
            raise PolicyError(f"The user simulator failed. Its reply {how}.")
        # “Yes, go ahead. <done/>” still needs the agent's action, so the agent gets one more say.
        steps[-1].user_leaves = LEAVE in text or None
        steps[-1].user = text.replace(LEAVE, "").strip() or None
