"""All that a step changed, a page at a time. It has no reward, so blind reviewers may see it."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import make_storable, quoted
from environments.storage.snapshots import SnapshotMissing
from webapp.accounts.models import Role
from webapp.pages.access import PageRequest, page
from webapp.pages.display import diffs
from webapp.pages.lists import filter_from, page_of
from webapp.pages.views.runs.replay import VISIBLE_ROLLOUTS
from webapp.runs.models import Rollout
from webapp.runs.storage.step_snapshots import StepSnapshot

LINES_A_PAGE = 2000


class _ChangesQuery(Config):
    step: int = Field(1, ge=0, le=10**9)
    since_start: bool = False
    path: str = ""  # one file's whole diff
    state: bool = False  # or the state's


@page(VISIBLE_ROLLOUTS, get=Role.VIEWER, while_blind=True)
def show(request: PageRequest, rollout: Rollout) -> HttpResponse:
    asked = filter_from(request, _ChangesQuery)
    is_hidden = rollout.run_id in request.visibility.hidden_runs
    context: dict[str, Any] = {"rollout": rollout, "asked": asked, "is_hidden": is_hidden}
    snapshot = StepSnapshot.at(rollout, asked.step, since_start=asked.since_start)
    try:
        if not snapshot:
            context["missing"] = "There is no snapshot at this step."
        elif asked.state or asked.path:
            lines = snapshot.state_lines if asked.state else _lines_of(snapshot, asked.path)
            context["page"] = shown = page_of(request, lines, LINES_A_PAGE)
            context["lines"] = list(shown)
        else:
            context["page"] = shown = page_of(request, snapshot.changes, diffs.FILES_SHOWN)
            context["changes"] = diffs.ShortChanges.of(list(shown), asked.step, asked.since_start)
    except SnapshotMissing as missing:
        context["missing"] = str(missing)
    return render(request, "runs/changes.html", context)


def _lines_of(snapshot: StepSnapshot, path: str) -> list[str]:
    for change in snapshot.changes:
        if make_storable(change.path) == path:
            return change.lines
    raise InputError(f"The file {quoted(path)} did not change here.")
