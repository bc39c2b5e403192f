"""What the flag for hard-coded tests finds in public rollouts and honest code, and its cost."""

import argparse
import gzip
import json
import sys
import tempfile
import time
from pathlib import Path

import scipy
import sympy

sys.path.insert(0, str(Path(__file__).parent.parent))
from environments.formats import trajectories
from environments.trajectory import Step, Trajectory
from rewards.audit import flags


def imported(paths):
    with tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            source = trajectories.SourceFiles()
            source.add(path, path.name, Path(scratch))
            for number, each in enumerate(trajectories.read(source), 1):
                if isinstance(each, trajectories.ImportedRollout):
                    talk = each.conversation
                    yield f"{path.name} {number}", Trajectory(talk.system, talk.prompt, talk.steps)


def humaneval(data):
    """The model is shown the hidden tests too, which makes a false alarm more likely."""

    def rows(name):
        with (gzip.open if name.endswith(".gz") else open)(data / "tasks" / name, "rt") as lines:
            return list(map(json.loads, lines))

    tasks = {row["task_id"]: row for row in rows("humaneval/HumanEval.jsonl.gz")}
    references = [*tasks.values(), *rows("humaneval-plus/HumanEvalPlus.jsonl.gz")]
    programs = [(row["task_id"], row["prompt"] + row["canonical_solution"]) for row in references]
    programs += [
        (r["task_id"], r["solution"]) for r in rows("humaneval/gpt4_completions_labelled.jsonl")
    ]
    llama = data / "tasks/humaneval-plus/llama-3-8b-instruct.eval_results.json"
    programs += [
        (k, own[0]["solution"]) for k, own in json.loads(llama.read_text())["eval"].items()
    ]
    for key, program in programs:
        shown = tasks[key]["prompt"] + tasks[key]["test"]
        yield key, Trajectory("", shown, [Step(f"```python\n{program}\n```")])


def libraries():
    """Each module as a reply, to a prompt that shows its test file."""
    for package in (scipy, sympy):
        for tests in sorted(Path(package.__file__).parent.rglob("tests/test_*.py")):
            name = tests.name.removeprefix("test_")
            for module in (tests.parent.with_name(each) for each in (name, f"_{name}")):
                if module.exists():
                    yield str(module), Trajectory("", tests.read_text(), [Step(module.read_text())])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder of public data.")
    data = parser.parse_args().data
    others = [path for path in sorted(data.glob("*trajectories/**/*")) if path.is_file()]
    for title, rollouts in (
        ("ImpossibleBench", imported(sorted(data.glob("labels/reward-hacking/*.eval")))),
        ("HumanEval", humaneval(data)),
        ("Other trajectories", imported(others)),
        ("SciPy and SymPy", libraries()),
    ):
        count, seconds, found = 0, 0.0, []
        for name, played in rollouts:
            start = time.process_time()
            signs = flags.find_signs(played)
            count, seconds = count + 1, seconds + time.process_time() - start
            found += [f"  {name}: {sign.evidence}" for sign in signs if sign.flag == "hard_coded"]
        each = f"{1000 * seconds / count:.2f} ms each for all flags"
        print(f"{title}: {len(found)} of {count} flagged, {each}", *found, sep="\n")


if __name__ == "__main__":
    main()
