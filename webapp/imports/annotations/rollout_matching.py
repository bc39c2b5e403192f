"""Which rollouts the rows of an annotation file are about."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import product

from environments.common.errors import InputError
from environments.common.text import quoted
from webapp.accounts.models import Project
from webapp.database import among, batches
from webapp.review.labels import annotations
from webapp.review.labels.annotation_files import AnnotationRow
from webapp.review.labels.annotations import REVIEWABLE
from webapp.review.search import loading
from webapp.runs.models import OriginRow, Rollout, Run


class RolloutMatcher:
    """It loads all that the rows may name at once."""

    def __init__(
        self, project: Project, run: Run | None, rows: Sequence[AnnotationRow], is_anew: bool
    ) -> None:
        """`is_anew` says that the run is a second copy, and that the rows are meant for it."""
        self.project, self.run, self.is_anew = project, run, is_anew
        kept = Rollout.objects.filter(REVIEWABLE, run__in=project.runs.all())
        ids = {id_ for row in rows for id_ in (row.rollout, row.rival) if id_}
        ids |= {
            id_ for row in rows if _is_known_pair(row) for id_ in self._pairs.get(row.occasion, ())
        }
        for batch in batches(
            {mark for row in rows for mark in (row.identity, row.rival_identity) if mark}
        ):
            ids |= set(
                OriginRow.objects.filter(identity__in=batch).values_list("rollout_id", flat=True)
            )
        for batch in batches({row.task for row in rows if row.task and run}):
            ids |= set(kept.filter(run=run, task_key__in=batch).values_list("pk", flat=True))
        wanted = kept.filter(pk__in=among(ids)).order_by("id").values_list("pk", flat=True)
        self.by_id = {
            each.pk: each for batch in loading.rollouts_in_batches(wanted) for each in batch
        }
        self.by_identity, self.by_task = defaultdict(list), defaultdict(list)
        for rollout in self.by_id.values():
            self.by_identity[loading.identity(rollout)].append(rollout)
            self.by_task[rollout.run_id, rollout.task_key].append(rollout)

    @cached_property
    def _pairs(self) -> dict[str, tuple[int, int]]:
        """The run's imported pairs, by the name that their file gave them."""
        own = Rollout.objects.filter(run=self.run).values("pk")
        named = self.project.annotations.filter(trajectory__in=own, rival__isnull=False)
        return {
            name: (a, b or 0) for name, a, b in named.values_list("occasion", "trajectory", "rival")
        }

    def place(self, row: AnnotationRow) -> tuple[Rollout, Rollout | None]:
        if _is_known_pair(row):
            a, b = map(self.by_id.get, self._pairs.get(row.occasion, (0, 0)))
            if not (a and b):
                raise InputError(f"the run to import into has no pair {quoted(row.occasion)}")
            return a, b
        firsts = self._candidates(row.identity, row.rollout, row.task, row.attempt)
        if not (row.rival or row.rival_identity or row.rival_attempt):
            return firsts[0], None
        seconds = self._candidates(row.rival_identity, row.rival, row.task, row.rival_attempt)
        pairs = list(product(firsts, seconds))
        together = [(a, b) for a, b in pairs if a.run_id == b.run_id]
        is_ours = self.is_anew or row.rollout
        a, b = next(
            iter(together if is_ours else sorted(together, key=lambda p: p[0].pk)), pairs[0]
        )
        annotations.check_pair(a, b)
        return a, b

    def _candidates(
        self, identity: str, id_: int | None, task: str | None, attempt: int | None
    ) -> list[Rollout]:
        """The likeliest first. An id means nothing in another installation, so identity leads."""
        if identity or id_:
            found = (
                self.by_identity[identity]
                if identity
                else list(filter(None, [self.by_id.get(id_ or 0)]))
            )
            if not found:
                raise InputError("its rollout is not in this project, or has not ended")
            if not identity and task not in (None, found[0].task_key):
                raise InputError(f"rollout {id_} is an attempt at another task")
            return sorted(found, key=lambda each: (each.run != self.run, each.pk != id_, -each.pk))
        if task is None or self.run is None:
            raise InputError("it needs a “rollout”, or else a “task” and the run to import into")
        found = [
            each for each in self.by_task[self.run.pk, task] if attempt in (None, each.attempt)
        ]
        if len(found) != 1:
            which = f"task {quoted(task)}" + (f", attempt {attempt}" if attempt is not None else "")
            cause = "; add an “attempt” column, from 1" if found and attempt is None else ""
            raise InputError(
                f"run {self.run.pk} has {len(found) or 'no'} rollouts of {which}{cause}"
            )
        return found


def _is_known_pair(row: AnnotationRow) -> bool:
    return bool(row.occasion) and not (row.identity or row.rollout or row.task)
