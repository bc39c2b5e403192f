"""What the panel of annotations shows, beside a replay and beside a queue's item."""

from typing import Any, get_args

from webapp.accounts.models import Role
from webapp.pages.access import PageRequest
from webapp.review.labels import annotations, inbox, taxonomy
from webapp.runs.models import Rollout

MAX_SHOWN = 200
SEVERITIES = get_args(annotations.Severity)


def panel_context(request: PageRequest, rollout: Rollout, in_queue: bool = False) -> dict[str, Any]:
    """In a queue, verdicts have their own form, and a reviewer sees only their own notes."""
    if not annotations.is_reviewable(rollout):
        return {}
    access, found = request.access, annotations.annotations_on(request.visibility, rollout)
    if in_queue:
        found = found.filter(item=None, rival=None)
        if rollout.trajectory in request.visibility.under_review:
            found = found.filter(author=request.user)
    shown = sorted(
        found.filter(rival=None)[:MAX_SHOWN], key=lambda each: (each.step is not None, each.step)
    )
    preferences = list(found.exclude(rival=None)[:MAX_SHOWN])
    return {
        "is_reviewable": True,
        "in_queue": in_queue,
        "annotated": rollout,
        "notes": [
            (each, annotations.may_edit(access, each), annotations.may_delete(access, each))
            for each in shown
        ],
        "deletable_replies": {
            reply.pk
            for each in shown
            for reply in each.thread
            if annotations.may_delete_reply(access, reply)
        },
        "preferences": [
            (each, _seen_from(rollout, each.trajectory, each.verdict)) for each in preferences
        ],
        "is_under_review": rollout.trajectory in request.visibility.under_review,
        "may_annotate": access.is_at_least(Role.REVIEWER),
        "labels": taxonomy.active_labels(access.project),
        "severities": SEVERITIES,
        "members": inbox.project_users(access.project).exclude(pk=request.user.pk)[:30],
        "step_numbers": range(1, rollout.step_count + 1),
    }


def _seen_from(rollout: Rollout, a: int, verdict: str) -> str:
    if verdict == "tie":
        return "tie"
    return "won" if (verdict == "a") == (a == rollout.trajectory) else "lost"
