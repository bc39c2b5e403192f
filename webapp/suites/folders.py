"""Reading a suite from its folder, or from an upload of that folder."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from django.db import transaction
from pydantic import ValidationError

from environments.common.errors import InputError, errors_at, explain_error
from environments.common.text import make_storable, pluralize, quoted
from environments.formats import archives
from rewards.suite_folder import SUITE_MANIFEST, FolderMember, SuiteFolder
from webapp.accounts.models import Project
from webapp.catalog import environments, versions
from webapp.catalog.models import Environment, Upload, Version
from webapp.catalog.versions import Conflict, SaveInfo
from webapp.imports.tables import uploads
from webapp.imports.tables.jobs import TableImportJob
from webapp.suites import suites
from webapp.suites.models import Suite
from webapp.work.leases import HeldLease

MAX_NAMED = 5


@dataclass
class ReadMember:
    member: FolderMember
    version: Version | None = None
    error: str = ""  # why it could not be read
    settings: dict[str, Any] = field(default_factory=dict)  # for its run

    @contextmanager
    def reading(self) -> Iterator[None]:
        """One broken member does not stop the rest."""
        try:
            yield
        except (InputError, ValidationError) as error:
            cause = explain_error(error) if isinstance(error, ValidationError) else str(error)
            self.error = make_storable(f"{self.member.path}: {cause}")


def sync(
    project: Project, folder: SuiteFolder, overwrite: bool, tell: Callable[[int], None]
) -> tuple[Suite, list[ReadMember]]:
    """A folder is one suite however often it is read, as it is one environment."""
    read, weights = [], dict[int, float]()
    for member in folder.manifest.environments:
        read.append(each := ReadMember(member))
        with each.reading():
            opened = folder.open_member(member)
            version = environments.sync_folder(project, opened, overwrite=overwrite)
            if version.environment_id in weights:
                raise InputError("an earlier path leads to the same environment")
            each.version = version
            weights[version.environment_id] = member.weight
        if each.error:  # it stays a member while it is being mended
            place = str((folder.path / member.path).resolve())
            if known := project.environments.filter(folder=place, archived=False).last():
                weights.setdefault(known.pk, member.weight)
        tell(len(read))
    if all(each.error for each in read):
        raise InputError(f"none of the suite’s environments can be read. {read[0].error}")
    return _save(project, folder, weights, overwrite), read


@transaction.atomic
def _save(
    project: Project, folder: SuiteFolder, weights: dict[int, float], overwrite: bool
) -> Suite:
    manifest, place = folder.manifest, str(folder.path.resolve())
    suite = project.suites.filter(folder=place, name=manifest.name).first()
    if suite is None:
        suite = project.suites.create(name=manifest.name, folder=place)
    elif not overwrite and suite.head.weights not in (
        weights,
        suites.version_of(suite, suite.folder_version).weights,
    ):
        raise Conflict(
            f"The suite {quoted(suite.name)} was edited in the app after its folder was last read "
            f"({suite.head.summary}). To replace those edits with the folder, pass --overwrite."
        )
    suite.description = manifest.description
    suite.folder_version = suites.save(
        suite, weights, SaveInfo(note="Read from its folder.")
    ).number
    suite.save(update_fields=["description", "folder_version"])
    return suite


def import_upload(upload: Upload, held: HeldLease) -> None:
    _SuiteImportJob(upload, held).run()


class _SuiteImportJob(TableImportJob):
    """The upload's options remember the members that are made, so a second try goes on."""

    def work(self) -> None:
        upload, errors = self.upload, list[str]()
        made: dict[str, int] = upload.options.setdefault("made", {})
        with tempfile.TemporaryDirectory(prefix="rewardlab-") as into, errors_at(upload.name):
            folder = _unzip(uploads.path_of(upload), Path(into))
            members = folder.manifest.environments
            self.record(total=len(members))
            for done, member in enumerate(members, 1):
                with (each := ReadMember(member)).reading():
                    if member.path not in made:
                        self._make(folder, member, Path(into))
                errors += filter(None, [each.error])
                self.progress(done)
        if not made:
            raise InputError(f"None of the suite’s environments can be read. {errors[0]}")
        weights = {made[each.path]: each.weight for each in members if each.path in made}
        message = f"Imported with {pluralize(len(weights), 'environment')}."
        if errors:
            message += f" Left out, as unreadable: {len(errors):,}. {' '.join(errors[:MAX_NAMED])}"
        details = suites.SuiteDetails(**folder.manifest.model_dump(include={"name", "description"}))
        with self.held.writing():
            save_info = SaveInfo(upload.author, f"From {upload.name}.")
            suite = suites.create(upload.project, details, weights, save_info)
            options = {"suite": suite.pk}
            self.record(state=Upload.State.DONE, message=message, file="", options=options)

    def _make(self, folder: SuiteFolder, member: FolderMember, root: Path) -> None:
        if not (folder.path / member.path).resolve().is_relative_to(root.resolve()):
            raise InputError("it lies outside the zip")
        opened = folder.open_member(member)
        opened.check_inside(root)
        opened.count()
        environment, change = environments.read_folder(self.upload.project, opened)
        save_info = SaveInfo(self.upload.author, f"From {self.upload.name}.")
        versions.save(environment, change, save_info, partial(self._noting, member, environment))

    @contextmanager
    def _noting(self, member: FolderMember, environment: Environment) -> Iterator[None]:
        with self.held.writing():
            yield
            self.upload.options["made"][member.path] = environment.pk
            self.record(options=self.upload.options)


def _unzip(archive: Path, into: Path) -> SuiteFolder:
    archives.extract(archive, into)
    found = min(into.rglob(SUITE_MANIFEST), key=lambda path: len(path.parts), default=None)
    if not (folder := found and SuiteFolder.find(found)):
        raise InputError(f"the zip should hold a folder with a {SUITE_MANIFEST}")
    return folder
