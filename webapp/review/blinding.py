"""What a review queue hides from its reviewers: rewards, and each other's reviews.

Pages and endpoints load a run, a rollout or a training through `Visibility.check_object`, which
refuses one whose rewards are hidden. A view that shows no reward opts out with `while_blind=True`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from django.db.models import Exists, Model, OuterRef, Q, QuerySet

from environments.common.errors import InputError
from environments.common.text import quoted
from webapp.accounts.access import Access
from webapp.accounts.models import Role
from webapp.catalog.models import Environment, StoredRewardTest
from webapp.database import among
from webapp.review.models import Annotation, Assignment, Queue, QueueItem
from webapp.runs.models import Rollout, Run

Shown = TypeVar("Shown")
HIDDEN = "Its reward is hidden from you until you are through with your queue."


class RewardHidden(InputError):
    def __init__(self, queue: Queue) -> None:
        super().__init__(
            f"You are reviewing rollouts of this run blind to the reward, in {quoted(queue.name)}. "
            "Its rewards show once you have reviewed or skipped your items there."
        )
        self.queue = queue


def live_items() -> QuerySet[QueueItem]:
    gone = Q(rival__run__deleted=True) | Q(suggestion__deleted=True)
    return QueueItem.objects.filter(rollout__run__deleted=False).exclude(gone)


def rollouts_with_trajectories(trajectories: Iterable[int]) -> Q:
    """For rollouts: every grading of these."""
    ids = list(trajectories)  # with an OR of both columns, SQLite would read every rollout
    again = Rollout.objects.filter(original__in=among(ids), original__isnull=False)
    return Q(pk__in=among([*ids, *again.values_list("pk", flat=True)]))


@dataclass(frozen=True)
class Visibility:
    """It is worked out once, so make one for each request."""

    access: Access

    @cached_property
    def _open(self) -> QuerySet[QueueItem]:
        going = self.access.project.queues.filter(closed=False)
        return live_items().filter(queue__in=going, state=QueueItem.State.OPEN)

    @cached_property
    def _mine(self) -> QuerySet[QueueItem]:
        """The open items of my queues."""
        if not (self.access.user and self.access.is_at_least(Role.REVIEWER)):
            return QueueItem.objects.none()
        return self._open.filter(queue__reviewers=self.access.user)

    @property
    def to_review(self) -> QuerySet[QueueItem]:
        through = Assignment.objects.filter(item=OuterRef("pk"), user=self.access.user)
        return self._mine.filter(~Exists(through.exclude(state=Assignment.State.HELD)))

    @cached_property
    def _under_review_by_queue(self) -> dict[Queue, set[int]]:
        queues = Queue.objects.filter(pk__in=self._mine.values("queue"))
        return {queue: _trajectories(self._open.filter(queue=queue)) for queue in queues}

    @cached_property
    def under_review(self) -> set[int]:
        """The trajectories that I and others may be reviewing just now."""
        return set().union(*self._under_review_by_queue.values())

    @cached_property
    def shared(self) -> set[int]:
        """Those of them that take more reviews than mine."""
        pairs = self._under_review_by_queue.items()
        return {id_ for queue, ids in pairs if queue.reviews_per_item > 1 for id_ in ids}

    @property
    def annotations(self) -> QuerySet[Annotation]:
        """Nobody sees another's review of an open item, nor do its reviewers each other's notes.

        What was said before the queue was made stays, or a new queue would change every count.
        """
        hidden = Q(item__in=self._open.values("pk"))
        shown = Q(pk__in=[])
        for queue, trajectories in self._under_review_by_queue.items():
            on_them = Q(trajectory__in=among(trajectories)) | Q(rival__in=among(trajectories))
            hidden |= Q(on_them, created__gte=queue.created, author__in=queue.reviewers.all())
        if self.access.user:
            shown = Q(author=self.access.user)
        return self.access.project.annotations.filter(~hidden | shown, deleted=False)

    @cached_property
    def hidden_count(self) -> int:
        if not self._open.exists():
            return 0
        return (
            self.access.project.annotations.filter(deleted=False).count() - self.annotations.count()
        )

    @cached_property
    def blind_queues(self) -> list[Queue]:
        """The queues that hide rewards from me until I am through with them."""
        hiding = list(self.access.project.queues.filter(closed=False, hides_reward=True))
        return [queue for queue in hiding if self.to_review.filter(queue=queue).exists()]

    @cached_property
    def hidden(self) -> set[int]:
        """The trajectories whose reward I may not see."""
        return _trajectories(QueueItem.objects.filter(queue__in=self.blind_queues))

    @cached_property
    def hidden_runs(self) -> dict[int, Queue]:
        """A run's means, advantages and filters would all give a reward away."""
        found: dict[int, Queue] = {}
        for queue in self.blind_queues:
            rollouts = Rollout.objects.filter(
                rollouts_with_trajectories(_trajectories(queue.items.all()))
            )
            found |= dict.fromkeys(rollouts.values_list("run_id", flat=True).distinct(), queue)
        if telling := self._telling_tests:
            audits = Run.objects.filter(kind=Run.Kind.AUDIT, environment__in=telling)
            found |= {pk: telling[of] for pk, of in audits.values_list("pk", "environment")}
        return found

    @cached_property
    def _telling_tests(self) -> dict[int, Queue]:
        """The environments with a reward test that was made from a hidden rollout."""
        found: dict[int, Queue] = {}
        for queue in self.blind_queues:
            ids = among(_trajectories(queue.items.all()))
            tests = StoredRewardTest.objects.filter(Q(rollout__in=ids) | Q(rival__in=ids))
            found |= dict.fromkeys(tests.values_list("environment", flat=True), queue)
        return found

    def check_tests(self, environment: Environment) -> None:
        """Before all its reward tests are handed out."""
        if queue := self._telling_tests.get(environment.pk):
            raise RewardHidden(queue)

    def check(self, runs: Iterable[Run]) -> None:
        for run in runs:
            if run.pk in self.hidden_runs:
                raise RewardHidden(self.hidden_runs[run.pk])

    def check_object(self, loaded: Model) -> None:
        """For whatever an address names: a run, or something that is part of one."""
        run_id = loaded.pk if isinstance(loaded, Run) else getattr(loaded, "run_id", None)
        if run_id is not None and run_id in self.hidden_runs:
            raise RewardHidden(self.hidden_runs[run_id])

    def masked(self, rollout: Shown) -> Shown:
        """A rollout, or what is shown of it, without anything that tells its reward."""
        vars(rollout).update(reward=None, success=None, reason=HIDDEN)
        return rollout


def _trajectories(items: QuerySet[QueueItem]) -> set[int]:
    return {
        id_ for pair in items.values_list("trajectory", "rival_trajectory") for id_ in pair if id_
    }
