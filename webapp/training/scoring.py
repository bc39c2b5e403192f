"""Scoring a trainer's batch, and recording it once however often it is sent."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from django.db.models import F

from environments.common import jsondata
from environments.common.errors import InputError, errors_at
from environments.common.text import quoted
from environments.policies.base import EpisodeSpec
from environments.trajectory import Stop
from rewards.grading.pipeline import GradingItem
from rewards.training import (
    TrainerAttempt,
    check_digest,
    check_trainable,
    check_whole_groups,
    number_groups,
)
from webapp.catalog import scoring as catalog_scoring
from webapp.catalog import task_store
from webapp.catalog.models import StoredTask
from webapp.catalog.versions import Conflict
from webapp.database import queued_transaction
from webapp.runs.launch.launching import MAX_IN_GROUP
from webapp.runs.models import Run
from webapp.runs.run_types import RunPlan
from webapp.training import episodes, error_rates, recording, schemas, trainings
from webapp.training.models import LiveEpisode, TrainingSession
from webapp.training.recording import ScoredAttempt
from webapp.training.schemas import TrainerBatch

Results = list[dict[str, Any]]


def score(training: TrainingSession, batch: TrainerBatch) -> Results:
    digest = jsondata.digest(batch.model_dump(mode="json", exclude={"request_id"}))
    request = batch.request_id
    if answer := _answered(training, request, digest):
        return answer
    trainings.check_open(training)
    stored = _tasks(training, batch)
    groups = _groups(training, batch, stored)
    try:
        played = _episodes(training, batch.attempts)
    except Conflict:
        if answer := _answered(training, request, digest):  # a repeat has scored them
            return answer
        raise
    entries = []
    for index, (attempt, group) in enumerate(zip(batch.attempts, groups, strict=True)):
        with errors_at(f"attempts.{index}"):
            episode = played.get(attempt.episode or 0)
            entries.append(_entry(training, attempt, stored[attempt.task_id], group, episode))
    reward = training.version.reward.spec
    judge_tokens = catalog_scoring.grade(
        training.version,
        reward,
        entries,
        seed=training.seed,
        policy="trainer",
        pinned_judges=training.run.plan_as(RunPlan).judges,
    )
    arrivals, together = [], defaultdict(list)
    for attempt, entry in zip(batch.attempts, entries, strict=True):
        assert entry.trajectory is not None
        arrival = ScoredAttempt(
            stored[attempt.task_id],
            str(attempt.group),
            entry.trajectory,
            entry.result(reward),
            log=played[attempt.episode].log if attempt.episode else entry.log,
            seed=entry.episode.environment_seed,
        )
        _ = arrival.sample  # its flags read snapshots, which is no work for a transaction
        arrivals.append(arrival)
        together[entry.group].append(arrival)
    with queued_transaction():
        trainings.hold(training)
        if answer := _answered(training, request, digest):  # a repeat was quicker
            return answer
        episodes.settle(list(played))
        recording.record(training, list(together.values()), batch.step, batch.group_size)
        if judge_tokens:
            Run.objects.filter(pk=training.pk).update(tokens_spent=F("tokens_spent") + judge_tokens)
        answer = list(map(_result, batch.attempts, arrivals))
        if request:
            training.receipts.create(request=request, digest=digest, answer=answer)
        if reason := error_rates.count(training, arrivals):
            trainings.stop(training, reason)
    return answer


def _answered(training: TrainingSession, request: str, digest: str) -> Results | None:
    receipt = training.receipts.filter(request=request).first() if request else None
    if receipt is None:
        return None
    if receipt.digest != digest:
        raise schemas.reused_id_error(request)
    if receipt.answer is None:
        raise Conflict("This was recorded over an hour ago. To repeat it, give a new request_id.")
    return list(receipt.answer)


def _tasks(training: TrainingSession, batch: TrainerBatch) -> dict[str, StoredTask]:
    version = training.version
    stored = task_store.find_stored(version, (attempt.task_id for attempt in batch.attempts))
    for key, digest in dict.fromkeys((each.task_id, each.digest) for each in batch.attempts):
        if key not in stored:
            raise InputError(f"Version {version.number} has no task {quoted(key)}.")
        if batch.trains:
            check_trainable(stored[key].task)
        check_digest(digest, version.harness, stored[key].task)
    return stored


def _groups(
    training: TrainingSession, batch: TrainerBatch, stored: Mapping[str, StoredTask]
) -> list[int]:
    """A number for each attempt's group within this batch."""
    per_step = training.rollouts_per_step if batch.step is None and not batch.group_size else None
    names = [
        (attempt.task_id, attempt.group, per_step and index // per_step)
        for index, attempt in enumerate(batch.attempts, training.unnumbered)
    ]
    groups = number_groups(names, batch.group_size or MAX_IN_GROUP)
    if training.version.reward.spec.reads_groups:
        tasks = [stored[attempt.task_id].task for attempt in batch.attempts]
        check_whole_groups(tasks, groups, batch.group_size)
    return groups


def _episodes(
    training: TrainingSession, attempts: Sequence[TrainerAttempt]
) -> dict[int, LiveEpisode]:
    ids = [attempt.episode for attempt in attempts if attempt.episode]
    if len(set(ids)) < len(ids):
        raise InputError("An episode can be sent only once.")
    harness = training.version.harness
    last_turns = {a.episode: a.turns(harness)[-1] for a in attempts if a.episode and harness.env}
    replies = {
        id_: turn.content for id_, turn in last_turns.items() if not (turn.tool_calls or turn.stop)
    }
    return episodes.end_for_scoring(training, ids, replies) if ids else {}


def _entry(
    training: TrainingSession,
    attempt: TrainerAttempt,
    stored: StoredTask,
    group: int,
    episode: LiveEpisode | None,
) -> GradingItem:
    harness, task = training.version.harness, stored.task
    if episode is None:
        return GradingItem(attempt.episode_spec(harness, task), group)
    if episode.stored_id != stored.pk:
        raise InputError(f"episode {episode.pk} is not of the task {quoted(task.id)}")
    if episodes.reset_request_of(episode).by_call != bool(attempt.messages or attempt.completion):
        raise InputError("an episode that was played by call needs its messages; no other does")
    if attempt.seed not in (None, episode.seed):
        raise InputError(f"episode {episode.pk} was played with another seed")
    played = episodes.trajectory_of(training, episode)
    if episodes.reset_request_of(episode).by_call and played.stop != Stop.ERROR:
        played = schemas.regroup_into_turns(played, attempt.turns(harness), harness)
    spec = EpisodeSpec(task, recording=played.steps, environment_seed=episode.seed)
    return GradingItem(spec, group, played)


def _result(attempt: TrainerAttempt, arrival: ScoredAttempt) -> dict[str, Any]:
    assert arrival.group
    return {
        "task": attempt.task,
        **arrival.result.record(),
        "reason": arrival.outcome.reason,
        "step": arrival.group.step,
        "group": arrival.group.number,
        "rollout": arrival.rollout,
    }
