"""Bringing a file in: choose it, map its columns, and watch the import."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from environments.common import limits
from environments.common.config import Config
from environments.common.errors import InputError
from environments.formats.tables import SUFFIXES
from environments.formats.trajectories import sources
from webapp.accounts.models import Project, Role
from webapp.audits import reward_tests
from webapp.catalog.models import Environment, Upload
from webapp.imports.tables import previews, uploads
from webapp.imports.trajectories.run_import import ImportNames
from webapp.pages.access import PageRequest, go, page
from webapp.pages.display.progress import describe_progress
from webapp.pages.forms.base import ConfigForm
from webapp.pages.forms.imports.attempt_mapper import AttemptMapper
from webapp.pages.forms.imports.task_mapper import TaskMapper
from webapp.pages.refusals import is_partial
from webapp.runs.models import Run
from webapp.traces.status import status_of


@page(Environment, get=Role.EDITOR, post=Role.EDITOR)
def choose_table(request: PageRequest, environment: Environment, purpose: str) -> HttpResponse:
    return _choose(request, purpose, environment)


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def choose_folder(request: PageRequest, project: Project) -> HttpResponse:
    return _choose(request, Upload.Purpose.ENVIRONMENT, None)


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def choose_trajectories(request: PageRequest, project: Project) -> HttpResponse:
    return _choose(request, Upload.Purpose.TRAJECTORIES, None)


@page(Project, get=Role.EDITOR, post=Role.EDITOR)
def choose_suite(request: PageRequest, project: Project) -> HttpResponse:
    return _choose(request, Upload.Purpose.SUITE, None)


def _choose(request: PageRequest, purpose: str, environment: Environment | None) -> HttpResponse:
    form = ConfigForm(ImportNames if purpose == Upload.Purpose.TRAJECTORIES else Config, request)
    if request.method == "POST":
        with form.checking():
            files = request.FILES.getlist("file")
            file = uploads.zip_files(files) if files[1:] else next(iter(files), None)
            if members := request.FILES.getlist("folder"):
                if files:
                    raise InputError("Both a file and a folder were chosen. Choose one of them.")
                file = uploads.zip_folder(members, request.POST.getlist("paths"))
            return redirect(
                uploads.receive(request.access, purpose, environment, file, form.settings())
            )
    return _chooser(request, form=form, purpose=purpose, environment=environment)


def _chooser(request: PageRequest, **context: Any) -> HttpResponse:
    context |= {
        "suffixes": ",".join([*SUFFIXES, ".gz"]),
        "found_in_folders": ",".join(sources.SUFFIXES),
        "most_bytes": limits.FILE_BYTES,
        "most_size": limits.format_size(limits.FILE_BYTES),
        "most_rows": limits.ROWS,
    }
    is_run = context.get("purpose") == Upload.Purpose.TRAJECTORIES
    if is_run:
        context["address"] = request.build_absolute_uri("/").rstrip("/")
        context["traces"] = status_of(request.access.project)
    return render(
        request, "imports/trajectories.html" if is_run else "imports/choose_file.html", context
    )


@page(Upload, get=Role.EDITOR, post=Role.EDITOR)
def upload(request: PageRequest, upload: Upload) -> HttpResponse:
    if upload.run:
        run = Run.objects.filter(pk=upload.run).first()
        return go(request, run.home if run else reverse("run", args=[upload.run]), upload.message)
    if upload.state == Upload.State.DONE and upload.purpose == Upload.Purpose.SUITE:
        return go(request, reverse("suite", args=[upload.options["suite"]]), upload.message)
    if upload.state == Upload.State.DONE and upload.environment:
        url = upload.environment.get_absolute_url()
        if upload.recording:
            url = (
                f"{reverse('launch', args=[upload.environment_id])}?recording={upload.recording_id}"
            )
        response = go(request, url, upload.message)
        if warning := reward_tests.warning_for_upload(upload, request.visibility):
            messages.warning(request, warning)
        return response
    if upload.is_active:
        state = describe_progress(upload.work, upload.done, upload.total, upload.started)
        context = {"upload": upload, "progress": state, "environment": upload.environment}
        return render(request, "imports/importing.html", context)
    if request.method != "POST" and is_partial(request):  # the progress bar's poll: it has failed
        return go(request, request.path)
    if upload.state == Upload.State.FAILED:
        uploads.mark_failure_seen(upload)
    if upload.purpose == Upload.Purpose.FRAMEWORK:
        return redirect(f"{reverse('from-framework', args=[upload.project_id])}?like={upload.pk}")
    if upload.purpose == Upload.Purpose.GENERATED:
        messages.error(request, f"No task was made. {upload.message}")
        return redirect(f"{reverse('generate', args=[upload.environment_id])}?like={upload.pk}")
    if upload.purpose == Upload.Purpose.TRAJECTORIES:
        form = ConfigForm(ImportNames, request, upload.options)
        return _chooser(
            request, failure=upload.message, purpose=upload.purpose, form=form, upload=upload
        )
    if upload.environment is None or upload.purpose == Upload.Purpose.TRAJECTORIES:
        return _chooser(request, failure=upload.message, purpose=upload.purpose, upload=upload)
    return _map(request, upload, upload.environment)


def _map(request: PageRequest, upload: Upload, environment: Environment) -> HttpResponse:
    kind = TaskMapper if upload.purpose == Upload.Purpose.TASKS else AttemptMapper
    form = kind(request, upload, environment.head)
    preview = None
    failure = upload.message if request.method != "POST" else ""
    with form.checking():
        options = form.options()
        if options.plain() == upload.options:  # with other choices, the failure may be mended
            failure = upload.message
        preview = previews.of_upload(upload, options, form.rows)
        if "import" in request.POST:
            form.remember(request)
            uploads.queue(upload, options)
            return redirect(upload)
    context = {
        "environment": environment,
        "upload": upload,
        "form": form,
        "preview": preview,
        "failure": failure,
    }
    return render(request, f"imports/map_{upload.purpose}.html", context)


@page(Upload, post=Role.EDITOR)
def cancel(request: PageRequest, upload: Upload) -> HttpResponse:
    uploads.cancel(upload)
    return redirect(upload)
