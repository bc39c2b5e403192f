"""The bundled examples, loaded and run so that the first page has results to open."""

from dataclasses import replace

from django.conf import settings
from django.db import transaction

from environments.formats.attempts import read_attempts
from environments.formats.tables import Table
from rewards.folder import MANIFEST, EnvironmentFolder
from webapp.accounts.models import Project
from webapp.catalog import environments, recordings, versions
from webapp.catalog.versions import SaveInfo
from webapp.runs.launch.launching import LaunchSettings, launch
from webapp.work import runtime


def load(project: Project, workers_are_apart: bool = False) -> None:
    """Only once for a project. Workers that run apart are taken to have sandboxes."""
    if project.has_examples:
        return
    folders = [
        EnvironmentFolder.open(path)
        for path in sorted(settings.ASSETS.glob(f"examples/*/{MANIFEST}"))
    ]
    folders.sort(
        key=lambda folder: folder.manifest.harness.uses_sandbox_env
    )  # the quick ones first
    read = [environments.read_folder(project, folder) for folder in folders]
    has_sandbox = workers_are_apart or not runtime.unavailable_reason()
    with transaction.atomic():
        if not Project.objects.filter(pk=project.pk, has_examples=False).update(has_examples=True):
            return
        for folder, (environment, change) in zip(folders, read, strict=True):
            for earlier in sorted(folder.path.glob("v[0-9].yaml")):
                gameable = replace(change, reward=EnvironmentFolder.open(earlier).manifest.reward)
                versions.save(environment, gameable, SaveInfo(note="Its reward can be gamed."))
            version = versions.save(environment, change, SaveInfo(note="Bundled example."))
            attempts = read_attempts(Table.at(next(folder.path.glob("attempts.*"))).rows())
            recording = recordings.create(version, "Scripted attempts", attempts)
            if has_sandbox or not version.harness.uses_sandbox_env:
                launch(environment, LaunchSettings(policy="recorded", recording=recording.pk), None)
