"""A worker's reads and writes for one run. Every write is fenced by the lease."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.db.models import F, QuerySet
from django.utils import timezone

from environments import jsondata, trajectory
from environments.changes import leaves
from environments.episode import opening
from environments.policies.base import Episode
from environments.text import counted, excerpt
from environments.trajectory import Stop, Trajectory
from rewards.breakdown import Breakdown
from rewards.grading import Examined
from webapp.catalog.models import RecordedAttempt, StoredTask
from webapp.database import insert_rows, update_rows
from webapp.runs import columns, control
from webapp.runs.models import Action, Rollout, Run, Step
from webapp.work.leases import Hold, LeaseLost

MOST_CRASHES = 5
MOST_CLAIMED = 900


@dataclass
class Job:
    """A rollout on its way through a worker."""

    rollout: int
    stored_task: int
    episode: Episode
    trajectory: Trajectory | None = None  # there from the start where only grading is redone
    breakdown: Breakdown | None = None
    label: str = ""
    examined: Examined = field(default_factory=dict)
    log: str = ""
    group: int = 0


NewStep = tuple[int, int, trajectory.Step]
"""Rollout id, step number, step."""


class Ledger:
    def __init__(self, run: Run, held: Hold) -> None:
        self.run, self.held = run, held
        self.harness, self.seed = run.harness, run.launch.get("seed", 0)

    def begin(self) -> None:
        """What is marked as in hand was left by a worker that died."""
        done = F("scored") + F("unscored")
        keys = self.run.version.reward.spec.part_keys
        graders = self.run.graders if keys in self.run.graders else [*self.run.graders, keys]
        with self._writing(
            state=Run.State.RUNNING, started=timezone.now(), done_at_start=done, graders=graders
        ):
            self._end_play()
            doomed = self._in_hand().filter(crashes__gte=MOST_CRASHES - 1)
            control.leave_unscored(self.run, doomed, f"Its worker died {MOST_CRASHES} times.")
            control.put_back(self._in_hand(), crashes=F("crashes") + 1)

    def note(self, **changes: Any) -> None:
        with self._writing(**changes):
            pass

    def hand_back(self) -> None:
        with self._writing(state=Run.State.QUEUED, trouble=""):
            self._end_play()
            control.put_back(self._in_hand())

    def _end_play(self) -> None:
        if self.run.kind == Run.Kind.PLAY:
            begun = self.run.rollouts.filter(state=Rollout.State.RUNNING, stop="")
            control.leave_unscored(self.run, begun, "Its worker ended, and its sandbox with it.")

    def action(self, number: int) -> trajectory.Step | None:
        found = Action.objects.filter(rollout__run_id=self.run.pk, number=number).first()
        return trajectory.Step.from_plain(found.body) if found else None

    def end(self, state: str, reason: str) -> None:
        with self._writing():
            control.end(self.run, state, reason)

    def exchange(
        self,
        moved: Mapping[int, str],
        steps: Sequence[NewStep],
        graded: Sequence[Job],
        want: int,
        judge_tokens: int = 0,
    ) -> list[Job]:
        """Store steps and results, and claim up to `want` rollouts, in one transaction.

        `moved` has the stop of each rollout that was started or played, so that a reply that has
        been paid for is only graded, not asked for again, should this worker end.
        """
        if not (moved or steps or graded or want or judge_tokens):
            if not self.held.row().exists():
                raise LeaseLost(self.held.work)
            return []
        running_rows = [(Rollout.State.RUNNING.value, stop, id_) for id_, stop in moved.items()]
        step_rows = [_step_row(*step) for step in steps]
        rollout_rows = [_rollout_row(job) for job in graded]
        measurement_rows = [row for job in graded for row in _measurement_rows(job)]
        rewards = [row[1] for row in rollout_rows if row[1] is not None]
        with self._writing(
            scored=F("scored") + len(rewards),
            unscored=F("unscored") + len(graded) - len(rewards),
            reward_sum=F("reward_sum") + sum(rewards),
            tokens_spent=F("tokens_spent")
            + judge_tokens
            + sum(step.tokens for _, _, step in steps),
        ):
            update_rows(Rollout, ("state", "stop"), running_rows)
            insert_rows(Step, _STEP_COLUMNS, step_rows)
            columns.insert(measurement_rows)
            update_rows(Rollout, _ROLLOUT_COLUMNS, rollout_rows)
            pending = self.run.rollouts.filter(state=Rollout.State.PENDING)
            fields = (
                "id",
                "stored_id",
                "attempt",
                "recorded_id",
                "stop",
                "inherited",
                "label",
                "log",
                "group",
                "parent",
            )
            claimed = list(pending.order_by("id").values_list(*fields)[: min(want, MOST_CLAIMED)])
            ids = [row[0] for row in claimed]
            Rollout.objects.filter(pk__in=ids).update(state=Rollout.State.CLAIMED)
        return list(self._jobs(claimed))

    def _jobs(self, claimed: list[Any]) -> Iterator[Job]:
        tasks = StoredTask.objects.in_bulk({row[1] for row in claimed})
        recorded = RecordedAttempt.objects.filter(pk__in=[row[3] for row in claimed if row[3]])
        recordings = dict(recorded.values_list("id", "steps"))
        played, plan = defaultdict(list), self.run.plan
        finished = [row[0] for row in claimed if row[4] not in control.NO_TRAJECTORY or row[5]]
        for stored in Step.objects.filter(rollout_id__in=finished):
            played[stored.rollout_id].append(stored.step)
        inherited = self._sound([row[9] for row in claimed if row[9]], self._inherited_keys())
        kept = self._sound(finished, self.run.version.reward.spec.graders)
        for rollout, stored_id, attempt, recorded_id, stop, _, label, log, group, parent in claimed:
            task = tasks[stored_id].task
            seed = int(jsondata.digest([self.seed, task.id, attempt])[:8], 16) >> 1
            script = recordings.get(recorded_id, plan.get("script", []))
            action = trajectory.Step.from_plain(plan["action"]) if "action" in plan else None
            steps = [trajectory.Step.from_plain(step) for step in script]
            episode = Episode(
                task, seed, steps, played[rollout], action, plan.get("stop") and Stop(plan["stop"])
            )
            job = Job(rollout, stored_id, episode, label=label, log=log, group=group)
            job.examined = kept.get((rollout, stored_id)) or inherited.get((parent, stored_id), {})
            if stop not in control.NO_TRAJECTORY:
                job.trajectory = opening(self.harness, task.prompt, played[rollout])
                job.trajectory.stop = Stop(stop)
            yield job

    def _sound(self, rollouts: list[int], keys: Iterable[str]) -> dict[tuple[int, int], Examined]:
        """By rollout and task."""
        found: dict[tuple[int, int], columns.Found] = defaultdict(dict)
        stored = columns.stored(keys, with_later=True).filter(rollout__in=rollouts)
        for each in stored.filter(status__in=control.SOUND):
            found[each.rollout_id, each.task][each.grader] = each.measurement
        return dict(found)

    def _inherited_keys(self) -> list[str]:
        """The graders whose results a re-grade takes over. Under the same version, none."""
        run, source = self.run, self.run.source
        if run.kind != Run.Kind.REGRADE or not source or source.version_id == run.version_id:
            return []
        is_alike = source.grading_harness == run.grading_harness
        graders = run.version.reward.spec.graders.items()
        return [key for key, spec in graders if not spec.is_judge and (is_alike or spec.reads_text)]

    def open_in_groups(self) -> Counter[int]:
        return Counter(
            self.run.rollouts.filter(state__in=Rollout.OPEN).values_list("group", flat=True)
        )

    def _in_hand(self) -> QuerySet[Rollout]:
        return self.run.rollouts.filter(state__in=(Rollout.State.CLAIMED, Rollout.State.RUNNING))

    @contextmanager
    def _writing(self, **changes: Any) -> Iterator[None]:
        with self.held.writing():
            if not control.touch(control.active().filter(pk=self.run.pk), **changes):
                raise LeaseLost(self.held.work)
            yield


_STEP_COLUMNS = ("rollout_id", "number", "title", "excerpt", "has_error", "body")


def _step_row(rollout: int, number: int, step: trajectory.Step) -> tuple[Any, ...]:
    calls = step.tool_calls
    title = ", ".join(call.name for call in calls) or "Reply"
    gist = _gist(calls[0].arguments) if calls else step.said_and_thought()[0]
    has_error = any(result.error for result in step.results)
    return rollout, number, excerpt(title), excerpt(gist), has_error, jsondata.dump(step.plain())


def _gist(arguments: str) -> str:
    """A call's main argument, or else all its values."""
    if not isinstance(given := jsondata.parse_or(arguments, None), dict):
        return arguments
    if isinstance(files := given.get("files"), dict):
        return ", ".join(files)
    values = [given["path"]] if "path" in given else leaves(given).values() if given else []
    return ", ".join(map(jsondata.as_text, values))


