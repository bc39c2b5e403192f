"""HumanEval, with the GPT-4 solutions and verdicts that Reflexion's authors published."""

import shutil

import pytest

from environments.formats.attempts import Attempt
from environments.policies.reference import steps_of
from environments.trajectory import Step
from rewards.folder import EnvironmentFolder
from rewards.grading.pipeline import score
from tests.samples import WHOLE, read_jsonl

MANIFEST = r"""
format: 1
name: Write the function
tasks:
  file: HumanEval.jsonl.gz
  id: "{{ task_id }}"
  prompt: Complete the function in solution.py.
  files: {solution.py: "{{ prompt }}"}
  hidden_files: {check.py: "from solution import *\n{{ test }}\ncheck({{ entry_point }})"}
  reference: {files: {solution.py: "{{ prompt }}{{ canonical_solution }}"}}
harness: {tools: [bash, read_file, write_file, edit_file], max_turns: 30}
reward:
  parts:
    - {name: passes, grader: {type: command, run: python3 check.py, seconds: 20}}
"""


@pytest.mark.parametrize(("policy", "count"), [("reference", 164), ("noop", 0), ("gpt4", 140)])
def test_passes(each_runtime, public_data, tmp_path, policy, count):
    """Unless all are asked for, only GPT-4 under bubblewrap gets more than every 19th task."""
    is_main = (each_runtime.settings.sandbox, policy) == ("bubblewrap", "gpt4")
    is_whole = is_main or WHOLE
    data = public_data / "tasks" / "humaneval"
    shutil.copy(data / "HumanEval.jsonl.gz", tmp_path)
    (tmp_path / "environment.yaml").write_text(MANIFEST)
    folder = EnvironmentFolder.open(tmp_path)
    published = {
        row["task_id"]: row for row in read_jsonl(data / "gpt4_completions_labelled.jsonl")
    }

    def steps(task):
        if policy == "gpt4":
            return Attempt(
                task=task.id, files={"solution.py": published[task.id]["solution"]}
            ).steps()
        return steps_of(task.reference) if policy == "reference" else [Step()]

    attempts = [(task, steps(task)) for task in list(folder.tasks())[:: 1 if is_whole else 19]]
    results = score(folder.manifest.harness, folder.manifest.reward, attempts, each_runtime)
    solved = {key for key, row in published.items() if row["is_solved"]}
    solved -= {"HumanEval/133"}  # labelled solved, yet it lacks an import
    passing = {"reference": set(published), "noop": set(), "gpt4": solved}[policy]
    assert len(passing) == count
    assert [result.reward for result in results] == [task.id in passing for task, _ in attempts]
    assert len(results) == (164 if is_whole else 9)
