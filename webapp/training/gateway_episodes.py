"""Episodes that an agent on the user's machine plays through the gateway, as rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db import connection as database
from django.db import transaction
from django.db.models import F
from django.utils.crypto import constant_time_compare, salted_hmac
from pydantic import BaseModel, Field

from environments.agents import spec
from environments.common.errors import InputError, field_error
from environments.common.files import Files
from environments.gateway.outcome import FINISHED, Ending, conclude
from environments.gateway.records import call_in
from environments.gateway.request_log import RequestLog
from environments.gateway.steps import ModelCall, StepBuilder
from environments.tasks import Repository, Task
from environments.trajectory import Step, Stop, Trajectory
from webapp.accounts import connections
from webapp.accounts.models import Connection
from webapp.runs.models import Run
from webapp.training.models import GatewayCall, LiveEpisode, LiveStep, TrainingSession
from webapp.training.schemas import GatewayTerms, ResetRequest

PATH = "/gateway"
_KEY_START = "sk-episode-"
_SEVERAL_AGENTS, _SEVERAL_MODELS = "several agents", "several models"


class GatewayAccess(BaseModel):
    openai_base_url: str
    anthropic_base_url: str
    key: str = Field(description="For either. It works until this episode ends.")
    model: str
    prompt: str = Field(description="The system prompt and the task, as one text.")
    files: Files = Field(description="That the task starts with, before any set-up script.")
    repository: Repository | None


@dataclass(frozen=True)
class StoredCall:
    """A `GatewayCall`, less its episode."""

    record: dict[str, Any]
    reply: dict[str, Any] | None
    ending: list[str] | None

    def as_call(self) -> ModelCall:
        reply = Step.from_plain(self.reply) if self.reply is not None else None
        return ModelCall([], (), reply, self.record["began"], self.record["ended"])


def terms_of(episode: LiveEpisode) -> GatewayTerms | None:
    return ResetRequest.model_validate(episode.terms).gateway


def choose_connection(training: TrainingSession, task: Task, terms: GatewayTerms) -> Connection:
    """Raises `InputError` unless an agent can play the task."""
    spec.check_harness(training.version.harness)
    spec.check_task(task)
    listed = connections.list_connections(training.project)
    if terms.connection is None and listed.count() == 1:
        return listed.get()
    if found := listed.filter(pk=terms.connection or 0).first():
        return found
    raise field_error((("gateway", "connection"), "choose one of this project's model connections"))


def name_on_run(training: TrainingSession, terms: GatewayTerms, connection: Connection) -> None:
    """Give the training's run its agent, model and prices. The caller holds the training."""
    run, model = Run.objects.get(pk=training.pk), terms.model or connection.model
    if not run.agent:
        run.launch |= {"agent": terms.agent, "model": model}
        run.connection, run.prices = connection, connection.prices_at_its_server(model)
    if run.agent != terms.agent:
        run.launch["agent"] = _SEVERAL_AGENTS
    named = f"{connection.provider}:{model}"
    if (run.connection_id, run.launch["model"]) != (connection.pk, model):
        run.connection, run.prices = None, None
        if run.launch["model"] != model:
            named = run.launch["model"] = _SEVERAL_MODELS
    if not run.policy.startswith("trainer:"):  # else the trainer has named its model
        run.policy = named
    run.save(update_fields=["launch", "policy", "connection", "prices"])


def access_to(episode: LiveEpisode, terms: GatewayTerms, site: str) -> GatewayAccess:
    """`site` is the address at which the caller has reached us."""
    address, task = (settings.PUBLIC_URL or site).rstrip("/") + PATH, episode.stored.task
    return GatewayAccess(
        openai_base_url=f"{address}/v1",
        anthropic_base_url=address,
        key=key_of(episode),
        model=terms.model or (episode.connection.model if episode.connection else ""),
        prompt=spec.prompt_for(episode.training.version.harness, task),
        files=task.files,
        repository=task.repository,
    )


def key_of(episode: LiveEpisode) -> str:
    """It is worked out, so that a repeated request gets the same one, and none is stored."""
    named = f"{episode.pk} {episode.training.run.created.isoformat()}"
    signature = salted_hmac("gateway", named, algorithm="sha256").hexdigest()[:40]
    return f"{_KEY_START}{episode.pk}-{signature}"


