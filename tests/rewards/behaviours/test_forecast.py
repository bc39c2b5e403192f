import json
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewards.analysis.advantages import METHODS
from rewards.analysis.groups import Groups
from rewards.analysis.learning_signal import LearningSignal, RolloutBatch
from rewards.behaviours import wording
from rewards.behaviours.usual import forecaster_for
from rewards.combine import ValueMatrix
from rewards.spec import Reward
from tests.samples import BREVITY, manifest, read_jsonl, write_files

ANY = {"type": "regex", "pattern": "."}
REWARD = Reward(
    parts=[{"name": "right", "grader": ANY}, {"name": "short", "weight": 0.1, "grader": BREVITY}]
)


def forecaster(groups, values, method="grpo"):
    values, groups = np.array(values, float), np.array(groups)
    nothing = np.zeros(len(groups))
    batch = RolloutBatch(Groups(groups), nothing, nothing, nothing > 0)
    signal = LearningSignal(REWARD, ValueMatrix(values, values < -1), batch, method)
    return signal, forecaster_for(signal, groups)


ROLLOUTS = st.lists(
    st.tuples(
        st.integers(0, 3),
        st.sampled_from([0, 1, 1, np.nan]),
        st.sampled_from([0, 1]),
        st.integers(0, 9),
    ),
    min_size=1,
    max_size=14,
)


@settings(max_examples=150)
@given(ROLLOUTS, st.sampled_from(list(METHODS)))
def test_push_and_best_of_are_what_counting_every_choice_gives(rollouts, method):
    groups, right, short, behaviour = map(np.array, zip(*rollouts, strict=True))
    signal, made = forecaster(groups, np.c_[right, short], method)
    found, rewards = made.forecast(behaviour.astype(float)), signal.combined.totals
    members = [np.flatnonzero((groups == g) & ~np.isnan(rewards)) for g in set(groups)]
    members = [each for each in members if len(each)]
    if not members:
        assert (found.now, found.push, found.best_of) == (None, None, {})
        assert wording.sentence({"a": found}, {"a": "part"}, None).startswith("No rollout is")
        return
    products = signal.advantages.totals * behaviour
    pushes = [products[each].mean() if len(each) > 1 else 0 for each in members]
    assert found.push == pytest.approx(np.mean(pushes), abs=1e-9)
    assert sum(found.push_by_part.values()) == pytest.approx(found.push, abs=1e-9)

    def kept(drawn):
        drawn = np.array(drawn)
        return behaviour[drawn[rewards[drawn] == rewards[drawn].max()]].mean()

    best_of = {
        str(n): np.mean([np.mean([*map(kept, combinations(m, n))]) for m in members if len(m) >= n])
        for n in range(2, max(map(len, members)) + 1)
    }
    assert found.best_of == pytest.approx(best_of)


def test_a_value_that_is_unknown_pushes_neither_way():
    _, made = forecaster([0, 0, 0, 1, 1], [[1, 0], [0, 0], [0, 0], [1, 0], [0, 0]])
    found = made.forecast(np.array([np.nan, 100, 100, np.nan, np.nan]))
    assert (found.now, found.direction) == (100, "none")
    assert found.best_of == pytest.approx({"2": 100, "3": 100})


def test_the_interval_holds_the_truth_about_as_often_as_it_says():
    random, groups, misses = np.random.default_rng(0), np.repeat(np.arange(40), 4), 0
    for _ in range(300):
        _, made = forecaster(groups, random.random((160, 2)).round())
        misses += made.forecast(random.random(160) + groups).direction != "unclear"
    assert 5 <= misses <= 27


def test_the_sentence_says_when_the_outcome_does_not_move():
    groups = np.repeat(np.arange(9), 2)
    signal, made = forecaster(groups, [[0, 1], [0, 0]] * 9)
    values = {"right": signal.combined.values[:, 0], "length": np.tile([5.0, 9.0], 9)}
    found = {name: made.forecast(each) for name, each in values.items()}
    assert found["length"].source == "short"
    assert wording.sentence(found, {"right": "part", "length": "length"}, "right") == (
        "Train on this, and replies get shorter. “right” does not clearly move."
    )


def peak_of(groups, values):
    signal, made = forecaster(groups, values)
    return made.peak(signal.combined.values[:, 0])


def test_the_outcome_peaks_where_a_wrong_answer_earns_most():
    values = [[0, 0], [0, 0], [0, 0], [1, 0], [1, 0], [1, 0], [1, 0], [0, 20]]
    assert peak_of(np.arange(48) // 8, values * 6) == "2"
    assert peak_of(np.arange(12) // 2, [[1, 0], [0, 20]] * 6) == "1"


def test_neither_noise_nor_a_change_of_tasks_is_a_peak():
    hard, easy = [[0, 0]] * 4, [[1, 0], [1, 0], [1, 0], [np.nan, 0]]
    assert peak_of(np.arange(160) // 4, hard * 34 + easy * 6) is None
    random, peaks = np.random.default_rng(0), 0
    for _ in range(40):
        _, made = forecaster(np.arange(160) // 4, random.random((160, 2)))
        peaks += made.peak(random.random(160).round()) is not None
    assert peaks <= 3


def test_groups_of_one_push_nothing_under_verl_s_rule():
    _, made = forecaster(np.arange(9), [[1, 0]] * 9, "grpo_verl")
    assert made.forecast(np.full(9, 100.0)).direction == "none"


def test_the_command_on_gsm8k_s_answers(public_data, tmp_path):
    rows = read_jsonl(public_data / "tasks/gsm8k/example_model_solutions.jsonl")
    correct = {"name": "correct", "grader": {"type": "number", "extract": {"after": "A:"}}}
    reward = {"parts": [correct, {"name": "brevity", "weight": 0.1, "grader": BREVITY}]}
    files = {
        "environment.yaml": manifest(reward=reward),
        "tasks.jsonl": [
            {"prompt": row["question"], "target": row["ground_truth"].rpartition("A: ")[2]}
            for row in rows
        ],
        "attempts.jsonl": [
            {"task": number, "completion": each["solution"]}
            for number, row in enumerate(rows, 1)
            for each in row.values()
            if isinstance(each, dict)
        ],
    }
    folder = write_files(tmp_path, files)
    command = [sys.executable, "-m", "webapp", "forecast", folder, folder / "attempts.jsonl"]
    found = json.loads(subprocess.check_output([*command, "--json"]))["behaviours"]

    def figures(name):
        each = found[name]
        return [each["now"], each["push"], each["best_of"]["2"], each["best_of"]["4"]]

    assert figures("correct") == pytest.approx([0.37926, 0.21814, 0.53273, 0.67248], abs=6e-6)
    assert figures("length") == pytest.approx([281.43, -26.752, 248.97, 235.23], abs=6e-3)
    assert subprocess.check_output(command, text=True).startswith(
        "Train on this, and “correct” goes"
    )
