"""Which worker hosts which of a training's episodes.

Each worker claims a fair share of those that are queued. If a worker is lost, another plays its
episodes' actions again in a fresh sandbox, and goes on only if they lead to the same state.
"""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import F, Q, QuerySet

from environments.harness import Harness
from environments.tasks import Task
from environments.trajectory import Step
from webapp.database import PolledQuery, among
from webapp.runs.models import Run
from webapp.training import capacity, episodes
from webapp.training.models import LiveEpisode, TrainingSession
from webapp.work import leases, workers
from webapp.work.leases import HeldLease

SMALLEST_SHARE = 4  # fewer are not worth waiting for another worker
LEFT_TO_OTHERS_SECONDS = workers.BEAT_SECONDS + 0.5  # by then each has swept, and taken its share
OVERBOOKED_SECONDS = 15  # then one that no worker has room for is taken, since its trainer waits
RECOVERY_SECONDS = 1
MAX_LOSSES = 1  # an episode that has met more may be what kills the workers

_in_sandboxes: set[int] = set()  # the episodes that this worker hosts, of all trainings


class _HostedRow(NamedTuple):
    id: int
    taken: int
    state: str
    is_held_here: bool
    has_sandbox: bool


def hosted() -> QuerySet[LiveEpisode]:
    found = LiveEpisode.objects.filter(state__in=LiveEpisode.HOSTED, training__run__deleted=False)
    return found.exclude(training__run__state__in=TrainingSession.CLOSED)


class EpisodeClaims:
    """One worker's part in one training."""

    def __init__(self, training: TrainingSession, held: HeldLease) -> None:
        self.training, self.held = training, held
        self.worker_count = 1
        self._first_seen: dict[int, float] = {}  # of those that are queued
        self._own_sandboxes: set[int] = set()
        self._next_recovery = 0.0
        self._is_open = True
        own = training.episodes.filter(state__in=LiveEpisode.HOSTED)
        own = own.annotate(is_held_here=Q(holder=held.token)).order_by("id")
        self._hosted = PolledQuery(own.values_list(*_HostedRow._fields))

    def update(self) -> dict[int, int]:
        """Claims its share. Gives the steps that were sent to each episode that it now hosts."""
        if time.monotonic() >= self._next_recovery:
            self._recover()
        rows = self._rows()
        if wanted := self._to_claim(rows):
            with self.held.writing():
                queued = LiveEpisode.objects.filter(
                    pk__in=among(wanted), state=LiveEpisode.State.QUEUED
                )
                # Workers that waited for each other's rows could deadlock.
                free = queued.select_for_update(skip_locked=True, no_key=True)
                claimed = queued.filter(pk__in=among(list(free.values_list("pk", flat=True))))
                claimed.update(state=LiveEpisode.State.PLAYING, holder=self.held.token)
            rows = self._rows()
        own = [row for row in rows if self._is_own(row)]
        self._note_sandboxes({row.id for row in own if row.has_sandbox})
        return {row.id: row.taken for row in own}

    def close(self) -> None:
        self._note_sandboxes(set())

    def _note_sandboxes(self, ids: set[int]) -> None:
        _in_sandboxes.difference_update(self._own_sandboxes - ids)
        _in_sandboxes.update(ids)
        self._own_sandboxes = ids

    def _rows(self) -> list[_HostedRow]:
        """It is asked many times a second, so whether the training is closed is asked apart."""
        return [_HostedRow(*row) for row in self._hosted.rows()] if self._is_open else []

    def _is_own(self, row: _HostedRow) -> bool:
        return row.state == LiveEpisode.State.PLAYING and bool(row.is_held_here)

    def _to_claim(self, rows: list[_HostedRow]) -> list[int]:
        now, wanted = time.monotonic(), []
        queued = [row for row in rows if row.state == LiveEpisode.State.QUEUED]
        self._first_seen = {row.id: self._first_seen.get(row.id, now) for row in queued}
        if self.training.version.harness.limits_instances:  # a limit that one worker keeps
            return [row.id for row in queued] if self._is_only_host(rows) else []
        share = max(SMALLEST_SHARE, math.ceil(len(rows) / self.worker_count))
        share -= sum(map(self._is_own, rows))
        room = capacity.episode_capacity() - len(_in_sandboxes) if queued else 0
        for row in queued:
            waited = now - self._first_seen[row.id]
            is_due = share > 0 or waited > LEFT_TO_OTHERS_SECONDS
            if not row.has_sandbox or (is_due and room > 0) or waited > OVERBOOKED_SECONDS:
                wanted.append(row.id)
                share, room = share - 1, room - row.has_sandbox
        return wanted

    def _is_only_host(self, rows: list[_HostedRow]) -> bool:
        """The one that has episodes stays it. Else all agree on the first by its lease."""
        if not rows or any(row.state == LiveEpisode.State.PLAYING for row in rows):
            return any(map(self._is_own, rows))
        return self.held.token == min(leases.holders(self.training.work), default=None)

    def _recover(self) -> None:
        """Queue again what lost workers had, where that can be played again."""
        self._next_recovery = time.monotonic() + RECOVERY_SECONDS
        self.worker_count = max(1, workers.alive_workers().count())
        self.held.check()
        run = Run.objects.filter(pk=self.training.pk)
        self._is_open = run.exclude(state__in=TrainingSession.CLOSED).exists()
        playing = self.training.episodes.filter(state=LiveEpisode.State.PLAYING)
        holders = set(playing.values_list("holder", flat=True).distinct())
        if dead := holders - leases.holders(self.training.work):
            lost = playing.filter(Q(holder__in=dead) | Q(holder=None))
            harness = self.training.version.harness
            found = lost.select_related("stored")
            ids = [each.pk for each in found if _can_be_repeated(harness, each.stored.task)]
            with self.held.writing():
                again = lost.filter(pk__in=among(ids), losses__lt=MAX_LOSSES)
                again.update(state=LiveEpisode.State.QUEUED, losses=F("losses") + 1)
                episodes.abort(lost, episodes.LOST)


def _can_be_repeated(harness: Harness, task: Task) -> bool:
    """Not where an action may have reached the outside, or a model has played the user."""
    has_network = task.sandbox.get("network", harness.sandbox.network)
    has_network = has_network or (harness.env and harness.env.network)
    has_remote = any(server.url for server in harness.mcp_servers) or not all(
        map(task.is_own_server, task.mcp_servers)
    )
    return not (has_network or has_remote or harness.user == "model")


def leads_to_same_state(again: Sequence[Step], first: Sequence[Step], has_instances: bool) -> bool:
    """For the latest of the steps that were played `again`.

    Commands may print other times. Only what a class or a server says and pays shows its state.
    """
    new, old = again[-1], first[len(again) - 1]
    shown = [(step.results, step.user, step.reward, step.rewards) for step in (new, old)]
    if has_instances and shown[0] != shown[1]:
        return False
    statuses = [[result.status for result in step.results] for step in (new, old)]
    return new.after == old.after and statuses[0] == statuses[1]
