"""Measurements, and what is kept so that a whole run's are quick to read."""

from django.db import models

from rewards import measurement
from webapp.database import JsonText
from webapp.runs.models.rollouts import Rollout
from webapp.runs.models.runs import Run


class MeasurementRow(models.Model):
    """Stored by grader, not by part, so that it outlives a part's name, weight and role."""

    rollout = models.ForeignKey(
        Rollout, models.CASCADE, related_name="measurements", db_index=False
    )
    grader = models.CharField(max_length=16)
    task = models.BigIntegerField()  # the stored task that it read, which a correction would change
    is_later = models.BooleanField(db_default=False)  # made for another reward than the run's own
    is_stale = models.BooleanField(db_default=False)  # its judge or image has since been replaced
    status = models.CharField(max_length=10)
    value = models.FloatField(null=True)
    explanation = models.TextField()
    extracted = models.TextField()
    credits = JsonText(null=True)
    details = JsonText(null=True)

    class Meta:
        db_table = "runs_measurement"
        constraints = [
            models.UniqueConstraint("rollout", "grader", "task", "is_later", name="one_measurement")
        ]

    @property
    def measurement(self) -> measurement.Measurement:
        return measurement.Measurement(
            measurement.Status(self.status),
            self.value,
            self.explanation,
            self.extracted or None,
            {int(step): credit for step, credit in (self.credits or {}).items()},
            self.details or {},
        )


class BackfilledGrader(models.Model):
    """Says that a grader has later measurements of a run's rollouts."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="columns", db_index=False)
    grader = models.CharField(max_length=16)
    written = models.DateTimeField()  # what was read before this is out of date
    reads_group = models.BooleanField()
    is_kept = models.BooleanField(default=False)  # found to belong to a saved reward

    class Meta:
        constraints = [models.UniqueConstraint("run", "grader", name="one_column")]


class SandboxImage(models.Model):
    """What an image's name stood for when it was last looked up."""

    name = models.CharField(max_length=300, primary_key=True)  # empty for the default image
    image_id = models.CharField(max_length=100)


class CachedArrays(models.Model):
    """Arrays that were read from a large run's rows. Deleting one loses nothing."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="packed", db_index=False)
    name = models.CharField(max_length=20)  # of a column, or "rollouts"
    stamp = models.CharField(max_length=32)  # of the rows that they were read from
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint("run", "name", name="one_packed")]
