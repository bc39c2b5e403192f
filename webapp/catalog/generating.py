"""Making an environment's tasks with a generator, which runs in a worker's sandbox."""

from collections.abc import Iterator
from typing import Any

from django.db import transaction

from environments.formats.tables import Row
from environments.formats.task_mapping import map_tasks
from environments.generators import Generator
from environments.lab import Session
from environments.tasks import Task
from webapp.accounts.access import Access
from webapp.catalog import uploads
from webapp.catalog.models import Environment, Upload
from webapp.work import errands
from webapp.work.lab import lab


class Generation(uploads.TaskImport):
    generator: Generator

    def rows(self) -> Iterator[Row]:
        with Session(lab()) as session:
            yield from self.generator.rows(session, needs_prompt=self.mapping.prompt is None)


def preview(options: Generation) -> list[Task]:
    count = min(options.generator.count, uploads.PREVIEW_ROWS)
    few = {**options.plain(), "generator": {**options.generator.plain(), "count": count}}
    return [Task(**task) for task in errands.ask("generate", few)]


def in_worker(order: Any) -> list[dict[str, Any]]:
    options = Generation.model_validate(order)
    return [task.plain() for task in map_tasks(options.mapping, options.rows())]


@transaction.atomic
def start(access: Access, environment: Environment, options: Generation) -> Upload:
    environment.generator = options.generator.plain()
    environment.save(update_fields=["generator"])
    upload = environment.project.uploads.create(
        environment=environment,
        author=access.user,
        purpose=Upload.Purpose.GENERATED,
        name="generator.py",
    )
    uploads.queue(upload, options)
    return upload
