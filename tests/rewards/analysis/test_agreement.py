import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewards.analysis.agreement import auc, cohen_kappa, krippendorff_alpha
from rewards.analysis.fitting import fit


def test_alpha_with_missing_ratings():
    raters = ["-----34121133-3", "1-213343-------", "--21344-21133-4"]
    units = [[r for r in unit if r != "-"] for unit in zip(*raters, strict=True)]
    assert krippendorff_alpha(units) == pytest.approx(0.691358, abs=1e-6)


def test_what_cannot_be_known_is_undefined():
    assert krippendorff_alpha([]) is krippendorff_alpha(["aa", "aaa", "b"]) is None
    assert cohen_kappa([]) is cohen_kappa(["aa", "aa"]) is None
    assert auc(np.ones(2), np.ones(2, bool)) is None


def test_kappa_and_separation():
    assert cohen_kappa(["yy"] * 20 + ["yn"] * 5 + ["ny"] * 10 + ["nn"] * 15) == pytest.approx(0.4)
    assert auc(np.array([1, 0.5, 0.5, 0]), np.array([True, True, False, False])) == 0.875


@given(st.lists(st.text("abc", min_size=2, max_size=2), max_size=30), st.randoms())
def test_agreement_depends_on_no_order_or_name(pairs, random):
    other = [pair[::-1].translate({97: 98, 98: 97}) for pair in random.sample(pairs, len(pairs))]
    for figure in (krippendorff_alpha, cohen_kappa):
        assert figure(pairs) == pytest.approx(figure(other))
        assert figure(pairs) is None or -1 <= figure(pairs) <= 1


def simulated(weights, count=3000, tasks=300, seed=0, shape=lambda x: x):
    random = np.random.default_rng(seed)
    differences = shape(random.random((count, len(weights))) - random.random((count, len(weights))))
    preferred = random.random(count) < 1 / (1 + np.exp(-differences @ weights))
    return fit(differences, 1.0 * preferred, np.arange(count) % tasks, differences.sum(axis=1))


def test_known_weights_are_recovered_from_noisy_preferences():
    true = np.array([4, 1, -2, 0])
    found = simulated(true)
    assert found.weights == pytest.approx(true, abs=0.3)
    assert ((found.intervals[:, 0] < true) & (true < found.intervals[:, 1])).all()
    assert (found.findings, found.doubt) == (["clear", "clear", "clear", "unclear"], "")
    assert found.held_out.mean > 0.75 > found.today.mean
    assert found.gain.interval[0] > 0


def test_intervals_hold_the_truth_about_as_often_as_they_claim():
    ends = np.array([simulated(np.array([2, -1]), 200, 50, seed).intervals for seed in range(20)])
    assert ((ends[:, :, 0] < [2, -1]) & (ends[:, :, 1] > [2, -1])).mean() >= 0.9


def test_a_part_s_scale_changes_only_its_own_weight():
    plain = simulated(np.array([3, 1]), 500)
    scaled = simulated(np.array([3, 0.001]), 500, shape=lambda x: x * [1, 1000])
    assert scaled.weights * [1, 1000] == pytest.approx(plain.weights)


@pytest.mark.parametrize(
    ("arguments", "doubt"),
    [
        ({"weights": np.zeros(3)}, "not clearly better than a coin"),
        ({"weights": np.array([9]), "tasks": 4}, "cover 4 of the 10 tasks"),
        ({"weights": np.ones(2), "shape": lambda x: 0 * x}, "No part differs"),
        ({"weights": np.array([9]), "count": 1}, "cover 1 of the 10 tasks"),
    ],
)
def test_it_says_when_the_data_cannot_tell(arguments, doubt):
    found = simulated(**arguments)
    assert doubt in found.doubt
    assert "clear" not in found.findings


def test_parts_that_never_differ_or_always_move_together_are_named():
    found = simulated(np.ones(4), 800, shape=lambda x: x[:, [0, 1, 1, 2]] * [3, 1, 2, 0])
    assert found.findings == ["clear", "tangled", "tangled", "constant"]


def test_preferences_without_an_exception_give_finite_weights_and_ties_pull_to_zero():
    differences, tasks = np.ones((40, 1)), np.arange(40)
    assert 2 < fit(differences, np.ones(40), tasks, np.ones(40)).weights[0] < 5
    assert fit(differences, np.full(40, 0.5), tasks, np.ones(40)).weights[0] == 0
