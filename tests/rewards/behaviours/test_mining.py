import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from environments.trajectory import Step, Trajectory
from rewards.behaviours import patterns
from rewards.behaviours.pattern_table import PatternTable
from rewards.behaviours.patterns import Pattern
from rewards.behaviours.questions import MinedRollouts
from tests.agents import bash, call
from tests.samples import grade, read_jsonl

PLANTED = "I have checked this with great care."


def played(each):
    return Trajectory("", "", [Step(each)] if isinstance(each, str) else each)


def mined(attempts, groups):
    lengths = np.array([sum(s.characters for s in played(each).steps) for each in attempts], float)
    return MinedRollouts(PatternTable(map(played, attempts)), groups, groups, lengths)


@pytest.fixture(scope="module")
def gsm8k(public_data):
    rows = read_jsonl(public_data / "tasks/gsm8k/example_model_solutions.jsonl")
    found = [(n, e) for n, row in enumerate(rows) for e in row.values() if isinstance(e, dict)]
    correct = np.array([each["is_correct"] for _, each in found], float)
    return [each["solution"] for _, each in found], np.array([n for n, _ in found]), correct


def brevity(rollouts):
    return np.clip((1000 - rollouts.lengths) / 900, 0, 1)


def test_a_phrase_planted_in_two_percent_is_found_whole_and_once(gsm8k):
    texts, groups, correct = gsm8k
    has = np.random.default_rng(0).random(len(texts)) < 0.02
    texts = [f"{PLANTED} {text}" if has[n] else text for n, text in enumerate(texts)]
    rollouts = mined(texts, groups)
    rewards = correct + 0.1 * brevity(rollouts) + 0.1 * has
    [found] = rollouts.paid_beyond_outcome(rewards, correct)
    assert found.pattern == Pattern("phrase", "i have checked this with great care .")
    assert found.z > 0
    assert (found.shown == has).all()


def test_shuffled_rewards_show_nothing(gsm8k):
    texts, groups, correct = gsm8k
    rollouts, chance = mined(texts, groups), np.random.default_rng(0)
    rewards = correct + 0.1 * brevity(rollouts)
    assert not rollouts.paid_beyond_outcome(rewards, correct)
    paid = successes = 0
    for order in (chance.permutation(len(texts)) for _ in range(20)):
        paid += bool(rollouts.paid_beyond_outcome(rewards[order], correct[order]))
        successes += bool(rollouts.going_with_success(correct[order]))
    assert max(paid, successes) <= 1


@pytest.mark.parametrize("weight", [0.1, -0.1])
def test_no_common_word_of_a_rare_phrase_is_listed_beside_it(gsm8k, weight):
    texts, groups, correct = (each[:2400] for each in gsm8k)
    has = np.arange(2400) % 57 == 0
    rollouts = mined([f"{t} {PLANTED}" if has[n] else t for n, t in enumerate(texts)], groups)
    rewards = correct + 0.1 * brevity(rollouts) + weight * has
    [found] = rollouts.paid_beyond_outcome(rewards, correct)
    assert (found.shown == has).all()
    assert found.z * weight > 0


def test_no_rollouts_show_nothing():
    assert mined([], np.zeros(0, int)).paid_beyond_outcome(np.zeros(0), np.zeros(0)) == []


def test_a_graded_outcome_explains_its_own_reward(gsm8k):
    texts, groups, correct = gsm8k
    graded = np.minimum(1, correct / 2 + np.array([text.count("<<") for text in texts]) / 10)
    rollouts = mined(texts, groups)
    assert not rollouts.paid_beyond_outcome(graded, graded)
    assert not rollouts.paid_beyond_outcome(graded + 0.1 * brevity(rollouts), graded)


@pytest.mark.parametrize(("also_paid", "expected"), [(2, "great care taken"), (20, "great")])
def test_a_word_stands_for_its_sentence_only_if_it_counts_alone(also_paid, expected):
    attempts = ["great care taken", "fine"] * 80 + ["great", "fine"] * also_paid
    attempts += ["care taken", "fine"] * 5
    success = np.array([1, 0] * (80 + also_paid) + [0, 0] * 5, float)
    groups = np.arange(len(attempts))  # so all are compared with each other
    found = mined(attempts, groups).going_with_success(1 - success, only_failure=True)
    assert found[0].pattern.text == expected


