import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewards.analysis.advantages import compute_advantages, in_dead_group
from rewards.analysis.statistics import estimate, pass_rates


def floats(*values):
    return np.array(values, dtype=float)


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([1, 0], [0.707007, -0.707007]),
        ([1, 0, 0, 0], [1.4997, -0.4999, -0.4999, -0.4999]),
        ([0.01, 0, 0, 0], [1.470588, -0.490196, -0.490196, -0.490196]),
        ([1, None, 0, 0], [1.154501, np.nan, -0.57725, -0.57725]),
        ([0.1, 0.1, 0.1], [0, 0, 0]),
        ([1, None], [0, np.nan]),
        ([None], [np.nan]),
    ],
)
def test_advantages_are_trl_s(rewards, expected):
    found = compute_advantages(floats(*rewards), np.zeros(len(rewards), dtype=int))
    assert found.tolist() == pytest.approx(expected, abs=1e-6, nan_ok=True)


ROLLOUTS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4)), min_size=1, max_size=30)


@given(ROLLOUTS, st.integers(0, 5))
def test_an_unscored_rollout_moves_no_figure(rollouts, group):
    rewards, groups = map(np.array, zip(*rollouts, strict=True))
    more = np.append(rewards, np.nan), np.append(groups, group)
    expected = compute_advantages(rewards, groups).tolist()
    assert compute_advantages(*more)[:-1].tolist() == pytest.approx(expected, abs=1e-9)  # rounding
    assert estimate(*more, (0, 1)) == estimate(rewards, groups, (0, 1))


@given(ROLLOUTS)
def test_the_interval_holds_the_mean_and_stays_in_bounds(rollouts):
    found = estimate(*map(np.array, zip(*rollouts, strict=True)), (0, 1))
    assert (found.interval is None) == (len({task for _, task in rollouts}) == 1)
    low, high = found.interval or (0, 1)
    assert 0 <= low <= found.mean <= high <= 1


def test_a_group_is_dead_where_its_scored_rewards_are_equal():
    rewards, groups = floats(1, 1, None, 0, 1, None), np.array([7, 7, 7, 2, 2, 9])
    assert in_dead_group(rewards, groups).tolist() == [True, True, True, False, False, False]


def test_the_error_is_clustered_by_task():
    alone = estimate(floats(1, 0, 1, 0), np.arange(4), (0, 1))
    repeated = estimate(floats(1, 0, 1, 0).repeat(10), np.arange(4).repeat(10), (0, 1))
    assert alone.standard_error == pytest.approx(np.std([1, 0, 1, 0], ddof=1) / 2)
    assert repeated.interval == pytest.approx(alone.interval)


def test_no_success_in_a_few_tries_is_not_certainty():
    assert estimate(np.zeros(30), np.arange(30), (0, 1)).interval == pytest.approx(
        (0, 0.095), abs=1e-4
    )


def test_nearly_equal_rewards_get_nearly_the_interval_of_equal_ones():
    equal, nearly = np.full(20, 0.8), np.append(np.full(19, 0.8), 0.8001)
    intervals = [estimate(values, np.arange(20), (0, 1)).interval for values in (equal, nearly)]
    assert intervals[0] == pytest.approx(intervals[1], abs=1e-4)


def test_the_interval_covers_the_true_mean_about_95_times_in_100():
    random, tasks = np.random.default_rng(0), np.arange(30).repeat(4)
    runs = (random.random(120) < random.beta(0.5, 2, 30)[tasks] for _ in range(1000))
    intervals = [estimate(run.astype(float), tasks, (0, 1)).interval for run in runs]
    assert 930 <= sum(low <= 0.2 <= high for low, high in intervals) <= 980


def test_pass_at_k():
    rates = pass_rates(floats(*[1] * 3, *[0] * 7), np.zeros(10, dtype=int))
    assert (rates[2].any_of_k, rates[2].all_of_k) == pytest.approx((0.5333, 0.0667), abs=1e-4)
    assert list(rates) == list(range(1, 11))


def test_a_task_with_fewer_than_k_scored_rollouts_is_left_out_and_counted():
    rates = pass_rates(floats(0, 0, 1, None), np.array([1, 1, 2, 2]))
    assert [(rate.any_of_k, rate.tasks) for rate in rates.values()] == [(0.5, 2), (0, 1)]
