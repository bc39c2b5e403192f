"""Getting tasks ready: files for the editor, generators, and Validate."""

import tempfile
from pathlib import Path

from django.http import HttpResponse, JsonResponse
from django.shortcuts import redirect, render

from environments.common import limits
from environments.common.config import Config
from environments.common.errors import InputError, errors_at
from environments.common.files import (
    File,
    content_of,
    file_of,
    matches_patterns,
    plain_files,
    read_folder,
    too_large_message,
)
from environments.common.text import make_storable
from environments.formats import archives
from webapp.accounts.models import Project, Role
from webapp.catalog import judges, tasks
from webapp.catalog.models import Environment, Upload
from webapp.imports.tables import generating, uploads
from webapp.pages.access import PageRequest, page
from webapp.pages.forms.base import ConfigForm
from webapp.pages.forms.imports.task_mapper import explain_modes
from webapp.pages.lists import filter_from
from webapp.runs.launch import validation
from webapp.runs.models import Run


@page(Environment, post=Role.EDITOR)
def unpack(request: PageRequest, environment: Environment) -> HttpResponse:
    return _unpacked(request)


@page(Project, post=Role.EDITOR)
def unpack_for_agent(request: PageRequest, project: Project) -> HttpResponse:
    return _unpacked(request)


def _unpacked(request: PageRequest) -> HttpResponse:
    """Files and zips, as the file tree takes them: each by itself, since their paths may clash."""
    unpacked = []
    size = 0
    try:
        for sent in request.FILES.getlist("files"):
            name = make_storable(sent.name or "file")
            with errors_at(name):
                files = _contents(name, sent)
                size += sum(len(content_of(file)) for file in files.values())
                if size > limits.ROW_BYTES:
                    raise InputError(too_large_message())
            unpacked.append(plain_files(files))
    except InputError as error:
        return JsonResponse({"error": str(error)})
    return JsonResponse({"uploads": unpacked})


def _contents(name: str, sent: uploads.File) -> dict[str, File]:
    """A zip's paths stay as they are. git's history is left out."""
    if (sent.size or 0) > limits.ROW_BYTES:
        raise InputError(too_large_message())
    if not name.lower().endswith(".zip"):
        return {name: file_of(sent.read())}
    with tempfile.TemporaryDirectory(prefix="rewardlab-") as into:
        archives.extract(sent, Path(into), limits.ROW_BYTES)
        files = read_folder(Path(into))
    files = {path: file for path, file in files.items() if not matches_patterns(path, [".git"])}
    if not files:
        raise InputError("there are no files in it")
    return files


class _GeneratorQuery(Config):
    like: int | None = None  # an upload whose settings to start from


@page(Environment, get=Role.EDITOR, post=Role.EDITOR)
def generate(request: PageRequest, environment: Environment) -> HttpResponse:
    generated = environment.project.uploads.filter(
        environment=environment, purpose=Upload.Purpose.GENERATED
    )
    earlier = generated.filter(pk=filter_from(request, _GeneratorQuery).like or 0).first()
    latest = generated.last()
    if not earlier and latest and latest.state != Upload.State.DONE:  # no version holds it
        earlier = latest
    initial = earlier.options if earlier else {"generator": environment.head.generator or {}}
    skip = ["mapping", "base_version"]
    form = ConfigForm(generating.Generation, request, initial, skip)
    preview = None
    if form.posted:
        with form.checking():
            if "preview" not in request.POST:
                return redirect(generating.start(request.access, environment, form.settings()))
            preview = generating.preview(environment, form.settings())
    explain_modes(form.fields["mode"])
    context = {"environment": environment, "form": form, "preview": preview}
    return render(request, "catalog/generate.html", context)


@page(Environment, get=Role.EDITOR, post=Role.EDITOR)
def validate(request: PageRequest, environment: Environment) -> HttpResponse:
    chosen = filter_from(request, tasks.TaskFilter)
    form = ConfigForm(validation.ValidationSettings, request, skip=["tasks"])
    if form.posted:
        with form.checking():
            settings = form.settings().model_copy(update={"tasks": chosen})
            return redirect(validation.start(environment, settings, request.user))
    count = validation.count(environment.head, chosen)
    context = {
        "environment": environment,
        "form": form,
        "count": count,
        "forecast": judges.describe_cost(environment.head, count, count),
        "last": environment.runs.filter(kind=Run.Kind.VALIDATION).first(),
    }
    return render(request, "catalog/validate.html", context)
