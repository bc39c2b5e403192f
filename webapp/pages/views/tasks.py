"""An environment's tasks."""

from django.contrib import messages
from django.db.models.functions import Left
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import urlencode

from environments.errors import InputError
from webapp.accounts.models import Role
from webapp.catalog import checks, task_store, tasks, versions
from webapp.catalog.models import Environment
from webapp.pages.access import PageRequest, page
from webapp.pages.forms.base import Form
from webapp.pages.forms.task import TaskForm
from webapp.pages.lists import filter_from, page_of
from webapp.pages.views.editing import editor, saved, stamp

OVERVIEW_AT_ONCE = 50_000  # for more tasks than this, the page does not wait for the overview


@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def task_list(request: PageRequest, environment: Environment) -> HttpResponse:
    """Posting edits the ticked tasks, or all that the filter matches."""
    chosen, head = filter_from(request, tasks.TaskFilter), environment.head
    if request.method == "POST":
        return _edit_many(request, environment, chosen)
    shown = page_of(request, chosen.apply(head).values_list("pk", flat=True))
    shown.object_list = head.entries.filter(pk__in=list(shown.object_list)).values(
        "key",
        "stored__split",
        "stored__tags",
        "stored__holds_target",
        "stored__set_aside",
        prompt=Left("stored__prompt", 400),
        target=Left("stored__target", 200),
    )
    waits = head.task_count <= OVERVIEW_AT_ONCE or "overview" in request.GET
    context = {
        "environment": environment,
        "filter": chosen,
        "page": shown,
        "misfits": checks.misfits(head, head.reward.spec),
        "overview": tasks.overview(head) if waits else None,
    }
    return render(request, "catalog/tasks.html", context)


def _edit_many(
    request: PageRequest, environment: Environment, chosen: tasks.TaskFilter
) -> HttpResponse:
    form, before = Form(), environment.head_number
    with form.checking():
        ticked = request.POST.getlist("ids")
        if not ticked and "all" not in request.POST:
            raise InputError("Tick the tasks to change first.")
        subject = chosen if "all" in request.POST else {"ids": ticked}
        typed = {name: request.POST.get(name, "") for name in ("action", "tag")}
        edit = tasks.BulkEdit.model_validate({"tasks": subject, **typed})
        version = tasks.edit_many(environment, edit, stamp(request))
        return saved(request, version, before, request.get_full_path())
    messages.error(request, " ".join(form.unplaced) or f"{form.conflict} Nothing was changed.")
    return redirect(request.get_full_path())


@page(Environment, get=Role.EDITOR, post=Role.EDITOR)
def new(request: PageRequest, environment: Environment) -> HttpResponse:
    new_id = "" if request.method == "POST" else str(tasks.last_number(environment) + 1)
    return _edit(request, environment, TaskForm(request, None, new_id))


@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def task(request: PageRequest, environment: Environment) -> HttpResponse:
    """The id is in the query string, since it may hold slashes or be a dot."""
    key, base = request.GET.get("id", ""), stamp(request).base if request.method == "POST" else None
    found = task_store.find(versions.version_of(environment, base), [key]).get(key)
    if found is None and base is None:
        raise Http404
    return _edit(request, environment, TaskForm(request, found, key))


def _edit(request: PageRequest, environment: Environment, form: TaskForm) -> HttpResponse:
    before, old = environment.head_number, form.original
    if form.posted and not (form.is_reshaped or request.POST.get("action")):
        with form.checking():
            if "remove" in request.POST and old:
                edit = tasks.BulkEdit(tasks=tasks.TaskFilter(ids=[old.id]), action="remove")
                version = tasks.edit_many(environment, edit, stamp(request))
                return saved(request, version, before, environment.get_absolute_url())
            edited = form.task()
            version = tasks.put(environment, edited, stamp(request), old.id if old else None)
            url = f"{reverse('task', args=[environment.pk])}?{urlencode({'id': edited.id})}"
            return saved(
                request, version, before, request.path if "another" in request.POST else url
            )
    shared = old and tasks.is_in_both_splits(environment.head, old)
    return editor(request, "catalog/task.html", environment, form, task=old, in_both_splits=shared)
