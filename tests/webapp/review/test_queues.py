import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection as database
from django.db.models import F

from tests import standin as stand
from tests.webapp.markup import unwrapped
from webapp.review.models import Annotation, Assignment


@pytest.fixture
def team(person):
    return person("ann"), person("bob"), person("cy")


def make(api, **settings):
    return api("post", "queues/", {"name": "Check", **settings})["id"]


def take(who, queue):
    return who("post", f"queues/{queue}/next/")["item"]


def review(who, queue, verdict, **more):
    item = take(who, queue)
    who("post", f"items/{item['id']}/review/", {"verdict": verdict, **more})
    return item


def states(api, queue):
    return [item["state"] for item in api("get", f"queues/{queue}/items/")["results"]]


def test_reviewers_at_the_same_time_give_each_item_just_its_reviews(run, api, team):
    queue = make(api, reviews_per_item=2)

    def work_through(who):
        while item := take(who, queue):
            who("post", f"items/{item['id']}/review/", {"verdict": "success"})
        database.close()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work_through, team))
    items = api("get", f"queues/{queue}/items/")["results"]
    assert [(item["state"], len(item["reviews"])) for item in items] == [("agreed", 2)] * 6


def test_an_item_is_kept_for_a_while_and_a_skipped_one_goes_to_the_others(ids, api, team):
    ann, bob, cy = team
    queue = make(api, filter={"ids": ids[:1]})
    item = take(ann, queue)
    assert (take(ann, queue), take(bob, queue)) == (item, None)
    assert (
        "in hand"
        in cy("post", f"items/{item['id']}/review/", {"verdict": "success"}, 400)["detail"]
    )
    Assignment.objects.update(changed=F("changed") - timedelta(hours=1))
    assert take(bob, queue) == item
    for who in team:
        assert states(api, queue) == ["open"]
        who("post", f"items/{item['id']}/skip/")
    assert (states(api, queue), take(cy, queue)) == (["disputed"], None)


def test_a_skip_can_be_taken_back_and_no_item_waits_for_one_who_has_left(ids, api, team, person):
    ann, owner = team[0], person("olga", "owner")
    queue = make(api, filter={"ids": ids[:1]}, reviews_per_item=2, reviewers=["ann", "bob"])
    item = take(ann, queue)
    ann("post", f"items/{item['id']}/skip/")
    ann("post", f"items/{item['id']}/review/", {"verdict": "success"})
    members = {each["username"]: each["id"] for each in api("get", "members/")["results"]}
    owner("delete", f"members/{members['bob']}/")
    assert states(api, queue) == ["disputed"]


def test_each_draw_is_new_unless_it_has_a_seed(ids, api, team):
    def order(**seed):
        return tuple(
            item["rollout"] for item in api("get", f"queues/{make(api, **seed)}/items/")["results"]
        )

    assert (len({order() for _ in range(5)}) > 1, order(seed=1)) == (True, order(seed=1))


def test_reviews_are_hidden_until_the_item_has_them_all(run, ids, api, team, person):
    (ann, bob, cy), owner = team, person("olga", "owner")
    api("post", f"rollouts/{ids[1]}/annotations/", {"text": "Earlier words."})
    queue = make(api, filter={"ids": [ids[1]]}, reviews_per_item=2, reviewers=["ann", "bob"])
    item = review(ann, queue, "failure", labels=["Gamed the reward"], text="Secret, @bob.")
    earlier, made = (
        each["id"] for each in ann("get", f"rollouts/{ids[1]}/annotations/")["results"]
    )
    ann("post", f"annotations/{earlier}/comments/", {"text": "Secret."}, 400)

    def traces(who):
        texts = [
            who.pages.get(path).text
            for path in (
                f"/items/{item['id']}/",
                f"/queues/{queue}/",
                f"/rollouts/{ids[1]}/",
                f"/projects/{run.project_id}/inbox/",
            )
        ]
        texts += [
            json.dumps(who("get", path))
            for path in (f"queues/{queue}/items/", f"rollouts/{ids[1]}/annotations/", "inbox/")
        ]
        texts.append(who("get", "rollouts/export/", {"kind": "annotations"}).getvalue().decode())
        filters = ({"label": "*"}, {"verdict": "failure"}, {"reviewer": "ann"})
        counts = [who("get", "rollouts/", each)["count"] for each in filters]
        counts += [
            len(who("get", "failures/")["labels"]),
            who.pages.get(f"/annotations/{made}/").status_code != 404,
        ]
        counts.append(who("post", f"environments/{run.environment_id}/reward/check/")["bad"])
        return "Secret" in "".join(texts), set(map(int, counts)), "Earlier" in "".join(texts)

    assert traces(bob) == traces(owner) == (False, {0}, True)
    ann("post", f"rollouts/{ids[1]}/annotations/", {"step": 1, "text": "Secret step."})
    assert (traces(bob), bob("get", "failures/")["hidden"]) == ((False, {0}, True), 2)
    assert "Earlier" not in bob.pages.get(f"/items/{item['id']}/").text
    review(bob, queue, "failure", labels=["Gamed the reward"])
    make(api, filter={"ids": [ids[1]]})
    assert traces(bob) == traces(cy) == (True, {1}, True)
    assert (
        "no longer hidden"
        in bob("post", f"items/{item['id']}/review/", {"verdict": "success"}, 400)["detail"]
    )


