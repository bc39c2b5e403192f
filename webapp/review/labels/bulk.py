"""Annotating all that a filter finds."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from environments.common.errors import InputError
from webapp.review.blinding import Visibility
from webapp.review.labels import annotations, taxonomy
from webapp.review.labels.annotations import REVIEWABLE, AnnotationContent
from webapp.review.models import Annotation
from webapp.review.search.filters import TRAJECTORY, RolloutSearch
from webapp.runs.models import Rollout

MAX_ANNOTATED = 10_000


def reviewable_rollouts(visibility: Visibility, find: RolloutSearch) -> QuerySet[Rollout]:
    found = find.apply(visibility).filter(REVIEWABLE)
    if not (count := found.count()):
        raise InputError("The filter finds no rollout that was played to its end.")
    if count > MAX_ANNOTATED:
        raise InputError(
            f"The filter finds {count:,} rollouts, and the limit is {MAX_ANNOTATED:,}."
        )
    return found


def annotate(visibility: Visibility, find: RolloutSearch, given: AnnotationContent) -> int:
    found = reviewable_rollouts(visibility, find).values_list(TRAJECTORY, flat=True)
    return annotate_trajectories(visibility, list(found), given)


@transaction.atomic
def annotate_trajectories(
    visibility: Visibility, trajectories: list[int], given: AnnotationContent
) -> int:
    """How many got it. One that has the same from me already does not."""
    if len(trajectories) > MAX_ANNOTATED:
        raise InputError(
            f"That is {len(trajectories):,} rollouts, and the limit is {MAX_ANNOTATED:,}."
        )
    access = visibility.access
    labels = taxonomy.LabelLookup(access.project)(given.labels)
    if not (labels or given.verdict or given.text):
        raise InputError("Choose a label or a verdict.")
    values = _values(given)
    alike = _mine(visibility).filter(**values).prefetch_related("labels")
    had = {each.trajectory for each in alike if set(each.labels.all()) == set(labels)}
    new = [
        (annotations.new_annotation(access, id_, **values), labels)
        for id_ in dict.fromkeys(trajectories)
        if id_ not in had
    ]
    annotations.create_many(new, access.author_name, "made")
    return len(new)


@transaction.atomic
def undo(visibility: Visibility, find: RolloutSearch, given: AnnotationContent) -> int:
    """Undoes `annotate`: my annotations that say just this are deleted."""
    labels = set(taxonomy.LabelLookup(visibility.access.project)(given.labels))
    alike = _mine(visibility).filter(
        trajectory__in=reviewable_rollouts(visibility, find).order_by().values(id_=TRAJECTORY),
        **_values(given),
    )
    gone = [each for each in alike.prefetch_related("labels") if set(each.labels.all()) == labels]
    for annotation in gone:
        annotations.delete(visibility.access, annotation)
    return len(gone)


def _values(given: AnnotationContent) -> dict[str, Any]:
    values = {"verdict": given.verdict or "", "severity": given.severity or ""}
    return values | given.model_dump(include={"text", "root_cause"})


def _mine(visibility: Visibility) -> QuerySet[Annotation]:
    own = {"author_name": visibility.access.author_name, "is_imported": False, "model": ""}
    return visibility.annotations.filter(
        **own, step=None, rival=None, item=None, answers=None, is_final=False
    )
