"""Ordering, cancelling and clearing away the measurements that other rewards need."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from environments.common import jsondata
from rewards.spec import Reward
from webapp.accounts.access import Access
from webapp.accounts.models import Role, User
from webapp.catalog import judges
from webapp.catalog.models import Environment
from webapp.runs.models import BackfilledGrader, MeasurementRow
from webapp.runs.storage.measurement_arrays import ArraySource
from webapp.studio.backfill.gaps import StoredMeasurements, estimate_judge, rollouts_to_measure
from webapp.studio.models import Backfill
from webapp.studio.selection import RunSelection
from webapp.work import broker, leases

Scope = Literal["free", "sample", "all"]
"""Text graders always take all. "free" adds sandboxes on the sample, and cached verdicts.
"sample" asks judges about the sample. "all" takes everything, and tries errors again."""

ORDERS_KEPT = timedelta(hours=1)
DRAFTS_KEPT = timedelta(days=1)


def active_backfills() -> QuerySet[Backfill]:
    return Backfill.objects.filter(state__in=Backfill.ACTIVE)


def _wanted(
    readings: Sequence[StoredMeasurements], scope: Scope, access: Access
) -> dict[str, bool]:
    """By grader key: whether on the sample alone."""
    wanted, in_sample = {}, readings[0].selection.in_sample
    for reading in readings:
        rollouts = rollouts_to_measure([reading], scope == "all")
        for part in reading.reward.parts:
            spec, is_from_cache = part.grader, part.grader.is_judge and scope == "free"
            is_sampled = not (spec.reads_text or is_from_cache or scope == "all")
            lacks = (rollouts[spec.key] & in_sample if is_sampled else rollouts[spec.key]).any()
            is_allowed = lacks and (spec.reads_text or access.can_edit)
            if is_allowed and (not is_from_cache or estimate_judge(reading, part).has_cached):
                wanted[spec.key] = is_sampled
    return wanted


def _digest(selection: RunSelection, key: str, is_sampled: bool) -> str:
    runs = [(run.pk, run.revision) for run in selection.runs]
    return jsondata.digest([runs, selection.split, key, is_sampled])[:8]


def _asked(order: Backfill) -> set[str]:
    return {order.digests[key] for key in order.graders}


def recent_backfills(readings: Sequence[StoredMeasurements]) -> list[Backfill]:
    """The recent ones that measure for these rewards, on some of these runs. The latest first."""
    runs = readings[0].selection.runs
    ids, keys = {run.pk for run in runs}, {key for r in readings for key in r.reward.graders}
    recent = Backfill.objects.filter(environment_id=runs[0].environment_id).defer("rewards")
    return [
        order
        for order in recent.order_by("-pk")[:50]
        if ids & set(order.runs) and keys & order.graders.keys()
    ]


def free_work(readings: Sequence[StoredMeasurements], access: Access) -> dict[str, bool]:
    """What may start by itself. Not what was ordered lately, and so is going on or was stopped."""
    wanted, selection = _wanted(readings, "free", access), readings[0].selection
    ordered = {
        digest for each in (recent_backfills(readings) if wanted else []) for digest in _asked(each)
    }
    return {
        key: is_sampled
        for key, is_sampled in wanted.items()
        if not {_digest(selection, key, is_sampled), _digest(selection, key, False)} & ordered
    }


def start(
    environment: Environment,
    readings: Sequence[StoredMeasurements],
    scope: Scope,
    access: Access,
    for_draft: bool = False,
) -> Backfill | None:
    """None if nothing is lacking."""
    rewards, selection = [reading.reward for reading in readings], readings[0].selection
    slow = [
        key for reward in rewards for key, spec in reward.graders.items() if not spec.reads_text
    ]
    if scope != "free":
        lacking = rollouts_to_measure(readings, scope == "all")
        if any(lacking[key].any() for key in slow):
            access.require(Role.EDITOR)
    graders = free_work(readings, access) if scope == "free" else _wanted(readings, scope, access)
    if not graders:
        return None
    for part in (p for reward in rewards for p in reward.judged_parts if p.grader.key in graders):
        judges.connection_for(environment.project, part)
    digests = {key: _digest(selection, key, is_sampled) for key, is_sampled in graders.items()}
    for order in recent_backfills(readings):
        if order.is_active and order.scope == scope and set(digests.values()) <= _asked(order):
            return order
    with transaction.atomic():
        order = environment.backfills.create(
            author=access.user,
            runs=[run.pk for run in selection.runs],
            split=selection.split or "",
            rewards=[reward.plain() for reward in rewards],
            graders=graders,
            scope=scope,
            for_draft=for_draft,
            digests=digests,
        )
        broker.notify_workers(order.work)
    return order


def drop_outdated(environment: Environment, user: User, drafts: Sequence[Reward]) -> None:
    """Stop measuring for graders that none of the user's drafts has any longer."""
    keys = {key for reward in (environment.head.reward.spec, *drafts) for key in reward.graders}
    for order in active_backfills().filter(environment=environment, author=user, for_draft=True):
        if order.graders.keys() <= keys:
            continue
        if kept := {key: each for key, each in order.graders.items() if key in keys}:
            active_backfills().filter(pk=order.pk).update(
                graders=kept
            )  # its worker sees that, and goes on
        else:
            leases.revoke(order.work)
            order.delete()


@transaction.atomic
def cancel(order: Backfill, access: Access) -> None:
    """What it has measured stays."""
    if order.author != access.user:
        access.require(Role.EDITOR)
    leases.revoke(order.work)
    active_backfills().filter(pk=order.pk).update(state=Backfill.State.CANCELLED, message="")
    order.refresh_from_db()


def discard_stale() -> None:
    """Old orders, and one grader's measurements that no saved reward or draft has a use for."""
    old = Backfill.objects.filter(created__lt=timezone.now() - ORDERS_KEPT)
    old = old.exclude(state__in=Backfill.ACTIVE)
    if old.exists():
        old.delete()
    unsure = BackfilledGrader.objects.filter(
        is_kept=False, written__lt=timezone.now() - DRAFTS_KEPT
    )
    if not (column := unsure.select_related("run__environment").order_by("written").first()):
        return
    environment, row = column.run.environment, unsure.filter(pk=column.pk)
    drafted = [data for draft in environment.drafts.all() for data in draft.rewards]
    saved = {key for version in environment.rewards.all() for key in version.spec.graders}
    if column.grader in saved:
        row.update(is_kept=True)
    elif any(column.grader in Reward(**data).graders for data in drafted):
        row.update(written=timezone.now())
    else:
        with transaction.atomic():
            if row.delete()[0]:
                column.run.packed.filter(name=ArraySource(column.grader, True).name).delete()
                later = MeasurementRow.objects.filter(rollout__run=column.run, is_later=True)
                later.filter(grader=column.grader).delete()
