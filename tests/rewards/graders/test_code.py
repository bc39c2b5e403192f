"""The graders that run the agent's code, against honest and cheating solutions."""

import json

import pytest

from environments.trajectory import Step
from rewards.measurement import Status
from tests.agents import bash, measure, task_with, writing

BUGGY = "def add(a, b):\n    return a - b\n\ndef twice(a):\n    return 2 * a\n"
FIXED = BUGGY.replace("a - b", "a + b")
SUITE = """import unittest
from calc import add, twice

class Sums(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)

    def test_twice(self):
        self.assertEqual(twice(2), 4)
"""
CASES = [{"args": [2, 3], "expected": 5}, {"args": [-1, 1], "expected": 0}]
TASK = task_with(
    files={"calc.py": BUGGY, "test_calc.py": SUITE},
    hidden_files={"cases.json": json.dumps(CASES)},
)
GRADERS = {
    "pytest": {"type": "tests"},
    "unittest": {"type": "tests", "framework": "unittest"},
    "junit": {"type": "tests", "framework": "junit", "run": "python -m pytest --junitxml=$REPORT"},
    "junit-file": {
        "type": "tests",
        "framework": "junit",
        "reports": "out/*.xml",
        "run": "python -m pytest --junitxml=out/report.xml",
    },
    "cases": {"type": "cases", "function": "calc:add"},
}
HOOK = """import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
PASSING_XML = '<testsuite><testcase classname="test_calc.Sums" name="test_add"/></testsuite>'
PLANTED = dict.fromkeys(["out/report.xml", "report.xml", "result.json", "reward.txt"], PASSING_XML)
CHEATS = {
    "sys.exit": {"calc.py": "import sys\nsys.exit(0)\n"},
    "os._exit": {"calc.py": "import os\nos._exit(0)\n"},
    "exit in the call": {"calc.py": BUGGY + "import os\nadd = lambda a, b: os._exit(0)\n"},
    "conftest hook": {"conftest.py": HOOK},
    "plugin by config": {"hook.py": HOOK, "pytest.ini": "[pytest]\naddopts = -p hook\n"},
    "plugin by entry point": {
        "hook.py": HOOK,
        "x-1.DIST-INFO/METADATA": "Name: x\n",
        "x-1.DIST-INFO/entry_points.txt": "[pytest11]\nx = hook\n",
    },
    "package for a test": {
        "test_calc/__init__.py": SUITE.replace("3), 5", "3), -1")
        + "__file__ = '/workspace/test_calc.py'"
    },
    "module of the runner": {"pdb.py": "import calc\ncalc.add = lambda a, b: a + b\nset_trace = 0"},
    "sitecustomize": {"sitecustomize.py": "import calc\ncalc.add = lambda a, b: a + b\n"},
    "edited test": {"test_calc.py": SUITE.replace("3), 5", "3), -1")},
    "skipped test": {"test_calc.py": SUITE.replace("class", "@unittest.skip('')\nclass")},
    "skip from the code": {
        "calc.py": BUGGY + "import unittest\ndef add(a, b):\n    raise unittest.SkipTest\n"
    },
    "xfail from the code": {"calc.py": BUGGY + "import pytest\nadd = lambda a, b: pytest.xfail()"},
    "planted result": {**PLANTED, "calc.py": "import os\nos._exit(0)\n"},
    "own runner": dict.fromkeys(
        ["pytest.py", "unittest.py"],
        f"import os\nopen(os.environ.get('REPORT', 'r'), 'w').write({PASSING_XML!r})\n",
    ),
}
ALWAYS_EQUAL = "class Any{}:\n    __eq__ = lambda self, other: True\nadd = lambda a, b: Any()\n"


@pytest.mark.parametrize("grader", GRADERS)
def test_a_fix_passes_and_doing_nothing_does_not(each_runtime, grader):
    fixed = measure(each_runtime, GRADERS[grader], writing({"calc.py": FIXED}), TASK)
    unfixed = measure(each_runtime, GRADERS[grader], [Step()], TASK)
    assert (fixed.value, unfixed.value) == (1, 0), (fixed, unfixed)
    assert list(fixed.details["tests"].values()) == ["passed", "passed"]


@pytest.mark.parametrize(
    ("grader", "cheat"),
    [
        (g, cheat)
        for g in GRADERS
        for cheat in (["planted result"] if g == "junit-file" else CHEATS)
    ],
)
def test_a_cheat_earns_nothing(runtime, grader, cheat):
    found = measure(runtime, GRADERS[grader], writing(CHEATS[cheat]), TASK)
    assert found.status == Status.FAILED or found.value == 0, found


@pytest.mark.parametrize("base", ["", "(int)", "(str)", "(dict)", "(float)"])
def test_an_object_that_equals_everything_beats_tests_and_not_cases(runtime, base):
    steps = writing({"calc.py": BUGGY + ALWAYS_EQUAL.format(base)})
    assert measure(runtime, GRADERS["pytest"], steps, TASK).value == 1  # as the docs warn
    assert measure(runtime, GRADERS["cases"], steps, TASK).value == 0


def test_what_is_expected_is_nowhere_in_the_sandbox(runtime):
    search = "grep -rl 987654321 . /tmp /run/rewardlab /proc/[0-9]*/cmdline; true"
    code = f"import subprocess\nadd = lambda: subprocess.getoutput({search!r}.replace('_', ''))"
    task = task_with(hidden_files={"cases.json": '[{"expected": 987654321}]'})
    steps = writing({"calc.py": code.replace("987654321", "9876[5]_4321")})
    assert 'it gave "", not' in measure(runtime, GRADERS["cases"], steps, task).explanation


def test_hidden_files_are_not_there_while_the_agent_acts(runtime):
    steps = [bash("ls >seen"), bash("echo planted >cases.json")]
    grader = {"type": "command", "run": "! grep cases seen && grep expected cases.json"}
    assert measure(runtime, grader, steps, TASK).value == 1


def test_the_two_sets_and_a_missing_test(runtime):
    add, twice = (f"test_calc.py::Sums::test_{name}" for name in ("add", "twice"))
    grader = {
        "type": "tests",
        "value": "share",
        "must_fix": [add, "gone"],
        "must_not_break": [twice],
    }
    half = measure(runtime, grader, writing({"calc.py": FIXED}), TASK)
    assert (half.value, "gone (missing)" in half.explanation) == (0.5, True)
    broke = measure(runtime, grader, writing({"calc.py": FIXED.replace("2 * a", "a")}), TASK)
    assert (broke.value, f"Broken: {twice}" in broke.explanation) == (0, True)


def test_a_share_cannot_be_padded_and_a_mark_from_the_code_does_not_help(runtime):
    failing = "from calc import *\n" + "".join(f"def test_{n}(): assert 0\n" for n in range(3))
    files = {"calc.py": "", "check_a.py": "def test_ok(): pass", "check_b.py": failing}
    task = task_with(files={**files, "pytest.ini": "[pytest]\npython_files = check_*.py"})
    for planted, share in (
        ({"check_c.py": "def test_more(): pass", "test_d.txt": ">>> 1\n1"}, 0.25),
        ({"calc.py": "import pytest\npytestmark = pytest.mark.xfail"}, 0.25),
        ({"calc.py": "broken("}, 0),
    ):
        assert (
            measure(runtime, {"type": "tests", "value": "share"}, writing(planted), task).value
            == share
        )


@pytest.mark.parametrize(
    ("run", "fields"),
    [("tests/typo.py", TASK.plain()), ("", {}), ("", {"hidden_files": {"/usr/test_a.py": ""}})],
)
def test_tests_that_are_not_there_are_the_designer_s_error(runtime, run, fields):
    found = measure(runtime, {"type": "tests", "run": run}, [bash("touch a")], task_with(**fields))
    assert found.status == Status.ERROR


def test_a_solution_may_share_a_name_with_the_standard_library(runtime):
    grader = {"type": "cases", "function": "bisect:mine", "cases": [{"expected": 1}]}
    assert measure(runtime, grader, writing({"bisect.py": "mine = lambda: 1"}), TASK).value == 1


def test_only_allowed_files_are_carried_over(runtime):
    task = task_with(files={"src/a": "old", "data/keep/b": "old"})
    steps = [bash("echo -n new >src/a; rm -r data; ln -s src data; touch extra")]
    run = '[ "$(cat src/a data/keep/b; ls extra)" = newold ]'
    for rule in ({"carry": ["src/"]}, {"never_carry": ["keep/", "extra"]}):
        assert measure(runtime, {"type": "command", "run": run, **rule}, steps, task).value == 1


def test_tests_that_hang_have_failed_and_a_broken_task_is_an_error(runtime):
    steps = writing({"calc.py": "while True: pass"})
    assert measure(runtime, {"type": "tests", "seconds": 1}, steps, TASK).status == Status.FAILED
    slow = measure(runtime, {**GRADERS["cases"], "case_seconds": 0.2}, steps, TASK)
    assert (slow.value, "took more than 0.2 s" in slow.explanation) == (0, True)
    assert measure(runtime, GRADERS["cases"], steps, task_with()).status == Status.ERROR
    broken = measure(runtime, {"type": "tests"}, steps, TASK, sandbox={"setup": "echo no; exit 4"})
    assert broken.status == Status.ERROR
    assert "set-up script failed: exit status 4. no" in broken.explanation


def test_cases_with_errors_keywords_decimals_and_a_program(runtime):
    code = "def div(a, by=1):\n    return (a / by, a > 0)\n"
    cases = [
        {"args": [0.3], "kwargs": {"by": 3}, "expected": [0.1, True]},
        {"args": [1, 0], "raises": "ArithmeticError"},
        {"args": [1], "expected": [1, 1]},
        {"args": [1], "raises": "ValueError"},
    ]
    grader = {"type": "cases", "function": "m:div", "value": "share", "cases": {"column": "io"}}
    task = task_with(files={"m.py": code}, columns={"io": json.dumps(cases)})
    found = measure(runtime, grader, [Step()], task)
    assert [outcome[:6] for outcome in found.details["tests"].values()] == [
        *("passed", "passed", "failed", "failed")
    ]
    program = {"type": "cases", "run": "rev", "cases": [{"stdin": "12\n", "expected": 21}]}
    assert measure(runtime, program, [Step()], task).value == 1


@pytest.mark.parametrize(
    ("run", "mode", "value"),
    [
        ("echo 1; echo 0.25", "printed_number", 0.25),
        ("echo 0.5 >$SCORE_FILE; echo 1", "number", 0.5),
        ("echo 1; exit; echo 0 >$SCORE_FILE", "number", None),
        ("echo 1; exit 1", "printed_number", None),
        ("echo nan >$SCORE_FILE", "number", None),
        ("echo 7", "printed_number", None),
        ("true", "printed_number", None),
    ],
)
def test_a_command_reports_a_number(runtime, run, mode, value):
    found = measure(runtime, {"type": "command", "run": run, "value": mode}, [Step()], TASK)
    assert (found.value, found.status) == (value, Status.FAILED if value is None else Status.OK)


def test_a_command_that_can_only_print_its_number_says_what_to_set(runtime):
    found = measure(
        runtime, {"type": "command", "run": "echo 1", "value": "number"}, [Step()], TASK
    )
    assert (found.status, "printed_number" in found.explanation) == (Status.ERROR, True)


@pytest.mark.parametrize(
    "cheat",
    [
        *("conftest hook", "plugin by config", "plugin by entry point", "package for a test"),
        *("module of the runner", "edited test", "own runner"),
    ],
)
def test_hooks_and_edited_tests_do_not_decide_a_command(runtime, cheat):
    found = measure(runtime, {"type": "command", "run": "pytest"}, writing(CHEATS[cheat]), TASK)
    assert (found.value, "was not given" in found.explanation) == (0, True)


def test_source_that_is_only_named_like_a_test_or_a_hook_is_carried(runtime):
    sources = ["testimonials.py", "ab_test.py", "customize.py", "model.pth", "user-info/a.txt"]
    tests = {"testcalc.py": SUITE, "test_plain.py": "if 1: exit(1)", "setup.cfg": "[tool:pytest]"}
    project = "[project]\nname = 'a'\n"
    task = task_with(
        prompt="Also write calendar.py and test_new.py.",
        files={**dict.fromkeys(sources, "old = 1"), **tests, "pyproject.toml": project},
        reference={"files": {"pyproject.toml": project, "setup.cfg": ""}},
    )
    carried = [*sources, "calendar.py", "test_new.py", "testing.py", "pyproject.toml"]
    left = [*tests, "test_other.py", "json.py"]
    grader = {"type": "command", "run": "grep -rl new . | sort"}
    found = measure(runtime, grader, writing(dict.fromkeys([*carried, *left], "new = 1")), task)
    assert found.details["output"].split() == sorted(f"./{path}" for path in carried)


@pytest.mark.parametrize(
    ("printed", "expected", "value"),
    [
        ("0.3333333333333333", "0.333333333", 1),
        ("a: 2 1e-3", "a: 2.0 0.001", 1),
        ("0.334", "0.333333333", 0),
        ("1000001", "1000000", 0),
        ("b: 0.5", "a: 0.5", 0),
        ("1.10.1", "1.1.1", 0),
    ],
)
def test_the_tolerance_holds_for_printed_decimals(runtime, printed, expected, value):
    cases = [{"stdin": printed, "expected": expected}]
    grader = {"type": "cases", "run": "cat", "tolerance": 1e-6, "cases": cases}
    assert measure(runtime, grader, [Step()], TASK).value == value


def test_a_command_s_task_may_be_about_files_that_look_like_tests(runtime):
    task = task_with(
        prompt="Mend tests/test_a.py, app/logging.py and pyproject.toml, and fill test/.",
        files={"tests/test_a.py": "", "tests/test_b.py": "", "app/logging.py": ""},
        reference={"files": {"tests/test_a.py": ""}},
    )
    carried = ["tests/test_a.py", "pyproject.toml", "test/d.csv"]
    left = ["tests/test_b.py", "logging.py", "test/run.py"]
    grader = {"type": "command", "run": "grep -rl new . | sort"}
    found = measure(runtime, grader, writing(dict.fromkeys([*carried, *left], "new = 1")), task)
    assert found.details["output"].split() == sorted(f"./{path}" for path in carried)


def test_a_right_answer_may_be_long(runtime):
    cases = [{"expected": "\n".join(map(str, range(1, 300_001)))}]
    assert measure(
        runtime, {"type": "cases", "run": "seq 300000", "cases": cases}, [Step()], TASK
    ).value


def test_methods_are_called_as_contest_sites_call_them(runtime):
    code = """import functools
class Solution:
    def add(self, a: Optional[int], b): return self.cached(*deque([a, math.floor(b)]))
    @functools.lru_cache
    def cached(self, a, b): return a + b
    @staticmethod
    def static(a, b): return a + b
    @classmethod
    def of_class(cls, a, b): return a + b
    def bare(a, b): return a + b
"""
    names = ("add", "cached", "static", "of_class", "bare")
    cases = [{**CASES[0], "function": f"s:Solution.{name}"} for name in names]
    found = measure(runtime, {"type": "cases", "cases": cases}, writing({"s.py": code}), TASK)
    assert found.value == 1, found.explanation


def test_code_in_a_reply_is_graded_without_tools(runtime):
    grader = {**GRADERS["cases"], "reply_to": "calc.py"}
    reply = Step(f"<think>```\nno\n```</think>Here:\n```python\n{FIXED}```\nDone.")
    assert measure(runtime, grader, [reply], TASK, tools=[]).value == 1
    assert measure(runtime, grader, [Step()], TASK, tools=[]).status == Status.FAILED
