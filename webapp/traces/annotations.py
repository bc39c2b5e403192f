"""Keeping annotations with what they are about, when late spans change a rollout."""

from collections.abc import Sequence

from django.db.models import Min, Q

from environments.trajectory import Step
from webapp.catalog.models import StoredRewardTest
from webapp.review.models import Annotation, QueueItem
from webapp.runs.models import Rollout


def carry_over(old: Rollout, kept_id: int, new_steps: Sequence[Step]) -> None:
    """Before `old` gets these steps, or is merged into the rollout that has them."""
    is_annotated = Annotation.objects.filter(trajectory=old.pk).exists()
    copies = Rollout.objects.filter(original=old.pk)
    if is_annotated or copies.exists():
        numbers = step_numbers([row.step for row in old.steps.all()], new_steps)
        if old.pk != kept_id or any(before != now for before, now in numbers.items()):
            _part_from_copies(old.pk)
            _renumber(old.pk, numbers)
    if old.pk != kept_id:
        _merge(old.pk, kept_id)


def step_numbers(old: Sequence[Step], new: Sequence[Step]) -> dict[int, int | None]:
    """The new number of each old step. None for one that is gone."""
    numbers: dict[int, int | None] = dict.fromkeys(range(1, len(old) + 1))
    free = dict(enumerate(new, 1))
    for mark in (_span_and_reply, _reply):
        for number, step in enumerate(old, 1):
            alike = (n for n, other in free.items() if mark(other) == mark(step))
            if numbers[number] is None and (found := next(alike, None)):
                numbers[number] = found
                del free[found]
    return numbers


def _reply(step: Step) -> object:
    return step.content.strip(), [(call.id, call.name) for call in step.tool_calls]


def _span_and_reply(step: Step) -> object:
    return step.provider.get("span_id"), _reply(step)


def _renumber(trajectory: int, numbers: dict[int, int | None]) -> None:
    """One whose step is gone is now about the whole rollout. Step 0 is the task, and stays."""
    for each in Annotation.objects.filter(trajectory=trajectory):
        each.step = numbers.get(each.step) if each.step else each.step
        cited = (numbers.get(step) if step else step for step in each.cited)
        each.cited = [step for step in cited if step is not None]
        each.save(update_fields=["step", "cited"])


def _part_from_copies(trajectory: int) -> None:
    """Re-grades keep the steps as they were numbered, so they become a trajectory of their own."""
    copies = Rollout.objects.filter(original=trajectory)
    if not (first := copies.aggregate(first=Min("pk"))["first"]):
        return
    for side, column in (("rollout", "trajectory"), ("rival", "rival_trajectory")):
        items = QueueItem.objects.filter(**{f"{side}__in": copies})
        suggestions = items.exclude(suggestion=None).values("suggestion")
        reviews = Annotation.objects.filter(Q(item__in=items) | Q(pk__in=suggestions))
        reviews.filter(trajectory=trajectory).update(trajectory=first)
        reviews.filter(rival=trajectory).update(rival=first)
        items.update(**{column: first})
    copies.update(original=first)


def _merge(old_id: int, kept_id: int) -> None:
    columns = {
        Annotation: ("trajectory", "rival"),
        QueueItem: ("rollout", "rival", "trajectory", "rival_trajectory"),
        StoredRewardTest: ("rollout", "rival"),
    }
    for model, names in columns.items():
        for name in names:
            model._default_manager.filter(**{name: old_id}).update(**{name: kept_id})
