"""Making and filling queues, and how far they have got."""

from collections import Counter

from django.db import transaction
from django.db.models import Count, QuerySet
from pydantic import BaseModel, Field

from environments.common.config import MULTILINE, Config
from environments.common.errors import InputError, field_error
from environments.common.text import pluralize, quoted
from rewards.folder import Name
from webapp.accounts.access import Access
from webapp.accounts.models import Project, Role, User
from webapp.review.blinding import Visibility, live_items
from webapp.review.labels import inbox
from webapp.review.models import Assignment, LabelingJob, Notice, Queue, QueueItem
from webapp.review.queues import sampling
from webapp.review.search.filters import RolloutSearch
from webapp.work import leases


class QueueStaffing(Config):
    name: Name
    instructions: str = Field(
        "", max_length=10_000, description="Shown beside each item.", json_schema_extra=MULTILINE
    )
    reviewers: list[str] | None = Field(
        None, max_length=10_000, description="By name. By default, all who may."
    )


class QueueRules(QueueStaffing):
    reviews_per_item: int = Field(1, ge=1, le=20, title="Reviewers for each item")
    hides_reward: bool = Field(
        False,
        title="Blind to the reward",
        description="Until a reviewer is through, the pages of these runs are shut to them.",
    )


class NewQueue(QueueRules, sampling.SampleSettings):
    pairwise: bool = Field(False, description="Two attempts at one task: A, B or a tie.")


class QueueChange(QueueStaffing):
    name: Name = Field("", validate_default=False)
    closed: bool = Field(False, description="It takes no more reviews, and hides nothing.")


def candidates(project: Project) -> list[User]:
    viewers = project.memberships.filter(role=Role.VIEWER, user__is_superuser=False)
    return list(inbox.project_users(project).exclude(pk__in=viewers.values("user")))


def _reviewers(project: Project, names: list[str] | None, needed: int) -> list[User]:
    able = {user.username: user for user in candidates(project)}
    for name in names or []:
        if name not in able:
            raise field_error((("reviewers",), f"{quoted(name)} may not review in this project"))
    chosen = [able[name] for name in dict.fromkeys(able if names is None else names)]
    if len(chosen) < needed:
        few = f"each item needs {pluralize(needed, 'reviewer')}, and there are {len(chosen)}"
        raise field_error((("reviewers",), few))
    return chosen


def open_queue(access: Access, terms: QueueRules, mode: str) -> Queue:
    reviewers = _reviewers(access.project, terms.reviewers, terms.reviews_per_item)
    settings = terms.model_dump(include=set(QueueRules.model_fields) - {"reviewers"})
    queue = access.project.queues.create(author=access.user, mode=mode, **settings)
    queue.reviewers.set(reviewers)
    return queue


def create(visibility: Visibility, find: RolloutSearch, given: NewQueue) -> Queue:
    drawn = sampling.draw(visibility, find, given, given.pairwise, [])
    with transaction.atomic():
        queue = open_queue(
            visibility.access, given, Queue.Mode.PAIR if given.pairwise else Queue.Mode.SINGLE
        )
        _add(queue, drawn)
    return queue


def fill(
    visibility: Visibility, queue: Queue, find: RolloutSearch, how: sampling.SampleSettings
) -> int:
    if queue.closed or queue.mode == Queue.Mode.CONFIRM:
        raise InputError("Rollouts can be added only to an open queue that no model fills.")
    with transaction.atomic():
        lock(queue)
        present = items(queue).values_list("trajectory", "rival_trajectory")
        taken = {frozenset(filter(None, pair)) for pair in present}
        drawn = sampling.draw(visibility, find, how, queue.mode == Queue.Mode.PAIR, taken)
        _add(queue, drawn)
    return len(drawn)


def _add(queue: Queue, drawn: list[sampling.Drawn]) -> None:
    new = (
        QueueItem(
            queue=queue,
            rollout_id=a.id,
            trajectory=a.trajectory,
            rival_id=b.id if b else None,
            rival_trajectory=b.trajectory if b else None,
        )
        for a, b in drawn
    )
    QueueItem.objects.bulk_create(new, batch_size=500)


