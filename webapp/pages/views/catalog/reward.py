"""The reward editor: its draft, and its box for trying an answer."""

from collections.abc import Sequence
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from environments.policies.reference import steps_of
from environments.trajectory import Step
from rewards.graders import by_family
from webapp.accounts.models import Role
from webapp.audits import reward_tests
from webapp.catalog import checks, recordings, scoring, task_store, versions
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import VersionChange
from webapp.pages import studio_query
from webapp.pages.access import PageRequest, go, page
from webapp.pages.display.viewer import shorten
from webapp.pages.display.waterfall import build_waterfall
from webapp.pages.forms.catalog.reward import RewardForm
from webapp.pages.views.catalog.editing import editor, save_info, saved
from webapp.studio import drafts
from webapp.studio.analysis import RunChoice
from webapp.studio.judge_preview import preview_request

_TRIED = "tried"  # the try box, across the redirect after a save


@never_cache  # or Back would show an older draft
@page(Environment, get=Role.VIEWER, post=Role.EDITOR)
def reward(request: PageRequest, environment: Environment) -> HttpResponse:
    """Posting saves."""
    head = environment.head
    if request.method != "POST":
        tab = drafts.open_tab(environment, request.user)
        if kept := drafts.find(environment, request.user):
            form = RewardForm(head, kept.typed["draft"], set(kept.typed["opened"]))
            return _editor(request, environment, form, kept.base, new_tab=tab)
        return _editor(request, environment, RewardForm.saved(head), new_tab=tab)
    form = RewardForm.typed(head, request.POST)
    before = environment.head_number
    with form.checking():
        is_confirmed = "anyway" in request.POST
        worsened = (
            [] if is_confirmed else reward_tests.worsened(head, form.reward(), request.visibility)
        )
        if worsened:
            _keep(request, environment, form)
            return _editor(request, environment, form, breaking=worsened)
        version = versions.save(
            environment, VersionChange(reward=form.reward()), save_info(request)
        )
        drafts.close(environment, request.user, studio_query.tab_of(request))
        tried = {name: request.POST.get(name, "")[:20_000] for name in ("task", "answer")}
        request.session[_TRIED] = tried
        return saved(request, version, before, _back(request, environment))
    _keep(request, environment, form)
    return _editor(request, environment, form)


@page(Environment, post=Role.VIEWER)
def draft(request: PageRequest, environment: Environment) -> HttpResponse:
    """Keep the draft, and reshape its form or only grade the answer that is being tried."""
    form = RewardForm.typed(environment.head, request.POST)
    target = request.headers.get("HX-Target")
    if target in ("preview", "trial"):
        if "keep" in request.POST:  # trying an answer must not overwrite another tab's draft
            _keep(request, environment, form)
        context = {"environment": environment, **_preview(request, environment.head, form)}
        context["rivals"] = drafts.other_drafts(
            environment, request.user, studio_query.tab_of(request)
        )
        return render(
            request, f"catalog/reward_{'live' if target == 'preview' else 'trial'}.html", context
        )
    form.act(request.POST)
    _keep(request, environment, form)
    return _editor(request, environment, form)


@page(Environment, post=Role.VIEWER)
def discard(request: PageRequest, environment: Environment) -> HttpResponse:
    drafts.close(environment, request.user, studio_query.tab_of(request))
    return go(request, _back(request, environment))


@page(Environment, post=Role.VIEWER)
def rival(request: PageRequest, environment: Environment) -> HttpResponse:
    """Open or discard another tab's draft. This tab's is kept first."""
    _keep(request, environment, RewardForm.typed(environment.head, request.POST))
    if "take" in request.POST:
        drafts.take_other_draft(environment, request.user, request.POST["take"])
    elif "drop" in request.POST:
        drafts.discard_other_draft(environment, request.user, request.POST["drop"])
    return go(request, _back(request, environment))


@page(Environment, post=Role.VIEWER)
def judge_request(request: PageRequest, environment: Environment) -> HttpResponse:
    form = RewardForm.typed(environment.head, request.POST)
    context = {}
    with form.checking():
        spec = form.grader(request.POST.get("part", ""))
        found = preview_request(environment, spec, studio_query.read_params(request))
        context = {"found": found, "system": shorten(found.system), "prompt": shorten(found.prompt)}
    return render(request, "studio/request.html", {"errors": form.errors, **context})


def _back(request: PageRequest, environment: Environment) -> str:
    choice = studio_query.read_params(request).model_dump(
        include=set(RunChoice.model_fields), exclude_defaults=True
    )
    return reverse("reward", args=[environment.pk], query=choice)


def _keep(request: PageRequest, environment: Environment, form: RewardForm) -> None:
    check = RewardForm(environment.head, form.draft, set())
    valid = None
    with check.checking():
        valid = check.reward()
    typed = {"draft": form.draft, "opened": sorted(form.opened)}
    base = min(save_info(request).base or 0, environment.head_number)
    drafts.keep(environment, request.user, studio_query.tab_of(request), base, typed, valid)


def _editor(
    request: PageRequest,
    environment: Environment,
    form: RewardForm,
    base: int | None = None,
    breaking: Sequence[reward_tests.TestedRewardTest] = (),
    new_tab: drafts.EditorTab | None = None,
) -> HttpResponse:
    """`base` is that of a kept draft."""
    tab = new_tab or studio_query.tab_of(request)
    graders = {
        family: {kind.type: (kind.__doc__ or "").partition("\n")[0] for kind in kinds}
        for family, kinds in by_family().items()
    }
    context = {
        "graders": graders,
        "breaking": breaking,
        "is_sure_to_break": all(each.verdict.holds is False for each in breaking),
        "recording": recordings.ready_recordings(environment).first,
        "has_tests": environment.reward_tests.exists(),
        "editor_tab": tab,
        "rivals": drafts.other_drafts(environment, request.user, tab),
        **_preview(request, environment.head, form),
        **studio_query.choices_context(environment, studio_query.read_params(request)),
    }
    if base is not None:
        then = environment.versions.filter(number=base).values_list("reward_id", flat=True).first()
        context["is_behind"] = then != environment.head.reward_id
    return editor(request, "catalog/reward.html", environment, form, base=base, **context)


def _preview(request: PageRequest, head: Version, form: RewardForm) -> dict[str, Any]:
    tried = request.POST or request.session.pop(_TRIED, None) or request.GET
    key = tried.get("task", "").strip()
    key = key or head.entries.values_list("key", flat=True).first() or ""
    task = task_store.find(head, [key]).get(key)
    answer = tried.get("answer", "")
    context: dict[str, Any] = {"task_key": key, "task": task, "answer": answer}
    trial = request.headers.get("HX-Target") == "trial" and request.POST.get("try")
    check = RewardForm(head, form.draft, set())  # its errors are listed, not yet marked in red
    with check.checking():
        drafted = check.reward()
        studio_query.name_colours(head.environment, drafted)
        context |= {
            "draft": drafted,
            "is_changed": drafted != head.reward.spec,
            "warnings": checks.find_warnings(head, drafted),
        }
        context["on_request"] = task and scoring.needs_worker(head, drafted, [(task, [])])
        wanted = trial if context["on_request"] else answer.strip() and "answer"
        if task and wanted and drafted.parts:
            steps = [Step(answer if wanted == "answer" else "")]
            if wanted == "reference" and task.reference:
                steps = steps_of(task.reference)
            [result] = scoring.score_steps(
                head, [(key, steps)], drafted, request.access, as_reference=wanted == "reference"
            )
            context["waterfall"] = build_waterfall(result, drafted.bounds)
    return {**context, "problems": check.problems()}
