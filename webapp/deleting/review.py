"""Deleting queues and labels."""

from collections.abc import Iterator

from environments.common.text import pluralize
from webapp.deleting.base import DeletedItems, Deletion
from webapp.review.labels import taxonomy
from webapp.review.models import Annotation, Label, LabelingJob, Queue
from webapp.review.queues import queues


class QueueDeletion(Deletion):
    kind = "queue"

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.name = queue.name

    def losses(self) -> Iterator[DeletedItems]:
        yield DeletedItems(kind="queue item", count=queues.items(self.queue).count())

    def notes(self) -> Iterator[str]:
        items = queues.items(self.queue)
        annotations = Annotation.objects.filter(deleted=False)
        if count := annotations.filter(item__in=items).count():
            reviews = pluralize(count, "review")
            yield f"What people said stays, as annotations that everyone can see: {reviews}."
        if count := annotations.filter(pk__in=items.values("suggestion")).count():
            yield f"The labels that the model gave stay: {pluralize(count, 'annotation')}."
        if LabelingJob.objects.filter(queue=self.queue, state__in=LabelingJob.ACTIVE).exists():
            yield "The model is asked no more."

    def _delete(self) -> None:
        queues.delete(self.queue)


class LabelDeletion(Deletion):
    kind = "label"

    def __init__(self, label: Label) -> None:
        self.label = label
        self.name = label.name

    def check(self) -> None:
        taxonomy.check_unused(self.label)

    def losses(self) -> Iterator[DeletedItems]:
        yield DeletedItems.named("saved view", taxonomy.views_naming(self.label))

    def notes(self) -> Iterator[str]:
        yield "No annotation has it. A rubric’s criterion that names it is no longer linked."

    def _delete(self) -> None:
        taxonomy.delete(self.label)