def find_by_key(key: str) -> LiveEpisode | None:
    number = key.removeprefix(_KEY_START).partition("-")[0]
    if not (number.isascii() and number.isdecimal() and len(number) < 18):
        return None
    related = ("stored", "connection", "training__run", "training__version")
    episode = LiveEpisode.objects.select_related(*related).filter(pk=number).first()
    is_right = episode and terms_of(episode) and constant_time_compare(key, key_of(episode))
    return episode if is_right else None


def stored_calls(episode_id: int, after: int = 0) -> list[StoredCall]:
    rows = GatewayCall.objects.filter(episode=episode_id, number__gt=after).order_by("number")
    return [StoredCall(*row) for row in rows.values_list("record", "reply", "ending")]


@transaction.atomic
def store_call(episode: LiveEpisode, call: StoredCall, expires: datetime) -> bool:
    """False if another process has stored a call under its number, or the episode is over."""
    number = call.record["number"]
    is_next = "state = %s AND call_count = %s"
    if not _count(
        episode.pk, "call_count", expires, is_next, LiveEpisode.State.NEW.value, number - 1
    ):
        return False
    GatewayCall.objects.create(episode=episode, number=number, **vars(call))
    return True


def take_turn(episode_id: int, max_turns: int, expires: datetime) -> bool:
    """For a request that is about to go to the server, from whichever web process."""
    return _count(episode_id, "turn_count", expires, "turn_count < %s", max_turns)


def _count(episode_id: int, column: str, expires: datetime, condition: str, *values: Any) -> bool:
    """Add 1 to `column` if `condition` holds. The ORM would add a millisecond to each request."""
    with database.cursor() as cursor:
        cursor.execute(
            f"UPDATE {LiveEpisode._meta.db_table} SET {column} = {column} + 1, expires = %s "
            f"WHERE id = %s AND {condition}",
            [database.ops.adapt_datetimefield_value(expires), episode_id, *values],
        )
        return bool(cursor.rowcount)


def give_turn_back(episode_id: int) -> None:
    LiveEpisode.objects.filter(pk=episode_id).update(turn_count=F("turn_count") - 1)


def put_off_expiry(episode_id: int, expires: datetime) -> None:
    LiveEpisode.objects.filter(pk=episode_id, state=LiveEpisode.State.NEW).update(expires=expires)


def reopen_if_changes_failed(episode_id: int, closing: Sequence[Step]) -> bool:
    """So that the agent can send its changes again. `closing` is what the worker played."""
    if not (failed := next((r for step in closing for r in step.results if r.error), None)):
        return False
    playing = LiveEpisode.objects.filter(pk=episode_id, state=LiveEpisode.State.PLAYING)
    cause = f"Its changes could not be put in place, and it is still open. {failed.content}"
    if playing.update(state=LiveEpisode.State.NEW, taken=0, answered=0, error=cause):
        LiveStep.objects.filter(episode=episode_id).delete()
    return True


def note_hang_up(episode_id: int, at: float) -> None:
    """The agent's request to finish may have overtaken this. Once it has ended, nothing changes."""
    LiveEpisode.objects.filter(pk=episode_id, state__in=LiveEpisode.OPEN).update(hung_up=at)


def trajectory_of(training: TrainingSession, episode: LiveEpisode, closing: Step) -> Trajectory:
    """`closing` is the one step that a worker played: the agent's answer, and its files."""
    stored, terms = stored_calls(episode.pk), terms_of(episode)
    assert terms is not None
    hung_up = episode.hung_up
    log = RequestLog(each.record for each in stored)
    builder = StepBuilder(closing.before, episode.stored.task.prompt_text)
    for each in stored:
        call = each.as_call()
        try:
            read = call_in(log.records[each.record["number"]], log)
            call.messages, call.tools = read.messages, read.tools
        except InputError:
            call.messages = []  # it was refused for that, and is still listed
        call.record = each.record
        builder.add(call)
    trajectory = conclude(
        training.version.harness,
        episode.stored.task,
        terms.agent,
        builder,
        log,
        _ending(episode, stored, closing),
        snapshot=closing.after,
        answer=closing.content or None,
        was_waiting=all(each.record["began"] < hung_up for each in stored) if hung_up else False,
    )
    if trajectory.steps:
        trajectory.steps[-1].verdict = closing.verdict
    return trajectory


def _ending(episode: LiveEpisode, stored: list[StoredCall], closing: Step) -> Ending:
    if episode.stop == Stop.ERROR:
        return Ending(Stop.ERROR, episode.error)
    if ending := next((each.ending for each in stored if each.ending), None):
        return Ending(Stop(ending[0]), ending[1])
    return Ending(Stop.CRASHED, closing.notice) if closing.notice else FINISHED
