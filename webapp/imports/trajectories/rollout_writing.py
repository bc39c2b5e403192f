"""Writing imported records as a run's rollouts, and hiding the run until the last is in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import transaction
from django.utils import timezone

from environments.common import jsondata
from environments.formats.trajectories import ImportedRollout
from environments.tasks import Task
from environments.trajectory import ImportedScore, Stop, Trajectory
from rewards.breakdown import Breakdown, break_down
from rewards.grading.measure import measure_here
from rewards.imported_reward import ImportedRewardBuilder
from rewards.spec import Reward
from webapp.accounts.models import User
from webapp.catalog.models import Version
from webapp.runs.launch import launching
from webapp.runs.models import Run
from webapp.runs.storage.writer import (
    FinishedRollout,
    RolloutOutcome,
    RolloutPlace,
    RolloutWriter,
    describe_outcome,
)
from webapp.work import broker, leases

BATCH_ROLLOUTS, BATCH_BYTES = 500, 4_000_000
_TOTALS = ("input_tokens", "output_tokens", "seconds")
_ANY = Task(id="any", prompt="The imported grader reads no task.")


def new_run(version: Version, author: User | None, is_matched: bool) -> Run:
    """An unsaved run. With `is_matched`, the environment's own reward is to grade it."""
    if is_matched and version.reward.spec.parts:
        run = launching.prepare(version, launching.LaunchSettings(policy="recorded"), author)
    else:
        environment = version.environment
        run = Run(project=environment.project, environment=environment, version=version)
        run.launch, run.graders = {"policy": "recorded"}, [version.reward.spec.part_keys]
    run.kind, run.state, run.author, run.total = Run.Kind.IMPORT, Run.State.FINISHED, author, 0
    run.update_plan(is_matched=is_matched)
    return run


@contextmanager
def hidden(run: Run) -> Iterator[leases.HeldLease]:
    """It counts as deleted, so once nobody holds it, a worker clears away what there is."""
    with ExitStack() as stack:
        with transaction.atomic():
            run.deleted = True
            run.save()
            held = stack.enter_context(leases.hold(run.work))
        assert held is not None
        yield held
    if run.deleted:  # `hold` ends quietly where a lease is lost
        raise leases.LeaseLost(run.work)
    if run.is_active:
        broker.notify_workers(run.work)


def save_filled(run: Run) -> None:
    """Show it. If some of its rollouts are still to be graded, it waits for a worker."""
    run.deleted, run.revision = False, run.revision + 1
    if run.done < run.total:
        run.state, run.ended = Run.State.QUEUED, None
    else:
        run.ended = timezone.now()
    run.save()


class ImportWriter:
    """Writes records in batches, and counts them in `run`, which the caller saves."""

    def __init__(self, run: Run, held: leases.HeldLease, tally: ImportedRewardBuilder) -> None:
        self.run, self.held, self.tally = run, held, tally
        self._is_matched = bool(run.plan.get("is_matched"))
        self._batch: list[tuple[ImportedRollout, RolloutPlace]] = []
        self._size = 0

    def add(self, record: ImportedRollout, place: RolloutPlace, size: int) -> bool:
        """Whether that filled a batch, which is now written."""
        self._batch.append((record, place))
        self._size += size
        is_full = len(self._batch) >= BATCH_ROLLOUTS or self._size > BATCH_BYTES
        if is_full:
            self.flush()
        return is_full

    def flush(self) -> None:
        run, batch, reward = self.run, self._batch, self.run.reward.spec
        self._batch, self._size = [], 0
        played = [trajectory_of(record, self.tally.scores(record)) for record, _ in batch]
        is_graded_later = self._is_matched and bool(reward.parts)
        graded = [None] * len(played) if is_graded_later else _graded(reward, played)
        writer = RolloutWriter(run.pk)
        for (record, place), trajectory, result in zip(batch, played, graded, strict=True):
            outcome = _with_totals(record, describe_outcome(trajectory, result))
            origin = self._origin(record, trajectory)
            if is_graded_later and trajectory.stop != Stop.ERROR:
                writer.add_ungraded(place, trajectory, outcome, origin)
            else:
                finished = FinishedRollout(place.stored_id, trajectory, result, outcome)
                writer.add(place, finished, origin)
        with self.held.writing():
            writer.write()
        run.total += len(batch)
        run.scored += writer.scored
        run.unscored += writer.unscored
        run.reward_sum += writer.reward_sum

    def _origin(self, record: ImportedRollout, played: Trajectory) -> tuple[Any, ...]:
        tools = [vars(tool) for tool in played.tools]
        told = {"system": played.system, "prompt": played.prompt, "tools": tools}
        facts = {
            **(_logged_facts(record) if self._is_matched else {}),
            **record.facts,
            "format": record.format,
            "source": "/".join(record.place.split("/")[-3:]),
        }
        columns = told, played.scores, record.conversation.positions, facts
        return record.identity, *map(jsondata.dump, columns)


def trajectory_of(record: ImportedRollout, scores: dict[str, ImportedScore]) -> Trajectory:
    conversation = record.conversation
    return Trajectory(
        conversation.system,
        conversation.prompt,
        conversation.steps,
        record.stop,
        record.error,
        conversation.tools,
        scores=scores,
    )


def _logged_facts(record: ImportedRollout) -> dict[str, str]:
    """The source's figures, which the environment's own take the place of."""
    values = {name: score.value for name, score in record.scores.items()}
    values = {"reward": None} | values | ({"reward": record.reward} if record.weights else {})
    values |= {name: getattr(record, name) for name in _TOTALS}
    facts = {f"logged_{name}": f"{v:.10g}" for name, v in values.items() if v is not None}
    return facts | ({"logged_task": record.task} if record.task else {})


def _graded(reward: Reward, played: list[Trajectory]) -> list[Breakdown | None]:
    graders = reward.graders.items()
    found = [{key: measure_here((spec, _ANY, t)) for key, spec in graders} for t in played]
    pairs = zip(played, break_down(reward, found), strict=True)
    return [None if trajectory.stop == Stop.ERROR else result for trajectory, result in pairs]


def _with_totals(record: ImportedRollout, outcome: RolloutOutcome) -> RolloutOutcome:
    """The source's own totals come before the sums over steps."""
    totals = {name: getattr(record, name) for name in _TOTALS}
    return outcome._replace(**{name: total for name, total in totals.items() if total is not None})
