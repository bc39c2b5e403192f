"""Playing and grading what a trainer sent: here if it is text, and else in a worker."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from environments.episodes.loop import initial_trajectory
from environments.policies.base import EpisodeSpec
from environments.policies.recorded import RecordedPolicy
from environments.tasks import Task
from environments.trajectory import Step, Stop, Trajectory
from rewards.breakdown import Breakdown, break_down
from rewards.grading import pipeline
from rewards.grading.judges import JudgeClient
from rewards.grading.runner import RolloutResult, RolloutRunner
from rewards.measurement import Measurement
from webapp.catalog import judges, task_store
from webapp.catalog.models import Version
from webapp.catalog.scoring import check_batch, needs_worker
from webapp.runs.run_types import RunPlan
from webapp.training.models import TrainingSession
from webapp.work import worker_calls
from webapp.work.runtime import get_runtime


@dataclass
class AttemptToGrade:
    task: Task
    group: int
    trajectory: Trajectory
    is_played: bool = False  # in an episode, so its calls are not run again
    brings_files: bool = False
    seed: int | None = None  # in place of the training's


class _TrainerPolicy(RecordedPolicy):
    """A model that is being trained gets no tool and no turn that the harness would not give it."""

    has_own_end = False
    own_tools = ()


Graded = list[tuple[RolloutResult, Breakdown]]


def grade(training: TrainingSession, entries: Sequence[AttemptToGrade]) -> tuple[Graded, int]:
    """With the tokens that judges spent."""
    version, seed = training.version, training.seed
    reward = version.reward.spec
    if not needs_worker(version, reward, [(each.task, each.trajectory.steps) for each in entries]):
        return _grade(version, seed, entries), 0
    check_batch(len(entries))
    plain = [{**vars(e), "task": e.task.id, "trajectory": _plain(e.trajectory)} for e in entries]
    order = {"version": version.pk, "seed": seed, "entries": plain}
    answer = worker_calls.call_worker(
        "training", {**order, "judges": training.run.plan_as(RunPlan).judges}
    )
    pairs = list(zip(entries, answer["rollouts"], strict=True))
    played = [
        RolloutResult(_trajectory(version, e.task, got["played"]), log=got["log"])
        for e, got in pairs
    ]
    found = [
        {key: Measurement.from_plain(data) for key, data in got["measurements"].items()}
        for _, got in pairs
    ]
    return list(zip(played, break_down(reward, found), strict=True)), answer["tokens"]


def in_worker(order: Any) -> dict[str, Any]:
    version = Version.objects.get(pk=order["version"])
    tasks, entries = task_store.find(version, (each["task"] for each in order["entries"])), []
    for each in order["entries"]:
        task = tasks[each["task"]]
        own = {"task": task, "trajectory": _trajectory(version, task, each["trajectory"])}
        entries.append(AttemptToGrade(**each | own))
    parts = version.reward.spec.judged_parts
    judge_client = judges.make_judge_client(
        version.environment.project, parts, pinned=order.get("judges")
    )
    rollouts = [
        {
            "played": _plain(played.trajectory),
            "log": played.log,
            "measurements": {key: asdict(found) for key, found in result.measurements.items()},
        }
        for played, result in _grade(version, order["seed"], entries, judge_client)
    ]
    return {"rollouts": rollouts, "tokens": judge_client.tokens}


def _grade(
    version: Version,
    seed: int,
    entries: Sequence[AttemptToGrade],
    judge_client: JudgeClient | None = None,
) -> Graded:
    runner = RolloutRunner(
        get_runtime(),
        version.harness,
        version.reward.spec,
        seed,
        slots=worker_calls.sandbox_slots(),
    )
    episodes = [
        EpisodeSpec(
            entry.task,
            recording=entry.trajectory.steps,
            own_tools=("put_files",) * entry.brings_files,
            environment_seed=entry.seed,
        )
        for entry in entries
    ]
    finished = {index: each.trajectory for index, each in enumerate(entries) if each.is_played}
    groups = [each.group for each in entries]
    work = pipeline.play_and_score(
        runner, episodes, groups, _TrainerPolicy(), judge_client, finished
    )
    return asyncio.run(work)


def _plain(trajectory: Trajectory) -> list[Any]:
    return [[step.plain() for step in trajectory.steps], trajectory.stop, trajectory.error]


def _trajectory(version: Version, task: Task, plain: list[Any]) -> Trajectory:
    trajectory = initial_trajectory(
        version.harness, task.prompt, list(map(Step.from_plain, plain[0]))
    )
    trajectory.stop, trajectory.error = Stop(plain[1]), plain[2]
    return trajectory
