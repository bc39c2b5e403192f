"""What a page says about work that is not done yet."""

from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from webapp.pages.templatetags.numbers import duration
from webapp.work import leases, workers


@dataclass(frozen=True)
class WorkProgress:
    done: int
    total: int
    waiting: str  # what for, if the work is not moving
    seconds_left: float | None

    @property
    def status(self) -> str:
        if self.waiting:
            return self.waiting
        if self.seconds_left is None:
            return "starting"
        return f"about {duration(self.seconds_left)} left"


def describe_progress(
    work: str, done: int, total: int, started: datetime | None, before: int = 0
) -> WorkProgress:
    """`before` of the `done` were there already at `started`."""
    if not workers.any_alive():
        return WorkProgress(done, total, "No worker is running. Start one: rewardlab worker", None)
    if work not in leases.held_work():
        return WorkProgress(done, total, "Waiting for a worker to take it.", None)
    elapsed = (timezone.now() - started).total_seconds() if started else 0
    if done <= before or elapsed <= 1:
        return WorkProgress(done, total, "", None)
    seconds_each = elapsed / (done - before)
    return WorkProgress(done, total, "", seconds_each * (total - done))
