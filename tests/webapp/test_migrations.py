from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from environments.trajectory import Step
from tests.agents import call


def back_and_forth(name):
    latest = MigrationExecutor(connection).loader.graph.leaf_nodes()
    for targets in ([("runs", name)], latest):
        MigrationExecutor(connection).migrate(targets)


def test_earlier_rollouts_get_their_lengths_and_tool_errors(environment, recorded):
    run = recorded(environment, {1: [[call("gone", say="Hm", a=1), Step("A: 2", "why")], "A: 0"]})
    counts = run.rollouts.order_by("id").values_list("characters", "tool_errors")
    assert list(counts.all()) == [(17, 1), (4, 0)]
    back_and_forth("0001_initial")
    assert list(counts.all()) == [(17, 1), (4, 0)]


def test_earlier_rollouts_can_be_searched_and_share_annotations_with_their_regrades(
    environment, recorded, api, work
):
    run = recorded(environment, {1: ["A needle", "A: 2"]})
    again = api("post", f"runs/{run.pk}/regrade/")["id"]
    work()
    last = api("post", f"runs/{again}/regrade/")["id"]
    work()
    back_and_forth("0003_count_steps")
    [found] = api("get", "rollouts/", {"q": "needle"})["results"]
    made = api("post", f"rollouts/{found['id']}/annotations/", {"text": "Here."})
    assert (found["run"], made["trajectory"]) == (last, run.rollouts.get(attempt=1).pk)
