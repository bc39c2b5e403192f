import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewards.analysis.advantages import METHODS
from rewards.analysis.groups import Groups
from rewards.analysis.learning_signal import LearningSignal, RolloutBatch, SignalDiff
from rewards.analysis.reward_warnings import find_warnings
from rewards.breakdown import break_down
from rewards.combine import ValueMatrix
from tests.rewards.test_combine import GATE, METRIC, PENALTY, VALUES, reward_of, rewards, row

BONUS = {"weight": 0.1}


def fixed(reward, fix):
    data = reward.plain()
    parts = [part | fix.changes.get(part["name"], {}) for part in data["parts"]]
    return type(reward).model_validate({**data, "parts": parts})


def signal_of(reward, *groups, method="grpo", calls=None, lengths=None, crediting=""):
    """Each group is a list of rollouts, and each rollout a list of its parts' values."""
    rollouts = [values for group in groups for values in group]
    ids = np.array([number for number, group in enumerate(groups) for _ in group])
    zeros = np.zeros(len(ids), dtype=int)
    lengths = np.array(lengths or zeros, dtype=float)
    batch = RolloutBatch(Groups(ids), lengths, np.array(calls or zeros), zeros > 0)
    matrix = ValueMatrix.of(reward, [row(reward, values) for values in rollouts])
    return LearningSignal(reward, matrix, batch, method, frozenset(crediting))


TWO_PARTS = [[1, 0], [0, 1], [0, 1], [0, 0]]
WITH_ERROR = [[1, 0], ["error", 0], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("method", "group", "expected"),
    [
        ("grpo", TWO_PARTS, [1.492087, -0.426311, -0.426311, -0.639466]),
        ("gdpo", TWO_PARTS, [1.494242, -0.437041, -0.437041, -0.620159]),
        ("grpo", WITH_ERROR, [1.154501, np.nan, -0.577250, -0.577250]),
        ("grpo_verl", [[1, 0], [0, 0]], [0.707106, -0.707106]),
        ("grpo_verl", [[1, 1]], [1.099999]),
        ("grpo", [[1, 1]], [0]),
        ("dr_grpo", TWO_PARTS, [0.7, -0.2, -0.2, -0.3]),
        ("rloo", WITH_ERROR, [1, np.nan, -0.5, -0.5]),
    ],
)
def test_advantages(method, group, expected):
    found = signal_of(reward_of({}, BONUS), group, method=method).advantages.totals
    assert found.tolist() == pytest.approx(expected, abs=1e-6, nan_ok=True)


def test_under_gdpo_a_tiny_side_reward_nearly_cancels_correctness():
    group = [[1, 0], [0, 0.01], [0, 0.01], [0, 0.01]]
    found = signal_of(reward_of({}, {}), group, method="gdpo").advantages
    assert found.totals[0] / found.shares[0, 0] * 1.4997 == pytest.approx(0.029, abs=5e-4)


def test_under_gdpo_failing_a_gate_never_pays():
    found = signal_of(
        reward_of(GATE, {}, PENALTY), [[0, 1, 0], [1, 0, 1], [1, 1, 1]], method="gdpo"
    )
    assert found.advantages.totals[0] == pytest.approx(found.advantages.totals[1])


RUNS = st.lists(st.lists(VALUES, min_size=1, max_size=5), min_size=1, max_size=4)
ANY_METHOD = st.sampled_from(list(METHODS))


@given(rewards(), RUNS, ANY_METHOD)
def test_shares_sum_to_the_advantage_and_rewards_are_those_of_one_rollout(reward, run, method):
    found = signal_of(reward, *run, method=method)
    totals = np.nan_to_num(found.advantages.totals)
    assert found.advantages.shares.sum(axis=0) == pytest.approx(totals, abs=1e-6)
    alone = [break_down(reward, [row(reward, values)])[0].reward for g in run for values in g]
    assert found.combined.totals == pytest.approx(np.array(alone, dtype=float), nan_ok=True)


@given(rewards(), RUNS, ANY_METHOD, st.integers(0, 3))
def test_an_unscored_rollout_moves_no_other_s_advantage(reward, run, method, place):
    more = [[*group, ["error"] * 5] if n == place else group for n, group in enumerate([*run, []])]
    before, after = (signal_of(reward, *groups, method=method) for groups in (run, more))
    kept = after.advantages.totals[after.scored]
    assert kept == pytest.approx(before.advantages.totals[before.scored], abs=1e-9)
    assert [p.headline for p in find_warnings(after)] == [p.headline for p in find_warnings(before)]


@given(rewards(), RUNS, st.sampled_from([m for m in METHODS if m != "gdpo"]))
def test_a_group_alone_has_the_advantages_that_it_has_in_its_run(reward, run, method):
    apart = [signal_of(reward, group, method=method).advantages.totals for group in run]
    together = signal_of(reward, *run, method=method).advantages.totals
    assert together == pytest.approx(np.concatenate(apart), nan_ok=True)


