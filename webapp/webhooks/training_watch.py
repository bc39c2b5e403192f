"""A worker's job: checking a training that has grown for warnings that have not been sent."""

from datetime import timedelta

from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now

from webapp.runs.models import Run
from webapp.training import monitor, trainings
from webapp.training.models import TrainingSession
from webapp.webhooks.events import Event, webhooks_for
from webapp.webhooks.models import TrainingWatch, Webhook
from webapp.work.leases import HeldLease

BETWEEN_CHECKS = timedelta(minutes=1)
RECENT = timedelta(hours=1)  # so that a new webhook hears nothing of old trainings


def due_trainings() -> QuerySet[TrainingSession]:
    projects = Webhook.objects.filter(on_warnings=True).values("project")
    has_grown = Q(watch__received__lt=F("received"), watch__checked__lt=Now() - BETWEEN_CHECKS)
    return trainings.undeleted_trainings().filter(
        Q(watch=None) | has_grown,
        run__project__in=projects,
        run__kind=Run.Kind.TRAINING,
        seen__gt=Now() - RECENT,
    )


def check(training_id: int, held: HeldLease) -> None:
    if not (training := due_trainings().filter(pk=training_id).first()):
        return
    with held.writing():  # first, so that a check which breaks is not repeated at once
        progress = {"received": training.received, "checked": Now()}
        watch, _ = TrainingWatch.objects.update_or_create(training=training, defaults=progress)
    curves, told = monitor.curves_of(training, most=1), watch.told.splitlines()
    found = {f"{each.kind} {each.name}": each.message for each in curves.second_opinions}
    if curves.warning:
        found["drift"] = curves.warning.message
    if new := [kind for kind in found if kind not in told]:
        with held.writing():
            TrainingWatch.objects.filter(pk=training.pk).update(told="\n".join([*told, *new]))
            for webhook in webhooks_for(training.run.project_id, Event.WARNING):
                warning = " ".join(found[kind] for kind in new)
                webhook.deliveries.create(event=Event.WARNING, run=training.run, warning=warning)
