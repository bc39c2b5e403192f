"""An episode that was played call by call, told again as the trainer's turns."""

from environments.harness import Harness
from environments.storage.diffs import given_tree
from environments.storage.snapshots import SnapshotStore
from environments.trajectory import Step, Stop, ToolCall, ToolResult, Trajectory
from webapp.training.schemas import regroup_into_turns


def test_a_turn_that_goes_on_into_the_next_stage_keeps_whose_files_are_whose(tmp_path):
    calls = [ToolCall("1", "submit", "{}"), ToolCall("2", "bash", "{}")]
    first, second = (Step(tool_calls=[call], results=[ToolResult(call.id, "")]) for call in calls)
    store = SnapshotStore(tmp_path)
    trees = [store.put_files(dict.fromkeys(names, "Text.")) for names in ("", "b", "bc")]
    start, staged, edited = (store.commit("", tree) for tree in trees)
    first.before, first.stage_end, first.after, second.after = start, start, staged, edited
    played = Trajectory("", "", [first, second], Stop.FINISHED)
    retold = regroup_into_turns(played, [Step(tool_calls=calls)], Harness())
    assert list(given_tree(store, {}, retold.steps)) == ["b"]