_ROLLOUT_COLUMNS = (
    *("state", "reward", "success", "reason", "stop", "step_count", "tool_calls"),
    *("input_tokens", "output_tokens", "seconds", "excerpt", "log", "tool_errors", "characters"),
)


def _rollout_row(job: Job) -> tuple[Any, ...]:
    played, result = job.trajectory, job.breakdown
    assert played is not None
    reward = result.reward if result else None
    return (
        (Rollout.State.UNSCORED if reward is None else Rollout.State.SCORED).value,
        reward,
        result.success if result else None,
        result.unscored_reason if result else played.error,
        played.stop.value,
        len(played.steps),
        sum(len(step.tool_calls) for step in played.steps),
        _total([step.input_tokens for step in played.steps]),
        _total([step.output_tokens for step in played.steps]),
        _seconds(played.steps),
        excerpt(played.reply or _last_call(played), 160),
        job.log,
        sum(result.error for step in played.steps for result in step.results),
        sum(step.characters for step in played.steps),
        job.rollout,
    )


def _seconds(steps: Sequence[trajectory.Step]) -> float | None:
    """Of the model and the tools, as the time limit counts them."""
    return sum((step.seconds or 0) + (step.tool_seconds or 0) for step in steps) or None


def _last_call(played: Trajectory) -> str:
    calls = [call for _, call, _ in played.calls()]
    return f"[{counted(len(calls), 'call')}, and no reply]" if calls else ""


def _total(figures: Sequence[float | None]) -> float | None:
    """Unknown unless every step reported its figure."""
    reported = [figure for figure in figures if figure is not None]
    return sum(reported) if reported and len(reported) == len(figures) else None


def _measurement_rows(job: Job) -> Iterator[columns.Row]:
    found = job.breakdown.measurements if job.breakdown else {}
    return columns.rows(job.rollout, job.stored_task, found)
