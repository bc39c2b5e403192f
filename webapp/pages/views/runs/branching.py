"""Forking a rollout, and playing one."""

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import urlencode
from pydantic import Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.tasks import Action
from webapp.accounts import connections
from webapp.accounts.models import Role
from webapp.pages.access import PageRequest, go, page
from webapp.pages.display import viewer
from webapp.pages.display.progress import describe_progress
from webapp.pages.forms.base import Form
from webapp.pages.forms.runs.action import ActionForm
from webapp.pages.forms.runs.policy import PolicyForm, choose_models, with_model_choices
from webapp.pages.lists import filter_from
from webapp.pages.refusals import is_partial
from webapp.pages.views.runs.replay import VISIBLE_ROLLOUTS
from webapp.runs.launch import branching
from webapp.runs.live import playing
from webapp.runs.models import Rollout

SHOWN_STEPS = 30
WAIT_SECONDS = 2  # after these, the page polls
_POLICIES = {
    "original": ("The same actions", "Those that followed in this rollout."),
    "model": ("A model", "Through one of the project's connections."),
    "person": ("You", "Act as the agent."),
    "reference": ("Reference", "The task's own solution."),
    "noop": ("Nobody", "It ends, and is graded as it stands."),
}


class _ForkQuery(Config):
    step: int = Field(1, ge=0, le=10**9)


@page(VISIBLE_ROLLOUTS, get=Role.EDITOR, post=Role.EDITOR)
def fork(request: PageRequest, rollout: Rollout) -> HttpResponse:
    run = rollout.run
    number = max(1, min(filter_from(request, _ForkQuery).step, rollout.steps.count()))
    step = next((stored.step for stored in rollout.steps.filter(number=number)), None)
    initial = {**run.launch, "policy": "model" if run.connection_id else "original"}
    initial = with_model_choices(initial, run.project)
    form = PolicyForm(branching.ForkSettings, request, initial, skip=["step", "action"])
    if rollout.agent:
        action = ActionForm(request, run.harness.tools_for(rollout.stored.task), None)
    else:
        action = ActionForm(request, rollout.opening.tools, step)
    is_edited = "edited" in request.POST
    if form.posted and not form.is_reshaped:
        with form.checking():
            form.draft |= {"step": number, "action": action.action() if is_edited else None}
            made = branching.fork(rollout, form.settings(), request.user)
            return redirect("play", made.pk) if made.run.type.is_interactive else redirect(made)
    choose_models(form.fields, run.harness, list(connections.list_connections(run.project)))
    context = {
        "rollout": rollout,
        "run": run,
        "number": number,
        "shown": step and viewer.step_context(number, step),
        "form": form,
        "action": action,
        "is_edited": is_edited,
        "policies": _POLICIES,
    }
    return render(request, "runs/fork.html", context)


@page(VISIBLE_ROLLOUTS, get=Role.EDITOR, post=Role.EDITOR, while_blind=True)
def play(request: PageRequest, rollout: Rollout) -> HttpResponse:
    if not playing.is_player(rollout, request.user):
        return go(request, rollout.get_absolute_url())
    run = rollout.run
    form = Form()
    number = playing.next_step_number(rollout)  # first, so that every step before it is shown
    steps = list(rollout.steps.order_by("-number")[:SHOWN_STEPS])[::-1]
    if run.harness.has_instances_for(rollout.stored.task) and not (
        steps or rollout.opening.opening
    ):
        number = None  # the environment has yet to say how it begins
    used = [call.name for stored in steps[-1:] for call in stored.step.tool_calls]
    tools = rollout.opening.tools
    offered = [spec.name for spec in tools if not run.harness.answers_replies]
    action = ActionForm(request, tools, tool=next(iter(used + offered), ""))
    if request.method == "POST" and not is_partial(request):
        with form.checking():
            _act(request, rollout, action.action())
            return redirect("play", rollout.pk)
    context = {
        "rollout": rollout,
        "run": run,
        "task": rollout.stored.task,
        "opening": viewer.opening_context(rollout.opening),
        "steps": [viewer.step_context(stored.number, stored.step) for stored in steps],
        "view": "transcript",
        "number": number,
        "form": form,
        "action": action,
        "waiting": run.status_message or describe_progress(run.work, 0, 1, None).waiting,
        "idle_minutes": playing.IDLE_MINUTES,
    }
    return render(request, "runs/play.html", context)


def _act(request: PageRequest, rollout: Rollout, action: Action) -> None:
    ends = "end" in request.POST
    if not (action.tool or action.say.strip() or ends):
        raise InputError("Write a reply, or choose a tool.")
    is_blank = ends and not any((action.arguments or {}).values())
    typed = {"say": action.say} if is_blank else action.plain()
    move = playing.PlayMove.model_validate(
        {**typed, "step": request.POST.get("step"), "ends": ends}
    )
    playing.act(rollout, move, request.user, WAIT_SECONDS)


@page(VISIBLE_ROLLOUTS, post=Role.EDITOR, while_blind=True)
def save_as_reference(request: PageRequest, rollout: Rollout) -> HttpResponse:
    version = playing.save_as_reference(rollout, request.user)
    url = f"{reverse('task', args=[version.environment_id])}?{urlencode({'id': rollout.task_key})}"
    return go(request, url, f"This attempt is the reference now, in version {version.number}.")
