"""Reset, step and close, as a trainer sees them. The HTTP and the WebSocket API both call these."""

from dataclasses import replace
from typing import Any

from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, Field

from environments.common.errors import InputError
from environments.episodes.loop import initial_trajectory
from environments.formats.messages import chat, prompts
from environments.trajectory import Step, Stop, Trajectory
from rewards.grading.pipeline import unscored_breakdown
from rewards.training import TrainerAttempt
from webapp.runs.models import Run
from webapp.runs.reports.requests import StepTokens, sent_requests
from webapp.training import episodes, gateway_episodes, recording, scoring, served_tools, trainings
from webapp.training.gateway_episodes import GatewayAccess
from webapp.training.models import LiveEpisode, TrainingSession
from webapp.training.schemas import FinishRequest, ResetRequest, StepRequest, TrainerBatch

TIDIED_AT_ONCE = 200


class Observation(BaseModel):
    episode: int
    task: str
    seed: int = Field(description="That its set-up script and tools get.")
    number: int = Field(description="Of the step that it answers; 0 at the start.")
    messages: list[dict[str, Any]] = Field(description="To add to the conversation.")
    text: str = Field(description="What those say.")
    opening: str = Field(
        "", description="At the start, the environment class's first words. The messages have them."
    )
    tools: list[dict[str, Any]] = Field(description="At the start, in OpenAI's form.")
    done: bool
    stop: Stop | None = Field(description="Why it ended.")
    reward: float | None = Field(description="Null until it is done, if deferred, or if unscored.")
    reason: str = Field(description="Why it is unscored.")
    result: dict[str, Any] | None = Field(description="With its parts, as a batch gives it.")
    gateway: GatewayAccess | None = Field(None, description="At the start, if it was asked for.")
    tokens: list[StepTokens] = Field(
        [], description="Once it is finished, if its server gave token ids or logprobs."
    )


def reset(training: TrainingSession, terms: ResetRequest, site: str = "") -> Observation:
    """`site` is the address at which the caller has reached us."""
    episode = episodes.start(training, terms)
    opening = episodes.wait_for_opening(episode)
    if terms.by_call and opening and episode.stored.task.mcp_servers:
        try:
            served_tools.check_offered(training.version, episode.stored.task, opening.tools)
        except InputError:
            close(episode)  # the trainer never learns its id
            raise
    harness = training.version.harness
    told = chat.as_sent(initial_trajectory(harness, episode.stored.task, opening=opening))
    seen = _observation(episode, 0, chat.to_messages(told))
    seen.tools, seen.opening = chat.to_tools(told), opening.observation if opening else ""
    if terms.gateway:
        seen.gateway, seen.tools = gateway_episodes.access_to(episode, terms.gateway, site), []
    if episode.stop == Stop.ERROR and not episode.taken:
        seen.done, seen.stop, seen.reason = True, Stop.ERROR, episode.error
    return seen


def step(episode: LiveEpisode, move: StepRequest) -> Observation:
    number, terms = episodes.act(episode, move), episodes.reset_request_of(episode)
    played = episode.turns.filter(number=number).values_list("played", flat=True).first()
    is_in_text = episode.training.version.harness.tool_calls == "text" and not terms.by_call
    told = Trajectory("", "", [Step.from_plain(played or {})], calls_in_text=is_in_text)
    _, *answers = chat.to_messages(replace(chat.as_sent(told), system=""))
    seen = _observation(episode, number, answers)
    if episode.state != LiveEpisode.State.ENDED or number < episode.taken:
        return seen
    return _ended(episode, seen, Stop(episode.stop), episode.error)


def finish(episode: LiveEpisode, request: FinishRequest) -> Observation:
    """The end of an episode that an agent has played through the gateway."""
    episodes.finish(episode, request)
    played = episodes.trajectory_of(episode.training, episode)
    seen = _observation(episode, len(played.steps), [])
    seen.tokens = [sent.tokens for sent in sent_requests(played.steps) if sent.tokens]
    return _ended(episode, seen, played.stop, played.error)


def _ended(episode: LiveEpisode, seen: Observation, stop: Stop, error: str) -> Observation:
    terms = episodes.reset_request_of(episode)
    end: dict[str, Any] = {"done": True, "stop": stop, "reason": error}
    if not terms.is_deferred:
        attempt = TrainerAttempt(task=terms.task, episode=episode.pk, group=terms.group)
        batch = TrainerBatch(
            attempts=[attempt],
            step=terms.step,
            group_size=terms.group_size,
            trains=terms.trains,
            request_id=f"episode {episode.pk}",
        )
        [result] = scoring.score(episode.training, batch)
        end |= {"reward": result["reward"], "reason": result["reason"], "result": result}
    return seen.model_copy(update=end)


def _observation(episode: LiveEpisode, number: int, messages: list[chat.Message]) -> Observation:
    return Observation(
        episode=episode.pk,
        task=episode.stored.key,
        seed=episode.training.seed if episode.seed is None else episode.seed,
        number=number,
        messages=messages,
        text="\n\n".join(prompts.shown_text(message) for message in messages),
        tools=[],
        done=False,
        stop=None,
        reward=None,
        reason="",
        result=None,
    )


def close(
    episode: LiveEpisode, reason: str = "The trainer closed it before it was scored."
) -> None:
    """Free its sandbox. If it had steps and was never scored, it is recorded as unscored."""
    training, row = episode.training, LiveEpisode.objects.filter(pk=episode.pk, is_settled=False)
    with transaction.atomic():
        run = Run.objects.select_for_update().filter(pk=training.pk).first()
        episodes.abort(row.exclude(stop=Stop.ERROR), reason)
        if not row.update(is_settled=True, expires=episodes.expiry(training)):
            return
        episode.refresh_from_db()
        if (
            (episode.taken or episode.call_count)
            and run
            and run.state not in TrainingSession.CLOSED
        ):
            training.refresh_from_db()
            terms, played = (
                episodes.reset_request_of(episode),
                episodes.trajectory_of(training, episode),
            )
            result = unscored_breakdown(training.version.reward.spec, episode.error)
            arrival = recording.ScoredAttempt(
                episode.stored, str(terms.group), played, result, episode.log, episode.seed
            )
            at = max(1, training.step) if terms.step is None else terms.step
            recording.record(training, [[arrival]], at, terms.group_size)


def tidy() -> None:
    """Give up the episodes that were abandoned, and forget those that are long over."""
    trainings.tidy()
    for episode in episodes.overdue_episodes().filter(is_settled=False)[:TIDIED_AT_ONCE]:
        close(episode, f"It expired after {episode.training.idle_seconds:g} s without a request.")
    long_ago = timezone.now() - trainings.ANSWERS_KEPT
    old = LiveEpisode.objects.filter(is_settled=True, expires__lt=long_ago)
    if ids := list(old.values_list("pk", flat=True)[:TIDIED_AT_ONCE]):
        LiveEpisode.objects.filter(pk__in=ids).delete()
