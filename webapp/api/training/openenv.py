"""Episodes over OpenEnv's WebSocket protocol. A connection plays one at a time."""

import logging
import random
import re
from collections.abc import Callable
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import OperationalError, connection
from django.http import Http404
from pydantic import Field, ValidationError

from environments.common import jsondata
from environments.common.errors import InputError, explain_error
from environments.formats.attempts import GivenTaskId
from webapp.accounts import tokens
from webapp.accounts.access import Access
from webapp.accounts.models import Role
from webapp.catalog import versions
from webapp.catalog.versions import Conflict
from webapp.database import DatabaseThread, limited_concurrency
from webapp.training import downloads, episode_api, trainings
from webapp.training.capacity import TooManyEpisodes
from webapp.training.models import LiveEpisode, TrainingSession
from webapp.training.schemas import ResetRequest, StepRequest
from webapp.work.workers import WorkerUnavailable

logger = logging.getLogger(__name__)

_PATH = re.compile(r"/openenv/(\d{1,18})/(\d{1,9})(?:/([^/\0]{1,150}))?/ws")
_CODES = {
    TooManyEpisodes: "CAPACITY_REACHED",
    Conflict: "SESSION_ERROR",
    PermissionDenied: "SESSION_ERROR",
    WorkerUnavailable: "EXECUTION_ERROR",
}

Message = dict[str, Any]


class _NoToken(PermissionDenied):
    pass


class _Reset(ResetRequest):
    task: GivenTaskId = ""
    seed: int | None = Field(None, description="Also picks a training task, where none is named.")


