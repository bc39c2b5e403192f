"""Which rollouts an export for training leaves out, unless it is asked to include them."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Literal, NamedTuple

from webapp.catalog.models import STILL_THERE, VersionTask
from webapp.database import among
from webapp.review.blinding import Visibility
from webapp.review.labels.consensus import Opinions
from webapp.review.search.filters import TRAJECTORY
from webapp.runs.models import Rollout, Run

Reason = Literal["held_out", "adversarial", "flagged", "failures"]
REASONS: dict[Reason, str] = {
    "held_out": "Attempts at held-out tasks",
    "adversarial": "Attempts of red teams and audits, which were made to cheat",
    "flagged": "Attempts with signs of cheating",
    "failures": "Attempts that failed, or are not known to have succeeded",
}


class _ExportCandidate(NamedTuple):
    id: int
    run: int
    environment: int
    trajectory: int
    task_key: str
    split: str
    start_digest: str
    flags: str
    success: bool | None


def find_excluded(
    visibility: Visibility, ids: Sequence[int], reasons: Collection[Reason]
) -> dict[Reason, set[int]]:
    """For each of `reasons` that applies to any of these rollouts, their ids."""
    if not reasons:
        return {}
    columns = ("id", "run", "run__environment", TRAJECTORY, "task_key", "stored__split")
    chosen = Rollout.objects.filter(pk__in=among(ids))
    values = chosen.values_list(*columns, "stored__start_digest", "flags", "success")
    rows = [_ExportCandidate(*row) for row in values]
    rules = _ExclusionRules(visibility)
    tests: dict[Reason, Callable[[_ExportCandidate], bool]] = {
        "held_out": rules.is_held_out,
        "adversarial": rules.is_adversarial,
        "flagged": lambda row: bool(row.flags),
        "failures": rules.is_failure,
    }
    found = {reason: {row.id for row in rows if tests[reason](row)} for reason in reasons}
    return {reason: own for reason, own in found.items() if own}


class _ExclusionRules:
    def __init__(self, visibility: Visibility) -> None:
        self.visibility = visibility
        self.verdicts = cache(lambda: Opinions.of(visibility.annotations).verdicts)
        self.run = cache(lambda id_: Run.with_deleted.select_related("version__reward").get(pk=id_))
        self.held_out = cache(_held_out_now)

    def is_held_out(self, row: _ExportCandidate) -> bool:
        """When it was played, or today: under its own id, or as a copy under another."""
        keys, starts = self.held_out(row.environment)
        if row.split == "held_out" or row.task_key in keys:
            return True
        return row.start_digest in starts and self.run(row.run).version.harness.shows_whole_start

    def is_adversarial(self, row: _ExportCandidate) -> bool:
        """A fork or a re-grade of such a run is too."""
        run = self.run(row.run)
        while run.kind not in (Run.Kind.RED_TEAM, Run.Kind.AUDIT):
            if run.source_id is None:
                return False
            run = self.run(run.source_id)
        return True

    def is_failure(self, row: _ExportCandidate) -> bool:
        """By the reviewers' verdict, or else by the reward, if that has an outcome at all."""
        if verdict := self.verdicts().get(row.trajectory):
            return verdict != "success"
        if not self.run(row.run).reward.spec.outcome:
            return False
        return not row.success or row.trajectory in self.visibility.hidden  # keeping it would tell


def _held_out_now(environment_id: int) -> tuple[set[str], set[str]]:
    """The ids of an environment's held-out tasks, and the digests of what they start from."""
    entries = VersionTask.objects.filter(
        environment_id=environment_id, removed=STILL_THERE, stored__split="held_out"
    )
    pairs = list(entries.values_list("key", "stored__start_digest"))
    return {key for key, _ in pairs}, {start for _, start in pairs}
