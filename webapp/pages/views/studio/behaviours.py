"""The behaviours that nobody asked about, and the kinds of failure."""

from typing import Any, Literal

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import pluralize, quoted
from rewards.behaviours.patterns import Pattern, PatternKind
from webapp.accounts import connections
from webapp.accounts.models import Role
from webapp.catalog.models import Environment
from webapp.pages import studio_query
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.catalog.reward import RewardForm
from webapp.pages.lists import filter_in
from webapp.pages.refusals import is_partial
from webapp.pages.studio_query import StudioQuery
from webapp.runs.models import Run
from webapp.studio import drafts
from webapp.studio.backfill.gaps import find_gaps
from webapp.studio.behaviours import failure_kinds
from webapp.studio.behaviours.discovering import MinedStudy, discover, part_for
from webapp.training.checks.step_times import times_of


class _KeptPattern(Config):
    shows: PatternKind
    text: str
    role: Literal["metric", "penalty"]


class _Namer(Config):
    connection: int


@page(Environment, get=Role.VIEWER)
def behaviours(request: PageRequest, environment: Environment) -> HttpResponse:
    """Mining a large run takes a while, so the page comes first and then asks for the findings."""
    question = StudioQuery.of(request, environment)
    context: dict[str, Any] = {"environment": environment, "question": question}
    if not is_partial(request):
        context |= studio_query.choices_context(environment, question.asked)
        going = environment.runs.filter(state__in=Run.ACTIVE, pk__in=question.asked.runs[:1])
        if trainings := [run for run in going if run.has_monitor]:
            context |= {"chosen": trainings, "offered": [*trainings, *context["offered"]]}
        context["versions"] = studio_query.with_drafts(request, question)
        return render(request, "studio/behaviours.html", context)
    try:
        study = question.study(or_training=True)
    except InputError as error:
        return render(request, "studio/discoveries.html", {**context, "refusal": str(error)})
    context["there"] = question.query(study, with_rewards=True)
    context["is_going"] = any(run.is_active for run in study.selection.runs)
    gaps = [] if context["is_going"] else find_gaps(study.readings)
    context["waiting"] = studio_query.backfill_context(request, study.readings, gaps)
    if study.signal:
        mined = MinedStudy(study, study.signal)
        context["found"] = discover(mined, times_of(study.selection))
        context |= _kinds_context(question, mined, failure_kinds.list_kinds(mined))
    return render(request, "studio/discoveries.html", context)


def _kinds_context(
    question: StudioQuery, mined: MinedStudy, kinds: list[failure_kinds.FailureKind]
) -> dict[str, Any]:
    return {
        "environment": question.environment,
        "question": question,
        "kinds": kinds,
        "runs": mined.study.selection.runs,
        "connections": connections.list_connections(question.environment.project),
    }


def _mined(request: PageRequest, environment: Environment) -> tuple[StudioQuery, MinedStudy]:
    question = StudioQuery.of(request, environment)
    study = question.study()
    if not study.signal:
        raise InputError("The reward has no parts, or is not measured on these runs yet.")
    return question, MinedStudy(study, study.signal)


@page(Environment, post=Role.VIEWER)
def keep(request: PageRequest, environment: Environment) -> HttpResponse:
    """It joins the user's draft, so that the studio shows what it would do before it is saved."""
    given, head = filter_in(request.POST, _KeptPattern), environment.head
    tab, kept = drafts.open_tab(environment, request.user), drafts.find(environment, request.user)
    form = RewardForm(head, kept.typed["draft"], set()) if kept else RewardForm.saved(head)
    reward = drafts.last_valid(environment, request.user, tab) or head.reward.spec
    part = part_for(Pattern(given.shows, given.text), reward, given.role == "penalty")
    form.parts.append(part.plain())
    valid = None
    with form.checking():
        valid = form.reward()
    typed = {"draft": form.draft, "opened": [len(form.parts) - 1]}
    drafts.keep(environment, request.user, tab, kept.base if kept else head.number, typed, valid)
    choice = studio_query.read_params(request).model_dump(
        include={"runs", "split", "method"}, exclude_defaults=True
    )
    message = f"Your draft has the {given.role} {quoted(part.name)}. Save the reward to keep it."
    return go(request, reverse("reward", args=[environment.pk], query=choice), message)


@page(Environment, post=Role.REVIEWER)
def adopt(request: PageRequest, environment: Environment) -> HttpResponse:
    question, mined = _mined(request, environment)
    adoption = filter_in(request.POST, failure_kinds.KindAdoption)
    count = failure_kinds.adopt(mined, request.visibility, adoption)
    back = reverse("behaviours", args=[environment.pk])
    message = f"{pluralize(count, 'rollout')} got the label {quoted(adoption.label)}."
    return go(request, f"{back}?{question.query(mined.study, with_rewards=True)}", message)


@page(Environment, post=Role.EDITOR)
def name_kinds(request: PageRequest, environment: Environment) -> HttpResponse:
    question, mined = _mined(request, environment)
    number = filter_in(request.POST, _Namer).connection
    connection = connections.get_connection(environment.project, number, "connection")
    kinds = failure_kinds.named_by_model(failure_kinds.list_kinds(mined), connection)
    context = {**_kinds_context(question, mined, kinds), "namer": connection.model}
    return render(request, "studio/failure_kinds.html", context)
