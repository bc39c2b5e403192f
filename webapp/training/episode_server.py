"""A worker's side of a training's episodes: its share on one event loop, played and not graded."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from django.db.models import Q, QuerySet

from environments.common import jsondata
from environments.harness import Harness
from environments.policies import base
from environments.trajectory import Opening, Step, Stop, Trajectory
from rewards.grading.runner import RolloutResult, RolloutRunner
from rewards.spec import Reward
from webapp.database import DatabaseThread, among
from webapp.runs.execution import policies
from webapp.runs.launch.launching import LaunchSettings
from webapp.training import episodes, gateway_episodes, hosting, trainings
from webapp.training.models import LiveEpisode, LiveStep, TrainingSession
from webapp.work import workers
from webapp.work.leases import HeldLease
from webapp.work.runtime import get_runtime

logger = logging.getLogger(__name__)

BUSY_POLL_SECONDS = 0.15
LINGER_SECONDS = 2  # with no episode, in case another comes
SHARED_LINGER_SECONDS = 30  # beside other workers, since coming back waits for a sweep


def active_trainings() -> QuerySet[TrainingSession]:
    return TrainingSession.objects.filter(pk__in=hosting.hosted().values("training"))


def serve(training_id: int, held: HeldLease) -> None:
    """Every worker does this, each under a lease of its own."""
    if not (training := trainings.undeleted_trainings().filter(pk=training_id).first()):
        return
    try:
        server = EpisodeServer(training, held)
    except base.PolicyUnusable as error:
        fail(training.pk, held, str(error))
    else:
        asyncio.run(server.serve())


def fail(training_id: int, held: HeldLease, message: str) -> None:
    hosted = LiveEpisode.objects.filter(training=training_id, state__in=LiveEpisode.HOSTED)
    with held.writing():
        episodes.abort(
            hosted.filter(Q(holder=held.token) | Q(state=LiveEpisode.State.QUEUED)), message
        )


@dataclass
class RemotePolicy(base.Policy):
    """The trainer, as the policy of one episode."""

    id: int
    harness: Harness
    has_own_end: bool
    uses_gateway: bool = False
    actions: asyncio.Queue[Step] = field(default_factory=asyncio.Queue)
    taken: int = 0
    told: int = 0
    steps: Sequence[Step] = ()  # that are complete, and known not to be the last unless it `ended`
    ended: RolloutResult | None = None
    untold_opening: Opening | None = None
    earlier: Sequence[Step] = ()  # that a lost worker has played, and that are played again
    earlier_opening: Opening | None = None  # that the trainer was told by that worker

    def repeat(self, episode: LiveEpisode, turns: Sequence[LiveStep]) -> None:
        if episode.losses and episode.opening:
            self.earlier_opening = Opening.from_plain(episode.opening)
        self.earlier = [Step.from_plain(turn.played) for turn in turns]
        self.taken = self.told = len(turns)
        for turn in turns:
            self.actions.put_nowait(Step.from_plain(turn.action))

    async def act(self, episode: base.EpisodeSpec, trajectory: Trajectory) -> Step:
        self.steps = list(trajectory.steps)
        if not self._is_as_before(episode, trajectory):
            raise base.PolicyError(episodes.LOST)
        if not self.steps and not self.earlier:
            self.untold_opening = trajectory.opening
        return await self.actions.get()

    def _is_as_before(self, episode: base.EpisodeSpec, trajectory: Trajectory) -> bool:
        """Or else the trainer would be graded on an episode that it never saw."""
        if not self.steps:
            then, now = self.earlier_opening, trajectory.opening
            return not (then and now) or then.observation == now.observation
        if len(self.steps) > len(self.earlier):
            return True
        has_instances = self.harness.has_instances_for(episode.task)
        return hosting.leads_to_same_state(self.steps, self.earlier, has_instances)


_Report = tuple[int, int, Sequence[Step], RolloutResult | None, Opening | None]
"""An episode, how many of its steps are stored, the steps after those, its end and its opening."""
_NewEpisode = tuple[LiveEpisode, list[LiveStep]]
"""With the steps that a lost worker has played."""


class EpisodeServer:
    def __init__(self, training: TrainingSession, held: HeldLease) -> None:
        self.training, self.held, launch = training, held, LaunchSettings(**training.run.launch)
        self.simulator = policies.make_simulator(training.run, launch)
        self.harness, self.seed = training.version.harness, launch.seed
        self.claims = hosting.EpisodeClaims(training, held)
        self.policies: dict[int, RemotePolicy] = {}
        self.tasks: dict[int, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        database, busy = DatabaseThread(), time.monotonic()
        try:
            while (
                time.monotonic() < busy + self._linger_seconds() and not workers.stopping.is_set()
            ):
                reports = [
                    self._report(policy) for policy in self.policies.values() if _has_news(policy)
                ]
                # One that has ended may be opened again, and is then new.
                taken = {id_: each.taken for id_, each in self.policies.items() if not each.ended}
                self._follow(*await database.call(self._exchange, reports, taken))
                busy = time.monotonic() if self.policies else busy
                await self._pause()
        finally:
            self.claims.close()
            for id_ in self.policies:
                self.tasks[id_].cancel()
            await asyncio.gather(*self.tasks.values(), return_exceptions=True)
            if self.simulator:
                await self.simulator.close()
            await database.close()

    async def _pause(self) -> None:
        """While all its episodes are at work, only a new one could be missed, so it asks seldom."""
        until = time.monotonic() + BUSY_POLL_SECONDS
        while True:
            await asyncio.sleep(workers.POLL_SECONDS)
            own = self.policies.values()
            is_alone = not own and self.claims.worker_count == 1
            if is_alone or time.monotonic() >= until or any(map(_needs_exchange, own)):
                return

    def _linger_seconds(self) -> float:
        return SHARED_LINGER_SECONDS if self.claims.worker_count > 1 else LINGER_SECONDS

    def _report(self, policy: RemotePolicy) -> _Report:
        told, policy.told = policy.told, max(policy.told, len(policy.steps))
        opening, policy.untold_opening = policy.untold_opening, None
        return policy.id, told, policy.steps[told:], policy.ended, opening

    def _exchange(
        self, reports: list[_Report], taken: dict[int, int]
    ) -> tuple[set[int], list[_NewEpisode], list[tuple[int, Step]]]:
        """Store `reports`. Gives its open episodes, those that are new, and the new actions."""
        if reports:
            with self.held.writing():
                for report in reports:
                    self._store(*report)
        counts = self.claims.update()
        new = []
        if ids := [id_ for id_ in counts if id_ not in taken]:
            for episode in LiveEpisode.objects.filter(pk__in=among(ids)).select_related("stored"):
                played = episode.turns.filter(played__isnull=False).order_by("number")
                new.append((episode, list(played) if episode.answered else []))
        moved = [id_ for id_, count in counts.items() if count > taken.get(id_, 0)]
        turns = LiveStep.objects.filter(episode__in=among(moved), played__isnull=True)
        actions = (
            [(turn.episode_id, Step.from_plain(turn.action)) for turn in turns] if moved else []
        )
        return set(counts), new, actions

    def _store(
        self,
        id_: int,
        told: int,
        steps: Sequence[Step],
        ended: RolloutResult | None,
        opening: Opening | None,
    ) -> None:
        is_closing = ended and self.policies[id_].uses_gateway
        if is_closing and gateway_episodes.reopen_if_changes_failed(id_, steps):
            return
        row = LiveEpisode.objects.filter(
            pk=id_, state=LiveEpisode.State.PLAYING, holder=self.held.token
        )
        if not row.update(answered=told + len(steps), expires=episodes.expiry(self.training)):
            return
        if opening:
            row.update(opening=opening.plain())
        for number, step in enumerate(steps, told + 1):
            LiveStep.objects.filter(episode=id_, number=number).update(played=step.plain())
        if ended:
            stop, error = ended.trajectory.stop, ended.trajectory.error
            row.update(state=LiveEpisode.State.ENDED, stop=stop, error=error, log=ended.log)

    def _follow(
        self, open_: set[int], new: list[_NewEpisode], actions: list[tuple[int, Step]]
    ) -> None:
        for id_ in self.policies.keys() - open_:
            del self.policies[id_]
            self.tasks[id_].cancel()
        self.tasks = {
            id_: t for id_, t in self.tasks.items() if id_ in self.policies or not t.done()
        }
        for episode, played in new:
            terms = episodes.reset_request_of(episode)
            policy = RemotePolicy(episode.pk, self.harness, terms.by_call, bool(terms.gateway))
            policy.repeat(episode, played)
            self.policies[episode.pk] = policy
            self.tasks[episode.pk] = asyncio.create_task(self._play(policy, episode))
        for id_, action in actions:
            self.policies[id_].taken += 1
            self.policies[id_].actions.put_nowait(action)

    async def _play(self, policy: RemotePolicy, episode: LiveEpisode) -> None:
        user_seed = int(jsondata.digest([self.seed, episode.pk])[:8], 16) >> 1
        # One of its own, since a runner remembers a failed set-up, and a training lasts for days.
        runner = RolloutRunner(
            get_runtime(), self.harness, Reward(), self.seed, self.simulator, is_urgent=True
        )
        try:
            start = base.EpisodeSpec(episode.stored.task, user_seed, environment_seed=episode.seed)
            if policy.uses_gateway:  # its one step brings the agent's files
                start = replace(start, own_tools=("put_files",), needs_workspace=True)
            played = await runner.play(start, policy)
        except Exception as error:  # a fault in one episode must not cost the others
            reason = str(error)
            if not isinstance(error, base.PolicyUnusable):
                logger.exception("Episode %s broke.", policy.id)
                reason = f"It broke, which is a fault in Rewardlab ({type(error).__name__})."
            played = RolloutResult(Trajectory("", "", list(policy.steps), Stop.ERROR, reason))
        ends_sooner = len(played.trajectory.steps) <= len(policy.earlier)
        if policy.earlier and ends_sooner:
            played.trajectory.stop, played.trajectory.error = Stop.ERROR, episodes.LOST
        policy.steps, policy.ended = played.trajectory.steps, played


def _needs_exchange(policy: RemotePolicy) -> bool:
    return _has_news(policy) or len(policy.steps) >= policy.taken


def _has_news(policy: RemotePolicy) -> bool:
    return bool(policy.ended or policy.untold_opening) or len(policy.steps) > policy.told
