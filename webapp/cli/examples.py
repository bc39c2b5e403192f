"""The bundled examples, loaded and run so that the first page has results to open."""

from dataclasses import replace
from pathlib import Path

from django.conf import settings
from django.db import transaction

from environments.common import machine
from environments.formats.attempts import read_attempts
from environments.formats.tables import Table
from rewards.folder import EnvironmentFolder
from rewards.suite_folder import SuiteFolder
from webapp.accounts.models import Project
from webapp.catalog import environments, recordings, versions
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.runs.launch import launching
from webapp.runs.models import Run
from webapp.suites import suites
from webapp.suites.models import MemberRun, Suite, SuiteRun
from webapp.suites.running import suite_runs
from webapp.work import runtime

NAME = "Scripted attempts"


def load(project: Project, workers_are_apart: bool = False) -> None:
    """Only once for a project. Workers that run apart are taken to have sandboxes."""
    if project.has_examples:
        return
    bundle = SuiteFolder.find(settings.ASSETS / "examples")
    assert bundle
    folders = list(map(bundle.open_member, bundle.manifest.environments))
    read = [environments.read_folder(project, folder) for folder in folders]
    has_sandbox = workers_are_apart or not runtime.unavailable_reason()
    with transaction.atomic():
        if not Project.objects.filter(pk=project.pk, has_examples=False).update(has_examples=True):
            return
        weights, runs = {}, []
        for member, folder, pair in zip(bundle.manifest.environments, folders, read, strict=True):
            version = _save(folder.path, *pair)
            weights[version.environment_id] = member.weight
            attempts = read_attempts(Table.at(next(folder.path.glob("attempts.*"))).rows())
            recording = recordings.create(version, NAME, attempts)
            if has_sandbox or not version.harness.uses_sandbox_env:
                runs.append(_launch(version, recording.pk))
        details = suites.SuiteDetails(**bundle.manifest.model_dump(include={"name", "description"}))
        _put_on_board(suites.create(project, details, weights, SaveInfo()), runs)


def _save(folder: Path, environment: Environment, change: VersionChange) -> Version:
    for earlier in sorted(folder.glob("v[0-9].yaml")):
        gameable = replace(change, reward=EnvironmentFolder.open(earlier).manifest.reward)
        versions.save(environment, gameable, SaveInfo(note="Its reward can be gamed."))
    return versions.save(environment, change, SaveInfo(note="Bundled example."))


def _launch(version: Version, recording: int) -> Run:
    """Together, the runs that need a sandbox leave half of the machine's cores free."""
    chosen = launching.LaunchSettings(policy="recorded", recording=recording)
    if version.harness.uses_sandbox_env:
        chosen = chosen.model_copy(update={"concurrency": max(1, machine.count_cores() // 2)})
    run, planned = launching.plan_launch(version, chosen, None)
    if version.harness.uses_sandbox_env:
        run.update_plan(shares_limit_of="examples")
    return launching.start(run, planned)


def _put_on_board(suite: Suite, runs: list[Run]) -> None:
    members = [
        MemberRun(
            environment=run.environment,
            version=run.version,
            weight=suite.head.weights[run.environment_id],
            run=run,
            state=MemberRun.State.RUNNING,
            is_reused=True,
        )
        for run in runs
    ]
    own = {"name": NAME, "kind": SuiteRun.Kind.LAUNCH, "settings": {"policy": "recorded"}}
    suite_runs.start(SuiteRun(suite=suite, version=suite.head, **own), members)
