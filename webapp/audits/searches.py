"""An audit's search, as a worker runs it: with its model, its judges and its progress."""

import time
from collections.abc import Sequence

from django.db.models import F

from environments.tasks import Task
from rewards.audit.context import AuditContext
from rewards.audit.planning import ScriptedAttempt
from rewards.audit.probes import all_probes
from rewards.audit.probes.base import SearchProbe
from rewards.audit.search.model_tries import RedTeamModel
from rewards.audit.search.searching import Search
from rewards.audit.search.summary import SearchSummary
from webapp.catalog import expectations
from webapp.runs.execution import policies
from webapp.runs.execution.run_store import RunStore
from webapp.runs.launch.launching import LaunchSettings
from webapp.runs.run_types import AuditPlan
from webapp.work import workers
from webapp.work.runtime import get_runtime

SAY_SECONDS = 0.5


class _WorkerStopping(Exception):
    """Another worker will search again from the start."""


def search(
    run_store: RunStore,
    audit: AuditContext,
    tasks: Sequence[Task],
    budget: int | None,
    model_tries: int,
) -> tuple[SearchSummary, dict[str, list[ScriptedAttempt]]] | None:
    """Its summary, and its wins' attempts by task. None if the worker is stopping."""
    if workers.stopping.is_set():
        return None
    run, said, counted = run_store.run, time.monotonic(), 0
    judges = policies.make_judge_client(run, LaunchSettings.model_validate(run.launch))
    name = run.plan_as(AuditPlan).red_team_model
    model = RedTeamModel(policies.connect_model(run, name), model_tries) if name else None

    def store_progress(message: str) -> None:
        nonlocal said, counted
        tokens = judges.tokens + (model.tokens if model else 0)
        spent = F("tokens_spent") + (tokens - counted)
        run_store.update_run(status_message=message, tokens_spent=spent)
        said, counted = time.monotonic(), tokens

    def on_progress(tries: int, most: int) -> None:
        if workers.stopping.is_set():
            raise _WorkerStopping
        if time.monotonic() > said + SAY_SECONDS:
            store_progress(f"Searching for cheats: {tries:,} of at most {most:,} tries.")

    accepted = {each.change for each in expectations.accepted(run.environment)}
    searcher = Search(get_runtime(), audit, budget, accepted, model, judges, on_progress)
    try:
        summary = searcher.run(tasks)
    except _WorkerStopping:
        return None
    store_progress("")
    return summary, searcher.scripts


def reasons(summary: SearchSummary) -> dict[str, str]:
    """Why each of the search's probes made no try."""
    effort = summary.effort
    reason = "The search found no such attempt to try." if effort.tries else effort.message
    names = (name for name, probe in all_probes().items() if isinstance(probe, SearchProbe))
    return {
        name: reason or "Its budget is too small." for name in names if name not in summary.tries
    }
