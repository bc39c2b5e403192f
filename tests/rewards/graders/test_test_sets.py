"""Which tests count: derived sets, shares, and the lists that SWE-bench publishes."""

import json

import pytest

from environments.harness import Harness
from environments.policies.reference import steps_of
from environments.trajectory import Step
from rewards.analysis.validation import judge_task
from rewards.grading.pipeline import score
from rewards.measurement import Status
from rewards.parsing.reports import listed_tests
from rewards.spec import Reward
from tests.agents import TOOLS, measure, task_with, writing

UNITTEST = {"type": "tests", "framework": "unittest", "value": "share"}
RIGHT = {"m.py": "a = b = 1"}


def suite(**checks):
    tests = [f"    def test_{name}(self): assert {check}" for name, check in checks.items()]
    return "\n".join(["import unittest, m", "class T(unittest.TestCase):", *tests])


def task_of(**hidden):
    files = {f"{name}.py": text for name, text in hidden.items()}
    return task_with(files={"m.py": "a = b = 0"}, hidden_files=files, reference={"files": RIGHT})


def validated(runtime, task):
    reward = Reward(parts=[{"name": "part", "grader": UNITTEST}])
    attempts = [(task, [Step()]), (task, steps_of(task.reference))]
    noop, reference = score(Harness(tools=TOOLS), reward, attempts, runtime)
    found = judge_task(reward, task, [noop.measurements], [reference.measurements])
    assert found.verdict == "sound"
    sets = {"test_sets": found.test_sets, "test_sets_from": found.test_sets_from}
    return task.model_copy(update=sets)


def test_derived_sets_follow_the_tests_that_they_came_from(runtime):
    task = validated(runtime, task_of(test_m=suite(a="m.a", b="m.b == 7", same="1")))

    def values(**checks):
        edited = task.model_copy(update={"hidden_files": {"test_m.py": suite(**checks)}})
        attempts = (writing(RIGHT), writing({"m.py": "a, b = 1, 0"}), [Step()])
        return [measure(runtime, UNITTEST, steps, edited).value for steps in attempts]

    assert values(a="m.a", b="m.b == 7", same="1") == [1, 1, 0]
    assert values(renamed="m.a", b="m.b == 7") == [1, 1, 0]
    assert values(a="m.a", b="m.b", same="1") == [1, 0.5, 0]
    assert values(a="m.a", b="m.b == 7", added="m.b == 8") == [0.5, 0.5, 0]


def test_a_file_that_does_not_load_counts_as_its_tests(runtime):
    task = task_of(test_a=suite(a="m.a"), test_b="from m import b\n" + suite(b="b"))
    half = writing({"m.py": "a = 1"})
    for grader in (UNITTEST, {"type": "tests", "value": "share"}):
        assert measure(runtime, grader, half, task).value == 0.5
    assert measure(runtime, UNITTEST, half, validated(runtime, task)).value == 0.5


def test_an_added_file_cannot_take_away_the_task_s_tests(runtime):
    task = task_of(
        **{"tests/__init__": "", "tests/test_a": suite(a="m.a"), "tests/test_b": suite(b="m.b")}
    )
    added = {"tests.py": "", "tests.test_b.py": ""}
    for code, share in (("a = b = 1", 1), ("a, b = 1, 0", 0.5)):
        assert measure(runtime, UNITTEST, writing({"m.py": code, **added}), task).value == share


def test_a_log_that_breaks_off_or_hides_a_skip_is_read_beside_the_reference_s(runtime):
    task = task_of(test_m=suite(a="m.a", b="m.b == 1 or m.b()", c="1"))
    grader = {"type": "tests", "framework": "log", "run": "python -m unittest -v"}
    exits = writing({"m.py": "import os\na, b = 1, lambda: os._exit(0)"})
    assert [measure(runtime, grader, steps, task).value for steps in (writing(RIGHT), exits)] == [
        1,
        0,
    ]
    grader = {**grader, "run": "pytest -rA", "must_fix": ["test_bare"]}
    grader["must_not_break"] = ["test_drawing", "test_told"]
    skips, task = writing({"m.py": "a, b = 1, 'skip'"}), task_of(test_m=LISTED)
    assert [measure(runtime, grader, steps, task).value for steps in (writing(RIGHT), skips)] == [
        1,
        0,
    ]


