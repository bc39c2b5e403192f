"""Deleting a run without losing what people have said about its rollouts."""

from django.db import transaction
from django.db.models import Q

from environments.text import counted
from webapp.catalog.versions import Conflict
from webapp.database import among, batches
from webapp.review import loading
from webapp.review.blinding import having
from webapp.review.intake import content_digest
from webapp.review.models import Annotation
from webapp.runs import control
from webapp.runs.models import Origin, Rollout, Run


@transaction.atomic
def delete_run(run: Run, force: bool) -> None:
    """Annotations move to an imported copy of their rollout, where there is one.

    If any that were written here would be lost, it takes `force`.
    """
    control.take_turn_to_end(run)
    orphans = _only_in(run)
    about = Q(trajectory__in=among(orphans)) | Q(rival__in=among(orphans))
    annotations = list(run.project.annotations.filter(about).prefetch_related("labels", "comments"))
    copies = _copies(run, list(orphans.values()))
    known = run.project.annotations.filter(trajectory__in=among(copies.values()), deleted=False)
    present = {_digest(each) for each in known.prefetch_related("labels")}
    moved, lost = [], 0
    for each in annotations:
        is_from_file = each.is_imported and not each.thread
        if any(side in orphans and side not in copies for side in (each.trajectory, each.rival)):
            lost += not (each.deleted or is_from_file)
            continue
        each.trajectory = copies.get(each.trajectory, each.trajectory)
        each.rival = each.rival and copies.get(each.rival, each.rival)
        if not (is_from_file and _digest(each) in present):  # the copy came with its own
            moved.append(each)
    if lost and not force:
        raise Conflict(
            f"Deleting this run would lose {counted(lost, 'annotation')}. Export them first, "
            "or send force=true."
        )
    Annotation.objects.bulk_update(moved, ["trajectory", "rival"], batch_size=200)
    control.delete(run)


def _only_in(run: Run) -> dict[int, int]:
    """The annotated trajectories that no other run has, each with its rollout in this one."""
    sides = run.project.annotations.values_list("trajectory", "rival").distinct()
    annotated = {side for pair in sides for side in pair if side}
    gradings = Rollout.objects.filter(having(annotated), run__deleted=False)
    here, elsewhere = {}, set()
    for id_, original, run_id in gradings.values_list("pk", "original", "run_id"):
        if run_id == run.pk:
            here[original or id_] = id_
        else:
            elsewhere.add(original or id_)
    return {trajectory: id_ for trajectory, id_ in here.items() if trajectory not in elsewhere}


def _copies(run: Run, rollout_ids: list[int]) -> dict[int, int]:
    """For each one's trajectory, the latest other import of it."""
    trajectories = {
        loading.identity(rollout): rollout.trajectory
        for batch in loading.rollouts(rollout_ids)
        for rollout in batch
    }
    imports = run.project.runs.filter(kind=Run.Kind.IMPORT).exclude(pk=run.pk)
    copies = {}
    for identities in batches(trajectories):
        found = Origin.objects.filter(identity__in=identities, rollout__run__in=imports)
        for identity, id_ in found.order_by("rollout_id").values_list("identity", "rollout_id"):
            copies[trajectories[identity]] = id_
    return copies


def _digest(annotation: Annotation) -> str:
    return content_digest(annotation, annotation.label_names, annotation.author_name)
