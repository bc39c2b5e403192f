import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from rewards.breakdown import break_down
from rewards.measurement import Measurement, Status, measured
from rewards.spec import Reward


def reward_of(*parts, **settings):
    """Parts are named a, b, c and so on."""
    named = [
        {"name": name, "grader": {"type": "regex", "pattern": name}, **part}
        for name, part in zip("abcdef", parts, strict=False)
    ]
    return Reward(parts=named, **settings)


def row(reward, values):
    return {
        part.grader.key: Measurement(Status(v), None, "Why.")
        if isinstance(v, str)
        else measured(v, "")
        for part, v in zip(reward.parts, values, strict=False)
    }


def result(reward, *values):
    return break_down(reward, [row(reward, values)])[0]


GATE, METRIC, PENALTY = {"role": "gate"}, {"role": "metric"}, {"weight": -0.5}


@pytest.mark.parametrize(
    ("parts", "values", "total", "success"),
    [
        ([{"weight": 2}, {"weight": 0.1}], [1, 0.5], 2.05, True),
        ([{}, PENALTY], ["failed", "failed"], -0.5, False),
        ([{}, PENALTY], [1, "error"], None, None),
        ([{}, METRIC], [1, "error"], 1, True),
        ([{}, {"weight": 0}], [1, "error"], 1, True),
        ([{}, {"only_if": "a"}], [0.9, 1], 0.9, False),
        ([{}, {"only_if": "a"}], [0, "error"], 0, False),
        ([{"pass_at": 0.3}, {"only_if": "a"}], [0.3 - 1e-12, 1], 1.3, True),
        ([METRIC, {"only_if": "a"}], ["error", 1], None, None),
        ([{}, {"only_if": "a"}, {"only_if": "b"}], [0, 1, 1], 0, False),
        ([GATE, {}, PENALTY], [0, 1, 0], -0.5, False),
        ([GATE, {}], ["failed", "error"], 0, False),
        ([GATE, {}], ["error", 1], None, None),
        ([GATE, GATE, {}], ["error", 0, 1], 0, False),
        ([{"range": [-1, 1]}], ["failed"], -1, False),
        ([PENALTY], [0], 0, None),
        ([], [], None, None),
    ],
)
def test_totals(parts, values, total, success):
    found = result(reward_of(*parts), *values)
    assert (found.reward, found.success) == (pytest.approx(total), success)


def test_a_failed_gate_shows_as_its_own_contribution():
    found = result(reward_of(GATE, {}, PENALTY, floor=-2), 0, 1, 1)
    assert [part.contribution for part in found.parts] == [-2.5, 1, -0.5]


def test_the_reason_names_the_part_that_left_it_unscored():
    assert result(reward_of(METRIC, {}), "error", "error").unscored_reason == "b: Why."


def test_the_outcome_is_stored_and_the_formula_is_one_line():
    reward = reward_of(GATE, PENALTY, {}, {"weight": 0.1, "only_if": "c"}, METRIC)
    assert reward.plain()["outcome"] == "c"
    assert reward.formula == "− 0.5 × b + 1 × c + 0.1 × d (if c); −0.5 if a fails"


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([{"only_if": "b"}, {"only_if": "a"}], "circle"),
        ([{"only_if": "a"}], "circle"),
        ([{"only_if": "z"}], "no part “z”"),
        ([{}, {"name": "a"}], "another part has this name"),
        ([{"weight": float("nan")}], "finite"),
        ([{"range": [0, 0.5]}], "should cover"),
        ([{"pass_at": 2}], "never be reached"),
        ([{}, {**GATE, "only_if": "a"}], "a gate always applies"),
    ],
)
def test_a_reward_that_makes_no_sense_is_refused(parts, message):
    with pytest.raises(ValidationError, match=message):
        reward_of(*parts)


@st.composite
def rewards(draw):
    parts = [
        {
            "role": draw(st.sampled_from(["score", "score", "gate", "metric"])),
            "weight": draw(st.sampled_from([-2, -0.1, 0, 0.3, 1])),
            "only_if": draw(st.sampled_from([None, *"abcde"[:index]])),
            "pass_at": draw(st.sampled_from([0.5, 1])),
        }
        for index in range(draw(st.integers(1, 5)))
    ]
    return reward_of(*({**p, "only_if": None} if p["role"] == "gate" else p for p in parts))


VALUES = st.lists(st.sampled_from([0, 0.25, 0.5, 1, 1, "failed", "error"]), min_size=5, max_size=5)


@given(rewards(), st.lists(VALUES, min_size=1, max_size=6))
def test_one_rollout_and_a_whole_run_agree_and_contributions_sum_to_the_total(reward, run):
    together = break_down(reward, [row(reward, values) for values in run])
    assert together == [result(reward, *values) for values in run]
    for found in together:
        if found.reward is not None:
            assert sum(part.contribution for part in found.parts) == pytest.approx(found.reward)
            assert reward.floor_value - 1e-9 <= found.reward <= reward.bounds[1] + 1e-9


@given(rewards(), VALUES, st.sampled_from([0, 1]))
def test_a_reward_is_given_only_where_no_error_could_have_changed_it(reward, values, instead):
    if (total := result(reward, *values).reward) is not None:
        repaired = [instead if value == "error" else value for value in values]
        assert result(reward, *repaired).reward == pytest.approx(total)
