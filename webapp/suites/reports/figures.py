"""Copying the figures of a member's run to its row."""

from typing import Any

import numpy as np
from django.db.models import F, Q

from rewards.analysis.groups import Groups
from webapp.runs.models import Run
from webapp.runs.reports.results import results_of
from webapp.runs.reports.summary import summarize
from webapp.suites.models import MemberRun, SuiteRun
from webapp.suites.reports import checks

MAX_REFRESHED = 200  # in one request


def of_run(run: Run) -> dict[str, Any]:
    """The values for its `MemberRun`."""
    error = run.reason if run.state == Run.State.FAILED else ""
    counts = {"scored": run.scored, "unscored": run.unscored, "tokens": run.tokens_spent}
    values: dict[str, Any] = {"revision": run.revision, "error": error, **counts}
    if run.kind in (Run.Kind.AUDIT, Run.Kind.VALIDATION):
        return values | {"faults": checks.count_faults(run)[0]}
    summary, results = summarize(run), results_of(run)
    groups, scored = Groups(results.groups), results.scored
    is_compared = (groups.sizes > 1) & groups.any(scored)
    tokens, prices = [summary.input_tokens, summary.output_tokens], run.token_prices
    return values | {
        "mean_reward": summary.mean_reward,
        "success_rate": summary.success_rate,
        "groups": int(is_compared.sum()),
        "dead_groups": int((is_compared & groups.level(results.rewards)).sum()),
        "cost": float(np.dot(np.array(tokens), prices)) / 1e6
        if prices and None not in tokens
        else None,
        "signal": _mean_size(results.advantages[scored]),
        "unscaled_signal": _mean_size(groups.centred(results.rewards)[scored]),
        "summary": summary.model_dump(mode="json"),
    }


def _mean_size(values: Any) -> float:
    return round(float(np.abs(values).mean()), 12) if len(values) else 0.0


def refresh(suite_run: SuiteRun) -> None:
    """For members whose run has changed by itself since, as after a retry from its own page."""
    if suite_run.kind not in (SuiteRun.Kind.LAUNCH, SuiteRun.Kind.MORE_ATTEMPTS):
        return
    ended = suite_run.members.filter(state=MemberRun.State.ENDED, run__deleted=False)
    stale = ended.filter(Q(revision=None) | Q(revision__lt=F("run__revision")))
    for member in stale.exclude(run__state__in=Run.ACTIVE).select_related("run")[:MAX_REFRESHED]:
        assert member.run
        MemberRun.objects.filter(pk=member.pk).update(**of_run(member.run))
