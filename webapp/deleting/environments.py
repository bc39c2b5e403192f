"""Deleting an environment. It is hidden at once, and a worker removes it after its runs."""

from collections.abc import Iterator

from django.db.models import Exists, OuterRef, QuerySet

from environments.common.text import pluralize
from webapp.catalog import recordings
from webapp.catalog.models import Environment, RecordedAttempt, Upload, VersionTask
from webapp.deleting import uploads
from webapp.deleting.base import DeletedItems, delete_in_batches
from webapp.deleting.runs import RunsDeletion
from webapp.review.deleting import ReviewsOfRuns
from webapp.runs.launch import control
from webapp.runs.models import Run
from webapp.traces import status as trace_status
from webapp.work import broker, garbage_collection, leases


class EnvironmentDeletion(RunsDeletion):
    kind = "environment"

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.name = environment.name
        run_ids = list(environment.runs.values_list("pk", flat=True))
        self.reviews = ReviewsOfRuns(environment.project, run_ids, environment.pk)

    @property
    def _entries(self) -> QuerySet[VersionTask]:
        return VersionTask.objects.filter(environment=self.environment)

    @property
    def _uploads(self) -> QuerySet[Upload]:
        return Upload.objects.filter(environment=self.environment)

    def losses(self) -> Iterator[DeletedItems]:
        environment = self.environment
        kinds = Run.Kind
        yield DeletedItems(kind="version", count=environment.versions.count())
        yield DeletedItems(kind="task", count=self._entries.values("key").distinct().count())
        yield DeletedItems.named("recording", recordings.ready_recordings(environment))
        yield DeletedItems.named("uploaded file", self._uploads.exclude(file=""))
        yield DeletedItems(kind="reward test", count=environment.reward_tests.count())
        yield DeletedItems(kind="accepted finding", count=environment.acceptances.count())
        yield DeletedItems(
            kind="reward draft", count=environment.drafts.exclude(typed=None).count()
        )
        named = self.runs.only("name")
        yield DeletedItems.named("run", named.exclude(kind__in=(kinds.AUDIT, kinds.TRAINING)))
        yield DeletedItems(kind="audit", count=self.runs.filter(kind=kinds.AUDIT).count())
        yield DeletedItems.named("training", named.filter(kind=kinds.TRAINING))
        yield from super().losses()

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        others = self.environment.project.environments.exclude(pk=self.environment.pk)
        elsewhere = VersionTask.objects.filter(environment__in=others)
        copies = self._entries.filter(
            stored__start_digest__in=elsewhere.values("stored__start_digest")
        )
        if count := copies.values("key").distinct().count():
            tasks = pluralize(count, "task")
            yield f"Other environments of this project keep their copy of {tasks}."
        if self.environment.folder:
            yield "The folder that it was read from stays as it is."
        yield garbage_collection.ERASING

    def _delete(self) -> None:
        environment = self.environment
        super()._delete()
        for run in Run.with_deleted.filter(environment=environment, kind=Run.Kind.IMPORT):
            leases.revoke(run.work)  # one that is being imported counts as deleted already
        trace_status.waiting_for(environment).delete()
        for upload in self._uploads:
            uploads.discard(upload)
        for order in environment.backfills.all():
            leases.revoke(order.work)
        for rows in (environment.backfills, environment.reward_tests, environment.acceptances):
            rows.all().delete()
        Environment.objects.filter(pk=environment.pk).update(deleted=True)
        broker.notify_workers(f"environment:{environment.pk}")


def to_clear_away() -> QuerySet[Environment]:
    """Each waits until its runs are gone."""
    going = Run.with_deleted.filter(environment=OuterRef("pk"), deleted=True)
    return Environment.with_deleted.filter(~Exists(going), deleted=True)


def clear_away(environment_id: int, held: leases.HeldLease) -> None:
    """A worker's side."""
    environment = to_clear_away().filter(pk=environment_id).first()
    if environment is None:
        return
    if late_runs := list(environment.runs.all()):  # launched just as it was deleted
        for run in late_runs:
            control.delete(run)
        return
    delete_in_batches(RecordedAttempt.objects.filter(recording__environment=environment), held)
    delete_in_batches(VersionTask.objects.filter(environment=environment), held)
    with held.writing():
        for upload in Upload.objects.filter(environment=environment):
            uploads.discard(upload)
        environment.delete()
        garbage_collection.request_erasure()
