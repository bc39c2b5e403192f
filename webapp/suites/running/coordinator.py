"""A worker's job for a suite's run: it keeps a few members' runs going, until all have ended.

Those are ordinary runs, which any worker takes. Since only a few exist at a time, a suite of
thousands keeps nobody else waiting, and is cancelled at once.
"""

import logging
import time
from datetime import timedelta

from django.utils import timezone
from pydantic import ValidationError

from environments.common.errors import InputError, explain_error
from environments.common.text import make_storable
from webapp.runs.launch import control
from webapp.runs.launch.launching import LaunchSettings
from webapp.runs.models import Run
from webapp.suites.models import MemberRun, SuiteRun
from webapp.suites.reports import figures
from webapp.suites.running import members, suite_runs
from webapp.work import workers
from webapp.work.leases import INTERRUPTIONS, HeldLease

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.2
RUNS_A_WORKER, AUDITS_A_WORKER = 12, 3  # a worker leads 16 runs at most
QUICK_RUNS_A_WORKER, SLOW_AFTER = 2, timedelta(seconds=2)
HOPELESS_AFTER = 5  # members that all fail for one reason, before any has worked


def coordinate(suite_run_id: int, held: HeldLease) -> None:
    if not (suite_run := suite_runs.active().filter(pk=suite_run_id).first()):
        return
    own = suite_runs.active().filter(pk=suite_run_id)
    with held.writing():
        if not own.update(state=Run.State.RUNNING):
            return
    coordinator = _SuiteCoordinator(suite_run, held)
    while not (ending := coordinator.advance()):
        time.sleep(TICK_SECONDS)
        held.check()
        if not own.exists():  # its project is gone, or a cancel came before the lease was taken
            return
    with held.writing():
        suite_runs.end(suite_run, *ending)
    figures.refresh(suite_run)


def fail(suite_run_id: int, held: HeldLease, message: str) -> None:
    if suite_run := suite_runs.active().filter(pk=suite_run_id).first():
        with held.writing():
            suite_runs.end(suite_run, Run.State.FAILED, message)


class _SuiteCoordinator:
    def __init__(self, suite_run: SuiteRun, held: HeldLease) -> None:
        self.suite_run, self.held = suite_run, held
        self.members = suite_run.members.select_related("environment")
        self.failures: list[str] | None = []  # None once a member's run has not failed
        self.waiting: list[MemberRun] = []  # the next few
        self.workers = 1
        self.running = {each.pk: each for each in self._in_state(MemberRun.State.RUNNING)}

    def _in_state(self, state: str, most: int | None = None) -> list[MemberRun]:
        return list(self.members.filter(state=state).select_related("version__reward")[:most])

    def advance(self) -> tuple[str, str] | None:
        """The state that the suite's run ends in, and why, once it has come to that."""
        self._note_ended()
        self.workers = max(1, workers.alive_workers().count())
        latest = (self.failures or [])[-HOPELESS_AFTER:]
        if len(latest) == HOPELESS_AFTER and len(set(latest)) == 1:
            return Run.State.FAILED, latest[0]
        while self._has_room():
            limit = self.suite_run.token_limit
            budget = None if limit is None else limit - suite_runs.tokens_spent(self.suite_run)
            waiting = self.waiting = self.waiting or self._in_state(MemberRun.State.WAITING, 50)
            is_spent = budget is not None and budget <= 0
            if is_spent and (waiting or self.members.filter(run__state=Run.State.STOPPED).exists()):
                spent = self.suite_run.settings["token_budget"]
                return Run.State.STOPPED, f"The budget of {spent:,} tokens is spent."
            if not waiting:
                return None if self.running else (Run.State.FINISHED, "")
            self._start(waiting.pop(0), budget)
        return None

    def _has_room(self) -> bool:
        if self.suite_run.token_limit is not None:  # so that each can be given all that is left
            return not self.running
        if self.suite_run.kind == SuiteRun.Kind.AUDIT:
            return len(self.running) < AUDITS_A_WORKER * self.workers
        usual = LaunchSettings.model_fields["concurrency"].default
        concurrency = int(self.suite_run.settings.get("concurrency", usual))
        if len(self.running) >= min(RUNS_A_WORKER * self.workers, concurrency):
            return False
        # Runs that only wait for each other cost CPU. But a slow one must not hold up the rest.
        since = timezone.now() - SLOW_AFTER
        runs = [member.run for member in self.running.values()]
        recent = [run.total for run in runs if run and run.created > since]
        return len(recent) < QUICK_RUNS_A_WORKER * self.workers or sum(recent) < 2 * concurrency

    def _note_ended(self) -> None:
        ids = [member.run_id or 0 for member in self.running.values()]
        active = set(control.active_runs().filter(pk__in=ids).values_list("pk", flat=True))
        ended = [member for member in self.running.values() if member.run_id not in active]
        if not ended:
            return
        runs = Run.objects.in_bulk([member.run_id for member in ended])
        changes = {}
        for member in ended:
            del self.running[member.pk]
            changes[member.pk] = {"error": "Its run was deleted."}
            if run := runs.get(member.run_id or 0):
                assert member.version
                if run.version_id == member.version_id:
                    run.version = member.version  # whose reward is parsed already
                if run.connection_id and run.connection_id == self.suite_run.connection_id:
                    run.connection = self.suite_run.connection
                changes[member.pk] = figures.of_run(run)
                is_failed = run.state == Run.State.FAILED and self.failures is not None
                self.failures = [*(self.failures or ()), run.reason] if is_failed else None
        with self.held.writing():
            for pk, values in changes.items():
                MemberRun.objects.filter(pk=pk).update(state=MemberRun.State.ENDED, **values)

    def _start(self, member: MemberRun, budget: int | None) -> None:
        try:
            members.start(self.suite_run, member, budget, self.held)
        except INTERRUPTIONS:
            raise
        except Exception as error:  # one broken member does not stop the rest
            with self.held.writing():
                failed = MemberRun.objects.filter(pk=member.pk)
                failed.update(state=MemberRun.State.ENDED, error=make_storable(_cause(error)))
        else:
            self.running[member.pk] = member


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return explain_error(error)
    if isinstance(error, InputError):
        return str(error)
    logger.error("A member of a suite could not be started.", exc_info=error)
    return f"That is a fault in Rewardlab ({type(error).__name__})."
