"""Deleting queues and labels."""

from collections.abc import Iterator

from environments.common.text import counted
from webapp.deleting.base import Deletion, Loss
from webapp.review.labels import taxonomy
from webapp.review.models import Annotation, Inquiry, Label, Queue
from webapp.review.queues import queues


class QueueDeletion(Deletion):
    kind = "queue"

    def __init__(self, queue: Queue) -> None:
        self.queue, self.name = queue, queue.name

    def losses(self) -> Iterator[Loss]:
        yield Loss(kind="queue item", count=queues.items(self.queue).count())

    def notes(self) -> Iterator[str]:
        items, annotations = queues.items(self.queue), Annotation.objects.filter(deleted=False)
        if count := annotations.filter(item__in=items).count():
            reviews = counted(count, "review")
            yield f"What people said stays, as annotations that everyone can see: {reviews}."
        if count := annotations.filter(pk__in=items.values("suggestion")).count():
            yield f"The labels that the model gave stay: {counted(count, 'annotation')}."
        if Inquiry.objects.filter(queue=self.queue, state__in=Inquiry.ACTIVE).exists():
            yield "The model is asked no more."

    def _delete(self) -> None:
        queues.delete(self.queue)


class LabelDeletion(Deletion):
    kind = "label"

    def __init__(self, label: Label) -> None:
        self.label, self.name = label, label.name

    def check(self) -> None:
        taxonomy.check_unused(self.label)

    def losses(self) -> Iterator[Loss]:
        yield Loss.named("saved view", taxonomy.views_naming(self.label))

    def notes(self) -> Iterator[str]:
        yield "No annotation has it. A rubric’s criterion that names it is no longer linked."

    def _delete(self) -> None:
        taxonomy.delete(self.label)
