from django.db import models

from environments.formats.traces.grouping import TraceSummary
from webapp.accounts.models import Project
from webapp.database import JsonText
from webapp.runs.models import Rollout, Run


class Trace(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="traces")
    trace_id = models.CharField(max_length=32)
    rollout = models.ForeignKey(Rollout, models.CASCADE, null=True, related_name="traces")
    received = models.DateTimeField()  # when its latest new span came
    revision = models.PositiveIntegerField(default=0)  # counts the requests that added to it
    size = models.PositiveBigIntegerField(default=0)  # of its spans, in characters
    due = models.DateTimeField(null=True, db_index=True)  # when a worker is to read its new spans
    problem = models.TextField(blank=True)  # why no rollout has all that it holds

    # What a worker last read from it.
    environment_name = models.CharField(max_length=120, blank=True)
    has_calls = models.BooleanField(default=False)  # to a model
    summary_data = JsonText(null=True)
    conversation = models.CharField(max_length=32, blank=True, db_index=True)
    continues = models.CharField(max_length=32, blank=True, db_index=True)
    ends_with = models.CharField(max_length=32, blank=True, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint("project", "trace_id", name="one_trace")]
        indexes = [
            models.Index(
                fields=["received"],
                condition=models.Q(has_calls=False, rollout=None),
                name="trace_without_calls",
            )
        ]

    @property
    def summary(self) -> TraceSummary:
        return TraceSummary(**self.summary_data)


class SpanRow(models.Model):
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="spans", db_index=False)
    span_id = models.CharField(max_length=16)
    body = models.TextField()  # as `Span.dump` gives it

    class Meta:
        constraints = [models.UniqueConstraint("trace", "span_id", name="one_span")]


class TraceRun(models.Model):
    """Marks an imported run that grows as traces arrive."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="+")
    name = models.CharField(max_length=255)  # that its spans give it. The run may be renamed
