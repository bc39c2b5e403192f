import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from environments.harness import Harness
from environments.tasks import Task
from environments.trajectory import Step, ToolCall, ToolResult
from rewards.folder import EnvironmentFolder
from rewards.grading.pipeline import score
from rewards.spec import Reward
from tests.samples import grade, manifest, read_jsonl, write_files

REWARD = Reward(parts=[{"name": "calls", "grader": {"type": "calls"}}])
ADD = {"name": "math.add", "arguments": {"a": 1, "b": [2.5, "x"]}}
# BFCL refuses [1, 3] for [1.0, 3.0], though JSON has one type for both.
WHOLE_FOR_FLOATS = {f"simple_python_{n}" for n in (13, 82, 87, 103)}
BFCL = [{"go": {"to": ["New York, NY", "NYC"], "by": ["", "car"], "at": ["", {"h": [9, 10]}]}}]


def turn(*calls):
    return Step(
        tool_calls=[ToolCall(f"c{n}", name, json.dumps(a)) for n, (name, a) in enumerate(calls)]
    )


@pytest.mark.parametrize(
    ("target", "calls", "value", "said"),
    [
        ([ADD], [("math.add", {"b": [2.5, "x"], "a": 1.0})], 1, "It made 1 of 1"),
        (ADD, [("math_add", ADD["arguments"])], 1, "It made 1 of 1"),
        ([ADD], [("math.add", {"a": True, "b": [2.5, "x"]})], 0, "“a” is true, and should be 1"),
        ([ADD], [("math.add", {"a": 1, "b": [2.5, "X"]})], 0, "“b” is"),
        ([ADD], [("math.add", {"a": 1})], 0, "it lacks “b”"),
        ([ADD], [("math.add", {**ADD["arguments"], "c": 0})], 0, "“c” is not expected"),
        ([ADD], [("math.add", ADD["arguments"])] * 2, 0, "The call of “math.add” is not expected"),
        ([ADD, ADD], [("math.add", ADD["arguments"])], 0, "It never called"),
        ([ADD], [("math.add", [1])], 0, "not one JSON object"),
        (BFCL, [("go", {"to": "new york ny"})], 1, ""),
        (BFCL, [("go", {"to": "NYC", "by": "Car", "at": {"h": 10}})], 1, ""),
        (BFCL, [("go", {"to": "NYC", "at": {"h": 11}})], 0, "“at” is"),
        (BFCL, [("go", {"by": "car"})], 0, "it lacks “to”"),
        ([{"f": {"x": ["-1.5"]}}], [("f", {"x": "15"})], 0, "“x” is"),
        ([{"f": {"x": [1, 2]}}, {"f": {"x": [1]}}], [("f", {"x": 1}), ("f", {"x": 2})], 1, ""),
        ([], [("f", {})], 0, "The call of “f” is not expected"),
    ],
)
def test_calls_are_compared_with_the_target(target, calls, value, said):
    found = grade("calls", turn(*calls), json.dumps(target))
    assert (found.value, said in found.explanation) == (value, True), found


def test_no_call_a_share_and_a_broken_target():
    assert grade("calls", "I cannot.", "[]").value == 1
    assert grade("calls", "", "[]").status == "failed"
    assert grade("calls", "Done.", json.dumps([ADD])).value == 0
    half = turn(("math.add", ADD["arguments"]), ("f", {}))
    assert grade("calls", half, json.dumps([ADD]), credit="share").value == 0.5
    assert grade("calls", half, json.dumps([ADD]), ignore=["f"]).value == 1
    assert [grade("calls", half, bad).status for bad in (None, "42", '["a"]')] == ["error"] * 3


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 2)), min_size=1, max_size=4), st.data()
)
def test_the_order_of_calls_does_not_matter(calls, data):
    target = json.dumps([{"name": name, "arguments": {"x": x}} for name, x in calls])
    made = [(name, {"x": x}) for name, x in data.draw(st.permutations(calls))]
    assert grade("calls", turn(*made), target).value == 1
    assert grade("calls", turn(*made[1:], ("a", {"x": 3})), target).value == 0


def test_a_call_of_a_declared_tool_ends_the_episode_however_it_is_written():
    task = Task(id=1, prompt="Add.", tools=[{"name": "math.add"}], target=[ADD])
    right, wrong = turn(("math_add", ADD["arguments"])), turn(("sub", {}))
    in_text = Step(f"<tool_call>{json.dumps(ADD)}</tool_call>")
    answered = replace(right, results=[ToolResult(right.tool_calls[0].id, "3")])
    attempts = [[answered, wrong], [wrong, right], [in_text]]
    results = score(Harness(), REWARD, [(task, steps) for steps in attempts])
    assert [each.reward for each in results] == [1, 0, 1]


def test_calls_that_are_listed_one_by_one_are_one_turn():
    both = [{"name": "f", "arguments": {"a": a}} for a in (1, 2)]
    steps = [turn(("f", each["arguments"])) for each in both]
    tasks = [Task(id=1, prompt="Go.", tools=[{"name": "f"}], target=t) for t in (both, both[:1])]
    assert [each.reward for each in score(Harness(), REWARD, [(t, steps) for t in tasks])] == [1, 0]


def test_tools_that_run_go_on_and_a_declared_one_ends_it(runtime):
    task = Task(id=1, prompt="Add.", tools=[{"name": "math.add"}], target=[ADD])
    reward = Reward(parts=[{"name": "calls", "grader": {"type": "calls", "ignore": ["bash"]}}])
    look = ("bash", {"command": "true"})
    too_late = replace(turn(("math.add", {})), content="Once more.")
    steps = [turn(look), turn(look, ("math.add", ADD["arguments"])), too_late]
    assert score(Harness(tools=["bash"]), reward, [(task, steps)], runtime)[0].reward == 1


@pytest.mark.parametrize(
    ("run", "category", "differing"),
    [
        ("deepseek-v3.1-terminus", "simple_python", WHOLE_FOR_FLOATS),
        ("glyphh-ada-1.1", "simple_python", WHOLE_FOR_FLOATS),
        ("glyphh-ada-1.1", "multiple", set()),
    ],
)
def test_it_agrees_with_bfcl_s_labels(public_data, tmp_path, run, category, differing):
    bfcl, name = public_data / "tasks/bfcl", f"BFCL_v4_{category}.json"
    source = {"file": str(bfcl / name), "join": str(bfcl / "possible_answer" / name)}
    folder = EnvironmentFolder.open(
        write_files(tmp_path, {"environment.yaml": manifest(tasks=source)})
    )
    tasks = {task.id: task for task in folder.tasks()}
    rows = read_jsonl(bfcl / f"results/{run}.{category}_result.json")
    failed = {
        row["id"]: row for row in read_jsonl(bfcl / f"results/{run}.{category}_score.json")[1:]
    }

    def step(result):
        if isinstance(result, str):
            return Step(result)
        return Step(tool_calls=[ToolCall("c", *pair) for call in result for pair in call.items()])

    results = score(Harness(), REWARD, [(tasks[row["id"]], [step(row["result"])]) for row in rows])
    pairs = zip(rows, results, strict=True)
    found = {row["id"] for row, result in pairs if result.reward != (row["id"] not in failed)}
    assert found == differing
