"""Find, Failures, Taxonomy and the API count the same, whatever happens to reviews and labels."""

import html
import random
import re

import pytest

from tests import standin as stand
from tests.webapp.markup import unwrapped
from webapp.review.models import QueueItem

A, B, C = "Did not check", "Broke a rule", "Stuck in a loop"


@pytest.fixture
def olga(person):
    return person("olga", "owner")


@pytest.fixture
def counts(olga, project):
    """By label, once all four agree."""

    def count():
        listed = {each["name"]: each["rollouts"] for each in olga("get", "labels/")["results"]}
        page = olga.pages.get(f"/projects/{project.pk}/review/taxonomy/")
        assert {label.name: count for label, count in page.context["rows"]} == listed
        used = {name: count for name, count in listed.items() if count}
        assert {e["label"]: e["rollouts"] for e in olga("get", "failures/")["labels"]} == used
        for name in {A, B, C} & listed.keys():
            assert olga("get", "rollouts/", {"label": name})["count"] == listed[name]
        return used

    return count


def queue_of(olga, ids, **settings):
    queue = olga("post", "queues/", {"name": "Check", "filter": {"ids": ids}, **settings})["id"]
    return queue, list(QueueItem.objects.filter(queue=queue).values_list("pk", flat=True))


def failure(*labels, **more):
    return {"verdict": "failure", "labels": labels, **more}


def label_id(project, name):
    return project.labels.get(name=name).pk


def test_a_ruling_replaces_only_the_reviews_of_its_item(ids, olga, person, counts):
    ann, bob, here = person("ann"), person("bob"), f"rollouts/{ids[1]}/annotations/"
    ann("post", here, failure("Made something up"))
    queue, [item] = queue_of(olga, ids[1:2], reviews_per_item=2)
    ann("post", f"items/{item}/review/", failure(A, severity="critical"))
    bob("post", f"items/{item}/review/", failure(B))
    olga("post", f"items/{item}/settle/", failure(B))
    bob("post", here, failure(C))
    expected = {"Made something up": 1, B: 1, C: 1}
    assert counts() == expected
    assert olga("get", "rollouts/", {"severity": "critical"})["count"] == 0
    assert olga("get", "rollouts/", {"label": A, "reviewer": "ann"})["count"] == 1
    olga("delete", f"queues/{queue}/")
    assert counts() == expected


def test_every_count_in_failures_leads_to_as_many_rollouts(ids, olga, person, project, counts):
    rng, people = random.Random(1), {"ann": person("ann"), "bob": person("bob")}
    for _ in range(20):
        said = {
            "labels": rng.sample([A, B, C], rng.randint(1, 2)),
            "root_cause": rng.random() < 0.5,
        }
        said |= {"verdict": rng.choice(["success", "failure"]), "severity": "major"}
        people[rng.choice(list(people))]("post", f"rollouts/{rng.choice(ids)}/annotations/", said)
    assert counts().keys() == {A, B, C}
    for query in ({"label": A}, {"reviewer": "ann", "root_cause": "true"}, {"verdict": "failure"}):
        page = unwrapped(olga.pages.get(f"/projects/{project.pk}/review/failures/", query).text)
        links = re.findall(r'href="[^"]*/find/\?([^"]+)">(?:(?!</a>).)*?\b(\d+)</[abs]', page)
        assert len(links) > 12
        for link, count in set(links):
            assert olga("get", f"rollouts/?{html.unescape(link)}")["count"] == int(count), link
    assert "takes only" in olga("get", "rollouts/", {"among": "run=1"}, 400)["detail"]


def test_merging_labels(ids, olga, person, project, counts):
    ann, bob = person("ann"), person("bob")
    ann("post", f"rollouts/{ids[0]}/annotations/", {"labels": [A, B]})
    ann("post", f"rollouts/{ids[2]}/annotations/", {"labels": [A]})
    olga("post", "views/", {"name": "Unchecked", "filter": {"label": A}})
    queue, [item] = queue_of(olga, ids[1:2], reviews_per_item=2)
    ann("post", f"items/{item}/review/", failure(A))
    bob("post", f"items/{item}/review/", failure(B))
    old, kept = label_id(project, A), label_id(project, B)
    assert "itself" in olga("post", f"labels/{old}/merge/", {"into": old}, 400)["detail"]
    assert "merge it into another" in olga.pages.get(f"/labels/{old}/delete/").text

    page = olga.pages.post(f"/labels/{old}/merge/", {"into": kept}, follow=True)
    assert (f"{A} is merged into {B}." in page.text, counts()) == (True, {B: 3})
    assert olga("get", f"queues/{queue}/")["progress"]["agreed"] == 1
    assert project.views.get().filter == {"label": B}
    assert ann("post", f"rollouts/{ids[3]}/annotations/", {"labels": [A]})["labels"] == [B]
    olga("post", f"labels/{kept}/merge/", {"into": label_id(project, C)})
    assert (counts(), olga("get", "rollouts/", {"label": A})["count"]) == ({C: 4}, 4)
    olga("post", "labels/", {"name": A})
    assert counts() == {C: 4}


