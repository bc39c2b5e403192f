"""Merging one label into another."""

from django.db import transaction

from environments.common.config import Config
from environments.common.errors import InputError
from webapp.review.labels import taxonomy
from webapp.review.models import Annotation, Label, LabelingJob, QueueItem
from webapp.review.queues import queues
from webapp.review.search.filters import Id


class LabelMerge(Config):
    into: Id


@transaction.atomic
def merge(label: Label, into: Label) -> None:
    """All that has `label` gets `into`, which from now on also answers to its name."""
    if label == into:
        raise InputError("A label cannot be merged into itself.")
    both = Label.objects.select_for_update().order_by("pk").in_bulk([label.pk, into.pk])
    if len(both) < 2:
        raise InputError("One of these labels has just been deleted or merged.")
    into.refresh_from_db()
    given = Annotation.labels.through.objects
    given.filter(label=label, annotation__in=into.annotations.values("pk")).delete()
    given.filter(label=label).update(label=into)
    LabelingJob.objects.filter(label=label).update(label=into)
    into.former_keys = taxonomy.other_keys(into, [label.key, *label.former_keys])
    into.save(update_fields=["former_keys"])
    both[label.pk].delete()
    taxonomy.rename_in_views(into)
    _agree_again(into)


def _agree_again(label: Label) -> None:
    """Reviews that differed only in the two labels now say the same."""
    disputed = QueueItem.objects.filter(state=QueueItem.State.DISPUTED, reviews__labels=label)
    for item in disputed.distinct().select_related("queue"):
        queues.update_item_states(item)
