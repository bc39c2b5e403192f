"""How many trainers' episodes may hold a sandbox at once.

They do not share the places of runs. A trainer keeps a whole batch open until it scores it, so an
episode that queued for a place could wait for ever. One that does not fit is refused at its start.
"""

import os
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.db.models import QuerySet

from environments.common import limits
from webapp.catalog.versions import Conflict
from webapp.training.models import LiveEpisode, TrainingSession
from webapp.work import workers

MAX_OPEN = 1024  # in one training, with a sandbox or without
EPISODE_BYTES = 128 * limits.MB  # that one is reckoned to use; most of the time its shell is idle
CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")


class TooManyEpisodes(Conflict):
    pass


def episode_capacity() -> int:
    """In a worker on this machine."""
    return settings.EPISODES or max(1, _memory() // EPISODE_BYTES)


def _memory() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # it says "max" where there is no limit
        return min(memory, int(CONTAINER_MEMORY.read_text()))
    return memory


def check_room(training: TrainingSession, holds_sandbox: bool = True) -> None:
    """For one more episode of `training`."""
    own = training.episodes.filter(state__in=LiveEpisode.OPEN).count()
    if own >= MAX_OPEN:
        raise TooManyEpisodes(f"A training has {MAX_OPEN:,} open episodes at most. Close some.")
    if not (holds_sandbox and training.version.harness.holds_sandbox):
        return
    reported = workers.alive_workers().values_list("facts", flat=True)
    sizes = [facts["episode_places"] for facts in reported if "episode_places" in facts]
    sizes = sizes or [episode_capacity()]
    advice = "Use a smaller batch, or set REWARDLAB_EPISODES on a worker that has the memory."
    if own >= sum(sizes):
        raise TooManyEpisodes(
            f"The workers have room for {sum(sizes):,} episodes with a sandbox. {advice}"
        )
    if _in_sandboxes().count() >= sum(sizes):
        raise TooManyEpisodes(
            f"The workers have room for {sum(sizes):,} episodes with a sandbox, and other "
            f"trainings hold {sum(sizes) - own:,}. Cancel any whose trainer has gone. {advice}"
        )


def _in_sandboxes() -> QuerySet[LiveEpisode]:
    found = LiveEpisode.objects.filter(state__in=LiveEpisode.OPEN, has_sandbox=True)
    return found.filter(training__run__deleted=False).exclude(
        training__run__state__in=TrainingSession.CLOSED
    )
