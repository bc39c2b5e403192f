"""Measurements whose judge or image has been replaced under the same name.

Their own run still shows them, since history does not change. For anything else they are missing.
"""

from collections.abc import Iterable
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.signals import post_delete, pre_save
from django.dispatch import receiver
from django.utils import timezone

from environments.common import jsondata
from rewards import measurement
from rewards.measurement import IMAGE
from webapp.accounts.models import Connection
from webapp.runs.models import BackfilledGrader, MeasurementRow, SandboxImage
from webapp.work.runtime import get_runtime

_ADDRESS = ("provider", "base_url", "model")


@receiver(pre_save, sender=Connection)
def _on_connection_saved(instance: Connection, **_: Any) -> None:
    before = Connection.objects.filter(pk=instance.pk).values_list(*_ADDRESS).first()
    if before and before != tuple(getattr(instance, name) for name in _ADDRESS):
        _on_connection_replaced(instance)


@receiver(post_delete, sender=Connection)
def _on_connection_replaced(instance: Connection, **_: Any) -> None:
    """Verdicts are cached by address, so those of other judges come back without a call."""
    if instance.listed:
        own = MeasurementRow.objects.filter(
            rollout__run__environment__project_id=instance.project_id
        )
        _mark(own.filter(details__contains='"exchanges":'))


def note_images(found: Iterable[measurement.Measurement]) -> None:
    """Before storing measurements that were just made."""
    for name, image_id in {tuple(each.details[IMAGE]) for each in found if IMAGE in each.details}:
        _note_image(name, image_id)


def check_images() -> None:
    """In a worker: look up what each image's name stands for today."""
    for name in SandboxImage.objects.values_list("name", flat=True):
        if image_id := get_runtime().image_id(name):
            _note_image(name, image_id)


def _note_image(name: str, image_id: str) -> None:
    known, _ = SandboxImage.objects.get_or_create(name=name, defaults={"image_id": image_id})
    if known.image_id != image_id:
        with transaction.atomic():
            _mark(
                MeasurementRow.objects.filter(
                    details__contains=jsondata.dump([name, known.image_id])
                )
            )
            SandboxImage.objects.filter(name=name).update(image_id=image_id)


def _mark(measurements: QuerySet[MeasurementRow]) -> None:
    fresh = measurements.filter(is_stale=False)
    with transaction.atomic():
        for run, grader in list(fresh.values_list("rollout__run_id", "grader").distinct()):
            written = {"written": timezone.now()}  # so that cached arrays are read anew
            new = {**written, "reads_group": False}
            BackfilledGrader.objects.update_or_create(written, new, run_id=run, grader=grader)
        fresh.update(is_stale=True)
