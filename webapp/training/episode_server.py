"""A worker's side of a training's episodes: all on one event loop, played and not graded."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from django.db.models import QuerySet

from environments.common import jsondata
from environments.policies import base
from environments.trajectory import Step, Stop, Trajectory
from rewards.grading.runner import Arena, Played
from rewards.spec import Reward
from webapp.database import DatabaseThread, among
from webapp.runs.execution import policies
from webapp.runs.launch.launching import Launch
from webapp.training import capacity, episodes, trainings
from webapp.training.models import Episode, Training, Turn
from webapp.work import workers
from webapp.work.leases import Hold
from webapp.work.runtime import lab

logger = logging.getLogger(__name__)

LINGER_SECONDS = 2  # with no episode, in case another comes

_served: set[int] = set()  # the trainings that this worker hosts


def _hosted() -> QuerySet[Episode]:
    found = Episode.objects.filter(state__in=Episode.HOSTED, training__run__deleted=False)
    return found.exclude(training__run__state__in=Training.CLOSED)


def active() -> QuerySet[Training]:
    return Training.objects.filter(pk__in=_hosted().values("training"))


def serve(training_id: int, held: Hold) -> None:
    if not (training := trainings.kept().filter(pk=training_id).first()):
        return
    _served.add(training_id)
    try:
        together = _served.copy()
        if len(together) == 1 or capacity.fit_here(together):  # else another worker takes it
            _serve(training, held)
    finally:
        _served.discard(training_id)


def _serve(training: Training, held: Hold) -> None:
    with held.writing():
        episodes.break_off(training.episodes.filter(state=Episode.State.PLAYING), episodes.LOST)
    try:
        host = _Host(training, held)
    except base.PolicyUnusable as error:
        with held.writing():
            episodes.break_off(training.episodes.filter(state__in=Episode.HOSTED), str(error))
    else:
        asyncio.run(host.serve())


@dataclass
class _Seat(base.Policy):
    """The trainer, as the policy of one episode."""

    id: int
    has_own_end: bool
    actions: asyncio.Queue[Step] = field(default_factory=asyncio.Queue)
    taken: int = 0
    told: int = 0
    steps: Sequence[Step] = ()  # that are complete, and known not to be the last unless it `ended`
    ended: Played | None = None

    async def act(self, episode: base.Episode, trajectory: Trajectory) -> Step:
        self.steps = list(trajectory.steps)
        return await self.actions.get()


_Report = tuple[int, int, Sequence[Step], Played | None]
"""An episode, how many of its steps are stored, the steps after those, and its end."""


class _Host:
    def __init__(self, training: Training, held: Hold) -> None:
        self.training, self.held, launch = training, held, Launch(**training.run.launch)
        self.simulator = policies.simulator(training.run, launch)
        self.harness, self.seed = training.version.harness, launch.seed
        self.seats: dict[int, _Seat] = {}
        self.tasks: dict[int, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        database, busy = DatabaseThread(), time.monotonic()
        try:
            while time.monotonic() < busy + LINGER_SECONDS and not workers.stopping.is_set():
                reports = [self._report(seat) for seat in self.seats.values() if _has_news(seat)]
                taken = {id_: seat.taken for id_, seat in self.seats.items()}
                self._follow(*await database.call(self._exchange, reports, taken))
                busy = time.monotonic() if self.seats else busy
                await asyncio.sleep(workers.POLL_SECONDS)
        finally:
            for id_ in self.seats:
                self.tasks[id_].cancel()
            await asyncio.gather(*self.tasks.values(), return_exceptions=True)
            if self.simulator:
                await self.simulator.close()
            await database.close()

    def _report(self, seat: _Seat) -> _Report:
        told, seat.told = seat.told, len(seat.steps)
        return seat.id, told, seat.steps[told:], seat.ended

    def _exchange(
        self, reports: list[_Report], taken: dict[int, int]
    ) -> tuple[set[int], list[Episode], list[tuple[int, Step]]]:
        """Store `reports`. Gives the open episodes, those that are new, and the new actions."""
        own = _hosted().filter(training=self.training)
        if reports:
            with self.held.writing():
                for report in reports:
                    self._store(*report)
        counts = dict(own.values_list("id", "taken"))
        if new := [id_ for id_ in counts if id_ not in taken]:
            with self.held.writing():
                queued = Episode.objects.filter(pk__in=among(new), state=Episode.State.QUEUED)
                queued.update(state=Episode.State.PLAYING)
        moved = [id_ for id_, count in counts.items() if count > taken.get(id_, 0)]
        turns = Turn.objects.filter(episode__in=among(moved), played__isnull=True) if moved else ()
        return (
            set(counts),
            list(Episode.objects.filter(pk__in=among(new)).select_related("stored")) if new else [],
            [(turn.episode_id, Step.from_plain(turn.action)) for turn in turns],
        )

    def _store(self, id_: int, told: int, steps: Sequence[Step], ended: Played | None) -> None:
        row = Episode.objects.filter(pk=id_, state=Episode.State.PLAYING)
        if not row.update(answered=told + len(steps), expires=episodes.expiry(self.training)):
            return
        for number, step in enumerate(steps, told + 1):
            Turn.objects.filter(episode=id_, number=number).update(played=step.plain())
        if ended:
            stop, error = ended.trajectory.stop, ended.trajectory.error
            row.update(state=Episode.State.ENDED, stop=stop, error=error, log=ended.log)

    def _follow(self, open_: set[int], new: list[Episode], actions: list[tuple[int, Step]]) -> None:
        for id_ in self.seats.keys() - open_:
            del self.seats[id_]
            self.tasks[id_].cancel()
        self.tasks = {id_: t for id_, t in self.tasks.items() if id_ in self.seats or not t.done()}
        for episode in new:
            self.seats[episode.pk] = seat = _Seat(episode.pk, episodes.terms_of(episode).by_call)
            self.tasks[episode.pk] = asyncio.create_task(self._play(seat, episode))
        for id_, action in actions:
            self.seats[id_].taken += 1
            self.seats[id_].actions.put_nowait(action)

    async def _play(self, seat: _Seat, episode: Episode) -> None:
        user_seed = int(jsondata.digest([self.seed, episode.pk])[:8], 16) >> 1
        # One of its own, since an arena remembers a failed set-up, and a training lasts for days.
        arena = Arena(lab(), self.harness, Reward(), self.seed, self.simulator, is_urgent=True)
        try:
            start = base.Episode(episode.stored.task, user_seed, world_seed=episode.seed)
            played = await arena.play(start, seat)
        except Exception as error:  # a fault in one episode must not cost the others
            reason = str(error)
            if not isinstance(error, base.PolicyUnusable):
                logger.exception("Episode %s broke.", seat.id)
                reason = f"It broke, which is a fault in Rewardlab ({type(error).__name__})."
            played = Played(Trajectory("", "", list(seat.steps), Stop.ERROR, reason))
        seat.steps, seat.ended = played.trajectory.steps, played


def _has_news(seat: _Seat) -> bool:
    return bool(seat.ended) or len(seat.steps) > seat.told
