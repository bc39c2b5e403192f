"""Making an environment from another framework's. A worker does it, since it takes a sandbox."""

from django.db import transaction

from rewards import frameworks
from rewards.frameworks.base import FrameworkSource
from webapp.accounts.access import Access
from webapp.catalog import task_store
from webapp.catalog.models import Environment, Upload
from webapp.catalog.versions import VersionChange
from webapp.imports.tables import uploads
from webapp.work.runtime import get_runtime


@transaction.atomic
def start(access: Access, asked: FrameworkSource) -> Upload:
    upload = access.project.uploads.create(
        author=access.user, purpose=Upload.Purpose.FRAMEWORK, name=asked.source[:255]
    )
    uploads.queue(upload, asked)
    return upload


def read(upload: Upload) -> tuple[Environment, VersionChange]:
    """An unsaved environment, and the change that fills it."""
    manifest, tasks = frameworks.wrap(FrameworkSource(**upload.options), get_runtime())
    environment = Environment(
        project=upload.project, name=manifest.name, description=manifest.description
    )
    return environment, VersionChange(manifest.harness, manifest.reward, task_store.store(tasks))
