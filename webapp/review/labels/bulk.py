"""Annotating all that a filter finds."""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from environments.common.errors import InputError
from webapp.review.blinding import Sight
from webapp.review.labels import annotations, taxonomy
from webapp.review.labels.annotations import REVIEWABLE, Content
from webapp.review.models import Annotation
from webapp.review.search.filters import TRAJECTORY, Find
from webapp.runs.models import Rollout

MOST_AT_ONCE = 10_000


def chosen(sight: Sight, find: Find) -> QuerySet[Rollout]:
    found = find.apply(sight).filter(REVIEWABLE)
    if not (count := found.count()):
        raise InputError("The filter finds no rollout that was played to its end.")
    if count > MOST_AT_ONCE:
        raise InputError(f"The filter finds {count:,} rollouts, and the limit is {MOST_AT_ONCE:,}.")
    return found


@transaction.atomic
def annotate(sight: Sight, find: Find, given: Content) -> int:
    """How many got it. One that has the same from me already does not."""
    access = sight.access
    labels = taxonomy.Finder(access.project)(given.labels)
    if not (labels or given.verdict or given.text):
        raise InputError("Choose a label or a verdict.")
    values = _values(given)
    alike = _mine(sight).filter(**values).prefetch_related("labels")
    had = {each.trajectory for each in alike if set(each.labels.all()) == set(labels)}
    wanted = dict.fromkeys(chosen(sight, find).values_list(TRAJECTORY, flat=True))
    new = [(annotations.blank(access, id_, **values), labels) for id_ in wanted if id_ not in had]
    annotations.create_many(new, access.author_name, "made")
    return len(new)


@transaction.atomic
def take_back(sight: Sight, find: Find, given: Content) -> int:
    """Undoes `annotate`: my annotations that say just this are deleted."""
    labels = set(taxonomy.Finder(sight.access.project)(given.labels))
    alike = _mine(sight).filter(
        trajectory__in=chosen(sight, find).order_by().values(id_=TRAJECTORY),
        **_values(given),
    )
    gone = [each for each in alike.prefetch_related("labels") if set(each.labels.all()) == labels]
    for annotation in gone:
        annotations.delete(sight.access, annotation)
    return len(gone)


def _values(given: Content) -> dict[str, Any]:
    values = {"verdict": given.verdict or "", "severity": given.severity or ""}
    return values | given.model_dump(include={"text", "root_cause"})


def _mine(sight: Sight) -> QuerySet[Annotation]:
    own = {"author_name": sight.access.author_name, "is_imported": False, "model": ""}
    return sight.annotations.filter(
        **own, step=None, rival=None, item=None, answers=None, is_final=False
    )
