"""Running a reward's graders: those that read text in the guarded pool, the others on a scene."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from environments import limits, pool
from environments.sandboxes.base import SandboxError
from environments.snapshots import SnapshotMissing
from environments.tasks import Task
from environments.text import excerpt, storable
from environments.trajectory import Trajectory
from rewards.breakdown import Breakdown, break_down
from rewards.grader_spec import GraderSpec
from rewards.graders.base import SceneGrader
from rewards.measurement import CannotGrade, Measurement, NoAnswer, Status
from rewards.scene import Scene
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

Examined = Mapping[str, Measurement]
"""By grader key."""


def examine(reward: Reward, scene: Scene) -> Examined:
    """The measurements that need a scene. It blocks for as long as their sandboxes run."""
    return {key: measure(spec, scene) for key, spec in reward.graders.items() if spec.needs_scene}


def grade(
    reward: Reward, rollouts: Sequence[tuple[Task, Trajectory]], examined: Sequence[Examined] = ()
) -> Iterator[list[Breakdown]]:
    """Each rollout's reward, in order, as many at a time as are ready. That may be none."""
    graders = {key: spec for key, spec in reward.graders.items() if not spec.needs_scene}
    known = iter(examined or [{}] * len(rollouts))
    if not graders:
        yield break_down(reward, list(known))
        return
    jobs = [(grader, *rollout) for rollout in rollouts for grader in graders.values()]
    found: list[Measurement] = []
    for results in _in_pool(jobs):
        found += results
        ready = len(found) - len(found) % len(graders)
        rows = [found[start : start + len(graders)] for start in range(0, ready, len(graders))]
        found = found[ready:]
        yield break_down(reward, [dict(zip(graders, r, strict=True), **next(known)) for r in rows])


def measure(spec: GraderSpec, scene: Scene) -> Measurement:
    """One measurement by any grader."""
    if not spec.needs_scene:
        return next(_in_pool([(spec, scene.task, scene.trajectory)]))[0]

    def look() -> Measurement:
        grader = spec.for_task(scene.task)
        assert isinstance(grader, SceneGrader)
        return grader.examine(scene)

    return _guarded(spec, look)


def measure_here(job: tuple[GraderSpec, Task, Trajectory]) -> Measurement:
    """One measurement in this process, with no limit on its time."""
    grader, task, trajectory = job
    return _guarded(grader, lambda: grader.for_task(task).grade(task, trajectory))


def _in_pool(jobs: Sequence[tuple[GraderSpec, Task, Trajectory]]) -> Iterator[list[Measurement]]:
    for results in pool.guarded_map(measure_here, jobs, limits.GRADER_SECONDS):
        yield [_LOST[result] if isinstance(result, pool.Lost) else result for result in results]


def _guarded(grader: GraderSpec, work: Callable[[], Measurement]) -> Measurement:
    try:
        measurement = work()
    except NoAnswer as reason:
        return Measurement(Status.FAILED, None, storable(str(reason)))
    except (CannotGrade, SandboxError, SnapshotMissing) as reason:
        return Measurement(Status.ERROR, None, storable(str(reason)))
    except Exception as bug:  # a fault in one grader must not cost the others' results
        if isinstance(bug, MemoryError | RecursionError) and not grader.needs_scene:
            raise  # for the pool to count as an overrun
        cause = storable(excerpt(f"{type(bug).__name__}: {bug}", 200))
        return Measurement(Status.ERROR, None, f"The {grader.type} grader broke. {cause}")
    if measurement.extracted and len(measurement.extracted) > EXTRACTED_CHARS:
        return replace(measurement, extracted=measurement.extracted[:EXTRACTED_CHARS] + "…")
    return measurement
