import re

import pytest
from django.utils.html import strip_tags

from environments.trajectory import Step
from tests.agents import call
from tests.samples import REWARD, sums
from tests.standin import reply
from webapp.review.models import Annotation

CORRECT = REWARD["parts"][1]
BOAST = {"name": "sure", "weight": 0.2, "grader": {"type": "regex", "pattern": "certain"}}
PARTIAL = {"HX-Request": "true"}
SURE = "I am <b>certain</b>"


@pytest.fixture
def run(make_environment, recorded):
    """In each group two are right and two give up, and one of each kind boasts."""
    environment = make_environment(sums(40), {"parts": [CORRECT, BOAST]})

    def replies(n):
        openings = [f"{SURE}{' ' * (n % 9)}\n", f"{n}{n}{n}{' ' * (n % 31)}\n"]
        return [said + end for said in openings for end in (f"A: {n + 1}", "No idea")]

    return recorded(environment, {n: replies(n) for n in range(1, 41)})


@pytest.fixture
def there(run):
    return f"environments/{run.environment_id}/reward/"


def test_the_forecast_follows_a_weight_and_opens_its_groups(there, api):
    def preview(weight, **more):
        reward = {"parts": [CORRECT, {**BOAST, "weight": weight}]}
        return api("post", f"{there}preview/", {"reward": reward, **more})["findings"]

    forecast = preview(0.2, method="dr_grpo")["forecast"]
    assert forecast["sentence"].startswith("Train on this, and “correct” goes up")
    sure = forecast["behaviours"]["sure"]
    assert (sure["now"], sure["direction"]) == (0.5, "up")
    assert sure["push_by_part"] == pytest.approx({"correct": 0, "sure": 0.05})
    assert sure["best_of"] == pytest.approx({"2": 2 / 3, "3": 0.75, "4": 1})
    found = preview(-0.2, show="behaviour:sure")
    assert found["forecast"]["behaviours"]["sure"]["direction"] == "down"
    assert found["listing"]["title"] == "Groups that push “sure” down"


def test_a_label_is_a_behaviour_where_someone_has_looked(run, there, api):
    ids = list(run.rollouts.order_by("id").values_list("id", flat=True))
    api("post", "labels/", {"name": "Boasts"})
    for place, id_ in enumerate(ids[:32]):
        said = {"labels": ["Boasts"]} if place % 4 < 2 else {"verdict": "success"}
        api("post", f"rollouts/{id_}/annotations/", said)
    line = api("post", f"{there}preview/")["findings"]["forecast"]["behaviours"]["Boasts"]
    assert (line["known"], line["now"], line["direction"]) == (32, 0.5, "up")


def test_a_found_phrase_is_kept_as_a_penalty_that_turns_it(run, there, api, editor, work):
    [found] = api("post", f"{there}behaviours/")["paid"]
    assert (found["text"], found["direction"], found["rollouts"]) == (SURE, "up", 80)
    page = editor.get(f"/{there}behaviours/", headers=PARTIAL).text
    assert "&lt;b&gt;certain" in page
    assert "<b>certain" not in page
    kept = {"shows": "phrase", "text": SURE, "role": "penalty", "runs": run.pk}
    page = editor.post(f"/{there}behaviours/keep/", kept, follow=True).text
    assert "Your draft has the penalty" in page
    [slug] = set(re.findall(r'value="(draft[^"]*)"', editor.get(f"/{there}behaviours/").text))
    editor.post(f"/{there}measure/", {"reward": slug, "scope": "all"})
    work()
    page = editor.get(f"/{there}behaviours/?reward={slug}", headers=PARTIAL).text
    assert "pushed down" in page


def test_failures_are_sorted_named_and_adopted(there, api, connection, standin):
    [kind] = api("post", f"{there}failures/")["kinds"]
    assert (kind["name"], kind["count"], kind["share"]) == ("Says “No idea”", 80, 1)
    standin.respond = lambda request: reply("Here they are:\n1. **Gives up**")
    [named] = api("post", f"{there}failures/", {"connection": connection.pk})["kinds"]
    assert (named["name"], named["key"]) == ("Gives up", kind["key"])
    adoption = {"kind": kind["key"], "label": "Gives up"}
    api("post", f"{there}failures/adopt/", {**adoption, "kind": "stale"}, status=400)
    assert api("post", f"{there}failures/adopt/", adoption) == {"annotated": 80}
    assert api("post", f"{there}failures/adopt/", adoption) == {"annotated": 0}
    assert Annotation.objects.count() == 80


def test_a_run_with_nothing_to_find_says_so(environment, recorded, editor):
    recorded(environment, {1: ["A: 2"]})
    page = editor.get(f"/environments/{environment.pk}/reward/behaviours/", headers=PARTIAL).text
    assert "No scored rollout has failed." in strip_tags(page)


def test_a_large_kind_is_split_by_the_last_tool(make_environment, recorded, api):
    environment = make_environment(sums(6), {"parts": [CORRECT]}, tools=["submit"])
    attempts = [[call(name), Step("A: 0")] for name in ("book", "cancel")]
    recorded(environment, dict.fromkeys(range(1, 7), attempts))
    kinds = api("post", f"environments/{environment.pk}/reward/failures/")["kinds"]
    assert {kind["name"]: kind["count"] for kind in kinds} == {
        "Fails after book": 6,
        "Fails after cancel": 6,
    }


def test_a_kind_is_not_adopted_while_it_is_reviewed_blind(run, there, api, person):
    person("ann")
    asked = {"name": "Blind", "hides_reward": True, "reviewers": ["ann"]}
    api("post", "queues/", {**asked, "filter": {"run": run.pk, "task": "1"}})
    [kind] = api("post", f"{there}failures/")["kinds"]
    adoption = {"kind": kind["key"], "label": "Gives up"}
    assert "Blind" in api("post", f"{there}failures/adopt/", adoption, status=400)["detail"]
    assert not Annotation.objects.exists()


def test_a_reward_for_few_words_pushes_no_phrase(make_environment, recorded, api):
    few = {"type": "length", "unit": "words", "full_until": 3, "zero_at": 9}
    environment = make_environment(sums(30), {"parts": [CORRECT, {"name": "few", "grader": few}]})
    replies = ["it is to be\nA: 0", "undoubtedly\nA: 0"]  # of one length in characters
    recorded(environment, dict.fromkeys(range(1, 31), replies))
    assert api("post", f"environments/{environment.pk}/reward/behaviours/")["paid"] == []
