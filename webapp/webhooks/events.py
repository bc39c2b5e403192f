"""Queuing a delivery for each webhook that wants an event."""

from django.db.models import QuerySet

from webapp.runs.models import Run
from webapp.suites.models import SuiteRun
from webapp.webhooks.models import Webhook, WebhookDelivery

Event = WebhookDelivery.Event

STOPPED = "It stopped."
_WANTS = {Event.RUN: "on_runs", Event.FINDING: "on_findings", Event.WARNING: "on_warnings"}
_WATCHED_BY_A_PERSON = (Run.Kind.PLAY, Run.Kind.FORK)


def webhooks_for(project_id: int, event: Event) -> QuerySet[Webhook]:
    return Webhook.objects.filter(project=project_id, **{_WANTS[event]: True})


def on_run_ended(run: Run | SuiteRun, **_: object) -> None:
    """A suite's run speaks for its members, but for a training that errors have stopped."""
    if run.state == Run.State.CANCELLED or run.kind in _WATCHED_BY_A_PERSON:
        return
    event = Event.RUN
    if run.kind == Run.Kind.AUDIT and run.state == Run.State.FINISHED:
        event = Event.FINDING
    elif run.kind == Run.Kind.TRAINING and run.state == Run.State.FAILED:
        event = Event.WARNING
    if isinstance(run, SuiteRun):
        for webhook in webhooks_for(run.suite.project_id, event):
            webhook.deliveries.create(event=event, suite_run=run)
        return
    for webhook in webhooks_for(run.project_id, event):
        if event == Event.WARNING:
            webhook.deliveries.create(event=event, run=run, warning=f"{STOPPED} {run.reason}")
        elif not run.suite_members.exists():
            webhook.deliveries.create(event=event, run=run)
