"""A worker's reads and writes for one run. Every write is fenced by its lease.

One worker leads a run, and others may help. Each holds the rollouts that it has claimed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from environments import trajectory
from environments.common import jsondata
from environments.episodes.loop import initial_trajectory
from environments.policies.base import EpisodeSpec
from environments.tasks import Task
from environments.trajectory import Stop
from rewards.grading.measure import Examined
from rewards.grading.pipeline import GradingItem
from rewards.reward_tests import RewardTestAttempt
from webapp.catalog.models import RecordedAttempt, StoredTask
from webapp.database import among
from webapp.runs.launch import control
from webapp.runs.models import PlayAction, Rollout, Run
from webapp.runs.run_types import AuditPlan, ForkPlan
from webapp.runs.storage import measurement_arrays, staleness, trajectories
from webapp.runs.storage.writer import FinishedRollout, RolloutWriter, describe_outcome
from webapp.work import leases, workers
from webapp.work.leases import HeldLease, LeaseLost

MAX_CRASHES = 5
ON_LAST_TRY = Q(crashes__gte=MAX_CRASHES - 1)  # played alone, so its crash costs no other
MAX_CLAIMED = 900


class _ClaimedRow(NamedTuple):
    """The columns of a rollout that a worker starts from."""

    id: int
    stored_id: int
    attempt: int
    recorded_id: int | None
    stop: str
    inherited: int
    label: str
    log: str
    group: int
    parent: int | None
    environment_seed: int | None

    @property
    def is_played(self) -> bool:
        return self.stop not in control.NO_TRAJECTORY


@dataclass(kw_only=True)
class RolloutJob(GradingItem):
    """A rollout on its way through a worker."""

    rollout: int
    stored_task: int
    label: str
    group: int

    def finished(self) -> FinishedRollout:
        assert self.trajectory is not None
        outcome = describe_outcome(self.trajectory, self.breakdown, self.log, self.episode.task)
        return FinishedRollout(self.stored_task, self.trajectory, self.breakdown, outcome)


class NewStep(NamedTuple):
    rollout: int
    number: int
    step: trajectory.Step
    is_revision: bool = False  # more has become known of an agent's step that was given before


class RunStore:
    def __init__(self, run: Run, held: HeldLease) -> None:
        self.run, self.held = run, held
        self.harness, self.seed = run.harness, run.launch.get("seed", 0)
        self.leads = held.work == run.work
        self.tokens_spent = run.tokens_spent  # by all workers, as of the last exchange

    def begin(self) -> None:
        if self._inherited_keys():
            staleness.check_images()
        done = F("scored") + F("unscored")
        keys = self.run.version.reward.spec.part_keys
        graders = self.run.graders if keys in self.run.graders else [*self.run.graders, keys]
        with self._writing(
            state=Run.State.RUNNING, started=timezone.now(), done_at_start=done, graders=graders
        ):
            self._end_play()
        if self.run.started or self.held.crashes:  # or else no worker has had it yet
            self.recover()

    def recover(self) -> None:
        """Put back what workers that died had claimed."""
        holders = set(self._unfinished_claims().values_list("holder", flat=True).distinct())
        if dead := holders - leases.holders(self.run.work):
            left = self._unfinished_claims().filter(Q(holder__in=dead) | Q(holder=None))
            with self._writing():
                reason = f"Its worker died {MAX_CRASHES} times."
                control.leave_unscored(self.run, left.filter(ON_LAST_TRY), reason)
                control.put_back(left, crashes=F("crashes") + 1)
                self.held.reset_crashes()  # they count against those rollouts

    def has_open(self) -> bool:
        return self.run.rollouts.filter(state__in=Rollout.OPEN).exists()

    def is_helped(self) -> bool:
        return self._unfinished_claims().exclude(holder=self.held.token).exists()

    def update_run(self, **changes: Any) -> None:
        with self._writing(**changes):
            pass

    def hand_back(self) -> None:
        with self._writing(
            **{"state": Run.State.QUEUED, "status_message": ""} if self.leads else {}
        ):
            self._end_play()
            control.put_back(self._unfinished_claims().filter(holder=self.held.token))

    def _end_play(self) -> None:
        if self.run.type.is_interactive:
            begun = self.run.rollouts.filter(state=Rollout.State.RUNNING, stop="")
            control.leave_unscored(self.run, begun, "Its worker ended, and its sandbox with it.")

    def action(self, number: int) -> trajectory.Step | None:
        found = PlayAction.objects.filter(rollout__run_id=self.run.pk, number=number).first()
        return trajectory.Step.from_plain(found.body) if found else None

    def show_opening(self, opening: trajectory.Opening) -> None:
        """To the person who plays the run's one rollout."""
        with self._writing():
            rollout = self.run.rollouts.get()
            rollout.actions.update_or_create(number=0, defaults={"body": opening.plain()})

    def store_and_claim(
        self,
        stop_updates: Mapping[int, str],
        steps: Sequence[NewStep],
        graded: Sequence[RolloutJob],
        want: int,
        judge_tokens: int = 0,
    ) -> list[RolloutJob]:
        """Store steps and results, and claim up to `want` rollouts, in one transaction.

        `stop_updates` has the stop of each rollout that was started or played. So if this worker
        ends, a reply that has been paid for is only graded, and not asked for again.
        """
        if not (stop_updates or steps or graded or want or judge_tokens):
            if not self.held.row().exists():
                raise LeaseLost(self.held.work)
            return []
        staleness.note_images(each for job in graded for each in job.known.values())
        writer = RolloutWriter(self.run.pk)
        for rollout_id, stop in stop_updates.items():
            writer.mark_running(rollout_id, stop)
        for new in {(new.rollout, new.number): new for new in steps}.values():
            writer.add_step(new.rollout, new.number, new.step, replaces=new.is_revision)
        for job in graded:
            writer.finish(job.rollout, job.finished())
        tokens = judge_tokens + sum(new.step.tokens for new in steps if not new.is_revision)
        claimed = workers.retry_while_disk_is_full(
            lambda: self._write_and_claim(writer, tokens, want)
        )
        return list(self._jobs(claimed)) if claimed else []

    def _write_and_claim(self, writer: RolloutWriter, tokens: int, want: int) -> list[_ClaimedRow]:
        with self._writing(**writer.counter_changes(), tokens_spent=F("tokens_spent") + tokens):
            writer.write()
            claimed = self._claim(min(want, MAX_CLAIMED)) if want else []
            if self.run.token_limit is not None:
                spent = Run.objects.filter(pk=self.run.pk).values_list("tokens_spent", flat=True)
                self.tokens_spent = spent.get()
        return claimed

    def _claim(self, count: int) -> list[_ClaimedRow]:
        """The run's row is locked. A group that is ranked goes to one worker, whole."""
        pending = self.run.rollouts.filter(state=Rollout.State.PENDING).order_by("id")
        claimed = _claimed_rows(pending.exclude(ON_LAST_TRY)[:count])
        if not claimed and self.leads and not self._unfinished_claims().exists():
            claimed = _claimed_rows(pending[:1])
        if claimed and self.run.version.reward.spec.reads_groups:
            claimed = _claimed_rows(pending.filter(group__in={row.group for row in claimed}))
        if claimed:
            chosen = Rollout.objects.filter(pk__in=among(row.id for row in claimed))
            chosen.update(state=Rollout.State.CLAIMED, holder=self.held.token)
        return claimed

    def _jobs(self, claimed: list[_ClaimedRow]) -> Iterator[RolloutJob]:
        tasks = StoredTask.objects.in_bulk({row.stored_id for row in claimed})
        recorded = [row.recorded_id for row in claimed if row.recorded_id]
        scripts: dict[int | None, list[dict[str, Any]]] = {}
        if recorded:
            scripts |= RecordedAttempt.objects.filter(pk__in=recorded).values_list("id", "steps")
        with_steps = [row.id for row in claimed if row.is_played or row.inherited]
        played = trajectories.load_steps(with_steps)
        fork, test_terms = self.run.plan_as(ForkPlan), self.run.plan_as(AuditPlan).terms
        parents = [row.parent for row in claimed if row.parent]
        inherited = self._reusable_measurements(parents, self._inherited_keys())
        origins = trajectories.load_origins(self.run, [row.id for row in claimed])
        own_measurements = self._reusable_measurements(
            with_steps, self.run.version.reward.spec.graders
        )
        for row in claimed:
            task = tasks[row.stored_id].task
            script = scripts.get(row.recorded_id, fork.script)
            if terms := test_terms.get(f"{row.group} {row.attempt}"):
                episode = RewardTestAttempt(steps=script, **terms).episode(task, self.harness)
            else:
                episode = EpisodeSpec(
                    task,
                    self._sampling_seed(task, row.attempt),
                    [trajectory.Step.from_plain(step) for step in script],
                    played[row.id],
                    None if fork.action is None else trajectory.Step.from_plain(fork.action),
                    fork.stop,
                    origins.get(row.id),
                    environment_seed=row.environment_seed,
                    is_regrade=self.run.type.is_regrade,
                    wants_token_ids=self.run.launch.get("token_ids", False),
                )
            job = RolloutJob(
                episode,
                group=row.group,
                log=row.log,
                rollout=row.id,
                stored_task=row.stored_id,
                label=row.label,
            )
            own = own_measurements.get((row.id, row.stored_id))
            job.known = own or inherited.get((row.parent or 0, row.stored_id), {})
            if row.is_played:
                job.trajectory = initial_trajectory(
                    self.harness, task, played[row.id], episode.origin
                )
                job.trajectory.stop = Stop(row.stop)
            yield job

    def _sampling_seed(self, task: Task, attempt: int) -> int:
        attempt += self.run.plan.get("attempts_before", 0)
        return int(jsondata.digest([self.seed, task.id, attempt])[:8], 16) >> 1

    def _reusable_measurements(
        self, rollouts: list[int], keys: Iterable[str]
    ) -> dict[tuple[int, int], Examined]:
        """By rollout and task."""
        if not rollouts:
            return {}
        found: dict[tuple[int, int], measurement_arrays.Found] = defaultdict(dict)
        stored = measurement_arrays.stored_measurements(keys, with_later=True).filter(
            rollout__in=rollouts
        )
        for each in stored.filter(status__in=control.SOUND):
            found[each.rollout_id, each.task][each.grader] = each.measurement
        return dict(found)

    def _inherited_keys(self) -> list[str]:
        """The graders whose results a re-grade takes over. Under the same version, none."""
        run, source = self.run, self.run.source
        if not run.type.is_regrade or not source or source.version_id == run.version_id:
            return []
        is_alike = source.grading_harness == run.grading_harness
        graders = run.version.reward.spec.graders.items()
        return [
            key
            for key, spec in graders
            if not (spec.is_judge or spec.kind.replays_actions) and (is_alike or spec.reads_text)
        ]

    def open_in_groups(self, groups: Iterable[int]) -> list[int]:
        """The group of each rollout of these groups that is still open."""
        found = self.run.rollouts.filter(state__in=Rollout.OPEN, group__in=among(groups))
        return list(found.values_list("group", flat=True))

    def _unfinished_claims(self) -> QuerySet[Rollout]:
        return self.run.rollouts.filter(state__in=(Rollout.State.CLAIMED, Rollout.State.RUNNING))

    @contextmanager
    def _writing(self, **changes: Any) -> Iterator[None]:
        with self.held.writing():
            if not control.touch(control.active_runs().filter(pk=self.run.pk), **changes):
                raise LeaseLost(self.held.work)
            yield


def end_run(run: Run, held: HeldLease, state: str, reason: str) -> None:
    """It needs no `RunStore`, so a run whose harness cannot be read can still be failed."""
    with transaction.atomic():
        control.take_turn_to_end(run)
        with held.writing():
            control.end(run, state, reason)


def _claimed_rows(rollouts: QuerySet[Rollout]) -> list[_ClaimedRow]:
    return [_ClaimedRow(*row) for row in rollouts.values_list(*_ClaimedRow._fields)]