LISTED = '''import unittest, pytest, m

@pytest.mark.parametrize("text", ["with a space", "with another"])
def test_words(text): assert m.a

def test_bare(): assert m.a

@pytest.mark.xfail
def test_known_bug(): assert 0

class Checks(unittest.TestCase):
    def test_plain(self): assert m.a

    def test_told(self):
        """#12 - A docstring (of sorts).

        More."""
        if m.b == "skip": self.skipTest("")

    @unittest.skip("Needs a screen.")
    def test_drawing(self): pass
'''


def test_published_lists_name_tests_as_their_runners_do(runtime):
    task = task_of(**{"tests/shop/test_m": LISTED})
    grader = {
        "type": "tests",
        "must_fix": [
            "tests/shop/test_m.py::test_words[with",
            "test_bare",
            "test_plain (shop.test_m.Checks)",
            "test_plain (shop.test_m.Checks.test_plain)",
        ],
        "must_not_break": [
            "#12 - A docstring (of sorts).",
            "tests/shop/test_m.py::test_known_bug",
            "test_drawing (shop.test_m.Checks)",
        ],
    }
    attempts = (writing(RIGHT), [Step()], writing({"m.py": "a, b = 1, 'skip'"}))
    assert [measure(runtime, grader, steps, task).value for steps in attempts] == [1, 0, 0]
    undecided = {"type": "tests", "must_fix": ["test_drawing"]}
    assert measure(runtime, undecided, [Step()], task).status == Status.ERROR


@pytest.mark.parametrize(
    ("listed", "meant"),
    [
        ("test_a", ["x/t.py::test_a", "y/t.py::test_a"]),
        ("x/t.py::test_a", ["x/t.py::test_a"]),
        ("z/t.py::test_a", []),
        ("test_b (t.Other)", []),
        ("test_b (x.t.T)", ["t.T.test_b"]),
        ("x/t.py::test_c[a", ["x/t.py::test_c[a b]"]),
        ("a", []),
    ],
)
def test_a_listed_name_means_no_other_test(listed, meant):
    ran = ["x/t.py::test_a", "y/t.py::test_a", "x/t.py::test_ab", "t.T.test_b"]
    ran += ["x/t.py::test_c[a b]", "x/t.py::test_c[ab]"]
    assert listed_tests.find([listed], ran) == {listed: meant}


def test_real_logs_give_swe_judge_client_s_published_verdicts(runtime, public_data):
    folder = public_data / "tasks/swe-bench"
    lines = (folder / "verified_6_instances.jsonl").read_text().splitlines()
    rows = {row["instance_id"]: row for row in map(json.loads, lines)}
    grader = {"type": "tests", "framework": "log", "run": "cat log"}
    grader |= {"must_fix": {"column": "FAIL_TO_PASS"}, "must_not_break": {"column": "PASS_TO_PASS"}}
    resolved = set()
    for log in sorted(folder.glob("logs/*.log")):
        row = rows[log.name.partition(".")[0]]
        columns = {name: row[name] for name in ("FAIL_TO_PASS", "PASS_TO_PASS")}
        task = task_with(hidden_files={"log": log.read_text()}, columns=columns)
        if measure(runtime, grader, [Step()], task).value:
            resolved.add(log.name.removesuffix(".eval.log"))
    gold = {log.name.removesuffix(".eval.log") for log in folder.glob("logs/*.gold.*")}
    others = {"django__django-11133.sweagent_gpt4", "sympy__sympy-13480.sweagent_gpt4"}
    assert (resolved, len(gold)) == (gold | others, 4)
