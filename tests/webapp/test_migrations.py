from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from environments.trajectory import Step
from tests.agents import call


def test_earlier_rollouts_get_their_lengths_and_tool_errors(environment, recorded):
    run = recorded(environment, {1: [[call("gone", say="Hm", a=1), Step("A: 2", "why")], "A: 0"]})
    counts = run.rollouts.order_by("id").values_list("characters", "tool_errors")
    assert list(counts.all()) == [(17, 1), (4, 0)]
    latest = MigrationExecutor(connection).loader.graph.leaf_nodes()
    for targets in ([("runs", "0001_initial")], latest):
        MigrationExecutor(connection).migrate(targets)
    assert list(counts.all()) == [(17, 1), (4, 0)]
