"""Making an environment's tasks with a generator, which runs in a worker's sandbox."""

from collections import abc
from contextlib import closing
from dataclasses import asdict
from typing import Any

from django.db import transaction

from environments.formats.tables import TableRow
from environments.generators import TaskGenerator
from environments.sandboxes.runtime import SandboxSession
from webapp.accounts.access import Access
from webapp.catalog.models import Environment, Upload
from webapp.imports.tables import previews, uploads
from webapp.imports.tables.merging import TaskImport
from webapp.work import worker_calls
from webapp.work.runtime import get_runtime

COUNTED_SEEDS = 100


class Generation(TaskImport):
    generator: TaskGenerator

    def rows(self) -> abc.Generator[TableRow, None, None]:
        with SandboxSession(get_runtime()) as session:
            yield from self.generator.rows(session, needs_prompt=self.mapping.prompt is None)


def preview(environment: Environment, options: Generation) -> previews.UploadPreview:
    answer = worker_calls.call_worker("generate", options.plain())
    rows = [TableRow(**row) for row in answer["rows"]]
    return previews.of_tasks(environment.head, options, rows, answer["is_all"])


def in_worker(order: Any) -> dict[str, Any]:
    with closing(Generation.model_validate(order).rows()) as generated:
        rows, is_all = previews.rows_to_count(generated, COUNTED_SEEDS)
    return {"rows": [asdict(row) for row in rows], "is_all": is_all}


@transaction.atomic
def start(access: Access, environment: Environment, options: Generation) -> Upload:
    upload = environment.project.uploads.create(
        environment=environment,
        author=access.user,
        purpose=Upload.Purpose.GENERATED,
        name=options.generator.file or "generator.py",
    )
    uploads.queue(upload, options)
    return upload