@given(rewards(), RUNS, ANY_METHOD)
def test_every_fix_gives_a_valid_reward_that_differs(reward, run, method):
    found = find_warnings(signal_of(reward, *run, method=method, crediting="bc"))
    assert len({warning.key for warning in found}) == len(found)
    assert all(fixed(reward, each.fix) != reward for each in found if each.fix)


LEVELS = st.sampled_from([0, 0.5, 0.5 + 1e-12, 1, 2, np.nan])


@given(st.lists(st.tuples(st.integers(0, 2), LEVELS, LEVELS), min_size=1, max_size=20))
def test_overtaking_is_what_comparing_every_pair_finds(rollouts):
    def overtakes(one, other):
        return one[0] == other[0] and other[1] > one[1] + 1e-9 and other[2] < one[2] - 1e-9

    groups, old, new = map(np.array, zip(*rollouts, strict=True))
    for one, rival in zip(rollouts, Groups(groups).overtaken(old * 1.0, new * 1.0), strict=True):
        assert any(overtakes(one, other) for other in rollouts) == (rival >= 0)
        assert rival < 0 or overtakes(one, rollouts[rival])


def test_which_part_decides_and_what_changes_between_two_rewards():
    run = [[1, 0], [0, 1]], [[0, 1], [0, 0]], [[1, 1], [1, 1]], [[1, 0], [0, 0.5]]
    old, new = (signal_of(reward_of({}, {"weight": weight}), *run) for weight in (0, 2))
    assert (old.deciders.tolist(), new.deciders.tolist()) == ([0, -1, -1, 0], [1, 1, -1, -1])
    shift = SignalDiff(old, new)
    flags = (shift.flipped, shift.gained, shift.lost)
    assert [np.flatnonzero(each).tolist() for each in flags] == [[0], [1], [3]]
    assert shift.changes_sign.sum() == 6


def test_correlations_use_the_rollouts_that_have_both_figures():
    run = [[0, 0.1, 1], [0, 0.3, "error"], [1, 0.2, 0]], [[1, 0.9, 1], [1, 0.7, 0.5], [0, 0.8, 1]]
    lengths = [9, 7, 8, 1, 3, 2]
    overall, within = signal_of(reward_of({}, {}, METRIC), *run, lengths=lengths).correlations()
    assert overall[0, 3] == pytest.approx(np.corrcoef([0, 0, 1, 1, 1, 0], lengths)[0, 1])
    assert overall[2, 0] == pytest.approx(np.corrcoef([0, 1, 1, 1, 0], [1, 0, 1, 0.5, 1])[0, 1])
    assert (within[0, 1], within[1, 3]) == pytest.approx((0, -1), abs=1e-9)
    assert np.isnan(signal_of(reward_of({}), [[0.1], [0.1], [0.1]]).correlations()[0]).all()


MIXED = [[1, 0.5], [0, 0.4]]
CASES = {
    "reinforced": (
        [{}, BONUS],
        [MIXED, [[0, 1], [0, 0]]],
        {},
        "1 wrong answer would be reinforced.",
    ),
    "outranks": (
        [{}, {"weight": 0.3}],
        [MIXED, MIXED, [[0.5, 1], [0.6, 0]]],
        {},
        "1 rollout would outrank a better one.",
    ),
    "gives_up": (
        [{}, BONUS],
        [[[1, 1], ["failed", 1], [0, 0.2]]],
        {},
        "Giving up would beat trying, for 1 rollout.",
    ),
    "escapes": (
        [{}, {**PENALTY, "only_if": "a"}],
        [[[1, 1], [0, 1], [1, 0]]],
        {},
        "1 rollout would escape the penalty “b”.",
    ),
    "credit": (
        [{}, {"weight": 3}],
        [[[1, 0.4], [0, 0.3]]],
        {"crediting": "b"},
        "Step credit can pay more than the outcome.",
    ),
    "swamps": ([{}, {"weight": 20}], [[[1, 0.9], [0, 0.4]]], {}, "“b” swamps the outcome."),
    "constant": ([{}, BONUS], [[[1, 0.5], [0, 0.5]]], {}, "“b” never varies."),
}


@pytest.mark.parametrize("method", ["grpo", "dr_grpo"])
@pytest.mark.parametrize("kind", CASES)
def test_each_warning_stands_alone_and_its_fix_ends_it(kind, method):
    parts, run, options, headline = CASES[kind]

    def warnings(reward):
        found = find_warnings(signal_of(reward, *run, method=method, **options))
        return [each for each in found if not each.is_note]

    [found] = warnings(reward := reward_of(*parts))
    assert (found.key, found.headline) == (f"{kind}:b", headline)
    assert warnings(fixed(reward, found.fix)) == []


@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        (reward_of(GATE, {}, floor=2), "The floor pays more for failing “a”"),
        (reward_of(GATE, {"weight": -1}, outcome="b"), "The outcome, “b”, has a negative weight."),
    ],
)
def test_a_setting_that_pays_for_failing_is_named(reward, cause):
    run = [[1, 1], [0, 1]] if reward.floor else [[1, 1], [1, 0]]
    found = [each for each in find_warnings(signal_of(reward, run)) if not each.is_note]
    assert [(p.kind, cause in p.detail) for p in found] == [
        ("outranks", True),
        ("reinforced", True),
    ]


