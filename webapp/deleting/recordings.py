"""Deleting a recording. It is hidden at once, and a worker removes its attempts."""

from collections.abc import Iterator
from functools import cached_property

from django.db.models import QuerySet

from environments.common.text import join_names
from webapp.catalog.models import Recording, Upload
from webapp.deleting import uploads
from webapp.deleting.base import BATCH_ROWS, DeletedItems, Deletion
from webapp.runs.launch import control
from webapp.runs.models import Rollout, Run
from webapp.work import broker, garbage_collection
from webapp.work.leases import HeldLease


class RecordingDeletion(Deletion):
    kind = "recording"

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.name = recording.name

    @cached_property
    def _runs(self) -> list[Run]:
        played = Rollout.objects.filter(recorded__recording=self.recording)
        return list(Run.objects.filter(pk__in=played.values("run")).order_by("pk"))

    def losses(self) -> Iterator[DeletedItems]:
        yield DeletedItems(kind="recorded attempt", count=self.recording.attempt_count)

    def notes(self) -> Iterator[str]:
        if self._runs:
            runs = join_names(f"run {run.pk}" for run in self._runs)
            yield (
                "A run that has played it stays, with its own copy of the attempts. "
                f"To remove those too, delete {runs}."
            )
        if any(run.is_active for run in self._runs):
            yield "A run that is still playing it is cancelled."

    def _delete(self) -> None:
        Recording.objects.filter(pk=self.recording.pk).update(deleted=True)
        for run in self._runs:
            control.end(run, Run.State.CANCELLED, "Its recording was deleted.")
        for upload in Upload.objects.filter(recording=self.recording):
            uploads.discard(upload)
        broker.notify_workers(f"recording:{self.recording.pk}")


def to_clear_away() -> QuerySet[Recording]:
    return Recording.objects.filter(deleted=True, environment__deleted=False)


def clear_away(recording_id: int, held: HeldLease) -> None:
    """A worker's side."""
    recording = to_clear_away().filter(pk=recording_id).first()
    if recording is None:
        return
    players = Rollout.objects.filter(recorded__recording=recording).values("run")
    for run in control.active_runs().filter(pk__in=players):  # launched just as it was deleted
        control.end(run, Run.State.CANCELLED, "Its recording was deleted.")
    while ids := list(recording.attempts.values_list("pk", flat=True)[:BATCH_ROWS]):
        held.check()
        with held.writing():
            Rollout.objects.filter(recorded__in=ids).update(recorded=None)
            recording.attempts.filter(pk__in=ids).delete()
    with held.writing():
        if recording.attempt_count:  # or else it is the remains of an import
            garbage_collection.request_erasure()
        recording.delete()