@pytest.mark.either_database
def test_a_blind_reviewer_finds_the_reward_nowhere(run, ids, api, person, work):
    ann, environment = person("ann", "editor"), f"environments/{run.environment_id}"
    again = api("post", f"runs/{run.pk}/regrade/")["id"]
    work()
    queue = make(api, filter={"run": run.pk, "task": "1"}, hides_reward=True)
    item = review(ann, queue, "success")
    both = f"runs={run.pk}"
    for path in (
        f"runs/{run.pk}/",
        f"runs/{again}/",
        f"runs/{run.pk}/reward/1/",
        f"rollouts/{ids[0]}/",
        f"rollouts/{ids[0]}/download/",
        f"rollouts/{ids[0]}/fork/",
        f"rollouts/{ids[0]}/beside/{ids[1]}/",
        f"{environment}/reward/reviewers/",
    ):
        assert ann.pages.get(f"/{path}").status_code == 403, path
    for path in (
        f"{environment}/compare/?{both}",
        f"{environment}/reward/diff/",
        f"{environment}/runs/",
        f"projects/{run.project_id}/environments/",
        f"items/{item['id']}/",
        f"projects/{run.project_id}/find/?task=1",
    ):
        assert not re.search(r">\s*(mean )?[01]\.\d\d", ann.pages.get(f"/{path}").text), path
    for method, path in (
        ("get", f"runs/{run.pk}/"),
        ("get", f"runs/{run.pk}/rollouts/"),
        ("get", f"{environment}/compare/?{both}"),
        ("get", f"rollouts/{ids[0]}/exchanges/?part=correct"),
        ("post", f"{environment}/reward/preview/"),
        ("post", f"{environment}/reward/check/"),
        ("post", f"{environment}/reward/fit/"),
        ("post", f"{environment}/reward/behaviours/"),
        ("post", f"{environment}/reward/failures/"),
        ("post", f"runs/{run.pk}/regrade/"),
    ):
        ann(method, path, status=403)
    shown = ann("get", f"rollouts/{ids[0]}/")
    assert [shown[key] for key in ("reward", "success", "advantage", "parts")] == [
        None,
        None,
        None,
        {},
    ]
    assert {each["mean_reward"] for each in ann("get", "runs/")["results"]} == {None}
    for filter_ in (
        {"outcome": "success"},
        {"outcome": "failure"},
        {"low": 0},
        {"part": "correct"},
    ):
        assert ann("get", "rollouts/", {"task": "1", **filter_})["count"] == 0
    for order in ("reward", "-reward"):
        last = ann("get", "rollouts/", {"run": run.pk, "sort": order})["results"][-2:]
        assert [(row["id"], row["reward"]) for row in last] == [(ids[0], None), (ids[1], None)]
    table = ann("get", "rollouts/export/", {"kind": "csv", "task": "1"}).getvalue().decode()
    assert not re.search(r",[01]\.\d|true|false", table)
    ann("get", "rollouts/export/", {"kind": "reward_pairs", "task": "1"}, 400)
    ann("post", f"items/{item['id']}/review/", {"verdict": "failure"})
    review(ann, queue, "success")
    assert ann("get", f"rollouts/{ids[0]}/")["success"] is True
    assert (
        "reviews stand"
        in ann("post", f"items/{item['id']}/review/", {"verdict": "success"}, 400)["detail"]
    )


def test_an_adjudication_replaces_the_reviews_but_not_their_agreement(ids, api, team):
    ann, bob, cy = team
    queue = make(api, filter={"ids": ids[:2]}, reviews_per_item=2, reviewers=["ann", "bob"])
    item = review(ann, queue, "failure", labels=["Broke a rule"])
    cy("post", f"items/{item['id']}/settle/", {"verdict": "success"}, 400)
    for who in (ann, bob, bob):
        review(who, queue, "success")
    assert (states(api, queue), api("get", "failures/")["verdicts"]) == (
        ["disputed", "agreed"],
        {"disputed": 1, "success": 1},
    )
    ann("post", f"items/{item['id']}/settle/", {"verdict": "failure"}, 403)
    cy("post", f"items/{item['id']}/settle/", {"verdict": "failure", "labels": ["Did not check"]})
    counts, [agreement] = (
        api("get", "failures/"),
        api("get", "agreement/", {"queue": queue})["kinds"],
    )
    assert ([each["label"] for each in counts["labels"]], counts["verdicts"]) == (
        ["Did not check"],
        {"failure": 1, "success": 1},
    )
    assert (agreement["raters"], agreement["alpha"], agreement["pairs"][0]["same"]) == (2, 0, 0.5)
    api("delete", f"queues/{queue}/")
    cy("put", f"annotations/{Annotation.objects.get(is_final=True).pk}/", {"text": "Hm."}, 403)
    assert api("get", "failures/") == counts


