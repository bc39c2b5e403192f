"""Running a reward's graders, in the guarded pool."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from environments import limits, pool
from environments.tasks import Task
from environments.text import excerpt, storable
from environments.trajectory import Trajectory
from rewards.breakdown import Breakdown, break_down
from rewards.grader_spec import GraderSpec
from rewards.measurement import CannotGrade, Measurement, NoAnswer, Status
from rewards.spec import Reward

EXTRACTED_CHARS = 2000

_LOST = {
    pool.Lost.OVERRAN: Measurement(
        Status.FAILED,
        None,
        f"Grading this answer passed the limit of {limits.GRADER_SECONDS:g} s, or of memory.",
    ),
    pool.Lost.CRASHED: Measurement(Status.ERROR, None, "The grader's process died."),
}


def grade(reward: Reward, rollouts: Sequence[tuple[Task, Trajectory]]) -> Iterator[list[Breakdown]]:
    """Each rollout's reward, in order, as many at a time as are ready. That may be none."""
    keys = list(reward.graders)
    if not keys:
        yield break_down(reward, [{}] * len(rollouts))
        return
    jobs = [(grader, *rollout) for rollout in rollouts for grader in reward.graders.values()]
    found: list[Measurement] = []
    for results in pool.guarded_map(measure_here, jobs, limits.GRADER_SECONDS):
        found += [_LOST[result] if isinstance(result, pool.Lost) else result for result in results]
        ready = len(found) - len(found) % len(keys)
        rows = [found[start : start + len(keys)] for start in range(0, ready, len(keys))]
        found = found[ready:]
        yield break_down(reward, [dict(zip(keys, row, strict=True)) for row in rows])


def measure_here(job: tuple[GraderSpec, Task, Trajectory]) -> Measurement:
    """One measurement in this process, with no limit on its time."""
    grader, task, trajectory = job
    try:
        measurement = grader.for_task(task).grade(task, trajectory)
    except NoAnswer as reason:
        return Measurement(Status.FAILED, None, str(reason))
    except CannotGrade as reason:
        return Measurement(Status.ERROR, None, str(reason))
    except (MemoryError, RecursionError):
        raise
    except Exception as bug:  # a fault in one grader must not cost the others' results
        cause = storable(excerpt(f"{type(bug).__name__}: {bug}", 200))
        return Measurement(Status.ERROR, None, f"The {grader.type} grader broke. {cause}")
    if measurement.extracted and len(measurement.extracted) > EXTRACTED_CHARS:
        return replace(measurement, extracted=measurement.extracted[:EXTRACTED_CHARS] + "…")
    return measurement
