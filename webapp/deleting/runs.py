"""Deleting runs and trainings. They are hidden at once, and a worker removes their rows."""

from collections.abc import Iterator
from functools import cached_property

from django.db.models import Q, QuerySet

from environments.common.text import pluralize
from webapp.catalog.models import Environment, StoredRewardTest, Upload
from webapp.catalog.versions import Conflict
from webapp.database import among, batches
from webapp.deleting import uploads
from webapp.deleting.base import BATCH_ROWS, DeletedItems, Deletion, delete_in_batches
from webapp.review.deleting import ReviewsOfRuns, orphans
from webapp.review.models import Annotation
from webapp.runs.launch import control
from webapp.runs.models import Rollout, Run
from webapp.traces import status as trace_status
from webapp.traces.models import TraceRun
from webapp.training.models import IdempotencyRecord, LiveEpisode, StepMetrics, TrainingGroup
from webapp.work import leases


class RunsDeletion(Deletion):
    """What the deletion of one run and that of a whole environment have in common."""

    environment: Environment
    reviews: ReviewsOfRuns

    def check_no_work_is_lost(self) -> None:
        """For a caller who has not been shown the plan."""
        if count := self.reviews.lost_work.count():
            raise Conflict(
                f"Deleting this {self.kind} would lose {pluralize(count, 'annotation')}. "
                "Export them first, or send force=true."
            )

    @cached_property
    def runs(self) -> QuerySet[Run]:
        return Run.objects.filter(pk__in=among(self.reviews.run_ids))

    def losses(self) -> Iterator[DeletedItems]:
        reviews = self.reviews
        steps = StepMetrics.objects.filter(training__in=among(reviews.run_ids))
        yield DeletedItems(kind="rollout", count=sum(self.runs.values_list("total", flat=True)))
        yield DeletedItems(
            kind="training step", count=steps.values("training", "step").distinct().count()
        )
        yield DeletedItems(kind="annotation", count=reviews.lost.filter(rival=None).count())
        yield DeletedItems(kind="preference", count=reviews.lost.exclude(rival=None).count())
        yield DeletedItems(kind="comment", count=reviews.lost_replies.count())
        yield DeletedItems.named("queue", reviews.emptied_queues)
        yield DeletedItems(kind="queue item", count=reviews.items.count())
        yield DeletedItems.named("saved view", reviews.views)

    def notes(self) -> Iterator[str]:
        if count := self.reviews.staying.count():
            yield f"Another grading of the same rollouts keeps {pluralize(count, 'annotation')}."
        if count := self.reviews.moving.count():
            yield f"An imported copy of the same rollouts gets {pluralize(count, 'annotation')}."
        if self.runs.filter(state__in=Run.ACTIVE).exists():
            yield "Work that is under way stops."

    def _delete(self) -> None:
        runs = list(self.runs.order_by("pk"))
        for run in runs:  # first, since their workers lock the lease before any other row
            control.take_turn_to_end(run)
            leases.revoke(run.work)
        self.reviews.carry_out()
        if TraceRun.objects.filter(run__in=among(self.reviews.run_ids)).exists():
            trace_status.waiting_for(self.environment).delete()
        for run in runs:
            control.delete(run)
        for order in self.environment.backfills.all():
            if set(order.runs).intersection(self.reviews.run_ids):
                leases.revoke(order.work)
                order.delete()
        for upload in Upload.objects.filter(run__in=among(self.reviews.run_ids)):
            uploads.discard(upload)


class RunDeletion(RunsDeletion):
    def __init__(self, run: Run) -> None:
        self.run = run
        self.environment = run.environment
        self.name = run.name
        self.kind = "training" if run.kind == Run.Kind.TRAINING else "run"
        self.reviews = ReviewsOfRuns(run.project, [run.pk])

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if count := Run.objects.filter(source=self.run).count():
            yield f"What was forked or graded again from it stays: {pluralize(count, 'run')}."
        if count := self._tests().count():
            yield f"What was made from its rollouts stays: {pluralize(count, 'reward test')}."
        if self.run.type.is_imported and not self.run.plan.get("is_matched"):
            yield "Its environment stays, with the tasks that the import brought."

    def _tests(self) -> QuerySet[StoredRewardTest]:
        ids = self.run.rollouts.values("pk")
        return self.environment.reward_tests.filter(Q(rollout__in=ids) | Q(rival__in=ids))


def clear_away(run: Run, held: leases.HeldLease) -> None:
    """A worker's side."""
    for ids in batches(list(orphans(run.project_id).values_list("pk", flat=True)), BATCH_ROWS):
        delete_in_batches(Annotation.objects.filter(pk__in=ids), held)
    for model in (LiveEpisode, TrainingGroup, StepMetrics, IdempotencyRecord):
        delete_in_batches(model.objects.filter(training=run.pk), held)
    with held.writing():
        _unlink_tests(run)
    control.clear_away(run, held)


def _unlink_tests(run: Run) -> None:
    """A reward test holds its own copy. It names its trajectory only while some run has that."""
    kept = Rollout.objects.filter(run__deleted=False)
    tests = StoredRewardTest.objects.filter(environment=run.environment_id)
    for side in ("rollout", "rival"):
        for id_ in set(tests.exclude(**{side: None}).values_list(side, flat=True)):
            if not (kept.filter(pk=id_).exists() or kept.filter(original=id_).exists()):
                tests.filter(**{side: id_}).update(**{side: None})