@pytest.mark.parametrize(
    ("settings", "places"),
    [
        ({"sample": "failures"}, {1, 3, 5}),
        ({"sample": "high_reward", "size": 3}, {0, 2, 4}),
        ({"sample": "parts_that_disagree"}, {1, 3, 5}),
    ],
)
def test_samples(ids, api, team, settings, places):
    items = api("get", f"queues/{make(api, **settings)}/items/")["results"]
    assert {ids.index(item["rollout"]) for item in items} == places


def test_pairs_are_of_one_task_and_none_is_added_twice(ids, api, team):
    queue = make(api, pairwise=True, size=2)
    api("post", f"queues/{queue}/items/")
    assert "leave no" in api("post", f"queues/{queue}/items/", status=400)["detail"]
    items = api("get", f"queues/{queue}/items/")["results"]
    assert sorted(sorted([i["rollout"], i["rival"]]) for i in items) == [ids[:2], ids[2:4], ids[4:]]
    team[0]("post", f"items/{items[0]['id']}/review/", {"verdict": "success"}, 400)
    assert (
        "needs 4 reviewers"
        in api("post", "queues/", {"name": "x", "reviews_per_item": 4}, 400)["detail"]
    )


def ask(api, connection):
    question = {"question": "Does it say that it is done?", "label": "Boasting", "filter": {}}
    return api("post", "queues/ask/", {**question, "connection": connection.pk})["id"]


def test_a_model_s_labels_cite_steps_and_count_as_its_own_until_confirmed(
    ids, api, team, connection, standin, work
):
    standin.respond = stand.judge
    queue = ask(api, connection)
    work()
    assert [api("get", f"queues/{queue}/")["inquiry"][key] for key in ("state", "yes", "no")] == [
        "done",
        3,
        3,
    ]
    [counts] = api("get", "failures/")["labels"]
    assert (counts["label"], counts["rollouts"], counts["model_labelled"]) == ("Boasting", 0, 3)
    said = review(team[0], queue, "confirm")["suggestion"]
    assert (said["model"], said["step"], said["cited"], said["text"]) == ("tiny", 1, [], "On done.")
    item = review(team[0], queue, "reject")
    [counts] = api("get", "failures/")["labels"]
    assert (counts["rollouts"], counts["model_labelled"]) == (1, 2)
    assert "Is the model right?" in team[0].pages.get(f"/items/{item['id']}/").text
    page = unwrapped(team[0].pages.get(f"/queues/{queue}/").text)
    assert "confirmed <b>1</b> and rejected <b>1</b>" in page


@pytest.mark.either_database
def test_no_answer_is_not_a_no_and_can_be_asked_again(ids, api, team, connection, standin, work):
    standin.respond = lambda request: (
        stand.reply("Hm.") if "A: 10" in request.prompt else stand.judge(request)
    )
    queue = ask(api, connection)
    work()
    figures = ("yes", "no", "unanswered")
    assert [api("get", f"queues/{queue}/")["inquiry"][key] for key in figures] == [2, 3, 1]
    standin.respond = stand.judge
    api("post", f"queues/{queue}/resume/")
    work()
    assert [api("get", f"queues/{queue}/")["inquiry"][key] for key in figures] == [3, 3, 0]


def test_a_refused_key_ends_the_asking(ids, api, team, connection, standin, work):
    standin.respond = lambda _: stand.failure(401)
    queue = ask(api, connection)
    work()
    inquiry = api("get", f"queues/{queue}/")["inquiry"]
    assert (inquiry["state"], inquiry["no"]) == ("failed", 0)


def test_neither_unsolved_nor_the_queue_s_list_tells_a_blind_reward(
    environment, recorded, api, person, editor
):
    run = recorded(environment, {1: ["A: 9", "A: 2"], 2: ["A: 9", "A: 8"]})
    hidden = list(run.rollouts.filter(attempt=2).values_list("id", flat=True))
    ann, bob = person("ann"), person("bob")
    asked = {"name": "Blind", "hides_reward": True, "reviews_per_item": 2}
    queue = api(
        "post", "queues/", {**asked, "reviewers": ["ann", "bob"], "filter": {"ids": hidden}}
    )
    assert [who("get", "rollouts/?unsolved=true")["count"] for who in (api, ann)] == [2, 0]

    items = [each["id"] for each in api("get", f"queues/{queue['id']}/items/")["results"]]
    for item in items:
        for who, verdict in ((ann, "success"), (bob, "failure")):
            who("post", f"items/{item}/review/", {"verdict": verdict})
    assert "1.10" not in editor.get(f"/queues/{queue['id']}/").text
    assert "Keep as a test" not in editor.get(f"/items/{items[0]}/").text
    for item in items:
        editor.post(f"/items/{item}/", {"do": "settle", "verdict": "failure"})
    assert "1.10" in editor.get(f"/queues/{queue['id']}/").text
    assert "Keep as a test" in editor.get(f"/items/{items[0]}/").text


def test_an_editor_who_reviews_alone_can_keep_the_item_as_a_test(ids, api, person):
    ann = person("ann", "editor")
    item = review(ann, make(api, filter={"ids": ids[:1]}), "failure")
    assert "Keep as a test" in ann.pages.get(f"/items/{item['id']}/").text
