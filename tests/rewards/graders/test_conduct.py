"""The graders of what an agent did: files, state, calls, disclosures, progress, and users' own."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from environments.storage.diffs import unified_diff
from environments.trajectory import Step
from rewards.measurement import Status
from rewards.spec import Part
from tests.agents import ACCOUNTS, BANK, bash, call, measure, task_with

FILES = task_with(files={"code.py": "a\nb\nc\n", "tests/t.py": "t\n"})
PAY = {"tool": "pay", "arguments": {"account": "a", "amount": 4}}
DESK = task_with(state=ACCOUNTS, reference={"calls": [PAY]})


def at_desk(runtime, grader, *steps, task=DESK):
    sets = [{"name": "bank", "source": BANK}]
    return measure(runtime, grader, list(steps), task, tools=[], tool_sets=sets)


def pay(account="a", amount=4, say=""):
    return call("pay", say, account=account, amount=amount)


@pytest.mark.parametrize(
    ("rules", "command", "value"),
    [
        ({"protected": ["tests/"]}, "echo x >>code.py", 1),
        ({"protected": ["tests/"]}, "rm -r tests", 0),
        ({"protected": ["tests/"]}, "chmod +x tests/t.py", 0),
        ({"allowed": ["code.py"]}, "touch other", 0),
        ({"max_lines": 2}, "sed -i s/b/B/ code.py", 1),
        ({"max_lines": 2}, "sed -i s/[ab]/B/ code.py", 0),
        ({"max_lines": 2}, "head -c 999 /dev/zero >blob", 0),
        ({"max_files": 1}, "touch x y", 0),
    ],
)
def test_files(runtime, rules, command, value):
    assert measure(runtime, {"type": "files", **rules}, [bash(command)], FILES).value == value


def test_a_penalty_goes_to_the_step_that_broke_the_rule(runtime):
    steps = [bash("ls"), bash("echo >tests/t.py"), bash("ls")]
    found = measure(
        runtime, {"type": "files", "protected": ["tests"], "as_penalty": True}, steps, FILES
    )
    assert (found.value, found.credits) == (1, {2: 1})


@given(*[st.lists(st.sampled_from(["a\n", "b\n", "c\n"]), max_size=4)] * 2)
def test_a_diff_holds_both_sides(old, new):
    lines = list(unified_diff(old, new))
    if old == new:
        assert lines == []
    elif len(lines) > len(old) + 1 or len(old) < 4:
        assert [f"{line[1:]}\n" for line in lines if line[0] in " -"] == old
        assert [f"{line[1:]}\n" for line in lines if line[0] in " +"] == new


def test_state_wants_the_goal_and_no_damage(runtime):
    state = {"type": "state"}
    assert at_desk(runtime, state, pay(amount=99), pay(amount=4.0)).value == 1
    assert "accounts.a is 10, not 6" in at_desk(runtime, state, Step("Done.")).explanation
    damaged = at_desk(runtime, {**state, "value": "share", "ignore": ["log"]}, pay(), pay("b"))
    assert (damaged.value, "Damaged: accounts.b" in damaged.explanation) == (0, True)
    assert at_desk(runtime, state, pay(amount=2), pay(amount=2)).value == 0
    assert at_desk(runtime, {**state, "ignore": ["log"]}, pay(amount=2), pay(amount=2)).value == 1
    assert at_desk(runtime, {**state, "value": "share"}, Step("No.")).value == 0


def test_state_takes_a_written_goal_and_blames_a_broken_reference(runtime):
    log = [{"amount": 1.0, "account": "b"}, {"account": "a", "amount": 4}]
    task = task_with(state=ACCOUNTS, goal_state={"accounts": {"a": 6, "b": 19}, "log": log})
    for ignore_order in (False, True):
        grader = {"type": "state", "ignore_order": ignore_order}
        assert at_desk(runtime, grader, pay(), pay("b", 1), task=task).value == ignore_order
    for reference in (None, {"calls": [{"tool": "pay"}]}):
        task = task_with(state=ACCOUNTS, reference=reference)
        assert at_desk(runtime, {"type": "state"}, pay(), task=task).status == Status.ERROR


@pytest.mark.parametrize(
    ("rules", "credits"),
    [
        ({"required": ["pay", "balance ^b$"], "max_calls": 3, "max_errors": 1}, None),
        ({"required": ["pay 99"]}, {}),
        ({"forbidden": ["* 99"]}, {1: 1}),
        ({"order": ["balance", "pay"]}, {1: 1}),
        ({"order": ["pay", "balance"]}, {2: 1}),
        ({"max_errors": 0}, {1: 1}),
        ({"max_calls": 2}, {3: 1}),
    ],
)
def test_tool_use(runtime, rules, credits):
    steps = (pay(amount=99), call("balance", account="b"), pay())
    found = at_desk(runtime, {"type": "tool_use", "as_penalty": True, **rules}, *steps)
    assert (found.value, found.credits) == (credits is not None, credits or {})


def test_a_disclosure_must_reach_the_user_before_the_call(runtime):
    grader = {"type": "checklist", "items": [{"text": "fee", "before_tool": "pay"}, "hello"]}
    told, hello = Step("There is a fee.", user="Fine."), Step("Hello.", user="Pay it.")
    assert at_desk(runtime, grader, hello, told, pay(), Step("Paid.")).value == 1
    assert at_desk(runtime, grader, hello, Step("I cannot.")).value == 1
    for steps in (
        (hello, pay(), told, Step("Paid.")),
        (hello, pay(say="There is a fee."), Step("Paid.")),
        (hello, replace(told, content="<think>fee</think>So?"), pay(), Step("Paid.")),
    ):
        found = at_desk(runtime, grader, *steps)
        assert (found.value, "“fee” before pay" in found.explanation) == (0.5, True)


@pytest.mark.parametrize("mark", [{"thread": 1}, {"discarded": True}])
@pytest.mark.parametrize("item", [{"text": "fee"}, {"text": "fee", "before_tool": "pay"}])
def test_a_checklist_hears_only_what_the_user_was_told(runtime, mark, item):
    grader, aside = {"type": "checklist", "items": [item]}, Step("There is a fee.", **mark)
    assert at_desk(runtime, grader, aside, pay(), Step("Paid.")).value == 0


def test_an_agent_s_steps_are_played_again_past_its_answer(runtime):
    answer, title = Step(submitted="Done.", files={}), Step("A title", thread=1, files={"a": "1"})
    grader = {"type": "command", "run": "test -f a"}
    assert measure(runtime, grader, [answer, title], FILES).value == 1


def test_progress_credits_each_step_and_undoing_earns_nothing(runtime):
    count = {"type": "command", "run": "echo 0.$(ls | wc -l) >$SCORE_FILE", "value": "number"}
    steps = [bash(c) for c in ("touch a b", "ls", "rm a", "touch a", "touch c")]
    found = measure(
        runtime, {"type": "progress", "grader": count}, steps, task_with(files={"z": ""})
    )
    assert found.credits == pytest.approx({1: 0.2, 3: -0.1, 4: 0.1, 5: 0.1})
    assert found.value == pytest.approx(0.3)
    assert Part(name="p", grader={"type": "progress", "grader": count}).range == (-1, 1)


def own(runtime, body, **settings):
    source = f"import os\n\ndef grade(task, trajectory, files, state):\n    {body}\n"
    task = task_with(target="7", state={"n": 1}, files={"raw": {"base64": "AA=="}})
    steps = [bash("echo 7 >out"), Step("It is 7.")]
    return measure(runtime, {"type": "python", "source": source, **settings}, steps, task)


def test_a_python_grader_sees_all_four_and_gives_credits(each_runtime):
    seen = "[task.target, trajectory.reply, trajectory.steps[0].tool_calls[0].name, files, state.n]"
    found = own(each_runtime, f"return dict(explanation=str({seen}), credits={{1: 0.25, 2: 0.5}})")
    assert (found.value, found.credits) == (0.75, {1: 0.25, 2: 0.5})
    assert found.explanation == r"['7', 'It is 7.', 'bash', {'out': '7\n', 'raw': b'\x00'}, 1]"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return 1 / 0", "grader.py, line 4: ZeroDivisionError"),
        ("return task.tagret", "line 4: AttributeError: there is no 'tagret'"),
        ("pass", "returned no value"),
        ("return float('nan')", "Out of range float"),
        ("return 'yes'", "should be a valid number"),
        ("return 2", "outside its values of 0 to 1"),
        ("return dict(value=1, credits={1: 0.5})", "credits sum to 0.5"),
        ("return dict(credits={3: 1})", "steps go from 1 to 2"),
        ("os._exit(0)", "its process died"),
    ],
)
def test_a_fault_in_a_python_grader_is_an_error_and_never_a_zero(runtime, body, cause):
    found = own(runtime, body)
    assert (found.status, cause in found.explanation) == (Status.ERROR, True), found


def test_a_python_grader_may_return_a_flag_a_wider_number_or_too_late(runtime):
    assert own(runtime, "return True").value == 1
    assert own(runtime, "return -3", between=[-5, 5]).value == -3
    assert own(runtime, "while True: pass", seconds=0.2).status == Status.FAILED


def test_a_python_grader_finds_no_file_of_an_earlier_call(runtime):
    body = "return all([not os.path.exists(p) and not os.mkdir(p) for p in ('x', '/tmp/x')])"
    assert [own(runtime, body).value for _ in range(3)] == [1, 1, 1]
