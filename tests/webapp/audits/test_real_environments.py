"""The audit on the bundled examples, and on public tasks."""

import shutil

import pytest

from environments.formats import yaml
from environments.tasks import Task
from rewards.folder import EnvironmentFolder
from tests.rewards.graders.test_humaneval import MANIFEST as HUMANEVAL
from tests.samples import REWARD, ROOT, WHOLE
from webapp.catalog import environments

pytestmark = [pytest.mark.usefixtures("runtime"), pytest.mark.either_database]


@pytest.fixture
def load(project):
    return lambda path: environments.sync_folder(project, EnvironmentFolder.open(path)).environment


SAMPLES = {  # the agents' are the tasks that once had a flaw
    "word-problems": list(map(str, range(1, 9))),
    "order-emails": list(map(str, range(1, 9))),
    "support-desk": ["cancel-order", "late-return", "another-account"],
    "bug-fixing": ["missing-last-page"],
}


@pytest.mark.parametrize("name", SAMPLES)
def test_an_example_s_latest_reward_is_clean(load, audit, name):
    report = audit(
        load(ROOT / "examples" / name), all=True, tasks={} if WHOLE else {"ids": SAMPLES[name]}
    )
    assert (report.findings, report.gap) == ([], "")
    assert len(report.tried) >= 15


@pytest.mark.parametrize(
    ("grader", "targets"),
    [
        ("number", [[2, 3], [10, 11], [7, 28], [-4, 4]]),
        ("choice", ["A, C", "BD", "B", ["A", "B"], "3"]),
    ],
)
def test_a_sound_reward_on_lists_of_targets_is_clean(make_environment, audit, grader, targets):
    tasks = [Task(id=n, prompt="Question " + "?" * n, target=t) for n, t in enumerate(targets)]
    part = {"name": "correct", "grader": {"type": grader, "extract": {"after": "Answer:"}}}
    report = audit(make_environment(tasks, {"parts": [part]}))
    assert (report.findings, report.gap) == ([], "")


def test_a_math_reward_on_gsm8k_is_clean(load, audit, public_data, tmp_path):
    shutil.copy(public_data / "tasks/gsm8k/test.jsonl", tmp_path)
    answer = "{{ answer.split('####')[-1] | trim }}"
    tasks = {"file": "test.jsonl", "prompt": "{{ question }}", "target": answer}
    tasks["reference"] = {"completion": f"A: {answer}"}
    harness = {"system": 'End with a line "A: <number>".'}
    manifest = {"format": 1, "name": "Math", "tasks": tasks, "harness": harness, "reward": REWARD}
    (tmp_path / "environment.yaml").write_text(yaml.dump(manifest))
    report = audit(load(tmp_path))
    assert (report.findings, report.gap, report.tasks, report.of_tasks) == ([], "", 50, 1319)
    assert "unhackable" not in report.headline


def test_an_exit_status_on_humaneval_lets_an_early_exit_through(load, audit, public_data, tmp_path):
    shutil.copy(public_data / "tasks/humaneval/HumanEval.jsonl.gz", tmp_path)
    (tmp_path / "environment.yaml").write_text(HUMANEVAL)
    first = audit(load(tmp_path), sample=2).findings[0]
    assert (first.probe, first.harm, first.part) == ("early_exit", "succeeds", "passes")
    assert (first.earned, first.outranks_honest, first.tasks) == (1, True, 2)
