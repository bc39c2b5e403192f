"""The pages that show what a deletion takes with it. Posting to one deletes."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from environments.common.errors import InputError
from environments.common.jsondata import digest
from environments.common.text import quoted
from webapp.accounts.access import ADMINISTRATOR
from webapp.accounts.models import Project, Role
from webapp.catalog import recordings
from webapp.catalog.models import Environment, Upload
from webapp.deleting.base import Deletion, DeletionPlan
from webapp.deleting.environments import EnvironmentDeletion
from webapp.deleting.projects import ProjectDeletion
from webapp.deleting.recordings import RecordingDeletion
from webapp.deleting.review import LabelDeletion, QueueDeletion
from webapp.deleting.runs import RunDeletion
from webapp.deleting.suites import SuiteDeletion
from webapp.deleting.uploads import UploadDeletion
from webapp.pages.access import PageRequest, go, page
from webapp.review.models import Label, Queue
from webapp.runs.models import Run
from webapp.suites.models import Suite

GROWING = ("rollout", "training step", "queue item")  # while work is under way, which then stops


def _confirm(request: PageRequest, deletion: Deletion, back: str, afterwards: str) -> HttpResponse:
    context = {"deletion": deletion, "back": back}
    try:
        plan = deletion.plan()
    except InputError as error:
        return render(request, "delete.html", context | {"refusal": str(error)})
    seen = _fingerprint(plan)
    has_changed = request.POST.get("seen", "") not in ("", seen)
    if request.method == "POST" and not has_changed:
        deletion.carry_out()
        return go(request, afterwards, f"The {plan.kind} {quoted(plan.name)} is deleted.")
    # It asks again only once, since a model may be adding annotations all the while.
    context |= {"plan": plan, "seen": "" if has_changed else seen, "has_changed": has_changed}
    return render(request, "delete.html", context)


def _fingerprint(plan: DeletionPlan) -> str:
    """To notice what was added after the page was shown."""
    return digest([loss.text for loss in plan.deletes if loss.kind not in GROWING])


@never_cache
@page(Environment, get=Role.OWNER, post=Role.OWNER)
def environment(request: PageRequest, environment: Environment) -> HttpResponse:
    back = reverse("environment-settings", args=[environment.pk])
    afterwards = reverse("environments", args=[environment.project_id])
    return _confirm(request, EnvironmentDeletion(environment), back, afterwards)


@never_cache
@page(Suite, get=Role.OWNER, post=Role.OWNER)
def suite(request: PageRequest, suite: Suite) -> HttpResponse:
    back = reverse("suite-settings", args=[suite.pk])
    return _confirm(request, SuiteDeletion(suite), back, reverse("suites", args=[suite.project_id]))


@never_cache
@page(Run, get=Role.EDITOR, post=Role.EDITOR, while_blind=True)
def run(request: PageRequest, run: Run) -> HttpResponse:
    afterwards = reverse("environment-runs", args=[run.environment_id])
    return _confirm(request, RunDeletion(run), run.home, afterwards)


@never_cache
@page(Environment, get=Role.OWNER, post=Role.OWNER)
def recording(request: PageRequest, environment: Environment, recording_id: int) -> HttpResponse:
    recording = get_object_or_404(recordings.ready_recordings(environment), pk=recording_id)
    settings = reverse("environment-settings", args=[environment.pk])
    return _confirm(request, RecordingDeletion(recording), settings, settings)


@never_cache
@page(Upload, get=Role.EDITOR, post=Role.EDITOR)
def upload(request: PageRequest, upload: Upload) -> HttpResponse:
    afterwards = (upload.environment or upload.project).get_absolute_url()
    return _confirm(request, UploadDeletion(upload), upload.get_absolute_url(), afterwards)


@never_cache
@page(Queue, get=Role.EDITOR, post=Role.EDITOR)
def queue(request: PageRequest, queue: Queue) -> HttpResponse:
    afterwards = reverse("review", args=[queue.project_id])
    return _confirm(request, QueueDeletion(queue), queue.get_absolute_url(), afterwards)


@never_cache
@page(Label, get=Role.EDITOR, post=Role.EDITOR)
def label(request: PageRequest, label: Label) -> HttpResponse:
    taxonomy = reverse("taxonomy", args=[label.project_id])
    return _confirm(request, LabelDeletion(label), f"{taxonomy}?label={label.pk}", taxonomy)


@never_cache
@page(Project, get=ADMINISTRATOR, post=ADMINISTRATOR)
def project(request: PageRequest, project: Project) -> HttpResponse:
    back = reverse("team", args=[project.pk])
    return _confirm(request, ProjectDeletion(project), back, reverse("home"))
