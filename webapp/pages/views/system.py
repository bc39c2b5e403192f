"""The System page, for administrators."""

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from webapp import jobs, system
from webapp.accounts.access import ADMINISTRATOR
from webapp.accounts.models import Project
from webapp.pages.access import PageRequest, go, page
from webapp.runs.execution import helper_workers
from webapp.runs.models import Run

_RUNS = ("run", "play", "episodes", helper_workers.KIND)


@page(Project, get=ADMINISTRATOR, post=ADMINISTRATOR)
def show(request: PageRequest, project: Project) -> HttpResponse:
    if request.method == "POST":
        system.clear_store(adopt="adopt" in request.POST)
        return go(request, reverse("system", args=[project.pk]), "A worker will clear the store.")
    state = system.system_state()
    work = [[each.partition(":") for each in worker.work] for worker in state.workers]
    runs = Run.objects.in_bulk({int(n) for own in work for kind, _, n in own if kind in _RUNS})
    shown = [
        [
            (runs.get(int(n)) if kind in _RUNS else None, kind, jobs.JOBS[kind].title)
            for kind, _, n in own
        ]
        for own in work
    ]
    context = {
        "system": state,
        "workers": list(zip(state.workers, shown, strict=True)),
        "alive": sum(worker.is_alive for worker in state.workers),
        "sandboxes": sum(worker.sandboxes for worker in state.workers),
        "sandbox_places": sum(worker.sandbox_places for worker in state.workers),
        "waiting": sum(queue.waiting for queue in state.queues),
    }
    return render(request, "system.html", context)
