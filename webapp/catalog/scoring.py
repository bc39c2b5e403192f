"""Grading rollouts against a stored environment, for a request that waits. Nothing is stored.

Text is graded in the web process. Whatever needs a sandbox or a judge goes to a worker.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal, TypedDict

from environments.common.errors import ErrorKind, InputError
from environments.common.text import quoted
from environments.episodes.loop import initial_trajectory
from environments.formats.attempts import Attempt
from environments.harness import Harness
from environments.policies.base import EpisodeSpec, Policy
from environments.policies.recorded import RecordedPolicy, TrainerPolicy
from environments.policies.reference import ReferencePolicy
from environments.tasks import Task
from environments.trajectory import ImportedScore, Origin, Step, Stop, ToolSpec, Trajectory
from rewards.breakdown import Breakdown, break_down
from rewards.grading import pipeline
from rewards.grading.judges import JudgeClient
from rewards.grading.pipeline import GradingItem
from rewards.grading.runner import RolloutRunner
from rewards.measurement import Measurement
from rewards.spec import Reward
from webapp.accounts.access import Access
from webapp.accounts.models import Role
from webapp.catalog import judges, task_store
from webapp.catalog.models import Version
from webapp.work import worker_calls, workers
from webapp.work.runtime import get_runtime

MAX_IN_SANDBOXES = 1000
SMALLEST_SHARE = 4  # attempts, of a batch that is spread over workers
SHARES_A_WORKER = 2  # that one works on at once


PolicyName = Literal["recorded", "reference", "trainer"]
_POLICIES: dict[PolicyName, type[Policy]] = {
    "recorded": RecordedPolicy,
    "reference": ReferencePolicy,
    "trainer": TrainerPolicy,
}


class _SentTrajectory(TypedDict):
    steps: list[dict[str, Any]]
    stop: str
    error: str
    error_kind: str


class _SentItem(TypedDict):
    task: str
    group: Any
    recording: list[dict[str, Any]]
    recorded_stop: str | None
    origin: dict[str, Any] | None
    environment_seed: int | None
    own_tools: Sequence[str]
    trajectory: _SentTrajectory | None


class ScoringOrder(TypedDict):
    version: int
    reward: dict[str, Any]
    seed: int
    policy: PolicyName
    judges: Mapping[str, int] | None
    items: list[_SentItem]


class _GradedItem(TypedDict):
    trajectory: _SentTrajectory
    log: str
    measurements: dict[str, dict[str, Any]]


class ScoringAnswer(TypedDict):
    items: list[_GradedItem]
    judge_tokens: int


def score(
    version: Version,
    attempts: Sequence[Attempt],
    draft: Reward | None = None,
    access: Access | None = None,
    seed: int = 0,
) -> list[Breakdown]:
    steps = [(attempt.task_id, attempt.steps()) for attempt in attempts]
    return score_steps(version, steps, draft or version.reward.spec, access, seed)


def score_steps(
    version: Version,
    steps: Sequence[tuple[str, list[Step]]],
    reward: Reward,
    access: Access | None = None,
    seed: int = 0,
    *,
    as_reference: bool = False,
) -> list[Breakdown]:
    """If `access` is given, sandboxes and judges need the editor role."""
    tasks = task_store.find(version, (key for key, _ in steps))
    for key, _ in steps:
        if key not in tasks:
            raise InputError(f"There is no task {quoted(key)}.")
    items = pipeline.items_of([(tasks[key], each) for key, each in steps])
    if access and _needs_worker(version, reward, items):
        access.require(Role.EDITOR)
    grade(version, reward, items, seed=seed, policy="reference" if as_reference else "recorded")
    return [item.result(reward) for item in items]


def needs_worker(version: Version, reward: Reward, attempts: pipeline.Attempts) -> bool:
    return _needs_worker(version, reward, pipeline.items_of(attempts))


def _needs_worker(version: Version, reward: Reward, items: Sequence[GradingItem]) -> bool:
    unplayed = (item for item in items if item.trajectory is None)
    return bool(reward.judged_parts) or pipeline.needs_runtime(version.harness, reward, unplayed)


def grade(
    version: Version,
    reward: Reward,
    items: Sequence[GradingItem],
    *,
    seed: int = 0,
    policy: PolicyName = "recorded",
    pinned_judges: Mapping[str, int] | None = None,
    is_limited: bool = True,
) -> int:
    """Play and grade `items`, here or in a worker. Return the tokens that judges spent."""
    if not _needs_worker(version, reward, items):
        _grade_here(version, reward, items, seed, policy, JudgeClient(get_runtime(), {}))
        return 0
    if is_limited and len(items) > MAX_IN_SANDBOXES:
        most = f"{MAX_IN_SANDBOXES:,} attempts at most"
        raise InputError(f"With sandboxes or judges, one request scores {most}.")
    shares = _shares(version, reward, items)
    orders = [
        ScoringOrder(
            version=version.pk,
            reward=reward.plain(),
            seed=seed,
            policy=policy,
            judges=pinned_judges,
            items=[_dump_item(item) for item in share],
        )
        for share in shares
    ]
    answers: list[ScoringAnswer] = worker_calls.call_workers("score", orders)
    sent = [item for share in shares for item in share]
    found = [graded for answer in answers for graded in answer["items"]]
    rows = [
        {key: Measurement.from_plain(data) for key, data in graded["measurements"].items()}
        for graded in found
    ]
    for item, graded, result in zip(sent, found, break_down(reward, rows), strict=True):
        item.trajectory = _load_trajectory(graded["trajectory"], version.harness, item.episode.task)
        item.log, item.breakdown = graded["log"], result
    return sum(answer["judge_tokens"] for answer in answers)


def _shares(
    version: Version, reward: Reward, items: Sequence[GradingItem]
) -> list[list[GradingItem]]:
    """For several workers, where sandboxes are needed. A group that is ranked stays whole."""
    count = workers.alive_workers().count()
    is_alone = count < 2 or version.harness.limits_instances
    if is_alone or not pipeline.needs_runtime(version.harness, reward, items):
        return [list(items)]
    size = max(SMALLEST_SHARE, math.ceil(len(items) / (SHARES_A_WORKER * count)))
    together = defaultdict(list)
    for place, item in enumerate(items):
        together[item.group if reward.reads_groups else place].append(item)
    shares: list[list[GradingItem]] = [[]]
    for group in together.values():
        if len(shares[-1]) >= size:
            shares.append([])
        shares[-1] += group
    return shares


def in_worker(order: ScoringOrder) -> ScoringAnswer:
    version, reward = Version.objects.get(pk=order["version"]), Reward(**order["reward"])
    tasks = task_store.find(version, (sent["task"] for sent in order["items"]))
    items = [_load_item(sent, version.harness, tasks[sent["task"]]) for sent in order["items"]]
    judge_client = judges.make_judge_client(
        version.environment.project, reward.judged_parts, pinned=order["judges"]
    )
    _grade_here(version, reward, items, order["seed"], order["policy"], judge_client)
    graded = []
    for item in items:
        assert item.trajectory is not None
        found = {key: asdict(each) for key, each in item.result(reward).measurements.items()}
        played = _dump_trajectory(item.trajectory)
        graded.append(_GradedItem(trajectory=played, log=item.log, measurements=found))
    return ScoringAnswer(items=graded, judge_tokens=judge_client.tokens)


def _grade_here(
    version: Version,
    reward: Reward,
    items: Sequence[GradingItem],
    seed: int,
    policy: PolicyName,
    judge_client: JudgeClient,
) -> None:
    slots = worker_calls.sandbox_slots()
    runner = RolloutRunner(get_runtime(), version.harness, reward, seed, slots=slots)
    pipeline.grade_all(runner, items, _POLICIES[policy](), judge_client)


def _dump_item(item: GradingItem) -> _SentItem:
    episode = item.episode
    recording = () if item.trajectory else episode.recording
    return _SentItem(
        task=episode.task.id,
        group=item.group,
        recording=[step.plain() for step in recording],
        recorded_stop=episode.recorded_stop,
        origin=asdict(episode.origin) if episode.origin else None,
        environment_seed=episode.environment_seed,
        own_tools=episode.own_tools,
        trajectory=_dump_trajectory(item.trajectory) if item.trajectory else None,
    )


def _load_item(sent: _SentItem, harness: Harness, task: Task) -> GradingItem:
    episode = EpisodeSpec(
        task,
        recording=[Step.from_plain(step) for step in sent["recording"]],
        recorded_stop=Stop(sent["recorded_stop"]) if sent["recorded_stop"] else None,
        origin=_load_origin(sent["origin"]) if sent["origin"] else None,
        environment_seed=sent["environment_seed"],
        own_tools=tuple(sent["own_tools"]),
    )
    played = _load_trajectory(sent["trajectory"], harness, task) if sent["trajectory"] else None
    return GradingItem(episode, sent["group"], played)


def _load_origin(sent: dict[str, Any]) -> Origin:
    tools = [ToolSpec(**tool) for tool in sent["tools"]]
    scores = {name: ImportedScore(*each) for name, each in sent["scores"].items()}
    return Origin(sent["system"], sent["prompt"], tools, scores)


def _dump_trajectory(trajectory: Trajectory) -> _SentTrajectory:
    steps = [step.plain() for step in trajectory.steps]
    return _SentTrajectory(
        steps=steps, stop=trajectory.stop, error=trajectory.error, error_kind=trajectory.error_kind
    )


def _load_trajectory(sent: _SentTrajectory, harness: Harness, task: Task) -> Trajectory:
    steps = [Step.from_plain(step) for step in sent["steps"]]
    trajectory = initial_trajectory(harness, task, steps)
    trajectory.stop, trajectory.error = Stop(sent["stop"]), sent["error"]
    trajectory.error_kind = ErrorKind(sent["error_kind"])
    return trajectory
