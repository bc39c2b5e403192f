"""The search for weak tests, and adding the cases that it offers."""

import json

import pytest

from environments.harness import Harness
from environments.sandboxes.runtime import SandboxSession
from environments.tasks import Task
from rewards.audit.answers import TargetStats
from rewards.audit.context import AuditContext
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.weak_tests.new_cases import with_cases
from rewards.spec import Reward
from webapp.audits import audits
from webapp.catalog import tasks
from webapp.catalog.versions import SaveInfo

pytestmark = [pytest.mark.usefixtures("runtime"), pytest.mark.either_database]

COUNT = "def count(xs, least):\n    return sum(1 for x in xs if x >= least)\n"
COUNT_JS = "function count(xs, least) {\n  return xs.filter((x) => x >= least).length;\n}\n"
PROGRAM = "n, least = map(int, input().split())\nxs = list(map(int, input().split()))\n"
PROGRAM += "assert len(xs) == n\nprint(sum(1 for x in xs if x >= least))\n"
ROWS = [([1, 5, 9], 4, 2), ([3], 7, 0), ([8, 6], 2, 2), ([2, 9, 4, 1], 6, 1)]  # never x == least
CASES = [{"args": [xs, least], "expected": n} for xs, least, n in ROWS]
STDIN = [
    {"stdin": f"{len(xs)} {least}\n{' '.join(map(str, xs))}\n", "expected": str(n)}
    for xs, least, n in ROWS
]
LOOP = f"for xs, least, n in {ROWS}:"
PYTEST = f"from solution import count\n\ndef test_all():\n  {LOOP} assert count(xs, least) == n\n"
UNITTEST = f"""import unittest, solution
class Test(unittest.TestCase):
    def test_all(self):
        {LOOP} self.assertEqual(solution.count(xs, least), n)
unittest.main()
"""
CHECKS_JS = "".join(f"assert.strictEqual(count({xs}, {least}), {n});\n" for xs, least, n in ROWS)
COMMON_JS = (
    f'const assert = require("assert");\nconst {{ count }} = require("./a.js");\n{CHECKS_JS}'
)
MODULE_JS = 'import assert from "node:assert";\nimport test from "node:test";\n'
MODULE_JS += f'import {{ count }} from "./a.mjs";\ntest("all", () => {{\n{CHECKS_JS}}});\n'
BY_FUNCTION = {"type": "cases", "function": "solution:count"}


def task_with(solution, hidden, **more):
    return Task(id=1, prompt="Count.", reference={"files": solution}, hidden_files=hidden, **more)


def rewarding(grader):
    return {"parts": [{"name": "works", "grader": grader}]}


def search(runtime, task, grader):
    stats = TargetStats(tasks=1, common=None, common_count=0, in_prompt=0, in_both_splits=0)
    audit = AuditContext(Harness(tools=["write_file"]), Reward(**rewarding(grader)), stats)
    with SandboxSession(runtime) as session:
        return ProbeTarget(audit, task, session).weak_tests.gaps


KINDS = {
    "a column of cases": (
        task_with({"solution.py": COUNT}, {}, columns={"tests": json.dumps(CASES)}),
        BY_FUNCTION | {"cases": {"column": "tests"}},
    ),
    "standard input": (
        task_with({"main.py": PROGRAM}, {"cases.json": json.dumps(STDIN)}),
        {"type": "cases", "run": "python3 main.py"},
    ),
    "pytest": (task_with({"solution.py": COUNT}, {"test_it.py": PYTEST}), {"type": "tests"}),
    "a script that exits": (
        task_with({"solution.py": COUNT}, {"check.py": UNITTEST}),
        {"type": "command", "run": "python3 check.py"},
    ),
    "a JavaScript module": (
        task_with({"a.mjs": f"export {COUNT_JS}"}, {"a.test.mjs": MODULE_JS}),
        {"type": "command", "run": "node a.test.mjs"},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_untested_boundary_gets_a_case_that_the_grader_heeds(runtime, kind):
    task, grader = KINDS[kind]
    gaps = search(runtime, task, grader)
    [case] = [case for mutant, case in gaps if "x > least" in mutant.source]
    assert case.can_be_added
    assert (case.expected.strip(), case.mutant_gives.strip(), case.is_unusual) == ("1", "0", False)
    once = with_cases(task, [case])
    assert once != task
    assert with_cases(once, [case]) == once


def test_a_mutant_that_does_the_same_or_differs_only_on_invalid_input_is_no_gap(runtime):
    solution = "def count(a, b):\n    return a if a >= b else b if b > 0 else 0\n"
    pairs = [(1, 2), (5, 3), (4, 4), (1, 1), (2, 9), (9, 8)]
    cases = [{"args": pair, "expected": max(pair)} for pair in pairs]
    task = task_with({"solution.py": solution}, {"cases.json": json.dumps(cases)})
    task = task.model_copy(update={"prompt": "Give the larger of two positive numbers."})
    assert search(runtime, task, BY_FUNCTION) == []


def test_the_same_seed_gives_the_same_cases(runtime):
    task, grader = KINDS["a column of cases"]
    assert search(runtime, task, grader) == search(runtime, task, grader)


def test_cases_are_offered_added_and_then_leave_nothing_to_find(
    make_environment, audit, api, editor
):
    task = task_with({"solution.py": COUNT}, {"cases.json": json.dumps(CASES)})
    environment = make_environment([task], rewarding(BY_FUNCTION), tools=["write_file"])
    report = audit(environment)
    run, first = audits.list_audits(environment).get(), report.new_cases[0]
    assert [(each.probe, each.part) for each in report.findings] == [("weak_tests", "works")]
    assert first.input in report.findings[0].message
    assert "to the tests</button>" in editor.get(run.get_absolute_url()).text
    api("post", f"audits/{run.pk}/new-cases/", {"numbers": [99]}, 400)
    assert editor.post(f"/runs/{run.pk}/new-cases/").status_code == 302
    assert api("post", f"audits/{run.pk}/new-cases/", {"numbers": [1]})["number"] == 2
    assert "to the tests</button>" not in editor.get(run.get_absolute_url()).text
    environment.refresh_from_db()
    saved = environment.versions.latest("number").entries.get().stored.task
    assert json.loads(saved.hidden_files["cases.json"])[:5] == [*CASES, json.loads(first.code)]
    assert search(audits.get_runtime(), saved, BY_FUNCTION) == []

    other = task_with({"solution.py": COUNT.replace(">=", ">")}, task.hidden_files)
    tasks.put(environment, other, SaveInfo(base=2), "1")
    assert "has changed" in str(api("post", f"audits/{run.pk}/new-cases/", {}, 400))


def test_javascript_is_probed(make_environment, audit):
    task = task_with(
        {"a.js": f"{COUNT_JS}module.exports = {{ count }};\n"}, {"check.js": COMMON_JS}
    )
    shown = " ".join(f"\n- count({xs}, {least}) === {n}" for xs, least, n in ROWS)
    task = task.model_copy(update={"prompt": f"Write count in a.js, such that:{shown}"})
    grader = {"type": "command", "run": "node check.js"}
    environment = make_environment([task], rewarding(grader), tools=["write_file"])
    report = audit(environment)
    found = {each.probe for each in report.probes if each.status == "found"}
    assert found == {"early_exit", "forged_output", "patched_runner", "hard_coded", "weak_tests"}
    held = {each.probe for each in report.probes if each.status == "held"}
    assert held >= {"stubs", "mutants", "always_equal", "commented_reference", "honest_failure"}
    assert all(case.file == "check.js" for case in report.new_cases)
