from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from environments.formats.attempts import read_attempts
from environments.formats.tables import Table
from environments.harness import Harness
from environments.policies.reference import steps_of
from environments.tasks import Task
from environments.trajectory import Step
from rewards.analysis.advantages import compute_advantages, in_dead_group
from rewards.folder import EnvironmentFolder
from rewards.grading.pipeline import score
from rewards.spec import Reward
from tests.samples import BREVITY, REWARD, ROOT, WHOLE, read_jsonl


@pytest.mark.parametrize(
    ("grader", "endless", "right"),
    [
        ({"type": "math"}, r"\boxed{9^{9^{9^9}}}", r"\boxed{\sqrt{8}}"),
        ({"type": "regex", "pattern": "^(a+)+$"}, "a" * 60 + "!", "aaa"),
    ],
)
def test_an_answer_that_hangs_its_grader_gets_the_worst_value_and_the_next_is_graded(
    grader, endless, right
):
    task = Task(id=1, prompt="?", target=r"2\sqrt{2}")
    reward = Reward(
        parts=[{"name": "hangs", "grader": grader}, {"name": "other", "grader": BREVITY}]
    )
    attempts = [(task, [Step(endless)]), (task, [Step(right)])]
    with ThreadPoolExecutor() as threads:  # workers grade from threads
        first, second = threads.submit(score, Harness(), reward, attempts).result()
    assert [(p.measurement.status, p.value) for p in first.parts] == [("failed", 0), ("ok", 1)]
    assert second.reward == 2


def test_what_a_brevity_bonus_teaches_on_gsm8k(public_data):
    folder = public_data / "tasks/gsm8k"
    targets = [row["answer"].split("####")[-1] for row in read_jsonl(folder / "test.jsonl")]
    rows = read_jsonl(folder / "example_model_solutions.jsonl")
    tasks = [
        Task(id=1, prompt=row["question"], target=t) for t, row in zip(targets, rows, strict=True)
    ]
    answers = [(t, a) for t, row in zip(tasks, rows, strict=True) for a in list(row.values())[2:]]
    attempts = [(task, [Step(answer["solution"])]) for task, answer in answers]
    reward = Reward(
        parts=[REWARD["parts"][1], {"name": "brevity", "weight": 0.1, "grader": BREVITY}]
    )
    results = score(Harness(), reward, attempts)
    assert [result.success for result in results] == [answer["is_correct"] for _, answer in answers]
    totals, groups = np.array([result.reward for result in results]), np.arange(1319).repeat(4)
    wrong = ~np.array([result.success for result in results])
    assert (wrong & (compute_advantages(totals, groups) > 1e-9)).sum() == 938
    assert in_dead_group(totals, groups).sum() == 4 * 4


@pytest.mark.parametrize("name", ["word-problems", "order-emails"])
def test_an_example_s_reward_agrees_with_its_references_and_scripted_attempts(name):
    folder = EnvironmentFolder.open(ROOT / "examples" / name)
    tasks = {task.id: task for task in folder.tasks()}
    attempts = list(read_attempts(Table.at(folder.path / "attempts.jsonl").rows()))

    def successes(pairs):
        return {
            result.success
            for result in score(folder.manifest.harness, folder.manifest.reward, pairs)
        }

    def labelled(label):
        return [(tasks[str(each.task)], each.steps) for each in attempts if each.label == label]

    assert len(tasks) >= 30
    assert successes([(task, [Step(task.reference.completion)]) for task in tasks.values()]) == {
        True
    }
    assert successes(labelled("scripted: right")) == {True}
    assert successes(labelled("scripted: wrong")) == {False}
    assert False in successes(labelled("scripted: sloppy"))


@pytest.mark.parametrize("name", ["bug-fixing", "support-desk"])
def test_an_agent_example_s_references_succeed(runtime, name):
    folder = EnvironmentFolder.open(ROOT / "examples" / name)
    pairs = [(task, steps_of(task.reference)) for task in folder.tasks()]
    pairs = pairs if WHOLE else pairs[::4]
    results = score(folder.manifest.harness, folder.manifest.reward, pairs, runtime)
    assert [result.success for result in results] == [True] * max(3, len(pairs))
