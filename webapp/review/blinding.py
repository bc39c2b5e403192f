"""What a queue keeps from whom. Every page, endpoint and export asks here."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from django.db.models import Exists, OuterRef, Q, QuerySet

from environments.errors import InputError
from environments.text import quoted
from webapp.accounts.access import Access
from webapp.accounts.models import Role
from webapp.database import among
from webapp.review.models import Annotation, Item, Queue, Turn
from webapp.runs.models import Rollout, Run

Shown = TypeVar("Shown")
HIDDEN = "Its reward is hidden from you until you are through with your queue."


class Veiled(InputError):
    def __init__(self, queue: Queue) -> None:
        super().__init__(
            f"You are reviewing rollouts of this run blind to the reward, in {quoted(queue.name)}. "
            "Its rewards show once you have reviewed or skipped your items there."
        )
        self.queue = queue


def live_items() -> QuerySet[Item]:
    return Item.objects.filter(rollout__run__deleted=False).exclude(rival__run__deleted=True)


def having(trajectories: Iterable[int]) -> Q:
    """For rollouts: every grading of these."""
    ids = among(trajectories)
    return Q(pk__in=ids) | Q(original__in=ids, original__isnull=False)


@dataclass(frozen=True)
class Sight:
    """It is worked out once, so make one for each request."""

    access: Access

    @property
    def _open(self) -> QuerySet[Item]:
        going = self.access.project.queues.filter(closed=False)
        return live_items().filter(queue__in=going, state=Item.State.OPEN)

    def _mine(self, but: Iterable[str]) -> QuerySet[Item]:
        """The open items of my queues, but for those where my turn is in one of these states."""
        if not (self.access.user and self.access.is_at_least(Role.REVIEWER)):
            return Item.objects.none()
        turns = Turn.objects.filter(item=OuterRef("pk"), user=self.access.user, state__in=but)
        return self._open.filter(~Exists(turns), queue__reviewers=self.access.user)

    @property
    def to_review(self) -> QuerySet[Item]:
        return self._mine([Turn.State.DONE, Turn.State.SKIPPED])

    @cached_property
    def shut(self) -> set[int]:
        """The trajectories where I see only my own annotations, since mine can still change."""
        return _trajectories(self._mine([Turn.State.SKIPPED]))

    @property
    def annotations(self) -> QuerySet[Annotation]:
        """Nobody sees another's review of an item that is still open."""
        hidden, shown = Q(item__in=self._open.values("pk")), Q(pk__in=[])
        if self.shut:
            hidden |= Q(trajectory__in=among(self.shut)) | Q(rival__in=among(self.shut))
            asked = self._mine([Turn.State.SKIPPED]).filter(suggestion__isnull=False)
            shown = Q(pk__in=asked.values("suggestion"))
        if self.access.user:
            shown |= Q(author=self.access.user, is_imported=False, model="")
        return self.access.project.annotations.filter(~hidden | shown, deleted=False)

    @cached_property
    def hidden_count(self) -> int:
        if not self._open.exists():
            return 0
        return (
            self.access.project.annotations.filter(deleted=False).count() - self.annotations.count()
        )

    @cached_property
    def veiling(self) -> list[Queue]:
        """The queues that hide rewards from me until I am through with them."""
        hiding = list(self.access.project.queues.filter(closed=False, hides_reward=True))
        return [queue for queue in hiding if self.to_review.filter(queue=queue).exists()]

    @cached_property
    def veiled(self) -> set[int]:
        """The trajectories whose reward I may not see."""
        return _trajectories(Item.objects.filter(queue__in=self.veiling))

    @cached_property
    def veiled_runs(self) -> dict[int, Queue]:
        """A run's means, advantages and filters would all give a reward away."""
        found: dict[int, Queue] = {}
        for queue in self.veiling:
            rollouts = Rollout.objects.filter(having(_trajectories(queue.items.all())))
            found |= dict.fromkeys(rollouts.values_list("run_id", flat=True).distinct(), queue)
        return found

    def check(self, runs: Iterable[Run]) -> None:
        for run in runs:
            if run.pk in self.veiled_runs:
                raise Veiled(self.veiled_runs[run.pk])

    def masked(self, rollout: Shown) -> Shown:
        """A rollout, or what is shown of it, without anything that tells its reward."""
        vars(rollout).update(reward=None, success=None, reason=HIDDEN)
        return rollout


def _trajectories(items: QuerySet[Item]) -> set[int]:
    return {
        id_ for pair in items.values_list("trajectory", "rival_trajectory") for id_ in pair if id_
    }
