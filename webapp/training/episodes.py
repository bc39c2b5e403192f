"""A trainer's episodes as rows. Each step is one, which the worker with the sandbox polls for."""

import threading
import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.episodes.loop import initial_trajectory
from environments.trajectory import Opening, Step, Stop, Trajectory
from rewards.training import check_digest, check_trainable
from webapp import database
from webapp.catalog import task_store
from webapp.catalog.models import StoredTask
from webapp.catalog.versions import Conflict
from webapp.database import PolledQuery, among, while_waiting
from webapp.training import capacity, gateway_episodes, schemas, trainings
from webapp.training.models import LiveEpisode, TrainingSession
from webapp.training.schemas import FinishRequest, ResetRequest, StepRequest
from webapp.work import broker, worker_calls, workers

RESTART_SECONDS = 15  # for which a step waits though no worker is alive
LOST = "Its worker ended, and its sandbox with it."


def start(training: TrainingSession, terms: ResetRequest) -> LiveEpisode:
    version, key = training.version, str(terms.task)
    if not (stored := task_store.find_stored(version, [key]).get(key)):
        raise InputError(f"Version {version.number} has no task {quoted(key)}.")
    check_digest(terms.digest, version.harness, stored.task)
    if terms.trains and not terms.is_deferred:  # else its batch says whether it trains
        check_trainable(stored.task)
    if version.reward.spec.reads_groups and not terms.is_deferred:
        raise InputError(
            "This reward ranks the attempts of a group. Start its episodes as deferred, and then "
            "send each whole group to be scored."
        )
    if version.harness.user == "model" and not training.run.user_connection_id:
        raise InputError("A model plays the user here. Start the training with a user_connection.")
    connection = None
    if terms.gateway:
        connection = gateway_episodes.choose_connection(training, stored.task, terms.gateway)
    trainings.keep_live(training)
    with transaction.atomic():
        database.lock(training.work)  # not the training's row, which scoring holds for long
        same = training.episodes.exclude(request="").filter(request=terms.request_id)  # as indexed
        if terms.request_id and (found := same.first()):
            if found.terms != terms.plain():
                raise schemas.reused_id_error(found.request)
            return found
        capacity.check_room(training, holds_sandbox=not terms.gateway)
        if terms.gateway and connection:
            trainings.hold(training)
            gateway_episodes.name_on_run(training, terms.gateway, connection)
        return training.episodes.create(
            stored=stored,
            request=terms.request_id,
            terms=terms.plain(),
            seed=_seed(training, stored, terms),
            has_sandbox=version.harness.holds_sandbox and not terms.gateway,
            connection=connection,
            expires=expiry(training),
        )


def wait_for_opening(episode: LiveEpisode) -> Opening | None:
    """An environment class or an MCP server must start before the policy can be told anything."""
    training, row = episode.training, LiveEpisode.objects.filter(pk=episode.pk)
    if not training.version.harness.has_instances_for(episode.stored.task):
        return None
    if row.filter(state=LiveEpisode.State.NEW).update(state=LiveEpisode.State.QUEUED):
        broker.notify_workers(training.work)
    _wait(training, row.filter(opening__isnull=True))
    episode.refresh_from_db(fields=[*_MOVING, "opening"])
    return Opening.from_plain(episode.opening) if episode.opening else None


def _seed(training: TrainingSession, stored: StoredTask, terms: ResetRequest) -> int:
    """A group shares one, so that its advantages compare attempts and not luck.

    A held-out task always gets the training's, so that evaluations can be compared.
    """
    if terms.seed is not None:
        return terms.seed
    if stored.split == "held_out":
        return training.seed
    step = training.next_step if terms.step is None else terms.step
    drawn = int(jsondata.digest([training.seed, stored.key, step, str(terms.group)]), 16)
    return (training.seed + drawn % training.seed_count) % 2**63


def expiry(training: TrainingSession) -> datetime:
    return timezone.now() + timedelta(seconds=training.idle_seconds)


def reset_request_of(episode: LiveEpisode) -> ResetRequest:
    return ResetRequest.model_validate(episode.terms)


