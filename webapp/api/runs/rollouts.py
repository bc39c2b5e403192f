"""Endpoints for what is inside one rollout, and for forking and playing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.files import File, Special, file_of
from environments.common.text import storable
from environments.storage.snapshots import SnapshotMissing
from webapp.accounts.models import Role
from webapp.api.catalog.environments import VersionBrief
from webapp.api.routing import Call, endpoint
from webapp.api.runs.runs import RolloutOut, Under, get_rollout, rollout_of
from webapp.runs.launch import branching
from webapp.runs.live import playing
from webapp.runs.storage.step_snapshots import Moment, setup_log

WAIT_SECONDS = 60


class AtStep(Config):
    step: int | None = Field(
        None, ge=0, le=10**9, description="0: the start. By default, the last."
    )


class FileQuery(AtStep):
    path: str


class SnapshotOut(BaseModel):
    files: dict[str, int] = Field(description="Each one's size.")
    state: Any
    changes: dict[str, list[str]] = Field(description="The step's diff, by path.")


class FileOut(BaseModel):
    content: File


class LogOut(BaseModel):
    log: str


@endpoint(Role.VIEWER)
def get_snapshot(call: Call, id: int, query: AtStep) -> SnapshotOut:
    """The files and the tools' state after a step."""
    with _moment(call, id, query) as moment:
        return SnapshotOut(
            files={path: entry.size for path, entry in moment.files.items()},
            state=moment.state,
            changes={storable(change.path): change.lines for change in moment.changes},
        )


@endpoint(Role.VIEWER)
def get_file(call: Call, id: int, query: FileQuery) -> FileOut:
    with _moment(call, id, query) as moment:
        content, entry = moment.content(query.path), moment.files[query.path]
    if entry.is_link:
        return FileOut(content=Special(link=content.decode(errors="replace")[:1000]))
    return FileOut(content=file_of(content, bool(entry.mode & 0o100)))


@endpoint(Role.VIEWER)
def get_setup_log(call: Call, id: int) -> LogOut:
    """What building the image and running the set-up script printed."""
    with _stored():
        return LogOut(log=setup_log(rollout_of(call, id)))


@endpoint(Role.EDITOR, 201)
def fork_rollout(call: Call, id: int, body: branching.Fork) -> RolloutOut:
    """The fork is a run of its own, with one rollout."""
    call.sight.check([(rollout := rollout_of(call, id)).run])
    return get_rollout(call, branching.fork(rollout, body, call.access.user).pk, Under())


@endpoint(Role.EDITOR)
def act(call: Call, id: int, body: playing.Move) -> RolloutOut:
    """Take a step in a run whose policy is “person”. It waits up to a minute for the result."""
    playing.act(rollout_of(call, id), body, call.access.user, WAIT_SECONDS)
    return get_rollout(call, id, Under())


@endpoint(Role.EDITOR, 201)
def save_as_reference(call: Call, id: int) -> VersionBrief:
    """Its actions become the task's reference solution, in a new version."""
    version = playing.save_as_reference(rollout_of(call, id), call.access.user)
    return VersionBrief.model_validate(version)


@contextmanager
def _moment(call: Call, id: int, query: AtStep) -> Iterator[Moment]:
    rollout = rollout_of(call, id)
    number = rollout.steps.count() if query.step is None else query.step
    if not (moment := Moment.at(rollout, number)):
        raise InputError(f"This rollout has no snapshot at step {number}.")
    with _stored():
        yield moment


@contextmanager
def _stored() -> Iterator[None]:
    try:
        yield
    except SnapshotMissing as error:
        raise InputError(str(error)) from error
