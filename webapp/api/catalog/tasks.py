"""Endpoints for tasks, and for the files that bring tasks, attempts and environments in."""

from datetime import datetime
from typing import Any

from pydantic import AliasPath, BaseModel, Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.tasks import Task
from rewards.frameworks.base import FrameworkSource
from webapp.accounts.models import Role
from webapp.api.catalog.environments import EditRequest, SavedVersion, environment_of
from webapp.api.paging import ApiOutput, Page, Paging
from webapp.api.routing import ApiRequest, endpoint
from webapp.audits import reward_tests
from webapp.catalog import recordings, tasks, versions
from webapp.catalog.models import Upload
from webapp.imports import frameworks
from webapp.imports.tables import generating, previews, uploads
from webapp.imports.tables.counts import ImportCounts
from webapp.imports.tables.merging import TaskImport
from webapp.imports.trajectories.run_import import ImportNames


class AtVersion(Config):
    version: int | None = Field(None, description="By default, the latest.")


class TaskQuery(tasks.TaskFilter, AtVersion, Paging):
    pass


class TaskOverview(ApiOutput):
    train: int
    held_out: int
    tags: dict[str, int]
    holds_target: int = Field(description="Tasks whose prompt holds their own target.")
    in_both_splits: int = Field(description="Tasks whose prompt is in both splits.")
    set_aside: int


class BulkRequest(tasks.BulkEdit, EditRequest):
    pass


class RecordingOut(ApiOutput):
    id: int
    name: str
    attempt_count: int
    task_count: int
    created: datetime


class UploadOut(ApiOutput):
    id: int
    name: str
    purpose: str
    state: Upload.State
    done: int
    total: int
    message: str
    counts: ImportCounts | None = Field(description="Once an import of tasks is done.")
    environment: int | None = Field(validation_alias="environment_id")
    recording: int | None = Field(validation_alias="recording_id")
    run: int | None = Field(description="That holds the imported trajectories.")
    suite: int | None = Field(None, validation_alias=AliasPath("options", "suite"))
    warning: str = Field(
        "", description="Once it is done: the reward tests that do not hold, or did not run."
    )


class ImportRequest(Config):
    """The one that fits the upload's purpose."""

    tasks: TaskImport = TaskImport()
    attempts: uploads.AttemptImport = uploads.AttemptImport()


class ImportPreview(BaseModel):
    rows: list[dict[str, Any]]
    tasks: list[Task]
    attempts: list[dict[str, Any]]
    counts: ImportCounts | None = Field(description="For tasks.")
    counts_all_rows: bool = Field(description="Of a long file, only the first rows are counted.")
    later_fault: str = Field(description="In a row after those shown. The import would fail.")


@endpoint(Role.VIEWER)
def list_tasks(call: ApiRequest, id: int, query: TaskQuery) -> Page[Task]:
    entries = query.apply(versions.version_of(environment_of(call, id), query.version))
    found = entries.select_related("stored")
    return Page[Task].of(call, query, found, lambda page: (entry.stored.task for entry in page))


@endpoint(Role.VIEWER)
def get_task_overview(call: ApiRequest, id: int, query: AtVersion) -> TaskOverview:
    version = versions.version_of(environment_of(call, id), query.version)
    return TaskOverview.model_validate(tasks.count_tasks(version))


@endpoint(Role.EDITOR, 201)
def edit_tasks(call: ApiRequest, id: int, body: BulkRequest) -> SavedVersion:
    """Tag, move or remove the tasks that a filter matches. To add or edit some, save a version."""
    version = tasks.edit_many(environment_of(call, id), body, body.save_info(call))
    return SavedVersion.of(call, version)


@endpoint(Role.VIEWER)
def list_recordings(call: ApiRequest, id: int, query: Paging) -> Page[RecordingOut]:
    return Page[RecordingOut].of(call, query, recordings.ready_recordings(environment_of(call, id)))


@endpoint(Role.EDITOR, 201)
def upload_tasks(call: ApiRequest, id: int, file: uploads.File | None) -> UploadOut:
    """Keeps the file for a day. Start its import next."""
    environment = environment_of(call, id)
    return show_upload(uploads.receive(call.access, Upload.Purpose.TASKS, environment, file))


