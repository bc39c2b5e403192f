"""An environment's tasks."""

from django.contrib import messages
from django.db.models.functions import Left
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import urlencode
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.tasks import Task
from webapp.accounts.models import Role
from webapp.catalog import checks, set_aside_reasons, task_store, tasks, versions
from webapp.catalog.models import STILL_THERE, Environment, Version
from webapp.pages.access import PageRequest, page
from webapp.pages.forms.base import Form
from webapp.pages.forms.catalog.task import TaskForm
from webapp.pages.lists import filter_from, page_of
from webapp.pages.views.catalog.editing import editor, save_info, saved
from webapp.runs.launch import validation

OVERVIEW_AT_ONCE = 50_000  # for more tasks than this, the page does not wait for the overview
_BULK_ACTIONS = {
    "tag": "Add the tag",
    "untag": "Take off the tag",
    "held_out": "Move to held-out",
    "train": "Move to train",
    "set_aside": "Set aside",
    "bring_back": "Bring back",
    "remove": "Remove",
}


class _TaskQuery(Config):
    version: int | None = Field(None, ge=1, le=10**9)  # in which a replay's link saw the task


@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def task_list(request: PageRequest, environment: Environment) -> HttpResponse:
    """Posting edits the ticked tasks, or all that the filter matches."""
    chosen = filter_from(request, tasks.TaskFilter)
    head = environment.head
    form = Form()
    if request.method == "POST":
        with form.checking():
            return _edit_many(request, environment, chosen)
        messages.error(request, " ".join(form.unplaced) or f"{form.conflict} Nothing was changed.")
    shown = page_of(request, chosen.apply(head).values_list("pk", flat=True))
    rows = head.entries.filter(pk__in=list(shown.object_list)).values(
        "key",
        "stored__split",
        "stored__tags",
        "stored__holds_target",
        "stored__set_aside",
        prompt=Left("stored__prompt", 400),
        target=Left("stored__target", 200),
    )
    reasons = validation.reasons_now(head, {row["key"]: row["stored__set_aside"] for row in rows})
    shown.object_list = [{**row, "set_aside": reasons[row["key"]]} for row in rows]
    waits = head.task_count <= OVERVIEW_AT_ONCE or "overview" in request.GET
    context = {
        "environment": environment,
        "filter": chosen,
        "page": shown,
        "runnable": chosen.to_run(head).count() if chosen.plain() else 0,
        "ticked": request.POST.getlist("ids"),
        "bulk_actions": _BULK_ACTIONS,
        "misfits": checks.find_unused_task_fields(head, head.reward.spec),
        "overview": tasks.count_tasks(head) if waits else None,
    }
    return render(request, "catalog/tasks.html", context)


def _edit_many(
    request: PageRequest, environment: Environment, chosen: tasks.TaskFilter
) -> HttpResponse:
    before = environment.head_number
    ticked = request.POST.getlist("ids")
    if not ticked and "all" not in request.POST:
        raise InputError("Tick the tasks to change first.")
    subject = chosen if "all" in request.POST else {"ids": ticked}
    typed = {name: request.POST.get(name, "") for name in ("action", "tag")}
    edit = tasks.BulkEdit.model_validate({"tasks": subject, **typed})
    version = tasks.edit_many(environment, edit, save_info(request))
    return saved(request, version, before, request.get_full_path())


@page(Environment, get=Role.EDITOR, post=Role.EDITOR)
def new(request: PageRequest, environment: Environment) -> HttpResponse:
    new_id = ""
    if request.method != "POST":
        new_id = str(tasks.last_number(environment, environment.head_number) + 1)
    return _edit(request, environment, TaskForm(request, None, new_id))


@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def task(request: PageRequest, environment: Environment) -> HttpResponse:
    """The id is in the query string, since it may hold slashes or be a dot."""
    key = request.GET.get("id", "")
    base = save_info(request).base if request.method == "POST" else None
    found = task_store.find(versions.version_of(environment, base), [key]).get(key)
    if found is None:
        last = tasks.last_entry(environment, key)
        if last is None:
            raise Http404
        if base is None and last.removed != STILL_THERE:
            messages.warning(request, f"Task {quoted(key)} was removed in version {last.removed}.")
            return redirect("version", environment.pk, last.removed)
        found = last.stored.task  # after a conflict with its removal, saving brings it back
    return _edit(request, environment, TaskForm(request, found, key))


def _edit(request: PageRequest, environment: Environment, form: TaskForm) -> HttpResponse:
    if form.posted and not (form.is_reshaped or request.POST.get("action")):
        with form.checking():
            return _save(request, environment, form)
    context: dict[str, object] = {}
    if old := form.original:
        head = environment.head
        context = {
            "task": old,
            "in_both_splits": tasks.is_in_both_splits(head, old),
            "set_aside": validation.reasons_now(head, {old.id: old.set_aside})[old.id],
            "failed_validation": old.set_aside.startswith(set_aside_reasons.PREFIX),
            "differed_in": _version_where_it_differed(request, environment, old),
        }
    return editor(request, "catalog/task.html", environment, form, **context)


def _save(request: PageRequest, environment: Environment, form: TaskForm) -> HttpResponse:
    before = environment.head_number
    old = form.original
    if old and "remove_task" in request.POST:
        edit = tasks.BulkEdit(tasks=tasks.TaskFilter(ids=[old.id]), action="remove")
        version = tasks.edit_many(environment, edit, save_info(request))
        return saved(request, version, before, environment.get_absolute_url())
    edited = form.task()
    if old:
        key = edited.id
        version = tasks.put(environment, edited, save_info(request), old.id)
    else:
        key, version = tasks.add(environment, edited, save_info(request))
    if key != edited.id:
        messages.info(request, f"The id {edited.id} was taken meanwhile, so this is task {key}.")
    url = f"{reverse('task', args=[environment.pk])}?{urlencode({'id': key})}"
    return saved(request, version, before, request.path if "another" in request.POST else url)


def _version_where_it_differed(
    request: PageRequest, environment: Environment, present: Task
) -> Version | None:
    """A file or an author can give an earlier task's id to another problem."""
    origin = environment.versions.filter(
        number=filter_from(request, _TaskQuery).version or 0
    ).first()
    earlier = task_store.find(origin, [present.id]).get(present.id) if origin else None
    return origin if earlier and not earlier.starts_like(present) else None