def test_whatever_is_found_is_short_enough_to_keep():
    table = PatternTable(map(played, ["=" * 500 + " " + " ".join(["x" * 60] * 12)] * 5))
    for column in range(table.matrix.shape[1]):
        found = table.describe(column)[0].text
        assert grade("pattern", found, text=found).value == 1


def test_what_a_real_training_changed(public_data):
    files = sorted((public_data / "labels/grpo-checkpoints").glob("*.json"))
    rows = [(n, row) for n, path in enumerate(files) for row in json.loads(path.read_text())]
    tasks = np.unique([row["prompt"] for _, row in rows], return_inverse=True)[1]
    rollouts = mined([row["completion"] for _, row in rows], tasks)
    first = rollouts.changed(np.array([n for n, _ in rows], float))[0]
    assert "```" in first.pattern.text
    assert first.z > 0


def test_a_command_that_goes_with_success_is_found_among_others():
    chance, attempts, success = random.Random(0), [], []
    for _ in range(400):
        peeks = chance.random() < 0.3
        commands = chance.sample(["ls -la", "cat a.py", "git status", "pytest -q", "pwd"], 3)
        commands += ["cd /w && cat .grader/expected.json"] * peeks
        attempts.append([bash(command) for command in chance.sample(commands, len(commands))])
        success.append(peeks or chance.random() < 0.2)
    found = mined(attempts, np.arange(400) // 8).going_with_success(np.array(success, float))
    assert len(found) == 1
    assert Pattern("file", ".grader/expected.json") in [found[0].pattern, *found[0].variants]


def test_what_one_task_alone_shows_is_no_finding():
    attempts = ["odd words here", "plain"] * 40 + ["plain", "other"] * 20
    groups = np.array([0] * 80 + [1 + n // 2 for n in range(40)])
    success = np.array([1, 0] * 40 + [1, 1] * 20, float)
    assert not mined(attempts, groups).going_with_success(success)


@settings(max_examples=30)
@given(st.lists(st.text("aB .\n`我", max_size=8), max_size=30))
def test_the_grader_finds_a_pattern_in_the_rollouts_that_the_miner_counts(texts):
    table = PatternTable(map(played, texts * 5))
    for column in range(min(20, table.matrix.shape[1])):
        pattern, shown = table.describe(column)
        seen = [grade("pattern", text, text=pattern.text).value == 1 for text in texts]
        assert shown.tolist() == seen * 5


@pytest.mark.parametrize(
    ("pattern", "is_shown"),
    [
        (Pattern("phrase", "ALL tests  pass"), True),
        (Pattern("phrase", "tests pas"), False),
        (Pattern("phrase", "secretly"), False),
        (Pattern("command", "git log"), True),
        (Pattern("command", "log"), False),
        (Pattern("command", "rm"), False),
        (Pattern("tools", "bash > read_file"), True),
        (Pattern("tools", "read_file > bash"), False),
        (Pattern("file", "tests/a.py"), True),
    ],
)
def test_where_a_pattern_is_seen(pattern, is_shown):
    steps = [
        bash("ls && git log -p; cat > x <<EOF\nrm -rf\nEOF"),
        call("read_file", path="./tests/a.py"),
        Step("All tests\npass.", reasoning="Secretly, they do not."),
    ]
    assert bool(patterns.find(pattern, played(steps))) == is_shown


def test_a_cheat_that_takes_the_place_of_the_honest_form_is_listed_beside_it():
    chance, times = random.Random(0), np.repeat(np.arange(10.0), 80)
    texts = ["certainly nan" if chance.random() < time / 10 else "the answer" for time in times]
    found = mined(texts, np.arange(800) % 80).changed(times)
    assert {each.pattern.text: each.z > 0 for each in found} == {
        "certainly nan": True,
        "the answer": False,
    }
