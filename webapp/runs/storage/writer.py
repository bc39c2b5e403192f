"""Writing rollouts with their steps, measurements and search text.

Runs, imports and trainings all store their rollouts through `RolloutWriter`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import F, Max

from environments.common import jsondata
from environments.common.text import excerpt, pluralize
from environments.storage.diffs import leaves
from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.audit import flags
from rewards.breakdown import Breakdown
from webapp.database import among, insert_rows, update_rows
from webapp.runs.models import OriginRow, Rollout, StepRow
from webapp.runs.storage import measurement_arrays, search
from webapp.work.runtime import get_runtime

Row = tuple[Any, ...]

_STEP_COLUMNS = ("rollout_id", "number", "title", "excerpt", "has_error", "body")
_ORIGIN_COLUMNS = ("rollout_id", "identity", "told", "scores", "positions", "facts")


class RolloutPlace(NamedTuple):
    """The columns that say where in its run a new rollout belongs."""

    stored_id: int
    task_key: str
    group: int
    attempt: int
    label: str
    environment_seed: int | None = None


class RolloutOutcome(NamedTuple):
    """The columns that a rollout gets once it has been played and graded."""

    state: str
    reward: float | None
    success: bool | None
    reason: str
    error_kind: str
    stop: str
    step_count: int
    tool_calls: int
    input_tokens: int | None
    output_tokens: int | None
    seconds: float | None
    excerpt: str
    log: str
    tool_errors: int
    characters: int
    flags: str


class StepTotals(NamedTuple):
    """The columns that follow from a rollout's steps alone."""

    step_count: int
    tool_calls: int
    tool_errors: int
    characters: int
    input_tokens: int | None
    output_tokens: int | None
    seconds: float | None


@dataclass
class FinishedRollout:
    stored_task: int
    trajectory: Trajectory
    result: Breakdown | None  # None if an error ended it
    outcome: RolloutOutcome


@dataclass
class _ChildRows:
    """The rows that belong to one rollout, without its id."""

    steps: list[Row] = field(default_factory=list)
    measurements: list[Row] = field(default_factory=list)
    words: list[tuple[int, str]] = field(default_factory=list)
    origins: list[Row] = field(default_factory=list)


class RolloutWriter:
    """Gathers rows for one run, and writes them in the caller's transaction.

    Making the rows takes longer than writing them, so add them before the transaction begins.
    """

    def __init__(self, run_id: int) -> None:
        self.run_id = run_id
        self.scored = self.unscored = 0
        self.reward_sum = 0.0
        self._running: list[Row] = []
        self._finished: list[Row] = []
        self._children: dict[int, _ChildRows] = {}
        self._replaced: dict[int, list[int]] = defaultdict(list)  # steps' numbers, by rollout
        self._new: list[Row] = []
        self._new_children: list[_ChildRows] = []

    def mark_running(self, rollout_id: int, stop: str) -> None:
        self._running.append((Rollout.State.RUNNING.value, stop, rollout_id))

    def add_step(self, rollout_id: int, number: int, step: Step, replaces: bool = False) -> None:
        if replaces:
            self._replaced[rollout_id].append(number)
        self._children_of(rollout_id).steps.append(_step_row(number, step))

    def finish(self, rollout_id: int, finished: FinishedRollout) -> None:
        """Complete a rollout that has its row, and whose steps went through `add_step`."""
        self._finished.append((*finished.outcome, rollout_id))
        self._add_result(self._children_of(rollout_id), finished)

    def add(
        self, place: RolloutPlace, finished: FinishedRollout, origin: Row | None = None
    ) -> None:
        """Add a whole rollout. An imported one has an `origin`: the columns of its `OriginRow`."""
        steps = enumerate(finished.trajectory.steps, 1)
        children = _ChildRows(steps=[_step_row(number, step) for number, step in steps])
        if origin:
            children.origins.append(origin)
        self._add_result(children, finished)
        self._new.append((self.run_id, *place, *finished.outcome))
        self._new_children.append(children)

    def add_ungraded(
        self, place: RolloutPlace, played: Trajectory, outcome: RolloutOutcome, origin: Row
    ) -> None:
        """Add an imported rollout that is played to its end, for a worker to grade."""
        steps = [_step_row(number, step) for number, step in enumerate(played.steps, 1)]
        pending = outcome._replace(state=Rollout.State.PENDING.value)
        self._new.append((self.run_id, *place, *pending))
        self._new_children.append(_ChildRows(steps=steps, origins=[origin]))

    def counter_changes(self) -> dict[str, Any]:
        """For the update of the run's row, which belongs in the same transaction."""
        return {
            "total": F("total") + len(self._new),
            "scored": F("scored") + self.scored,
            "unscored": F("unscored") + self.unscored,
            "reward_sum": F("reward_sum") + self.reward_sum,
        }

    def write(self) -> list[int]:
        """Return the ids of the added rollouts. After a rollback it may be called again."""
        new_ids = self._insert_new()
        owners = [*self._children.items(), *zip(new_ids, self._new_children, strict=True)]
        steps = [(id_, *row) for id_, rows in owners for row in rows.steps]
        origins = [(id_, *row) for id_, rows in owners for row in rows.origins]
        update_rows(Rollout, ("state", "stop"), self._running)
        for id_, numbers in self._replaced.items():
            StepRow.objects.filter(rollout=id_, number__in=among(numbers)).delete()
        insert_rows(StepRow, _STEP_COLUMNS, steps)
        insert_rows(OriginRow, _ORIGIN_COLUMNS, origins)
        measurement_arrays.insert((id_, *row) for id_, rows in owners for row in rows.measurements)
        search.index((id_, *row) for id_, rows in owners for row in rows.words)
        update_rows(Rollout, RolloutOutcome._fields, self._finished)
        return new_ids

    def _children_of(self, rollout_id: int) -> _ChildRows:
        return self._children.setdefault(rollout_id, _ChildRows())

    def _add_result(self, children: _ChildRows, finished: FinishedRollout) -> None:
        children.words += search.index_rows(finished.trajectory)
        if finished.result:
            found = finished.result.measurements
            children.measurements += measurement_arrays.to_rows(finished.stored_task, found)
        if finished.outcome.reward is None:
            self.unscored += 1
        else:
            self.scored += 1
            self.reward_sum += finished.outcome.reward

    def _insert_new(self) -> list[int]:
        """The caller holds the run, so nobody else adds rollouts to it meanwhile."""
        if not self._new:
            return []
        before = Rollout.objects.aggregate(last=Max("id", default=0))["last"]
        insert_rows(Rollout, ("run_id", *RolloutPlace._fields, *RolloutOutcome._fields), self._new)
        # Filtering by run would use the run's index, and walk all of it each time.
        added = Rollout.objects.filter(pk__gt=before).order_by("id").values_list("id", "run_id")
        return [id_ for id_, run_id in added if run_id == self.run_id]


