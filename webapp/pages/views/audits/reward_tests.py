"""Reward tests: their panel, and the buttons that make and delete one."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from environments.common.text import quoted
from webapp.accounts.models import Role
from webapp.audits import audits, reward_tests, test_creation
from webapp.catalog.models import Environment, StoredRewardTest
from webapp.pages.access import PageRequest, go, page
from webapp.pages.forms.catalog.reward import RewardForm
from webapp.pages.lists import filter_in
from webapp.pages.views.runs.replay import VISIBLE_ROLLOUTS
from webapp.review.models import Annotation
from webapp.runs.models import Rollout, Run


@page(Environment, post=Role.VIEWER)
def panel(request: PageRequest, environment: Environment) -> HttpResponse:
    """Under the editor's draft, if that is posted. A judge is asked only by its button."""
    head = environment.head
    is_draft = "parts@count" in request.POST
    reward = None if is_draft else head.reward.spec
    if is_draft:
        form = RewardForm.typed(head, request.POST)
        with form.checking():
            reward = form.reward()
    reach = reward_tests.reach_of(request.access, with_judge="judge" in request.POST)
    tested = reward_tests.run(head, reward, reach, request.visibility) if reward else []
    replayed = VISIBLE_ROLLOUTS.filter(pk__in=[each.stored.rollout for each in tested])
    context = {
        "environment": environment,
        "is_draft": is_draft,
        "is_invalid": not reward,
        "tested": sorted(tested, key=lambda each: (False, None, True).index(each.verdict.holds)),
        "holding": sum(each.verdict.holds is True for each in tested),
        "broken": sum(each.verdict.holds is False for each in tested),
        "waits_for_judge": any(each.waits_for == "judge" for each in tested),
        "replayed": set(replayed.values_list("pk", flat=True)),
    }
    return render(request, f"audits/tests{'_of_draft' * is_draft}.html", context)


@page(VISIBLE_ROLLOUTS, post=Role.EDITOR)
def from_rollout(request: PageRequest, rollout: Rollout) -> HttpResponse:
    pin = filter_in(request.POST, test_creation.TestSpec)
    return _made(request, test_creation.from_rollout(rollout, pin, request.visibility))


@page(Annotation, post=Role.EDITOR)
def from_annotation(request: PageRequest, annotation: Annotation) -> HttpResponse:
    get_object_or_404(request.visibility.annotations, pk=annotation.pk)
    expects = filter_in(request.POST, test_creation.TestExpectation).expects
    return _made(request, test_creation.from_annotation(annotation, request.visibility, expects))


@page(Run, post=Role.EDITOR)
def from_finding(request: PageRequest, run: Run, number: int) -> HttpResponse:
    finding = audits.finding_of(run, number)
    return _made(request, test_creation.from_finding(run, finding, request.visibility))


def _made(request: PageRequest, stored: StoredRewardTest) -> HttpResponse:
    said = f"{quoted(stored.test.name, 80)} is a reward test: it {stored.test.expects}."
    return go(request, reverse("audit", args=[stored.environment_id]), said)


@page(StoredRewardTest, post=Role.EDITOR)
def delete(request: PageRequest, stored: StoredRewardTest) -> HttpResponse:
    stored.delete()
    there = reverse("audit", args=[stored.environment_id])
    return go(request, there, "The reward test is deleted.")