def act(episode: LiveEpisode, move: StepRequest) -> int:
    """Take a step, or find that it was taken, and wait for what comes of it. Gives its number."""
    training = episode.training
    if reset_request_of(episode).gateway:
        raise Conflict(f"Episode {episode.pk} is played through the gateway. Finish it instead.")
    trainings.keep_live(training)
    with transaction.atomic():
        episode.refresh_from_db(
            fields=_MOVING, from_queryset=LiveEpisode.objects.select_for_update()
        )
        # The last step may be sent again where its scoring failed.
        is_unscored = episode.stop not in ("", Stop.ERROR) and not episode.is_settled
        is_repeat = is_unscored and not reset_request_of(episode).is_deferred
        number = move.number or episode.taken + (not is_repeat)
        action = move.as_step(number, training.version.harness)
        if number > episode.taken:
            _take(episode, number, action)
        elif episode.turns.get(number=number).action != action.plain():
            raise Conflict(f"Step {number} was taken already, with another action.")
    began = time.monotonic()
    while episode.answered < number and episode.state != LiveEpisode.State.ENDED:
        _wait_a_while(training, {episode.pk}, began)
        episode.refresh_from_db(fields=_MOVING)
    return number


def finish(episode: LiveEpisode, request: FinishRequest) -> None:
    """Close an episode's gateway, and wait for a worker to put the agent's files in place."""
    training, task = episode.training, episode.stored.task
    if not reset_request_of(episode).gateway:
        raise Conflict(f"Episode {episode.pk} has no gateway. Its last step ends it.")
    has_workspace = task.files or task.repository or training.version.harness.uses_workspace
    if has_workspace and not request.has_changes:
        raise InputError(
            "This task has a workspace. Send what the agent changed as “files” or “patch”, or "
            "“files”: {} if it changed nothing."
        )
    with transaction.atomic():
        trainings.hold(training)
        episode.refresh_from_db(fields=_MOVING)
        action = request.as_step()
        if not episode.taken:
            _take(episode, 1, action)
        elif episode.turns.get().action != action.plain():
            raise Conflict(f"Episode {episode.pk} was finished already, in another way.")
    _wait(training, LiveEpisode.objects.filter(pk=episode.pk))
    episode.refresh_from_db(fields=_MOVING)
    if episode.state == LiveEpisode.State.NEW:
        raise InputError(f"Episode {episode.pk}: {episode.error}")


_MOVING = ["state", "taken", "answered", "stop", "error", "log", "is_settled", "hung_up"]


def _take(episode: LiveEpisode, number: int, action: Step) -> None:
    if episode.is_settled or (
        episode.state == LiveEpisode.State.ENDED and episode.stop != Stop.ERROR
    ):
        raise Conflict(f"Episode {episode.pk} is over. {episode.error}".strip())
    if episode.state == LiveEpisode.State.ENDED:
        return  # it was lost between two steps, which the answer to this one says
    row = LiveEpisode.objects.filter(pk=episode.pk)
    is_next = row.filter(answered=number - 1, taken=number - 1)
    if not is_next.update(taken=number, expires=expiry(episode.training)):
        raise Conflict(f"Step {episode.answered + 1} has to be answered first.")
    episode.turns.create(number=number, action=action.plain())
    if episode.state == LiveEpisode.State.NEW:
        row.filter(state=episode.state).update(state=LiveEpisode.State.QUEUED)
        broker.notify_workers(episode.training.work)


def _wait(training: TrainingSession, unanswered: QuerySet[LiveEpisode]) -> None:
    began = time.monotonic()
    while ids := set(unanswered.filter(state__in=LiveEpisode.HOSTED).values_list("pk", flat=True)):
        _wait_a_while(training, ids, began)


def _wait_a_while(training: TrainingSession, ids: set[int], began: float) -> None:
    waited = time.monotonic() - began
    if waited > 1:
        trainings.check_open(training)
    if waited > RESTART_SECONDS:
        workers.require()
    if waited > worker_calls.MAX_SECONDS:
        raise workers.WorkerUnavailable("No worker has finished the step yet. Send it again.")
    with while_waiting():
        _poller.wait(ids, 5)


