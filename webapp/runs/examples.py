"""The bundled examples, loaded and run so that the first page has results to open."""

from django.conf import settings
from django.db import transaction

from environments.formats.attempts import read_attempts
from environments.formats.tables import Table
from rewards.folder import MANIFEST, Folder
from webapp.accounts.models import Project
from webapp.catalog import environments, recordings, versions
from webapp.catalog.versions import Stamp
from webapp.runs.launching import Launch, launch


def load(project: Project) -> None:
    """Does nothing in a project that has had them."""
    if project.has_examples:
        return
    folders = [Folder.open(path) for path in sorted(settings.ASSETS.glob(f"examples/*/{MANIFEST}"))]
    read = [environments.read_folder(project, folder) for folder in folders]
    with transaction.atomic():
        if not Project.objects.filter(pk=project.pk, has_examples=False).update(has_examples=True):
            return
        for folder, (environment, change) in zip(folders, read, strict=True):
            version = versions.save(environment, change, Stamp(note="Bundled example."))
            attempts = read_attempts(Table.at(folder.path / "attempts.jsonl").rows())
            recording = recordings.create(version, "Scripted attempts", attempts)
            launch(environment, Launch(policy="recorded", recording=recording.pk), None)
