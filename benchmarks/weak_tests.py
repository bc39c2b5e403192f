"""The audit's search for weak tests on HumanEval, checked afterwards against HumanEval+.

The audit gets only HumanEval. The programs that check its results run in sandboxes too.
"""

import argparse
import gzip
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from environments.formats.attempts import Attempt
from environments.sandboxes.runtime import SandboxRuntime
from rewards.audit.weak_tests.new_cases import NewCase, with_cases
from rewards.folder import EnvironmentFolder
from rewards.grading.pipeline import score
from tests.installation import Installation
from tests.rewards.graders.test_humaneval import MANIFEST

# It fails if solution.py differs from HumanEval+'s own solution on one of HumanEval+'s inputs.
PLUS_CHECK = """
import copy, json, math
import solution
row = json.load(open("plus.json"))
right = {}
exec(row["prompt"] + row["canonical_solution"], right)

def same(a, b):
    if isinstance(a, (list, tuple)) and type(a) is type(b):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, float) and isinstance(b, (int, float)):
        return math.isclose(a, b, rel_tol=1e-6, abs_tol=row["atol"] or 1e-6)
    return a == b

def passes(module, given, expected):
    try:
        return same(expected, getattr(module, row["entry_point"])(*copy.deepcopy(given)))
    except Exception:
        return False

import original
for given in row["base_input"] + row["plus_input"]:
    expected = right[row["entry_point"]](*copy.deepcopy(given))
    # Where HumanEval's own solution is wrong, a copy of it fails through no fault of the change.
    assert passes(solution, given, expected) or not passes(original, given, expected)
"""


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        return {row["task_id"]: row for row in map(json.loads, lines)}


def run_audit(site, folder, sample):
    """Its new cases, each with the source of its mutant."""
    start = time.perf_counter()
    chosen = ["--sample", str(sample)] if sample else ["--all"]
    command = [*site.command, "audit", folder, *chosen, "--search-budget", "0", "--json"]
    done = subprocess.run(command, env=site.variables, stdout=subprocess.PIPE, check=False)
    report = json.loads(done.stdout)
    print(f"{report['message']} It took {time.perf_counter() - start:.0f} s.")
    found = []
    for case in (NewCase(**each) for each in report["new_cases"]):
        query = f"SELECT body FROM runs_step WHERE rollout_id = {case.rollout} AND number = 1"
        [call] = json.loads(site.sql(query)[0][0])["tool_calls"]
        found.append((case, json.loads(call["arguments"])["content"]))
    return found


class Checker:
    def __init__(self, folder, data, runtime):
        self.manifest, self.runtime = folder.manifest, runtime
        self.tasks = {task.id: task for task in folder.tasks()}
        self.plus = rows_of(data / "humaneval-plus/HumanEvalPlus.jsonl.gz")

    def passes(self, pairs):
        """For each task and program."""
        attempts = [(t, Attempt(task=t.id, files={"solution.py": p}).steps()) for t, p in pairs]
        results = score(self.manifest.harness, self.manifest.reward, attempts, self.runtime)
        assert all(result.reward is not None for result in results)
        return [result.reward == 1 for result in results]

    def with_plus_tests(self, key):
        task = self.tasks[key]
        hidden = {"check.py": PLUS_CHECK, "plus.json": json.dumps(self.plus[key])}
        hidden["original.py"] = task.reference.files["solution.py"]
        return task.model_copy(update={"hidden_files": hidden})

    def confirmed(self, found):
        """The cases whose mutant fails HumanEval+, on tasks where that check ends in time."""
        tasks = {case.task: self.with_plus_tests(case.task) for case, _ in found}
        references = [(task, task.reference.files["solution.py"]) for task in tasks.values()]
        is_checkable = dict(zip(tasks, self.passes(references), strict=True))
        print("Not checkable in time:", names(key for key in tasks if not is_checkable[key]))
        checkable = [(case, mutant) for case, mutant in found if is_checkable[case.task]]
        results = self.passes([(tasks[case.task], mutant) for case, mutant in checkable])
        return [case for (case, _), passed in zip(checkable, results, strict=True) if not passed]

    def failed_by(self, cases, programs):
        """The tasks whose program passed before the cases were added, and fails after."""
        by_task = defaultdict(list)
        for case in (case for case in cases if case.task in programs):
            by_task[case.task].append(case)
        after = self.passes(
            [(with_cases(self.tasks[k], c), programs[k]) for k, c in by_task.items()]
        )
        failing = [key for key, passed in zip(by_task, after, strict=True) if not passed]
        before = self.passes([(self.tasks[key], programs[key]) for key in failing])
        return [key for key, passed in zip(failing, before, strict=True) if passed], len(by_task)


def names(keys):
    numbers = sorted({int(key.rpartition("/")[2]) for key in keys})
    return f"{len(numbers)} ({', '.join(map(str, numbers))})"


def published_programs(data, plus):
    path = data / "humaneval-plus/llama-3-8b-instruct.eval_results.json"
    results = {key: first for key, (first, *_) in json.loads(path.read_text())["eval"].items()}
    passing = {key: each for key, each in results.items() if each["base_status"] == "pass"}
    wrong, right = (
        {k: each["solution"] for k, each in passing.items() if each["plus_status"] == status}
        for status in ("fail", "pass")
    )
    return {
        "wrong programs of Llama 3": wrong,
        "right programs of Llama 3": right,
        "solutions of HumanEval+": {
            k: r["prompt"] + r["canonical_solution"] for k, r in plus.items()
        },
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds tasks/humaneval.")
    parser.add_argument("--sample", type=int, help="Of the tasks. By default, all.")
    parser.add_argument("--cases", type=Path, help="Write the offered cases to this file.")
    asked = parser.parse_args()
    data = asked.data / "tasks"
    with tempfile.TemporaryDirectory() as name, Installation(Path(name)) as site:
        path = site.folder / "humaneval"
        path.mkdir()
        shutil.copy(data / "humaneval/HumanEval.jsonl.gz", path)
        (path / "environment.yaml").write_text(MANIFEST)
        found = run_audit(site, path, asked.sample)
        if asked.cases:
            asked.cases.write_text("".join(f"{case.model_dump_json()}\n" for case, _ in found))
        with SandboxRuntime.temporary() as runtime:
            report(Checker(EnvironmentFolder.open(path), data, runtime), data, found)


def report(checker, data, found):
    confirmed, every = checker.confirmed(found), [case for case, _ in found]
    usual = [case for case in every if not case.is_unusual]
    for title, cases in (("Usual inputs", usual), ("With the unusual ones", every)):
        print(f"{title}: {len(cases)} cases, of which {sum(c.can_be_added for c in cases)} fit in")
        print("  weak tasks:", names(case.task for case in cases))
        killed = [case for case in cases if case in confirmed]
        print(f"  HumanEval+ fails {len(killed)} mutants, on", names(c.task for c in killed))
        addable = [case for case in cases if case.can_be_added]
        for kind, programs in published_programs(data, checker.plus).items():
            failed, met = checker.failed_by(addable, programs)
            print(f"  of {len(programs)} {kind}, {met} meet a new case; failed:", names(failed))


if __name__ == "__main__":
    main()
