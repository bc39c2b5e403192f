"""Noticing that so many of a training's rollouts go unscored that it should stop.

A trainer leaves an unscored rollout out. So while a judge is down it learns nothing, and output
that crashes a grader is never pushed down.

Errors are counted for each part, among the rollouts that the part had to grade. Rollouts that a
gate has settled therefore hide nothing.
"""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass

from environments.common.text import excerpt, quoted
from environments.trajectory import Stop
from rewards.breakdown import PartResult
from rewards.measurement import Status
from webapp.training import episodes
from webapp.training.models import TrainingSession
from webapp.training.recording import ScoredAttempt

# The recent rollouts are the fewest batches that make up both of these.
RECENT_BATCHES, RECENT_ROLLOUTS = 10, 100
# One short outage, or a few broken tasks, stop nothing.
MIN_BAD_BATCHES, MIN_ERRORS = 3, 10
FULL_BATCH = 64
PLAYING = ""  # stands in for a part's name where the rollout broke before it could be graded


@dataclass
class ErrorCounts:
    """One part's counts. Small requests of one step are pooled, as verl's and episodes' are."""

    step: int
    rollouts: int = 0
    errors: int = 0


def count(training: TrainingSession, arrivals: Iterable[ScoredAttempt]) -> str:
    """Count a request, in a transaction that holds `training`. Gives any reason to stop."""
    by_part: dict[str, list[str | None]] = {}
    step = 0
    for arrival in arrivals:
        if arrival.group and not arrival.group.held_out:
            step = arrival.group.step
            for name, error in _outcomes(arrival):
                by_part.setdefault(name, []).append(error)
    reasons = []
    for name, outcomes in by_part.items():
        errors = [error for error in outcomes if error is not None]
        earlier = [ErrorCounts(*row) for row in training.recent_errors.get(name, [])]
        recent = _with_request(earlier, ErrorCounts(step, len(outcomes), len(errors)))
        training.recent_errors[name] = [astuple(batch) for batch in recent]
        if errors and _has_too_many(recent, training.max_error_share):
            reasons.append(_reason(name, recent, errors[-1]))
    training.save(update_fields=["recent_errors"])
    return " ".join(reasons)


def _outcomes(arrival: ScoredAttempt) -> Iterator[tuple[str, str | None]]:
    """The name of each part that had to grade it, with the error that left it unscored, if any."""
    if arrival.trajectory.stop == Stop.ERROR:
        if arrival.trajectory.error != episodes.LOST:  # a worker's restart loses them all at once
            yield PLAYING, arrival.trajectory.error
        return
    yield PLAYING, None
    results = arrival.result.parts
    for result in results:
        part, measurement = result.part, result.measurement
        if part.role == "metric" and all(each.part.only_if != part.name for each in results):
            continue
        if measurement.status == Status.ERROR and arrival.result.reward is None:
            yield part.name, measurement.explanation
        elif _has_worked(result):
            yield part.name, None


def _has_worked(result: PartResult) -> bool:
    """A judge's part fails without a call where there is no answer, which says nothing of it."""
    status = result.measurement.status
    return status == Status.OK or (status == Status.FAILED and not result.part.grader.is_judge)


def _with_request(batches: list[ErrorCounts], request: ErrorCounts) -> list[ErrorCounts]:
    last = batches[-1] if batches else None
    if last and last.step == request.step and last.rollouts < FULL_BATCH:
        last.rollouts += request.rollouts
        last.errors += request.errors
    else:
        batches.append(request)
    while len(batches) > RECENT_BATCHES and _rollouts(batches[1:]) >= RECENT_ROLLOUTS:
        del batches[0]
    return batches


def _has_too_many(recent: list[ErrorCounts], share: float) -> bool:
    bad_batches = sum(batch.errors > share * batch.rollouts for batch in recent)
    return (
        bad_batches >= MIN_BAD_BATCHES
        and _errors(recent) >= MIN_ERRORS
        and _errors(recent) > share * _rollouts(recent)
    )


def _reason(name: str, recent: list[ErrorCounts], last_error: str) -> str:
    counts = f"{_errors(recent):,} of the last {_rollouts(recent):,} rollouts"
    if name == PLAYING:
        lead = f"{counts} broke before they could be graded."
    else:
        lead = f"The part {quoted(name)} could not grade {counts} that it was given."
    return f"{lead} The last error: {excerpt(last_error, 300).rstrip('.')}."


def _rollouts(batches: list[ErrorCounts]) -> int:
    return sum(batch.rollouts for batch in batches)


def _errors(batches: list[ErrorCounts]) -> int:
    return sum(batch.errors for batch in batches)