def test_a_criterion_stays_linked_to_a_label_that_is_renamed_or_merged(
    make_environment, recorded, connection, standin, olga, project
):
    standin.respond = stand.judge
    criteria = [{"text": "It says yes", "label": A}]
    judge = {"type": "rubric", "model": "wise", "criteria": criteria}
    environment = make_environment(reward={"parts": [{"name": "good", "grader": judge}]})
    rollout = recorded(environment, {1: ["no"]}).rollouts.get()
    olga("post", f"rollouts/{rollout.pk}/annotations/", {"labels": [A]})

    def linked():
        [row] = olga("post", f"environments/{environment.pk}/reward/check/")["rows"]
        assert row["rollouts"]["unrewarded_bad"] == [rollout.pk]
        return row["rule"].rpartition("labelled ")[2]

    label = label_id(project, A)
    olga("put", f"labels/{label}/", {"name": "Unchecked"})
    assert linked() == "Unchecked."
    olga("post", f"labels/{label}/merge/", {"into": label_id(project, B)})
    assert linked() == f"{B}."


def test_a_queue_can_be_changed_and_closed_once_a_reviewer_has_left(ids, olga, person, project):
    person("ann"), person("bob")
    queue, _ = queue_of(olga, ids, reviews_per_item=2, reviewers=["ann", "bob"])
    olga("patch", f"queues/{queue}/", {"reviewers": ["ann"]}, 400)
    olga("delete", f"members/{project.memberships.get(user__username='bob').pk}/")
    for form in (
        {"reviewers": ["ann"]},
        {"reviewers": ["ann"], "closed": "true"},
        {"closed": "true"},
    ):
        assert (
            olga.pages.post(
                f"/queues/{queue}/", {"name": "Done", "closed@shown": "", **form}
            ).status_code
            == 302
        )
        assert olga("get", f"queues/{queue}/")["closed"] == ("closed" in form)


@pytest.mark.parametrize("page", ["find", "review/failures", "review/agreement", "review/new"])
@pytest.mark.either_database
def test_choosing_another_environment_gives_up_the_run(
    run, make_environment, recorded, olga, project, page
):
    other = recorded(make_environment(), {1: ["A: 2"]})
    here = f"/projects/{project.pk}/{page}/"
    shown = olga.pages.get(here, {"run": run.pk, "environment": other.environment_id})
    assert shown.context["plain"] == {"environment": other.environment_id}
    assert page not in ("find", "review/new") or "1 rollout<" in unwrapped(shown.text)
    assert "selected>Run 999999 (not found)" in olga.pages.get(here, {"run": 999_999}).text


def test_find_shows_each_term_that_it_filters_by(run, ids, olga, project):
    here = f"/projects/{project.pk}/find/"
    assert "selected>part gone" in olga.pages.get(here, {"part": "gone"}).text
    assert "selected>Gone<" in olga.pages.get(here, {"label": "Gone"}).text
    assert "2 ticked" in olga.pages.get(here, {"ids": ids[:2]}).text


def test_a_new_queue_says_how_many_of_the_rollouts_it_can_draw(
    environment, launch, work, standin, olga, project
):
    standin.respond = lambda request: (
        stand.failure(400) if request.number == 1 else stand.reply("2")
    )
    work(launch(environment))
    page = olga.pages.get(f"/projects/{project.pk}/review/new/").text
    assert re.search(r"From 2 of <a [^>]+>3 rollouts", unwrapped(page))


def test_a_queue_of_an_audit_s_rollouts_has_its_agreement(environment, olga, person, work):
    people = person("ann"), person("bob")
    audit = olga("post", f"environments/{environment.pk}/audits/", {"sample": 1})["id"]
    work()
    terms = {"name": "Probes", "filter": {"run": audit}, "size": 1, "reviews_per_item": 2}
    queue = olga("post", "queues/", terms)["id"]
    for who in people:
        who("post", f"items/{QueueItem.objects.get().pk}/review/", failure())
    assert olga("get", "agreement/", {"queue": queue})["kinds"][0]["units"] == 1


def test_an_environment_s_count_of_runs_is_that_of_its_list(environment, run, olga, project):
    olga("post", "trainings/", {"environment": environment.pk})
    [(_, _, count, latest)] = olga.pages.get(f"/projects/{project.pk}/environments/").context[
        "rows"
    ]
    listed = olga.pages.get(f"/environments/{environment.pk}/runs/").context["page"]
    assert (count, len(listed), latest) == (2, 2, run)
