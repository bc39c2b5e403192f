from django.db import models
from django.db.models.functions import Now

from webapp.accounts.models import Project
from webapp.runs.models import Run
from webapp.suites.models import SuiteRun
from webapp.training.models import TrainingSession


class Webhook(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="webhooks")
    name = models.CharField(max_length=120)
    encrypted_url = models.TextField()  # whoever knows Slack's can post
    host = models.CharField(max_length=255)  # all that is shown of it
    site_url = models.TextField()  # for links, unless REWARDLAB_PUBLIC_URL is set
    on_runs = models.BooleanField()
    on_findings = models.BooleanField()
    on_warnings = models.BooleanField()
    last_tried = models.DateTimeField(null=True)
    last_error = models.TextField(blank=True)

    class Meta:
        ordering = ["id"]


class WebhookDelivery(models.Model):
    """One event for one webhook. Its message is written when it is sent."""

    class Event(models.TextChoices):
        RUN = "run"
        FINDING = "finding"
        WARNING = "warning"

    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries")
    event = models.CharField(max_length=10, choices=Event)
    run = models.ForeignKey(Run, models.CASCADE, null=True, related_name="+")
    suite_run = models.ForeignKey(SuiteRun, models.CASCADE, null=True, related_name="+")
    warning = models.TextField(blank=True)
    tries = models.PositiveSmallIntegerField(default=0)
    due = models.DateTimeField(db_default=Now())
    created = models.DateTimeField(db_default=Now())

    class Meta:
        ordering = ["id"]


class TrainingWatch(models.Model):
    """How far a training has been checked for warnings, and which of them have been sent."""

    training = models.OneToOneField(
        TrainingSession, models.CASCADE, primary_key=True, related_name="watch"
    )
    received = models.PositiveBigIntegerField()
    checked = models.DateTimeField()
    told = models.TextField(blank=True)  # a line for each kind of warning
