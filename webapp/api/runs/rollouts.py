"""Endpoints for what is inside one rollout, and for forking and playing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.files import File, SpecialFile, file_of
from environments.common.text import make_storable
from environments.storage.snapshots import SnapshotMissing
from webapp.accounts.models import Role
from webapp.api.catalog.environments import VersionBrief
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.runs.runs import RewardQuery, RolloutOut, get_rollout, rollout_of
from webapp.runs.launch import branching
from webapp.runs.live import playing
from webapp.runs.storage.step_snapshots import StepSnapshot, setup_log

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
def get_snapshot(call: ApiRequest, id: int, query: AtStep) -> SnapshotOut:
    """The files and the tools' state after a step."""
    with _snapshot(call, id, query) as snapshot:
        return SnapshotOut(
            files={path: entry.size for path, entry in snapshot.files.items()},
            state=snapshot.state,
            changes={make_storable(change.path): change.lines for change in snapshot.changes},
        )


@endpoint(Role.VIEWER)
def get_file(call: ApiRequest, id: int, query: FileQuery) -> FileOut:
    with _snapshot(call, id, query) as snapshot:
        content = snapshot.content(query.path)
        entry = snapshot.files[query.path]
    if entry.is_link:
        return FileOut(content=SpecialFile(link=content.decode(errors="replace")[:1000]))
    return FileOut(content=file_of(content, bool(entry.mode & 0o100)))


@endpoint(Role.VIEWER)
def get_setup_log(call: ApiRequest, id: int) -> LogOut:
    """What building the image and running the set-up script printed."""
    with _stored():
        return LogOut(log=setup_log(rollout_of(call, id, while_blind=True)))


@endpoint(Role.EDITOR, 201)
def fork_rollout(call: ApiRequest, id: int, body: branching.ForkSettings) -> RolloutOut:
    """The fork is a run of its own, with one rollout."""
    rollout = rollout_of(call, id)
    return get_rollout(call, branching.fork(rollout, body, call.access.user).pk, RewardQuery())


@endpoint(Role.EDITOR)
def act(call: ApiRequest, id: int, body: playing.PlayMove) -> RolloutOut:
    """Take a step in a run whose policy is “person”. It waits up to a minute for the result."""
    playing.act(rollout_of(call, id, while_blind=True), body, call.access.user, WAIT_SECONDS)
    return get_rollout(call, id, RewardQuery())


@endpoint(Role.EDITOR, 201)
def save_as_reference(call: ApiRequest, id: int) -> VersionBrief:
    """Its actions become the task's reference solution, in a new version."""
    version = playing.save_as_reference(rollout_of(call, id, while_blind=True), call.access.user)
    return VersionBrief.model_validate(version)


@contextmanager
def _snapshot(call: ApiRequest, id: int, query: AtStep) -> Iterator[StepSnapshot]:
    rollout = rollout_of(call, id, while_blind=True)
    number = rollout.steps.count() if query.step is None else query.step
    if not (snapshot := StepSnapshot.at(rollout, number)):
        raise InputError(f"This rollout has no snapshot at step {number}.")
    with _stored():
        yield snapshot


@contextmanager
def _stored() -> Iterator[None]:
    try:
        yield
    except SnapshotMissing as error:
        raise InputError(str(error)) from error