@transaction.atomic
def change(queue: Queue, given: QueueChange) -> None:
    """Only what was given is written."""
    lock(queue)
    changed = given.model_fields_set - {"reviewers"}
    for name in changed:
        setattr(queue, name, getattr(given, name))
    queue.save(update_fields=changed)
    if given.reviewers is not None:
        # Where members have left, it has too few already. That must not block other changes.
        present = queue.reviewers.filter(pk__in=[each.pk for each in candidates(queue.project)])
        needed = 0 if queue.closed else min(queue.reviews_per_item, present.count())
        queue.reviewers.set(_reviewers(queue.project, given.reviewers, needed))
    if given.reviewers is not None or "closed" in changed:
        _restate_begun(queue)


@transaction.atomic
def update_reviewers(project: Project) -> None:
    """After a member has left or become a viewer, so that no item waits for them."""
    able = candidates(project)
    for queue in project.queues.all():
        if gone := set(queue.reviewers.all()).difference(able):
            lock(queue)
            queue.reviewers.remove(*gone)
            _restate_begun(queue)
    Notice.objects.filter(annotation__project=project).exclude(
        user__in=inbox.project_users(project)
    ).delete()


def _restate_begun(queue: Queue) -> None:
    """Items that former reviewers had in hand are free again."""
    held = Assignment.objects.filter(item__queue=queue, state=Assignment.State.HELD)
    held.exclude(user__in=queue.reviewers.all()).delete()
    if queue.closed:
        return
    for item in items(queue).filter(state=QueueItem.State.OPEN, turns__isnull=False).distinct():
        update_item_states(item)


@transaction.atomic
def delete(queue: Queue) -> None:
    """Its reviews stay, as annotations."""
    for inquiry in LabelingJob.objects.filter(queue=queue):
        leases.revoke(inquiry.work)
    queue.delete()


def lock(queue: Queue) -> None:
    """In a transaction, so that two reviewers never take the last place at an item."""
    list(Queue.objects.select_for_update().filter(pk=queue.pk).values_list("pk"))


def items(queue: Queue) -> QuerySet[QueueItem]:
    return live_items().filter(queue=queue)


def update_item_states(item: QueueItem) -> None:
    """Reviews agree where their verdicts and their labels are the same."""
    if item.state == QueueItem.State.SETTLED:
        return
    reviews = list(item.reviews.filter(is_final=False).prefetch_related("labels"))
    through = item.turns.exclude(state=Assignment.State.HELD).values("user")
    is_enough = len(reviews) >= item.queue.reviews_per_item
    if not is_enough and item.queue.reviewers.exclude(pk__in=through).exists():
        return
    said = {(review.verdict, frozenset(review.labels.all())) for review in reviews}
    item.state = (
        QueueItem.State.AGREED if is_enough and len(said) == 1 else QueueItem.State.DISPUTED
    )
    item.save(update_fields=["state"])


class ReviewerProgress(BaseModel):
    reviewer: str
    done: int
    skipped: int


class QueueProgress(BaseModel):
    items: int
    open: int
    agreed: int
    disputed: int = Field(description="Their reviews differ, or too many skipped them.")
    settled: int
    reviews: int
    reviews_wanted: int
    left_for_me: int
    reviewers: list[ReviewerProgress]


def queue_progress(visibility: Visibility, queue: Queue) -> QueueProgress:
    states = Counter(dict(items(queue).order_by().values_list("state").annotate(Count("id"))))
    turns = Assignment.objects.filter(item__in=items(queue)).values_list("user__username", "state")
    counts = Counter({(name, state): count for name, state, count in turns.annotate(Count("id"))})
    names = {*queue.reviewers.values_list("username", flat=True), *(name for name, _ in counts)}
    shares = [
        ReviewerProgress(reviewer=name, done=counts[name, "done"], skipped=counts[name, "skipped"])
        for name in sorted(names)
    ]
    done = sum(share.done for share in shares)
    begun = turns.filter(item__state=QueueItem.State.OPEN, state=Assignment.State.DONE).count()
    return QueueProgress(
        items=states.total(),
        **{state: states[state] for state in QueueItem.State.values},
        reviews=done,
        reviews_wanted=done + states["open"] * queue.reviews_per_item - begun,
        left_for_me=visibility.to_review.filter(queue=queue).count(),
        reviewers=shares,
    )
