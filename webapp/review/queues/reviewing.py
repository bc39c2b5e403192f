"""Working a queue: taking an item, reviewing or skipping it, and settling a disagreement."""

from datetime import timedelta
from typing import Literal

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Count, Q, QuerySet
from django.utils import timezone
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError, invalid
from webapp.accounts.access import Access
from webapp.accounts.models import Role, User
from webapp.review.blinding import Sight
from webapp.review.labels import annotations
from webapp.review.labels.annotations import Content, Severity, Words
from webapp.review.models import Annotation, Item, Queue, Turn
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
def take(sight: Sight, queue: Queue) -> Item | None:
    """The one that I hold, or else the first with a place left. It is kept for me for a while."""
    queues.lock(queue)
    user, mine = sight.access.user, sight.to_review.filter(queue=queue)
    free = _with_a_place(mine, queue, user)
    held = Turn.objects.filter(user=user, item__queue=queue, state=Turn.State.HELD)
    if item := free.filter(pk__in=held.values("item")).first() or free.first():
        held.exclude(item=item).delete()
        item.turns.update_or_create(user=user, defaults={"state": Turn.State.HELD})
    return item


def _with_a_place(items: QuerySet[Item], queue: Queue, user: User | None) -> QuerySet[Item]:
    is_live = Q(turns__state=Turn.State.HELD, turns__changed__gt=timezone.now() - HELD_FOR)
    is_taken = (Q(turns__state=Turn.State.DONE) | is_live) & ~Q(turns__user=user)
    found = items.alias(taken=Count("turns", filter=is_taken))
    return found.filter(taken__lt=queue.reviews_per_item).order_by("id")


def why_not(sight: Sight, item: Item) -> str:
    """Why I cannot review it, or change my review, or nothing."""
    queue, user = item.queue, sight.access.user
    if queue.closed:
        return "This queue is closed."
    is_listed = user and queue.reviewers.filter(pk=user.pk).exists()
    if not (is_listed and sight.access.is_at_least(Role.REVIEWER)):
        return "You are not among this queue’s reviewers."
    turn = item.turns.filter(user=user).values_list("state", flat=True).first()
    is_alone = (
        turn == Turn.State.DONE and item.state == Item.State.AGREED and queue.reviews_per_item == 1
    )
    if item.state != Item.State.OPEN and not is_alone:
        return "This item has all its reviews, and they are no longer hidden."
    is_free = _with_a_place(Item.objects.filter(pk=item.pk), queue, user).exists()
    if not is_free and turn not in (Turn.State.HELD, Turn.State.DONE):
        return "Others have this item in hand."
    if queue.hides_reward and queue not in sight.veiling:
        return "You are through with this queue and can see its rewards, so your reviews stand."
    return ""


@transaction.atomic
def review(sight: Sight, item: Item, given: Review) -> Annotation:
    _enter(sight, item)
    mine = item.reviews.filter(author=sight.access.user, is_final=False).first()
    written = _write(sight.access, item, mine, given)
    item.turns.update_or_create(user=sight.access.user, defaults={"state": Turn.State.DONE})
    queues.restate(item)
    return written


@transaction.atomic
def skip(sight: Sight, item: Item) -> None:
    """It goes to the others. I can still open it and review it, while it has a place left."""
    _enter(sight, item)
    if item.reviews.filter(author=sight.access.user).exists():
        raise InputError("You have reviewed this item already.")
    item.turns.update_or_create(user=sight.access.user, defaults={"state": Turn.State.SKIPPED})
    queues.restate(item)


def _enter(sight: Sight, item: Item) -> None:
    queues.lock(item.queue)
    item.refresh_from_db()
    if cause := why_not(sight, item):
        raise InputError(cause)


def to_settle(sight: Sight, queue: Queue) -> QuerySet[Item]:
    """A reviewer does not settle their own disagreement. An editor may."""
    access, disputed = sight.access, queues.items(queue).filter(state=Item.State.DISPUTED)
    if not (access.user and access.is_at_least(Role.REVIEWER)):
        return disputed.none()
    disputed = disputed.exclude(trajectory__in=sight.shut) if sight.shut else disputed
    return disputed if access.can_edit else disputed.exclude(reviews__author=access.user)


def may_settle(sight: Sight, item: Item) -> bool:
    """An editor may also overrule an agreement or an earlier adjudication."""
    is_editor = sight.access.can_edit and sight.access.user
    if is_editor and item.state != Item.State.OPEN and item.trajectory not in sight.shut:
        return True
    return to_settle(sight, item.queue).filter(pk=item.pk).exists()


@transaction.atomic
def settle(sight: Sight, item: Item, given: Review) -> Annotation:
    queues.lock(item.queue)
    item.refresh_from_db()
    if item.state == Item.State.OPEN:
        raise InputError("This item still waits for reviews.")
    if not may_settle(sight, item):
        raise PermissionDenied("An editor can settle it, or a reviewer who had no part in it.")
    mine = item.reviews.filter(is_final=True).last()
    mine = mine if mine and mine.author == sight.access.user else None
    written = _write(sight.access, item, mine, given, is_final=True)
    item.reviews.exclude(pk=written.pk).update(is_overruled=True)
    item.state = Item.State.SETTLED
    item.save(update_fields=["state"])
    return written


def _write(
    access: Access, item: Item, mine: Annotation | None, given: Review, is_final: bool = False
) -> Annotation:
    queue, suggestion, labels = item.queue, item.suggestion, given.labels
    if given.verdict not in queue.verdicts:
        raise invalid((("verdict",), f"should be {' or '.join(queue.verdicts)} in this queue"))
    if labels and queue.mode != Queue.Mode.SINGLE:
        raise invalid((("labels",), "are given only to single rollouts"))
    if suggestion and given.verdict == "confirm":
        labels = suggestion.label_names
    places = {"step": suggestion.step, "cited": suggestion.cited} if suggestion else {}
    places |= {"rival": item.rival_trajectory, "answers": suggestion, "item": item}
    mine = mine or annotations.blank(access, item.trajectory, is_final=is_final, **places)
    content = Content(labels=labels, severity=given.severity, text=given.text)
    return annotations.write(access, mine, content, given.verdict)
