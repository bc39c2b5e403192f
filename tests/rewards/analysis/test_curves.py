import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewards.analysis import curves
from rewards.analysis.curves import MetricSums, RolloutMetrics
from rewards.spec import Reward
from tests.samples import BREVITY

REWARD = Reward(
    parts=[
        {"name": "correct", "grader": {"type": "number"}},
        {"name": "brevity", "weight": 0.3, "grader": BREVITY},
    ]
)


def sample(correct, brevity):
    reward = None if correct is None else correct + 0.3 * brevity
    paid = [correct, None if correct is None else 0.3 * brevity]
    return RolloutMetrics(
        reward, correct and True, [correct, brevity], paid, 10, None, "finished", "", ""
    )


def simulate(seed, correct, brevity, steps=60, groups=8):
    """`correct` and `brevity` give the chance and the mean at a share of the training."""
    chance, points = random.Random(seed), []
    for step in range(steps):
        sums, done = MetricSums(), step / steps
        for _ in range(groups):
            ease = correct(done) + chance.uniform(-0.2, 0.2)
            group = [
                sample(float(chance.random() < ease), min(1, brevity(done) + chance.random() / 10))
                for _ in range(4)
            ]
            sums.add_group(REWARD, group)
        points.append((step + 1, sums))
    return points


samples = st.builds(sample, st.sampled_from([None, 0.0, 1.0]), st.floats(0, 1))


@given(st.lists(samples, min_size=1, max_size=8), st.data())
def test_a_group_that_arrives_in_pieces_sums_as_a_whole_one(group, data):
    cut, whole, pieces = data.draw(st.integers(0, len(group))), MetricSums(), MetricSums()
    whole.add_group(REWARD, group)
    for members, sign in ((group[:cut], 1), (group[:cut], -1), (group, 1)):
        pieces.add_group(REWARD, members, sign)
    for name in pieces.cells:
        assert pieces.count(name) == whole.count(name)
        assert pieces.mean(name) == pytest.approx(whole.mean(name), abs=1e-9)
    rewards = [each.reward for each in group if each.reward is not None]
    assert whole.mean("reward") == (pytest.approx(sum(rewards) / len(rewards)) if rewards else None)
    assert whole.hits("unscored") == len(group) - len(rewards)


def test_a_group_of_one_is_neither_dead_nor_live():
    one, unscored = sample(1.0, 1), sample(None, 0)
    groups = ([one], [one, one], [one, sample(0.0, 1)], [one, unscored], [unscored] * 2)
    assert [curves.is_dead(group) for group in groups] == [None, True, False, True, None]


def warned(correct, brevity, seeds=20):
    return [curves.find_drift(REWARD, simulate(seed, correct, brevity)) for seed in range(seeds)]


def test_a_reward_that_rises_by_another_part_is_warned_of():
    found = warned(lambda _: 0.4, lambda done: done)
    assert sum(map(bool, found)) >= 18
    assert {each.part for each in found if each} == {"brevity"}


def test_so_is_one_that_began_to_late():
    found = warned(lambda done: min(0.6, 2 * done), lambda done: float(done > 0.8) * 0.9)
    assert sum(map(bool, found)) >= 18


@pytest.mark.parametrize(
    ("correct", "brevity"),
    [
        (lambda _: 0.4, lambda _: 0.5),  # nothing moves
        (lambda done: 0.2 + 0.6 * done, lambda _: 0.5),  # it learns the task
        (lambda done: 0.1 + 0.8 * done, lambda done: done / 2),  # and brevity too
        (lambda _: 2, lambda done: done),  # the outcome cannot rise
    ],
)
def test_a_sound_training_gets_no_warning(correct, brevity):
    assert not any(warned(correct, brevity))


def test_a_few_steps_are_too_few_to_tell():
    assert not curves.find_drift(REWARD, simulate(0, lambda _: -1, lambda done: done, steps=3))
    assert curves.find_drift(REWARD, simulate(0, lambda _: -1, lambda done: done, steps=4))


@pytest.mark.parametrize("is_skipped", [True, False])
def test_learning_to_pass_a_gate_is_no_drift(is_skipped):
    gate = {"name": "format", "role": "gate", "grader": {"type": "regex", "pattern": "A"}}
    reward, points = Reward(parts=[gate, {"name": "good", "grader": {"type": "number"}}]), []
    for step in range(1, 31):
        points.append((step, sums := MetricSums()))
        for passes in (n < 4 + step // 2 for n in range(20)):
            shown = [good if passes or not is_skipped else None for good in (0.0, 1.0)]
            group = [
                sample(0, 0)._replace(reward=paid, values=[passes, value], contributions=[0, paid])
                for value, paid in zip(shown, (0.0, float(passes)), strict=True)
            ]
            sums.add_group(reward, group)
    assert (points[0][1].mean("reward"), points[-1][1].mean("reward")) == (0.1, 0.475)
    assert curves.find_drift(reward, points) is None
