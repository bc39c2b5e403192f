"""A new environment from a dataset, a reward function, or both."""

from pathlib import PurePath

from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import render
from pydantic import Field

from environments.code import Packages, PythonName
from environments.common import limits
from environments.common.config import Config
from environments.common.errors import InputError, errors_at
from environments.common.text import join_names, make_storable
from environments.formats.tables import SUFFIXES
from environments.formats.tables.base import check_size
from environments.tasks import split_named
from rewards.spec import Reward
from webapp.accounts.models import Project, Role
from webapp.catalog import environments
from webapp.catalog.models import Upload
from webapp.catalog.reward_files import reward_from
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.imports.tables import uploads
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.base import ConfigForm


class StartSettings(Config):
    name: str = Field("", max_length=120, description="Of the environment. Empty: after the file.")
    functions: list[PythonName] = Field(
        [], description="One on each line. Empty: compute_score, or all that take completions."
    )
    packages: Packages = []


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def start(request: PageRequest, project: Project, has: str) -> HttpResponse:
    form = ConfigForm(StartSettings, request)
    if form.posted:
        with form.checking():
            return _create(request, form.settings())
    context = {"form": form, "has": has, "suffixes": ",".join([*SUFFIXES, ".gz"])}
    return render(request, "home/start.html", context | {"most_bytes": limits.FILE_BYTES})


def _create(request: PageRequest, settings: StartSettings) -> HttpResponse:
    dataset, code = request.FILES.get("file"), request.FILES.get("code")
    if not (first := dataset or code):
        raise InputError("Choose a file.")
    name = settings.name.strip() or _default_name(first.name or "")
    details = environments.EnvironmentDetails(name=make_storable(name))
    change = VersionChange(reward=_reward(code, settings) if code else None)
    upload = dataset and uploads.receive(request.access, Upload.Purpose.TASKS, None, dataset)
    parts = [part.name for part in change.reward.parts] if change.reward else []
    with transaction.atomic():
        made = environments.create(request.access.project, details, change, SaveInfo(request.user))
        if upload:
            upload.environment = made
            upload.save()
    said = f"The reward calls {join_names(parts)}." if parts else ""
    if upload:
        return go(request, upload.get_absolute_url(), said)
    return go(request, made.get_absolute_url(), f"{said} Add the tasks next.")


def _default_name(file_name: str) -> str:
    """A file is often named after its split, which says nothing of the environment."""
    stem = PurePath(file_name).stem[:120]
    return "My dataset" if split_named(stem) else stem


def _reward(code: uploads.File, settings: StartSettings) -> Reward:
    name = make_storable(code.name or "")
    with errors_at(name):
        check_size(code.size or 0, limits.YAML_BYTES)
        try:
            source = code.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError("not UTF-8 text; save the file as UTF-8") from None
    return reward_from(name, make_storable(source), settings.functions, settings.packages)