class _Session:
    def __init__(self, path: str, authorization: str) -> None:
        self.path = path
        self.authorization = authorization
        self.training: TrainingSession | None = None
        self.episode: LiveEpisode | None = None
        self.seen: episode_api.Observation | None = None

    def greet(self) -> tuple[int, str] | None:
        """The status and the cause, if the connection is refused."""
        try:
            self.access = self._access()
            if not (found := _PATH.fullmatch(self.path)):
                raise Http404("The address is /openenv/ENVIRONMENT/VERSION, perhaps with /NAME.")
            environment = self.access.project.environments.filter(pk=int(found[1])).first()
            if environment is None:
                raise Http404("There is no such environment in this project.")
            self.version = versions.version_of(environment, int(found[2]))
            self.name = found[3]
        except PermissionDenied as error:
            return 401 if isinstance(error, _NoToken) else 403, str(error)
        except (Http404, InputError) as error:
            return 404, str(error)
        return None

    def _access(self) -> Access:
        scheme, _, secret = self.authorization.partition(" ")
        access = tokens.authenticate(secret.strip()) if scheme.lower() == "bearer" else None
        if not access:
            raise _NoToken("Send a token that is valid: Authorization: Bearer TOKEN.")
        access.require(Role.EDITOR)
        return access

    def answer(self, text: str) -> Message | None:
        """None once the client has said goodbye."""
        try:
            message = jsondata.parse(text)
        except InputError as error:
            return _error("INVALID_JSON", str(error))
        kind = message.get("type") if isinstance(message, dict) else None
        if kind == "close":
            return None
        if kind not in ("reset", "step", "state"):
            return _error("UNKNOWN_TYPE", "The type is one of reset, step, state and close.")
        try:
            self._access()  # a token may be revoked in the middle of a connection
            return self._state() if kind == "state" else self._observe(kind, message.get("data"))
        except (InputError, ValidationError, PermissionDenied) as error:
            codes = (code for cause, code in _CODES.items() if isinstance(error, cause))
            return _error(next(codes, "VALIDATION_ERROR"), explain_error(error))
        except OperationalError as error:
            return _error("EXECUTION_ERROR", f"The database failed: {error}. Send it again.")
        except Exception as error:  # the client waits for an answer whatever happens
            logger.exception("An OpenEnv message broke.")
            return _error(
                "EXECUTION_ERROR", f"That is a fault in Rewardlab ({type(error).__name__})."
            )

    def _observe(self, kind: str, data: Any) -> Message:
        data = data or {}
        if not isinstance(data, dict):
            raise InputError("“data” should be a set of keys and values")
        self.seen = seen = self._reset(data) if kind == "reset" else self._step(data)
        shown = seen.model_dump(mode="json", exclude={"reward", "done"})
        ids = {"training": self.training and self.training.pk, "episode": seen.episode}
        told = {"observation": shown, "reward": seen.reward, "done": seen.done, "metadata": ids}
        return {"type": "observation", "data": told}

    def _reset(self, data: Message) -> episode_api.Observation:
        ours = {key: value for key, value in data.items() if key != "episode_id"}
        asked = _Reset.model_validate({key: v for key, v in ours.items() if v is not None})
        seed = None if asked.seed is None else asked.seed % 2**63
        terms = ResetRequest(**asked.model_dump() | {"task": self._task(asked), "seed": seed})
        self.leave()
        if not self.training:
            name = self.name or "OpenEnv"
            own = {"version": self.version.number, "name": name, "key": name}
            settings = trainings.TrainingSettings(**own)
            self.training = trainings.start(self.version.environment, settings, self.access.user)
        seen = episode_api.reset(self.training, terms)
        self.episode = self.training.episodes.get(pk=seen.episode)
        return seen

    def _task(self, asked: _Reset) -> str | int:
        if asked.task != "":
            return asked.task
        keys = downloads.tasks_of(self.version, "train").values_list("key", flat=True)
        if not (count := keys.count()):
            raise InputError("This version has no training task. Name a task.")
        return keys[random.randrange(count) if asked.seed is None else asked.seed % count]

    def _step(self, data: Message) -> episode_api.Observation:
        if not self.episode:
            raise Conflict("Reset first.")
        # OpenEnv's typed actions add `metadata`, and its tool calls say `type` and `tool_name`.
        own = {key: value for key, value in data.items() if key not in ("metadata", "type")}
        own = {"tool" if key == "tool_name" else key: value for key, value in own.items()}
        return episode_api.step(self.episode, StepRequest.model_validate(own))

    def _state(self) -> Message:
        seen = self.seen
        state = {"episode_id": seen and str(seen.episode), "step_count": seen.number if seen else 0}
        state |= {"task": seen.task, "done": seen.done} if seen else {}
        return {"type": "state", "data": state}

    def leave(self) -> None:
        """A deferred episode that is done waits for its batch."""
        if self.episode and not (self.seen and self.seen.done):
            episode_api.close(self.episode)
        self.episode = self.seen = None


def _error(code: str, message: str) -> Message:
    return {"type": "error", "data": {"message": message, "code": code}}


async def serve(scope: Any, receive: Any, send: Any) -> None:
    authorization = dict(scope["headers"]).get(b"authorization", b"").decode("latin-1")
    session = _Session(scope["path"], authorization)
    thread = DatabaseThread()
    try:
        await receive()
        if refusal := await thread.call(_briefly, session.greet):
            headers = [(b"content-type", b"application/json")]
            body = jsondata.dump({"detail": refusal[1]}).encode()
            kind = "websocket.http.response"
            await send({"type": f"{kind}.start", "status": refusal[0], "headers": headers})
            await send({"type": f"{kind}.body", "body": body})
            return
        await send({"type": "websocket.accept"})
        while True:
            event = await receive()
            if event["type"] != "websocket.receive":
                break
            if not (answer := await thread.call(_briefly, session.answer, event.get("text") or "")):
                await thread.call(_briefly, session.leave)
                await send({"type": "websocket.close"})
                return
            await send({"type": "websocket.send", "text": jsondata.dump(answer)})
    except OSError:
        pass  # the client has gone
    finally:
        try:
            await thread.call(_briefly, session.leave)
        finally:
            await thread.close()


def _briefly(function: Callable[..., Any], *arguments: Any) -> Any:
    """An idle socket holds no connection to the database."""
    try:
        with limited_concurrency():
            return function(*arguments)
    finally:
        connection.close()
