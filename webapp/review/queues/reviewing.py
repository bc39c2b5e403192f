"""Working a queue: taking an item, reviewing or skipping it, and settling a disagreement."""

from datetime import timedelta
from typing import Literal

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Count, Q, QuerySet
from django.utils import timezone
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError, field_error
from webapp.accounts.access import Access
from webapp.accounts.models import Role, User
from webapp.review.blinding import Visibility
from webapp.review.labels import annotations
from webapp.review.labels.annotations import AnnotationContent, Severity, Words
from webapp.review.models import Annotation, Assignment, Queue, QueueItem
from webapp.review.queues import queues

HELD_FOR = timedelta(minutes=20)


class Review(Config):
    verdict: Literal["success", "failure", "a", "b", "tie", "confirm", "reject"] = Field(
        description="The first two for a rollout, the next three for a pair, the last for a model."
    )
    labels: list[str] = Field([], max_length=50, description="By name, for a single rollout.")
    severity: Severity | None = None
    text: Words = ""


@transaction.atomic
def take_next_item(visibility: Visibility, queue: Queue) -> QueueItem | None:
    """The one that I hold, or else the first with a place left. It is kept for me for a while."""
    queues.lock(queue)
    user = visibility.access.user
    mine = visibility.to_review.filter(queue=queue)
    free = _with_a_place(mine, queue, user)
    held = Assignment.objects.filter(user=user, item__queue=queue, state=Assignment.State.HELD)
    if item := free.filter(pk__in=held.values("item")).first() or free.first():
        held.exclude(item=item).delete()
        item.turns.update_or_create(user=user, defaults={"state": Assignment.State.HELD})
    return item


def _with_a_place(
    items: QuerySet[QueueItem], queue: Queue, user: User | None
) -> QuerySet[QueueItem]:
    is_live = Q(turns__state=Assignment.State.HELD, turns__changed__gt=timezone.now() - HELD_FOR)
    is_taken = (Q(turns__state=Assignment.State.DONE) | is_live) & ~Q(turns__user=user)
    found = items.alias(taken=Count("turns", filter=is_taken))
    return found.filter(taken__lt=queue.reviews_per_item).order_by("id")


def reason_not_to_review(visibility: Visibility, item: QueueItem) -> str:
    """Why I cannot review it, or change my review, or nothing."""
    queue = item.queue
    user = visibility.access.user
    if queue.closed:
        return "This queue is closed."
    is_listed = user and queue.reviewers.filter(pk=user.pk).exists()
    if not (is_listed and visibility.access.is_at_least(Role.REVIEWER)):
        return "You are not among this queue’s reviewers."
    turn = item.turns.filter(user=user).values_list("state", flat=True).first()
    is_alone = (
        turn == Assignment.State.DONE
        and item.state == QueueItem.State.AGREED
        and queue.reviews_per_item == 1
    )
    if item.state != QueueItem.State.OPEN and not is_alone:
        return "This item has all its reviews, and they are no longer hidden."
    is_free = _with_a_place(QueueItem.objects.filter(pk=item.pk), queue, user).exists()
    if not is_free and turn not in (Assignment.State.HELD, Assignment.State.DONE):
        return "Others have this item in hand."
    if queue.hides_reward and queue not in visibility.blind_queues:
        return "You are through with this queue and can see its rewards, so your reviews stand."
    return ""


@transaction.atomic
def review(visibility: Visibility, item: QueueItem, given: Review) -> Annotation:
    _enter(visibility, item)
    mine = item.reviews.filter(author=visibility.access.user, is_final=False).first()
    written = _write(visibility.access, item, mine, given)
    item.turns.update_or_create(
        user=visibility.access.user, defaults={"state": Assignment.State.DONE}
    )
    queues.update_item_states(item)
    return written


@transaction.atomic
def skip(visibility: Visibility, item: QueueItem) -> None:
    """It goes to the others. I can still open it and review it, while it has a place left."""
    _enter(visibility, item)
    if item.reviews.filter(author=visibility.access.user).exists():
        raise InputError("You have reviewed this item already.")
    item.turns.update_or_create(
        user=visibility.access.user, defaults={"state": Assignment.State.SKIPPED}
    )
    queues.update_item_states(item)


def _enter(visibility: Visibility, item: QueueItem) -> None:
    queues.lock(item.queue)
    item.refresh_from_db()
    if cause := reason_not_to_review(visibility, item):
        raise InputError(cause)


def to_settle(visibility: Visibility, queue: Queue) -> QuerySet[QueueItem]:
    """A reviewer does not settle their own disagreement. An editor may."""
    access = visibility.access
    disputed = queues.items(queue).filter(state=QueueItem.State.DISPUTED)
    if not (access.user and access.is_at_least(Role.REVIEWER)):
        return disputed.none()
    disputed = (
        disputed.exclude(trajectory__in=visibility.under_review)
        if visibility.under_review
        else disputed
    )
    return disputed if access.can_edit else disputed.exclude(reviews__author=access.user)


def may_settle(visibility: Visibility, item: QueueItem) -> bool:
    """An editor may also overrule an agreement or an earlier adjudication."""
    is_editor = visibility.access.can_edit and visibility.access.user
    if (
        is_editor
        and item.state != QueueItem.State.OPEN
        and item.trajectory not in visibility.under_review
    ):
        return True
    return to_settle(visibility, item.queue).filter(pk=item.pk).exists()


@transaction.atomic
def settle(visibility: Visibility, item: QueueItem, given: Review) -> Annotation:
    queues.lock(item.queue)
    item.refresh_from_db()
    if item.state == QueueItem.State.OPEN:
        raise InputError("This item still waits for reviews.")
    if not may_settle(visibility, item):
        raise PermissionDenied("An editor can settle it, or a reviewer who had no part in it.")
    mine = item.reviews.filter(is_final=True).last()
    mine = mine if mine and mine.author == visibility.access.user else None
    written = _write(visibility.access, item, mine, given, is_final=True)
    item.reviews.exclude(pk=written.pk).update(is_overruled=True)
    item.state = QueueItem.State.SETTLED
    item.save(update_fields=["state"])
    return written


def _write(
    access: Access, item: QueueItem, mine: Annotation | None, given: Review, is_final: bool = False
) -> Annotation:
    queue = item.queue
    suggestion = item.suggestion
    labels = given.labels
    if given.verdict not in queue.verdicts:
        raise field_error((("verdict",), f"should be {' or '.join(queue.verdicts)} in this queue"))
    if labels and queue.mode != Queue.Mode.SINGLE:
        raise field_error((("labels",), "are given only to single rollouts"))
    if suggestion and given.verdict == "confirm":
        labels = suggestion.label_names
    places = {"step": suggestion.step, "cited": suggestion.cited} if suggestion else {}
    places |= {"rival": item.rival_trajectory, "answers": suggestion, "item": item}
    mine = mine or annotations.new_annotation(access, item.trajectory, is_final=is_final, **places)
    content = AnnotationContent(labels=labels, severity=given.severity, text=given.text)
    return annotations.write(access, mine, content, given.verdict)
