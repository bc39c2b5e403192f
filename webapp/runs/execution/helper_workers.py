"""Which runs have room for another worker."""

import math
from collections import Counter

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from webapp.runs.execution.run_store import ON_LAST_TRY
from webapp.runs.launch.launching import LaunchSettings
from webapp.runs.models import Rollout, Run
from webapp.runs.run_types import kinds_with
from webapp.work import broker, leases, workers
from webapp.work.runtime import get_runtime

KIND = "help"
SMALLEST_SHARE = 4  # rollouts at once. For fewer, a worker's writes would cost more than it saves


def runs_wanting_help() -> QuerySet[Run]:
    pending = Rollout.objects.filter(run=OuterRef("pk"), state=Rollout.State.PENDING)
    runs = Run.objects.filter(
        Q(token_limit=None) | Q(tokens_spent__lt=F("token_limit")),
        Exists(pending.exclude(ON_LAST_TRY)),
        state=Run.State.RUNNING,
        kind__in=kinds_with(is_shareable=True),
    )
    found = [
        run for run in runs.only("kind", "launch", "plan") if run.type.has_its_rollouts(run.plan)
    ]
    if not found:
        return runs.none()
    taking_part = Counter(name.partition("/")[0] for name in leases.held_work())
    return runs.filter(
        pk__in=[run.pk for run in found if taking_part[run.work] < _max_workers(run)]
    )


def call_for_help(run: Run) -> None:
    """So that others need not wait for their next sweep."""
    if run.is_small_member or not (run.type.is_shareable and run.type.has_its_rollouts(run.plan)):
        return
    wanted = min(_max_workers(run), workers.alive_workers().count())
    if wanted > 1:
        for _ in range(wanted):  # one may come back to the worker that leads
            broker.notify_workers(f"{KIND}:{run.pk}")


def _max_workers(run: Run) -> int:
    at_once = run.launch.get("concurrency", LaunchSettings.model_fields["concurrency"].default)
    return math.ceil(int(at_once) / min(SMALLEST_SHARE, get_runtime().settings.sandboxes))
