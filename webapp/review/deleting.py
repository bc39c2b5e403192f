"""What deleting some runs means for the annotations, queues and saved views about them."""

from dataclasses import dataclass, field
from functools import cached_property

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from webapp.accounts.models import Project
from webapp.database import among, batches
from webapp.review.blinding import live_items, rollouts_with_trajectories
from webapp.review.labels.annotation_files import content_digest
from webapp.review.models import Annotation, Comment, LabelingJob, Queue, QueueItem, SavedView
from webapp.review.queues import queues
from webapp.review.search import loading
from webapp.runs.models import OriginRow, Rollout, Run
from webapp.work import leases


@dataclass
class _Moves:
    moved: list[Annotation] = field(default_factory=list)  # not saved yet
    doubles: list[int] = field(default_factory=list)  # which the copy was imported with


@dataclass(frozen=True)
class ReviewsOfRuns:
    """Annotations stay with a re-grade of their rollout, or else move to an imported copy of it."""

    project: Project
    run_ids: list[int]
    environment_id: int | None = None  # if that is deleted too

    @cached_property
    def _annotated(self) -> tuple[dict[int, int], set[int]]:
        """The annotated trajectories of these runs, each with a rollout; and those of others."""
        sides = self.project.annotations.values_list("trajectory", "rival").order_by().distinct()
        annotated = {side for pair in sides for side in pair if side}
        gradings = Rollout.objects.filter(rollouts_with_trajectories(annotated), run__deleted=False)
        run_ids = set(self.run_ids)
        here = {}
        elsewhere = set()
        for id_, original, run_id in gradings.values_list("pk", "original", "run_id"):
            if run_id in run_ids:
                here[original or id_] = id_
            else:
                elsewhere.add(original or id_)
        return here, elsewhere

    @cached_property
    def _only_here(self) -> dict[int, int]:
        here, elsewhere = self._annotated
        return {trajectory: id_ for trajectory, id_ in here.items() if trajectory not in elsewhere}

    @cached_property
    def _copies(self) -> dict[int, int]:
        """For each trajectory that only these runs have, the latest other import of it."""
        imports = self.project.runs.filter(kind=Run.Kind.IMPORT).exclude(pk__in=among(self.run_ids))
        if not imports.exists():
            return {}
        origins = OriginRow.objects.filter(rollout__in=among(self._only_here.values()))
        given = dict(origins.values_list("rollout_id", "identity"))
        trajectories = {
            given.get(id_) or loading.own_identity(self.project, trajectory): trajectory
            for trajectory, id_ in self._only_here.items()
        }
        copies = {}
        for identities in batches(trajectories):
            found = OriginRow.objects.filter(identity__in=identities, rollout__run__in=imports)
            for identity, id_ in found.order_by("rollout_id").values_list("identity", "rollout_id"):
                copies[trajectories[identity]] = id_
        return copies

    def _about(self, trajectories: set[int]) -> QuerySet[Annotation]:
        either = Q(trajectory__in=among(trajectories)) | Q(rival__in=among(trajectories))
        return self.project.annotations.filter(either, deleted=False)

    @cached_property
    def lost(self) -> QuerySet[Annotation]:
        return self._about(self._only_here.keys() - self._copies.keys())

    @property
    def lost_replies(self) -> QuerySet[Comment]:
        return Comment.objects.filter(annotation__in=self.lost)

    @property
    def lost_work(self) -> QuerySet[Annotation]:
        """Those that importing a file again would not bring back."""
        has_replies = Exists(Comment.objects.filter(annotation=OuterRef("pk")))
        return self.lost.filter(Q(is_imported=False) | has_replies)

    @property
    def moving(self) -> QuerySet[Annotation]:
        return self._about(set(self._copies)).exclude(pk__in=self.lost)

    @property
    def staying(self) -> QuerySet[Annotation]:
        here, _ = self._annotated
        return self._about(set(here)).exclude(pk__in=self._about(set(self._only_here)))

    @cached_property
    def items(self) -> QuerySet[QueueItem]:
        run_ids = among(self.run_ids)
        shown = Q(rollout__run__in=run_ids) | Q(rival__run__in=run_ids)
        return live_items().filter(shown, queue__project=self.project)

    def _are_here(self, rollout_ids: list[int]) -> set[int]:
        found = Rollout.objects.filter(pk__in=among(rollout_ids), run__in=among(self.run_ids))
        return set(found.values_list("pk", flat=True))

    @cached_property
    def _labeling_jobs(self) -> list[LabelingJob]:
        """Those that have asked, or have yet to ask, about these runs."""
        with_items = set(self.items.values_list("queue", flat=True))
        return [
            each
            for each in LabelingJob.objects.filter(queue__project=self.project)
            if each.queue_id in with_items or self._are_here(each.waiting + each.failed)
        ]

    @cached_property
    def emptied_queues(self) -> list[Queue]:
        touched = set(self.items.values_list("queue", flat=True))
        for job in self._labeling_jobs:
            unasked = job.waiting + job.failed
            if set(unasked) - self._are_here(unasked):
                touched.discard(job.queue_id)
            else:
                touched.add(job.queue_id)
        others = live_items().filter(queue=OuterRef("pk")).exclude(pk__in=self.items)
        return list(self.project.queues.filter(~Exists(others), pk__in=among(touched)))

    @cached_property
    def views(self) -> list[SavedView]:
        """Those that could never find anything again."""
        return [view for view in self.project.views.all() if self._is_about_these(view)]

    def _is_about_these(self, view: SavedView) -> bool:
        if self.environment_id and view.filter.get("environment") == self.environment_id:
            return True
        ticked = view.filter.get("ids", [])
        are_all_here = bool(ticked) and self._are_here(ticked) == set(ticked)
        return are_all_here or view.filter.get("run") in self.run_ids

    def carry_out(self) -> None:
        """In the transaction that hides the runs, before it does. A worker removes the rows."""
        moves = self._moves()
        emptied = self.emptied_queues
        for job in self._labeling_jobs:
            self._narrow(job)
        self.lost.update(deleted=True)
        Annotation.objects.filter(pk__in=among(moves.doubles)).update(deleted=True)
        Annotation.objects.bulk_update(moves.moved, ["trajectory", "rival"], batch_size=200)
        for queue in emptied:
            queues.delete(queue)
        for view in self.views:
            view.delete()

    def _moves(self) -> _Moves:
        copies = self._copies
        moves = _Moves()
        known = self._about(set(copies.values())).prefetch_related("labels")
        present = {_digest(each) for each in known}
        for each in self.moving.prefetch_related("labels", "comments"):
            each.trajectory = copies.get(each.trajectory, each.trajectory)
            each.rival = each.rival and copies.get(each.rival, each.rival)
            if each.is_imported and not each.thread and _digest(each) in present:
                moves.doubles.append(each.pk)
            else:
                moves.moved.append(each)
        # A review goes with the model's label that it answers, even if that has been deleted.
        answered = among([each.answers_id for each in moves.moved if each.answers_id])
        for each in self.project.annotations.filter(pk__in=answered, deleted=True):
            each.trajectory = copies.get(each.trajectory, each.trajectory)
            moves.moved.append(each)
        return moves

    def _narrow(self, job: LabelingJob) -> None:
        """If it is under way, the sweep starts it again with the rollouts that are left."""
        leases.revoke(job.work)
        job.refresh_from_db()
        gone = self._are_here(job.waiting + job.failed)
        yes = self.items.filter(queue=job.queue_id).count()
        LabelingJob.objects.filter(pk=job.pk).update(
            waiting=[id_ for id_ in job.waiting if id_ not in gone],
            failed=[id_ for id_ in job.failed if id_ not in gone],
            yes=F("yes") - yes,
            total=F("total") - yes - len(gone),
        )


def orphans(project_id: int) -> QuerySet[Annotation]:
    """The annotations of trajectories that no run has any more."""
    rollouts = Rollout.objects.filter(run__deleted=False)

    def is_gone(side: str) -> Q:
        first = rollouts.filter(pk=OuterRef(side))
        again = rollouts.filter(original=OuterRef(side), original__isnull=False)
        return Q(~Exists(first), ~Exists(again))

    is_rival_gone = Q(rival__isnull=False) & is_gone("rival")
    return Annotation.objects.filter(is_gone("trajectory") | is_rival_gone, project=project_id)


def _digest(annotation: Annotation) -> str:
    return content_digest(annotation, annotation.label_names, annotation.author_name)
