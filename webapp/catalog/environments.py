"""Whole environments: create, describe, duplicate, restore, and to and from a folder."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any

from django.db.models import F, QuerySet
from django.urls import reverse
from django.utils.text import slugify
from pydantic import Field

from environments.common.config import MULTILINE, Config
from environments.common.text import quoted
from environments.formats.tables.writing import temporary_file
from environments.generators import TaskGenerator
from environments.tools.sets import ToolSet
from rewards.folder import EnvironmentFolder, Manifest, Name, Tags, TaskSource, write_zip
from webapp.accounts.models import Project, User
from webapp.catalog import manifest_size, task_store, versions
from webapp.catalog.expectations import Expectations
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import Conflict, SaveInfo, VersionChange
from webapp.work.runtime import get_runtime


class EnvironmentDetails(Config):
    name: Name
    description: str = Field("", json_schema_extra=MULTILINE)
    tags: Tags = []
    archived: bool = Field(False, description="Hidden from the list. Its runs and versions stay.")


class EnvironmentFilter(Config):
    search: str = Field("", max_length=500)
    archived: bool = False

    def apply(self, project: Project) -> QuerySet[Environment]:
        found = project.environments.filter(archived=self.archived, name__icontains=self.search)
        return found.order_by("name", "id")


def create(
    project: Project, details: EnvironmentDetails, change: VersionChange, save_info: SaveInfo
) -> Environment:
    environment = Environment(
        project=project, **details.model_dump(include=set(EnvironmentDetails.model_fields))
    )
    versions.save(environment, change, save_info)
    return environment


def details_of(environment: Environment) -> dict[str, Any]:
    return {name: getattr(environment, name) for name in EnvironmentDetails.model_fields}


def describe(environment: Environment, details: EnvironmentDetails) -> None:
    """Only what was given is written."""
    if "description" in details.model_fields_set:
        manifest_size.check(environment, description=details.description)
    for name in details.model_fields_set:
        setattr(environment, name, getattr(details, name))
    environment.save(update_fields=details.model_fields_set)


def duplicate(version: Version, author: User | None) -> Environment:
    source = version.environment
    name = f"{source.name[:110]} (copy)"
    details = EnvironmentDetails(name=name, description=source.description, tags=source.tags)
    note = f"Copied from {source.name}, version {version.number}."
    change = replace(_all_of(version), expectations=Expectations.of(source))
    return create(source.project, details, change, SaveInfo(author, note))


def restore(version: Version, save_info: SaveInfo) -> Version:
    save_info = replace(save_info, note=save_info.note or f"Restored version {version.number}.")
    return versions.save(version.environment, _all_of(version), save_info)


def _all_of(version: Version) -> VersionChange:
    tasks = task_store.task_set(version)
    return VersionChange(version.harness, version.reward.spec, tasks, True, _generator_of(version))


def _generator_of(version: Version) -> TaskGenerator | None:
    return TaskGenerator.model_validate(version.generator) if version.generator else None


def tool_sets(project: Project) -> Iterator[tuple[Environment, ToolSet]]:
    """Those that the project's environments have now, for another to copy."""
    heads = Version.objects.filter(
        environment__project=project,
        environment__archived=False,
        environment__deleted=False,
        number=F("environment__head_number"),
        harness_data__regex='"tool_sets":',
    )
    for head in heads.select_related("environment").order_by("environment__name")[:200]:
        yield from ((head.environment, tool_set) for tool_set in head.harness.tool_sets)


def read_folder(
    project: Project, folder: EnvironmentFolder, progress: Callable[[int], None] | None = None
) -> tuple[Environment, VersionChange]:
    """An unsaved environment, and the change that fills it."""
    manifest = folder.manifest
    brought = Expectations(folder.reward_tests(), manifest.accepted_findings)
    tasks = task_store.store(folder.tasks(get_runtime()), progress)
    details = manifest.model_dump(include={"name", "description", "tags"})
    environment = Environment(project=project, **details)
    generator = manifest.tasks.generator or manifest.tasks.made_by
    change = VersionChange(manifest.harness, manifest.reward, tasks, True, generator)
    return environment, replace(change, expectations=brought)


def sync_folder(project: Project, folder: EnvironmentFolder, *, overwrite: bool = False) -> Version:
    """A folder is one environment however often it is read; its edits become versions.

    Unless `overwrite` is set, it does not replace what was edited in the app since the last time.
    """
    folder.count()
    fresh, change = read_folder(project, folder)
    fresh.folder = str(folder.path.resolve())
    known = project.environments.filter(folder=fresh.folder, name=fresh.name, archived=False)
    environment = known.first() or fresh
    save_info = SaveInfo(note="Read from its folder.")
    if environment.pk and not overwrite and versions.would_change(environment.head, change):
        _check_unedited(environment)
        save_info = replace(save_info, base=environment.head_number)
    version = versions.save(environment, change, save_info)
    tags = fresh.tags if "tags" in folder.manifest.model_fields_set else environment.tags
    Environment.objects.filter(pk=environment.pk).update(folder_version=version.number, tags=tags)
    return version


def _check_unedited(environment: Environment) -> None:
    head = environment.head
    synced = versions.version_of(environment, environment.folder_version)
    if head == synced or not versions.would_change(head, _all_of(synced)):
        return
    later = environment.versions.filter(number__gt=synced.number)[:3]
    edits = "; ".join(f"version {each.number}: {each.summary}" for each in later)
    export = reverse("export", args=[environment.pk, head.number])
    raise Conflict(
        f"{quoted(environment.name)} was edited in the app after its folder was last read "
        f"({edits}). To keep those edits, export it into the folder, from {export} in the web app. "
        "To replace them with the folder, pass --overwrite."
    )


def export(version: Version) -> tuple[IO[bytes], str]:
    """The folder as a zip, in a file that goes when it is closed, and a name for it."""
    environment = version.environment
    expected = Expectations.of(environment)
    manifest = Manifest(
        format=1,
        name=environment.name,
        description=environment.description,
        tags=environment.tags,
        tasks=TaskSource(made_by=_generator_of(version)),
        harness=version.harness,
        reward=version.reward.spec,
        accepted_findings=expected.accepted,
    )
    folder = slugify(environment.name) or "environment"
    tasks = task_store.tasks_of(version)
    file = temporary_file(lambda file: write_zip(file, folder, manifest, tasks, expected.tests))
    return file, f"{folder}-v{version.number}.zip"
