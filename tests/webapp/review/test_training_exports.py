import json

import pytest

from environments.tasks import Task
from tests.samples import sums
from webapp.runs.models import Run

HELD_OUT = Task(id="h", prompt="What is 7 plus 1?", target="8", split="held_out")


@pytest.fixture
def run(make_environment, recorded):
    replies = {1: ["A: 2", "A: 0"], 2: ["A: 3", "A: 0"], "h": ["A: 8", "A: 0"]}
    return recorded(make_environment([*sums(2), HELD_OUT]), replies)


def export(api, kind, **query):
    """The replies that a model would learn, and what was left out."""
    response = api("get", "rollouts/export/", {"kind": kind, **query})
    rows = map(json.loads, response.getvalue().splitlines())
    replies = [(row.get("messages") or row["chosen"])[-1]["content"] for row in rows]
    return replies, response.get("Rewardlab-Left-Out")


def test_held_out_tasks_and_failures_are_counted_and_left_out(api, run):
    ids = list(run.rollouts.order_by("id").values_list("id", flat=True))
    for better, worse in (ids[:2], ids[4:]):
        api("post", f"rollouts/{better}/preferences/", {"rival": worse, "verdict": "a"})
    assert export(api, "chat") == (["A: 2", "A: 3"], "held_out=2, failures=3")
    assert export(api, "reward_pairs") == (["A: 2", "A: 3"], "held_out=2")
    assert export(api, "preferences") == (["A: 2"], "held_out=2")
    assert export(api, "chat", include="held_out") == (["A: 2", "A: 3", "A: 8"], "failures=3")
    assert len(export(api, "chat", include=["held_out", "failures"])[0]) == 6
    assert len(api("get", "rollouts/export/", {"kind": "csv"}).getvalue().splitlines()) == 7
    refusal = api("get", "rollouts/export/", {"kind": "chat", "task": "h"}, 400)["detail"]
    assert "held_out=2" in refusal


def test_a_task_that_was_held_out_after_the_run_is_left_out_and_so_is_its_copy(api, run):
    there = f"environments/{run.environment_id}"
    api("post", f"{there}/tasks/bulk/", {"tasks": {"ids": ["1"]}, "action": "held_out"})
    assert export(api, "chat")[0] == ["A: 3"]
    copy = {**sums(2)[1].plain(), "id": "copy", "split": "held_out"}
    api("post", f"{there}/versions/", {"tasks": [copy]})
    api("get", "rollouts/export/", {"kind": "chat"}, 400)


def test_cheats_are_not_taught(api, run, work):
    run.rollouts.filter(task_key="1", success=True).update(flags="touched_tests")
    assert export(api, "reward_pairs") == (["A: 3"], "held_out=2, flagged=1")
    api("post", f"runs/{run.pk}/regrade/")
    work()
    Run.objects.filter(pk=run.pk).update(kind=Run.Kind.RED_TEAM)
    assert "adversarial=6" in api("get", "rollouts/export/", {"kind": "chat"}, 400)["detail"]


def test_the_reviewers_verdict_goes_before_the_reward(api, run):
    paid, unpaid = run.rollouts.filter(task_key="1").order_by("id")
    api("post", f"rollouts/{paid.pk}/annotations/", {"verdict": "failure"})
    api("post", f"rollouts/{unpaid.pk}/annotations/", {"verdict": "success"})
    assert export(api, "chat")[0] == ["A: 0", "A: 3"]


def test_the_page_says_what_is_left_out_before_the_download(editor, run):
    path = f"/projects/{run.project_id}/find/export/?run={run.pk}&kind=chat"
    assert "Attempts at held-out tasks: 2" in editor.get(path).text
    file = editor.get(f"{path}&confirmed=true&include=held_out")
    assert len(file.getvalue().splitlines()) == 3
