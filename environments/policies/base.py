"""The contract between the episode loop and a policy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from environments.common.errors import RolloutError
from environments.policies.relaying import RelayedRequest
from environments.tasks import Task
from environments.trajectory import Origin, Step, Stop, Trajectory


class PolicyError(RolloutError):
    """This turn could not be had, through no fault of the policy. The rollout is unscored."""


class RequestRefused(PolicyError):
    """The server will not take this request, however often it is sent."""


class PolicyUnusable(Exception):
    """No turn can be had until someone corrects a setting, such as a key or a model name."""


class ContextFull(Exception):
    """The conversation is too long for the model."""


@dataclass
class RequestFailed(Exception):
    status: int | None  # None where no usable response came
    detail: str
    retry_after: str = ""


@dataclass(frozen=True)
class EpisodeSpec:
    """What sets one rollout apart from the others of its run."""

    task: Task
    seed: int | None = None  # for sampling
    recording: Sequence[Step] = ()
    earlier: Sequence[Step] = ()  # that a fork starts after
    first_action: Step | None = None  # taken in the policy's place
    recorded_stop: Stop | None = None  # what ended the recording, unless its last reply did
    origin: Origin | None = None  # of an imported rollout, or of its fork
    environment_seed: int | None = None  # for set-up and tools, in place of its run's
    own_tools: tuple[str, ...] = ()  # in place of its policy's
    is_regrade: bool = False
    needs_workspace: bool = False  # whatever the harness and the task have
    wants_token_ids: bool = False  # so the gateway asks the server for them, and for logprobs
    relayed: RelayedRequest | None = None  # for one request that the gateway passes on


class Policy(ABC):
    status_message = ""  # what it is waiting out just now, for whoever is watching
    is_model = False
    has_own_end = False  # so that the turn limit does not apply
    own_tools: tuple[str, ...] = ()  # built-in ones that it may call whatever the harness offers

    @abstractmethod
    async def act(self, episode: EpisodeSpec, trajectory: Trajectory) -> Step:
        """The next turn, given the steps so far."""

    def review(self, step: Step) -> None:  # noqa: B027 - most go on whatever came back
        """Told of each step's results."""

    async def close(self) -> None:  # noqa: B027 - most policies hold nothing
        """Let go of connections."""