@endpoint(Role.EDITOR, 201)
def upload_attempts(call: ApiRequest, id: int, file: uploads.File | None) -> UploadOut:
    """Keeps the file for a day. Start its import next."""
    environment = environment_of(call, id)
    return show_upload(uploads.receive(call.access, Upload.Purpose.ATTEMPTS, environment, file))


@endpoint(Role.EDITOR)
def preview_generator(call: ApiRequest, id: int, body: generating.Generation) -> ImportPreview:
    """Its first tasks."""
    return _shown_preview(generating.preview(environment_of(call, id), body))


@endpoint(Role.EDITOR, 202)
def generate_tasks(call: ApiRequest, id: int, body: generating.Generation) -> UploadOut:
    """Read the upload until it is done or failed."""
    return show_upload(generating.start(call.access, environment_of(call, id), body))


@endpoint(Role.EDITOR, 202)
def import_environment(call: ApiRequest, file: uploads.File | None) -> UploadOut:
    """From a zipped folder, or zipped Harbor tasks. Read the upload until it is done or failed."""
    return show_upload(uploads.receive(call.access, Upload.Purpose.ENVIRONMENT, None, file))


@endpoint(Role.EDITOR, 202)
def import_framework(call: ApiRequest, body: FrameworkSource) -> UploadOut:
    """From reasoning-gym, TextArena, verifiers or OpenEnv. Read the upload until it is done."""
    return show_upload(frameworks.start(call.access, body))


@endpoint(Role.EDITOR, 202)
def import_trajectories(
    call: ApiRequest, query: ImportNames, file: uploads.File | None
) -> UploadOut:
    """Another tool's file, or an archive of many. Read the upload until it is done: it names the
    run. A trainer's log also makes a training, which has the run's id."""
    return show_upload(uploads.receive(call.access, Upload.Purpose.TRAJECTORIES, None, file, query))


@endpoint(Role.EDITOR)
def get_upload(call: ApiRequest, id: int) -> UploadOut:
    upload = _upload(call, id)
    warning = reward_tests.warning_for_upload(upload, call.visibility)
    return show_upload(upload).model_copy(update={"warning": warning})


@endpoint(Role.EDITOR)
def preview_import(call: ApiRequest, id: int, body: ImportRequest) -> ImportPreview:
    """What the first rows would become."""
    upload = _upload(call, id)
    return _shown_preview(previews.of_upload(upload, _options(upload, body)))


@endpoint(Role.EDITOR, 202)
def start_import(call: ApiRequest, id: int, body: ImportRequest) -> UploadOut:
    """Read the upload until it is done or failed. A failed one can be started again."""
    upload = _upload(call, id)
    uploads.queue(upload, _options(upload, body))
    return show_upload(upload)


@endpoint(Role.EDITOR)
def cancel_import(call: ApiRequest, id: int) -> UploadOut:
    upload = _upload(call, id)
    uploads.cancel(upload)
    return show_upload(upload)


def _shown_preview(found: previews.UploadPreview) -> ImportPreview:
    attempts = [
        {"task": task.id, "label": each.label, "steps": [step.plain() for step in each.steps]}
        for task, each in found.attempts
    ]
    return ImportPreview(
        rows=[row.values for row in found.rows],
        tasks=found.tasks,
        attempts=attempts,
        counts=found.counts,
        counts_all_rows=found.counts_all_rows,
        later_fault=found.later_fault,
    )


def _options(upload: Upload, body: ImportRequest) -> TaskImport | uploads.AttemptImport:
    if upload.purpose == Upload.Purpose.FRAMEWORK:
        raise InputError("This upload has no file. Post its source again.")
    if upload.purpose == Upload.Purpose.GENERATED:
        raise InputError("This upload has no file. Start its generator again.")
    if upload.purpose == Upload.Purpose.TRAJECTORIES:
        raise InputError("Trajectories need no mapping. Post the file again.")
    if wrong := body.model_fields_set - {upload.purpose}:
        raise InputError(f"This upload holds {upload.purpose}, so “{wrong.pop()}” does not apply.")
    return body.attempts if upload.purpose == Upload.Purpose.ATTEMPTS else body.tasks


def _upload(call: ApiRequest, id: int) -> Upload:
    return call.load(call.access.project.uploads.all(), pk=id)


def show_upload(upload: Upload) -> UploadOut:
    return UploadOut.model_validate(upload)
