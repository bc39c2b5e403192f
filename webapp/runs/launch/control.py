"""Ending, retrying and deleting runs."""

from typing import Any

from django.db import transaction
from django.db.models import F, Q, QuerySet, Sum
from django.utils import timezone

from environments.common.errors import InputError
from environments.trajectory import Stop
from rewards.measurement import Status
from webapp import database
from webapp.catalog.models import Recording
from webapp.runs.models import MeasurementRow, Rollout, Run, SearchText, StepRow
from webapp.runs.run_types import AuditPlan, kinds_with
from webapp.runs.signals import run_ended
from webapp.runs.storage.writer import step_totals
from webapp.work import broker, garbage_collection, leases, workers

NO_TRAJECTORY = ("", Stop.ERROR.value)
"""Values of `Rollout.stop` where the policy has yet to act. Any other needs only grading."""
SOUND = (Status.OK.value, Status.FAILED.value)
"""Measurements that may be used again."""


def to_work_on() -> QuerySet[Run]:
    is_ours_to_play = Q(state__in=Run.ACTIVE, kind__in=kinds_with(is_open_ended=False))
    return Run.with_deleted.filter(Q(deleted=True) | is_ours_to_play)


def active_runs() -> QuerySet[Run]:
    return Run.objects.filter(state__in=Run.ACTIVE)


def touch(runs: QuerySet[Run], **changes: Any) -> bool:
    """Update a run so that cached results are read again. It locks the row, too."""
    return bool(runs.update(revision=F("revision") + 1, **changes))


def leave_unscored(run: Run, rollouts: QuerySet[Rollout], reason: str) -> int:
    """Those that were under way keep the steps and tokens that they have taken."""
    for id_ in list(rollouts.filter(state=Rollout.State.RUNNING).values_list("pk", flat=True)):
        totals = step_totals([row.step for row in StepRow.objects.filter(rollout=id_)])
        Rollout.objects.filter(pk=id_).update(**totals._asdict())
    count = rollouts.update(state=Rollout.State.UNSCORED, reason=reason)
    touch(Run.objects.filter(pk=run.pk), unscored=F("unscored") + count)
    return count


def put_back(rollouts: QuerySet[Rollout], **changes: Any) -> int:
    """Make rollouts pending again. Half-played trajectories go, and measurements with no result."""
    unfinished = StepRow.objects.filter(rollout__in=rollouts.filter(stop__in=NO_TRAJECTORY))
    unfinished.filter(number__gt=F("rollout__inherited")).delete()
    MeasurementRow.objects.filter(rollout__in=rollouts).exclude(status__in=SOUND).delete()
    SearchText.objects.filter(rollout__in=rollouts).delete()
    rollouts.filter(Q(stop=Stop.ERROR) | Q(stop="", step_count__gt=0)).update(
        stop="", excerpt="", flags="", **step_totals([])._asdict()
    )
    return rollouts.update(state=Rollout.State.PENDING, reason="", error_kind="", **changes)


def take_turn_to_end(run: Run) -> None:
    """Before any row is locked. Two who revoked each other's leases would deadlock."""
    database.lock(f"ending {run.work}")


@transaction.atomic(savepoint=False)
def end(run: Run, state: str, reason: str = "") -> None:
    """Rollouts that are still open become unscored, so that a retry picks them up."""
    take_turn_to_end(run)
    leases.revoke(run.work)
    ending = {"state": Run.State.FINISHED, "ended": timezone.now(), "status_message": ""}
    if was_active := touch(active_runs().filter(pk=run.pk), **ending):
        still_open = run.rollouts.filter(state__in=Rollout.OPEN)
        left = still_open.exists() and leave_unscored(run, still_open, reason)
        is_unconcluded = run.type.needs_conclusion and state == Run.State.CANCELLED
        if left or is_unconcluded or state == Run.State.FAILED:
            touch(Run.objects.filter(pk=run.pk), state=state, reason=reason)
    run.refresh_from_db()
    if was_active:
        run_ended.send(Run, run=run)


@transaction.atomic
def cancel(run: Run) -> None:
    take_turn_to_end(run)
    if run.type.is_open_ended:  # one that is finished goes on if more arrives
        touch(Run.objects.filter(pk=run.pk, state=Run.State.FINISHED), state=Run.State.RUNNING)
    end(run, Run.State.CANCELLED, "The run was cancelled.")


@transaction.atomic
def retry(run: Run) -> None:
    """Run the unscored rollouts again, with a fresh token budget."""
    if run.type.retry_refusal:
        raise InputError(run.type.retry_refusal)
    _check_recording(run)
    ended = Run.objects.filter(pk=run.pk, unscored__gt=0).exclude(pk__in=active_runs())
    budget = run.launch.get("token_budget") if run.token_limit else None
    limit = F("tokens_spent") + budget if budget else None
    if not touch(
        ended, state=Run.State.QUEUED, reason="", ended=None, unscored=0, token_limit=limit
    ):
        raise InputError("Only a run that has ended with unscored rollouts can be retried.")
    again = run.rollouts.filter(state=Rollout.State.UNSCORED)
    rivals = run.rollouts.filter(group__in=again.values("group"))
    if run.version.reward.spec.reads_groups:
        _reopen(run, rivals.filter(state=Rollout.State.SCORED))
    graders = run.version.reward.spec.graders
    ranks = [then for then, now in run.grader_keys.items() if graders[now].reads_group]
    ranks += run.columns.filter(reads_group=True).values_list("grader", flat=True)
    MeasurementRow.objects.filter(rollout__in=rivals, grader__in=ranks).delete()
    put_back(again, crashes=0)
    run.refresh_from_db()
    broker.notify_workers(run.work)


def _check_recording(run: Run) -> None:
    """Rollouts that have yet to be played need it."""
    recording = run.launch.get("recording")
    if run.kind != Run.Kind.LAUNCH or run.launch["policy"] != "recorded" or not recording:
        return
    is_there = Recording.objects.filter(pk=recording, deleted=False).exists()
    if not is_there and run.rollouts.filter(stop__in=NO_TRAJECTORY).exists():
        raise InputError("Its recording has been deleted, so it cannot be played again.")


def _reopen(run: Run, rivals: QuerySet[Rollout]) -> None:
    """A rank holds for one group, so those that are scored are ranked anew with the others."""
    paid = rivals.aggregate(total=Sum("reward", default=0))["total"]
    count = rivals.update(state=Rollout.State.UNSCORED, reward=None, success=None)
    touch(
        Run.objects.filter(pk=run.pk), scored=F("scored") - count, reward_sum=F("reward_sum") - paid
    )


@transaction.atomic
def delete(run: Run) -> None:
    """Hide it now. A worker removes its rows, which for a large run takes many transactions."""
    take_turn_to_end(run)
    leases.revoke(run.work)
    Run.objects.filter(pk=run.pk).update(deleted=True)
    broker.notify_workers(run.work)


def clear_away(run: Run, held: leases.HeldLease) -> None:
    while ids := list(run.rollouts.values_list("pk", flat=True)[:900]):
        if workers.stopping.is_set():
            return
        with held.writing():
            Rollout.objects.filter(pk__in=ids).delete()
    with held.writing():
        Recording.objects.filter(pk=run.plan_as(AuditPlan).recording or 0).delete()
        garbage_collection.request_collection(run.ended)
        run.delete()
