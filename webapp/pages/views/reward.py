"""The reward editor, and its box for trying an answer."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from environments.policies.reference import steps_of
from environments.trajectory import Step
from rewards.graders import grader_types
from rewards.scoring import needs_lab
from webapp.accounts.models import Role
from webapp.catalog import checks, scoring, task_store, versions
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import Change
from webapp.pages.access import PageRequest, page
from webapp.pages.forms.reward import RewardForm
from webapp.pages.views.editing import editor, saved, stamp
from webapp.pages.waterfall import waterfall

_TRIED = "tried"  # the try box, across the redirect after a save


@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def reward(request: PageRequest, environment: Environment) -> HttpResponse:
    """Posting saves."""
    if request.method != "POST":
        return _editor(request, environment, RewardForm.saved(environment.head))
    form, before = RewardForm.typed(environment.head, request.POST), environment.head_number
    with form.checking():
        version = versions.save(environment, Change(reward=form.reward()), stamp(request))
        tried = {name: request.POST.get(name, "")[:20_000] for name in ("task", "answer")}
        request.session[_TRIED] = tried
        return saved(request, version, before, request.path)
    return _editor(request, environment, form)


@page(Environment, post=Role.VIEWER)
def draft(request: PageRequest, environment: Environment) -> HttpResponse:
    """Reshape the form, or only work out its preview. Nothing is stored."""
    form = RewardForm.typed(environment.head, request.POST)
    if (target := request.headers.get("HX-Target")) in ("preview", "trial"):
        context = {"environment": environment, **_preview(request, environment.head, form)}
        return render(
            request, f"catalog/reward_{'live' if target == 'preview' else 'trial'}.html", context
        )
    form.act(request.POST)
    return _editor(request, environment, form)


def _editor(request: PageRequest, environment: Environment, form: RewardForm) -> HttpResponse:
    graders = {
        name: (kind.__doc__ or "").partition("\n")[0] for name, kind in grader_types().items()
    }
    preview = _preview(request, environment.head, form)
    return editor(request, "catalog/reward.html", environment, form, graders=graders, **preview)


def _preview(request: PageRequest, head: Version, form: RewardForm) -> dict[str, Any]:
    tried = request.POST or request.session.pop(_TRIED, None) or request.GET
    key = tried.get("task", "").strip()
    key = key or head.entries.values_list("key", flat=True).first() or ""
    task, answer = task_store.find(head, [key]).get(key), tried.get("answer", "")
    context: dict[str, Any] = {"task_key": key, "task": task, "answer": answer}
    trial = request.headers.get("HX-Target") == "trial" and request.POST.get("try")
    check = RewardForm(head, form.draft, set())  # its errors are listed, not yet marked in red
    with check.checking():
        drafted = check.reward()
        context |= {
            "draft": drafted,
            "is_changed": drafted != head.reward.spec,
            "warnings": checks.warnings(head, drafted),
        }
        context["on_request"] = task and needs_lab(head.harness, drafted, [(task, [])])
        wanted = trial if context["on_request"] else answer.strip() and "answer"
        if task and wanted and drafted.parts:
            steps = [Step(answer if wanted == "answer" else "")]
            if wanted == "reference" and task.reference:
                steps = steps_of(task.reference)
            [result] = scoring.score_steps(
                head, [(key, steps)], drafted, request.access, as_reference=wanted == "reference"
            )
            context["waterfall"] = waterfall(result, drafted.bounds)
    return {**context, "problems": check.problems()}