def test_errors_are_not_taken_for_a_shut_gate_or_a_lost_signal():
    run = [[1, 1, "error"], [0, 1, "error"]]
    old, new = (signal_of(reward_of(GATE, {}, third), run) for third in (METRIC, {}))
    assert (find_warnings(new), SignalDiff(old, new).lost.tolist()) == ([], [False])


def test_doing_nothing_to_dodge_a_penalty_is_giving_up_and_has_no_fix():
    [found] = find_warnings(
        signal_of(reward_of({}, PENALTY), [[1, 0], [0, 0], [0, 1]], calls=[3, 0, 5])
    )
    assert (found.kind, found.fix, found.rivals.tolist()) == ("gives_up", None, [-1, 2, -1])


@pytest.mark.parametrize(
    ("parts", "run"),
    [
        ([{}, {**BONUS, "only_if": "a"}], [MIXED, [[0, 1], [0, 0]], [[1, 1], [1, 0]]]),
        ([{}], [[[0.2], [0.7], [0.4]]]),  # partial credit is meant to be pushed up
        ([{}, PENALTY], [[[1, 0], [0, 0]], [[0, 0], [0, 1]]]),  # the cleaner of two failures
        ([GATE, {}], [[[1, 1], [0, 1]]]),  # all are right, and the gate tells them apart
        ([{}, PENALTY], [[[1, 0], [0, 0]]]),  # a guard that nobody has set off
        ([GATE, {}, {**PENALTY, "only_if": "a"}], [[[1, 1, 0], [0, 1, 1], [1, 1, 1]], [[1, 0, 0]]]),
    ],
)
def test_a_sound_reward_gets_no_warning(parts, run):
    found = find_warnings(signal_of(reward_of(*parts), *run))
    assert [each.headline for each in found if not each.is_note] == []


@pytest.mark.parametrize(
    ("parts", "success"),
    [
        ([{}, {**BONUS, "only_if": "c"}, METRIC], 1),
        ([{}, BONUS, {"weight": -0.01, "only_if": "b"}], 1),
        ([{}, BONUS, METRIC], 0.9),
    ],
)
def test_no_fix_drops_a_condition_excuses_a_penalty_or_silences_a_part(parts, success):
    run = [[0, 1, 1], [0, 0, 1]], [[success, 1, 1], [0, 1, 1]]
    found = find_warnings(signal_of(reward_of(*parts), *run))
    assert [each.fix for each in found if each.kind == "reinforced"] == [None]


@pytest.mark.parametrize(
    ("second", "run"),
    [
        (PENALTY, [[[1, 1], [0, 1]]]),  # it catches every one of these cheats
        (BONUS, [[[1, 0.5]], [[0, 0.5]]]),  # no attempt has a rival
    ],
)
def test_no_fix_turns_off_a_penalty_at_work_or_a_part_that_was_never_compared(second, run):
    found = find_warnings(signal_of(reward_of({}, second), *run))
    assert [(each.key, each.fix) for each in found if each.kind == "constant"] == [
        ("constant:b", None)
    ]


def said_to_swamp_the_rest(signal):
    return [
        each.part for each in find_warnings(signal) if each.headline.endswith("swamps the rest.")
    ]


@pytest.mark.parametrize(
    ("weight", "groups", "expected"),
    [
        (0.001, [[[1, 0], [0, 1]]], ["a"]),
        (0.3, [[[1, 0], [0, 1]]], []),  # it pulls against the outcome
        (0.3, [[[1, 0], [0, 1]], [[1, 1], [0, 0]]], []),  # its pulls cancel
        (0.001, [[[1, 0], [0, 1]], [[0, 1], [0, 0]]], []),  # it decides a group
    ],
)
def test_a_part_swamps_the_rest_only_where_they_do_next_to_nothing(weight, groups, expected):
    signal = signal_of(reward_of({}, {"weight": weight}), *groups, method="dr_grpo")
    assert said_to_swamp_the_rest(signal) == expected


_ROLLOUT = st.lists(st.sampled_from([0, 0.5, 1]), min_size=3, max_size=3)


@given(
    weights=st.lists(st.sampled_from([-0.3, -0.001, 0.001, 0.3, 500]), min_size=2, max_size=2),
    groups=st.lists(st.lists(_ROLLOUT, min_size=2, max_size=4), min_size=1, max_size=3),
)
def test_a_part_said_to_give_nearly_all_the_signal_does(weights, groups):
    reward = reward_of({}, *({"weight": weight} for weight in weights))
    signal = signal_of(reward, *groups, method="dr_grpo")
    paid = [np.array(group) * [1, *weights] for group in groups]
    live = [each for each in paid if np.ptp(each.sum(axis=1)) > 1e-9]
    sizes = sum((np.abs(each - each.mean(axis=0)).sum(axis=0) for each in live), np.zeros(3))
    assert signal.signal == pytest.approx(sizes, abs=1e-9)
    for name in said_to_swamp_the_rest(signal):
        assert sizes[reward.index(name)] > 0.99 * sizes.sum()
        assert set(signal.deciders) <= {reward.index(name), -1}
