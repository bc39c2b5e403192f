import json

from hypothesis import given
from hypothesis import strategies as st

from environments.tasks import Task
from environments.trajectory import Step, ToolCall, ToolResult, Trajectory
from rewards.analysis import calls

NAMED = '{"actions": [{"name": "send the report"}]}'
CALLS = st.lists(
    st.tuples(st.sampled_from("abc"), st.fixed_dictionaries({"n": st.integers(0, 2)})), max_size=8
)


def played(made, answers=None):
    steps = [
        Step(
            tool_calls=[ToolCall("1", tool, json.dumps(arguments))],
            results=[ToolResult("1", (answers or {}).get(number, "Done."))],
        )
        for number, (tool, arguments) in enumerate(made, 1)
    ]
    return Trajectory("", "", steps)


def expecting(wanted, **more):
    actions = [{"name": tool, "kwargs": arguments, **more} for tool, arguments in wanted]
    return Task(id=1, prompt="Do it.", target=json.dumps({"actions": actions}))


def test_each_expected_call_meets_the_nearest_that_did_not_fail():
    wanted = [("book", {"to": "SEA", "bags": [1, 2]}), ("book", {"to": "JFK"}), ("pay", {"n": 1})]
    wanted.append(("thank", {}))
    made = [
        ("pay", {"n": 1}),
        ("book", {"to": "JFK"}),
        ("look", {}),
        ("book", {"to": "SEA", "bags": [True], "seat": "3A"}),
    ]
    found = calls.match_to_task(expecting(wanted), played(made, {1: "Error: no such card"}))
    assert [(each.kind, each.tool, each.step) for each in found] == [
        ("differs", "book", 4),
        ("made", "book", 2),
        ("refused", "pay", 1),
        ("missing", "thank", None),
        ("extra", "look", 3),
    ]
    assert list(map(str, found[0].differences)) == [
        "bags[0] is true, not 1",
        "bags[1] lacks 2",
        'seat is "3A", not absent',
    ]


def test_only_a_list_of_the_agent_s_calls_is_expected():
    for target in (None, "18", '{"actions": ["walk"]}', '{"actions": 3}', "[]", NAMED):
        assert calls.expected_calls(Task(id=1, prompt="Do it.", target=target)) is None
    assert calls.expected_calls(expecting([("reboot", {})], requestor="user")) == []
    reference = {"calls": [{"say": "Hello."}, {"tool": "refund", "arguments": {"order": 7}}]}
    task = Task(id=1, prompt="Do it.", reference=reference, state={"orders": []})
    assert calls.expected_calls(task) == [calls.ComparedCall("refund", {"order": 7})]


@given(CALLS, st.data())
def test_the_expected_calls_in_any_order_are_all_made(wanted, data):
    found = calls.match_to_task(expecting(wanted), played(data.draw(st.permutations(wanted))))
    assert [each.kind for each in found or []] == ["made"] * len(wanted)


@given(CALLS, CALLS)
def test_lining_up_keeps_each_side_whole_and_in_order(one, other):
    left, right = (calls.calls_made(played(each)) for each in (one, other))
    pairs = calls.align_calls(left, right)
    assert [pair.left for pair in pairs if pair.left] == left
    assert [pair.right for pair in pairs if pair.right] == right
    assert all(pair.left.tool == pair.right.tool for pair in pairs if pair.left and pair.right)
    assert all(pair.is_same for pair in pairs) == (one == other)


@given(st.text("a \n", max_size=300), st.text("ab ", max_size=3), st.text("ab ", max_size=3))
def test_values_that_differ_are_never_shown_alike(start, one, other):
    found = calls.compare_arguments({"text": start + one}, {"text": start + other})
    assert [each.given != each.expected for each in found] == [True] * (one != other)