class _StepPoller:
    """One query for all that wait in this process, made by whichever of them has the watch."""

    def __init__(self) -> None:
        self._waiting: dict[threading.Event, set[int]] = {}
        self._watch = threading.Lock()

    def wait(self, ids: set[int], seconds: float) -> None:
        """Until none of these episodes has a step to be answered, or the time is up."""
        deadline = time.monotonic() + seconds
        done = threading.Event()
        self._waiting[done] = ids
        try:
            while not done.is_set() and time.monotonic() < deadline:
                if not self._watch.acquire(blocking=False):
                    done.wait(0.1)
                    continue
                try:
                    while not done.is_set() and time.monotonic() < deadline:
                        time.sleep(workers.POLL_SECONDS)
                        self._look()
                finally:
                    self._watch.release()
        finally:
            del self._waiting[done]

    @cached_property
    def _busy(self) -> PolledQuery:
        is_starting = Q(taken=0, opening__isnull=True)
        is_busy = Q(answered__lt=F("taken")) | is_starting
        hosted = LiveEpisode.objects.filter(is_busy, state__in=LiveEpisode.HOSTED)
        going = hosted.exclude(training__run__state__in=TrainingSession.CLOSED)
        return PolledQuery(going.values_list("pk"))

    def _look(self) -> None:
        waiting = self._waiting.copy()
        busy = {pk for (pk,) in self._busy.rows()}
        for done, ids in waiting.items():
            if busy.isdisjoint(ids):
                done.set()


_poller = _StepPoller()


def end_for_scoring(
    training: TrainingSession, ids: Sequence[int], replies: Mapping[int, str]
) -> dict[int, LiveEpisode]:
    """To be scored. Those that are played by call end now, since only the trainer can tell.

    `replies` are their final ones, where an environment class has yet to hear those.
    """
    chosen = training.episodes.filter(pk__in=among(ids))
    found = chosen.in_bulk()
    is_ready = [each.state == each.State.ENDED and not each.is_settled for each in found.values()]
    if len(found) == len(ids) and all(is_ready):  # so that nobody waits for the training's lock
        return found
    _wait(training, chosen.filter(answered__lt=F("taken")))
    with transaction.atomic():
        trainings.hold(training)
        found = chosen.in_bulk()
        for id_ in ids:
            if not (episode := found.get(id_)):
                raise InputError(f"This training has no episode {id_}.")
            episode.training = training
            if episode.is_settled:
                raise Conflict(f"Episode {id_}: {episode.error or 'It was scored already.'}")
            if episode.state != LiveEpisode.State.ENDED and not reset_request_of(episode).by_call:
                raise Conflict(f"Episode {id_} has not ended.")
            if episode.state != LiveEpisode.State.ENDED and episode.taken == episode.answered:
                last = Step(replies.get(id_, ""), stop=Stop.FINISHED)
                last.no_reply = None if id_ in replies else True
                _take(episode, episode.taken + 1, last)
    _wait(training, chosen)
    return chosen.all().in_bulk()


def trajectory_of(training: TrainingSession, episode: LiveEpisode) -> Trajectory:
    played = episode.turns.filter(played__isnull=False).order_by("number")
    steps = list(map(Step.from_plain, played.values_list("played", flat=True)))
    if reset_request_of(episode).gateway:
        return gateway_episodes.trajectory_of(training, episode, steps[0] if steps else Step())
    trajectory = initial_trajectory(training.version.harness, episode.stored.task, steps)
    trajectory.stop, trajectory.error = Stop(episode.stop), episode.error
    return trajectory


def settle(ids: Sequence[int]) -> None:
    """In the transaction that records them."""
    unsettled = LiveEpisode.objects.filter(pk__in=among(ids), is_settled=False)
    if ids and unsettled.update(is_settled=True) < len(ids):
        raise Conflict("An episode was scored or given up meanwhile.")


def abort(episodes: QuerySet[LiveEpisode], reason: str) -> None:
    episodes.update(state=LiveEpisode.State.ENDED, stop=Stop.ERROR, error=reason)


def overdue_episodes() -> QuerySet[LiveEpisode]:
    """One whose step is still being carried out is not idle."""
    is_idle = Q(taken=F("answered")) | Q(state=LiveEpisode.State.ENDED)
    is_orphan = Q(training__run__state__in=TrainingSession.CLOSED)
    return LiveEpisode.objects.filter(is_idle | is_orphan, expires__lt=timezone.now())
