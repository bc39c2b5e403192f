"""Running a reward's graders: those that read text in the process pool, the others in context."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from environments.common import limits, process_pool
from environments.common.errors import ErrorKind, RolloutError
from environments.common.text import excerpt, make_storable
from environments.tasks import Task
from environments.trajectory import Trajectory
from rewards.breakdown import Breakdown, break_down
from rewards.grader_spec import GraderSpec
from rewards.graders import grader_types
from rewards.graders.base import ContextGrader, describe_out_of_bounds
from rewards.graders.context import GradingContext
from rewards.measurement import (
    IMAGE,
    LASTING,
    GraderError,
    Measurement,
    PolicyFault,
    Status,
    error_measurement,
)
from rewards.spec import Reward

EXTRACTED_CHARS = 2000
_POOL_FAILURES = {
    process_pool.PoolFailure.OVERRAN: Measurement(
        Status.FAILED,
        None,
        f"Grading this answer passed the limit of {limits.GRADER_SECONDS:g} s, or of memory.",
    ),
    process_pool.PoolFailure.CRASHED: error_measurement(
        "The grader's process died.", ErrorKind.POOL
    ),
    process_pool.PoolFailure.STALLED: error_measurement(
        "The machine was too busy to grade it.", ErrorKind.POOL
    ),
}

Examined = Mapping[str, Measurement]
"""By grader key."""


def examine(reward: Reward, context: GradingContext, known: Examined | None = None) -> Examined:
    """`known`, and the other measurements that need a context. It blocks while sandboxes run."""
    found = dict(known or {})
    for key, spec in reward.graders.items():
        if spec.needs_context and key not in found:
            found[key] = measure(spec, context)
    return found


def grade(
    reward: Reward, rollouts: Sequence[tuple[Task, Trajectory]], examined: Sequence[Examined] = ()
) -> Iterator[list[Breakdown]]:
    """Each rollout's reward, in order, as many at a time as are ready. That may be none.

    What `examined` holds is not measured again, and judges are left to `rewards.grading.judges`.
    """
    graders = [spec for spec in reward.graders.values() if spec.reads_text]
    rows = [dict(known) for known in examined] or [{} for _ in rollouts]
    cells = [(n, spec) for n, row in enumerate(rows) for spec in graders if spec.key not in row]
    done = given = 0
    for results in in_pool([(spec, *rollouts[n]) for n, spec in cells]) if cells else [[]]:
        for (n, spec), result in zip(cells[done : done + len(results)], results, strict=True):
            rows[n][spec.key] = result
        done += len(results)
        ready = cells[done][0] if done < len(cells) else len(rows)
        yield break_down(reward, rows[given:ready])
        given = ready


def measure(spec: GraderSpec, context: GradingContext) -> Measurement:
    """One measurement by any grader."""
    if not spec.needs_context:
        return next(in_pool([(spec, context.task, context.trajectory)]))[0]

    def look() -> Measurement:
        grader = spec.for_task(context.task)
        assert isinstance(grader, ContextGrader)
        reads_only_reply = grader.takes_code_from_reply and not context.harness.uses_workspace
        if context.is_imported and reads_only_reply:  # so it misses no files
            found = grader.examine(replace(context, is_imported=False))
        else:
            found = grader.examine(context)
        if spec.runs_code and context.setup.image and IMAGE not in found.details:
            return replace(found, details={**found.details, IMAGE: context.setup.image})
        return found

    return _guarded(spec, look)


def measure_here(job: tuple[GraderSpec, Task, Trajectory]) -> Measurement:
    """One measurement in this process, with no limit on its time."""
    grader, task, trajectory = job
    return _guarded(grader, lambda: grader.for_task(task).grade(task, trajectory))


def warm_up() -> None:
    process_pool.warm_up(__name__, *(kind.__module__ for kind in grader_types().values()))


def in_pool(jobs: Sequence[tuple[GraderSpec, Task, Trajectory]]) -> Iterator[list[Measurement]]:
    for results in process_pool.map_with_time_limit(measure_here, jobs, limits.GRADER_SECONDS):
        yield [
            _POOL_FAILURES[result] if isinstance(result, process_pool.PoolFailure) else result
            for result in results
        ]


def _guarded(grader: GraderSpec, work: Callable[[], Measurement]) -> Measurement:
    try:
        measurement = work()
    except Exception as error:  # a fault in one grader must not cost the others' results
        if isinstance(error, MemoryError | RecursionError) and grader.reads_text:
            raise  # for the pool to count as an overrun
        return measurement_for_error(grader, error)
    if measurement.value is not None and not grader.is_unbounded:
        fault = describe_out_of_bounds(measurement.value, grader.bounds)
        if fault:
            return error_measurement(fault)
    if measurement.extracted and len(measurement.extracted) > EXTRACTED_CHARS:
        return replace(measurement, extracted=measurement.extracted[:EXTRACTED_CHARS] + "…")
    return measurement


def measurement_for_error(grader: GraderSpec, error: Exception) -> Measurement:
    if isinstance(error, PolicyFault):
        return Measurement(Status.FAILED, None, make_storable(str(error)))
    if isinstance(error, GraderError) and grader.needs_context:
        return Measurement(Status.ERROR, None, make_storable(str(error)), details={LASTING: True})
    if isinstance(error, GraderError):
        return error_measurement(make_storable(str(error)))
    if isinstance(error, RolloutError):
        return error_measurement(make_storable(str(error)), error.kind)
    cause = make_storable(excerpt(f"{type(error).__name__}: {error}", 200))
    return Measurement(Status.ERROR, None, f"The {grader.type} grader broke. {cause}")
