import pytest
from django.db.models import F

from environments.tasks import Task
from environments.trajectory import Step, Stop
from webapp.runs.models import Run
from webapp.runs.reports import unsolved

CUT_OFF = [Step("So", stop=Stop.TOKEN_LIMIT)]


@pytest.fixture
def run(environment, recorded):
    groups = {1: ["A: 9", "A: 9", CUT_OFF], 2: ["A: 3", "A: 9", CUT_OFF], 3: ["A: 4"] * 3}
    return recorded(environment, groups)


def test_an_unsolved_task_says_what_its_attempts_share(run, api):
    [task] = api("get", f"runs/{run.pk}/unsolved/")["results"]
    assert (task["task"], len(task["rollouts"])) == ("1", 3)
    assert [(each["name"], each["attempts"]) for each in task["signs"]] == [
        ("Failed the gate format", 1),
        ("Stopped: token limit", 1),
    ]
    assert (task["verdicts"][0]["name"][:10], task["verdicts"][0]["attempts"]) == ("correct: 9", 2)
    signs = api("get", f"runs/{run.pk}/signs/")
    assert [signs[key] for key in ("unsolved", "mixed", "solved", "read")] == [1, 1, 1, 9]
    assert signs["signs"] == [
        {"name": name, "unsolved": 1, "failures": 2, "successes": 0}
        for name in ("Failed the gate format", "Stopped: token limit")
    ]


def test_a_run_s_list_and_find_take_the_same_rollouts_for_unsolved(run, api):
    def tasks(path, **query):
        return "".join(each["task"] for each in api("get", path, query)["results"])

    listed = f"runs/{run.pk}/rollouts/"
    kinds = ("unsolved", "mixed", "solved")
    assert [tasks(listed, groups=kind) for kind in kinds] == ["111", "222", "333"]
    assert tasks("rollouts/", unsolved="true") == "111"


@pytest.mark.parametrize(("most", "read"), [(8, 6), (2, 2)])
def test_of_a_large_run_whole_groups_are_read(run, api, editor, monkeypatch, most, read):
    monkeypatch.setattr(unsolved, "MAX_READ", most)
    signs = api("get", f"runs/{run.pk}/signs/")
    assert (signs["read"], signs["unsolved"]) == (read, 1)
    assert editor.get(f"/runs/{run.pk}/unsolved/").status_code == 200


def test_a_rollout_that_never_ran_has_left_out_no_call(make_environment, launch, api):
    target = '{"actions": [{"name": "pay", "kwargs": {}}]}'
    run = launch(make_environment([Task(id=1, prompt="Pay.", target=target)]), "noop")
    api("post", f"runs/{run.pk}/cancel/")
    assert api("get", f"rollouts/{run.rollouts.get().pk}/")["expected_calls"] is None


def test_where_a_task_has_several_groups_they_are_not_called_tasks(run, editor):
    run.rollouts.filter(task_key="1", attempt=3).update(group=9)
    Run.objects.update(revision=F("revision") + 1)
    assert "Why 2 groups are unsolved" in editor.get(f"/runs/{run.pk}/").text