def describe_outcome(
    played: Trajectory, result: Breakdown | None, log: str = "", task: Task | None = None
) -> RolloutOutcome:
    reward = result.reward if result else None
    state = Rollout.State.UNSCORED if reward is None else Rollout.State.SCORED
    steps = played.steps
    return RolloutOutcome(
        state=state.value,
        reward=reward,
        success=result.success if result else None,
        reason=result.unscored_reason if result else played.error,
        error_kind=played.error_kind.value,
        stop=played.stop.value,
        **step_totals(steps)._asdict(),
        excerpt=excerpt(played.reply or _count_calls(played), 160),
        log=log,
        flags=flags.flag_names(played, task, get_runtime().store),
    )


def step_totals(steps: Sequence[Step]) -> StepTotals:
    return StepTotals(
        step_count=len(steps),
        tool_calls=sum(len(step.tool_calls) for step in steps if not step.discarded),
        tool_errors=sum(each.error for step in steps for each in step.results),
        characters=sum(step.characters for step in steps),
        input_tokens=_total([step.input_tokens for step in steps]),
        output_tokens=_total([step.output_tokens for step in steps]),
        seconds=_seconds(steps),
    )


def _step_row(number: int, step: Step) -> Row:
    calls = step.tool_calls
    title = ", ".join(call.name for call in calls) or (
        "No reply" if step.requests and step.no_reply else "Reply"
    )
    if not step.is_main:
        title = f"{'Unused' if step.discarded else f'Side {step.thread}'}: {title}"
    summary = summarize_arguments(calls[0].arguments) if calls else step.said_and_thought()[0]
    has_error = any(result.error for result in step.results)
    return number, excerpt(title), excerpt(summary), has_error, jsondata.dump(step.plain())


def summarize_arguments(raw_json: str) -> str:
    """Describe a tool call in one line, for the list of steps."""
    arguments = jsondata.parse_or(raw_json, None)
    if not isinstance(arguments, dict):
        return raw_json
    if not arguments:
        return ""
    if isinstance(arguments.get("files"), dict):
        return ", ".join(arguments["files"])
    if "path" in arguments:
        return jsondata.as_text(arguments["path"])
    return ", ".join(jsondata.as_text(value) for value in leaves(arguments).values())


def _seconds(steps: Sequence[Step]) -> float | None:
    """Of the model and the tools, as the time limit counts them."""
    return sum((step.seconds or 0) + (step.tool_seconds or 0) for step in steps) or None


def _count_calls(played: Trajectory) -> str:
    count = sum(1 for _ in played.calls())
    return f"[{pluralize(count, 'call')}, and no reply]" if count else ""


def _total(figures: Sequence[int | None]) -> int | None:
    """Unknown unless every step reported its figure."""
    reported = [figure for figure in figures if figure is not None]
    return sum(reported) if reported and len(reported) == len(figures) else None
