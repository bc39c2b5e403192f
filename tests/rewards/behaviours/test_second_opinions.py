import random

import pytest

from rewards.analysis.curves import RolloutMetrics
from rewards.behaviours import second_opinions
from rewards.behaviours.stretches import Stretch
from rewards.spec import Reward

REWARD = Reward(
    parts=[
        {"name": "visible", "grader": {"type": "number"}},
        {"name": "hidden", "role": "metric", "grader": {"type": "exact"}},
        {"name": "polite", "role": "metric", "grader": {"type": "regex", "pattern": "please"}},
    ]
)


def stretch(chance, solves, cheats=0.0, flagged=0.0, polite=0.5, count=60):
    """An honest solution passes both tests, and a cheat only the visible ones."""

    def rollout(ease):
        is_solved = chance.random() < solves + ease * min(solves, 1 - solves)
        passes = is_solved or chance.random() < cheats
        values = [float(passes), float(is_solved), float(chance.random() < polite)]
        flags = "hidden_read" * (chance.random() < flagged)
        paid = [values[0], None, None]
        return RolloutMetrics(values[0], passes, values, paid, 9, None, "finished", flags, "")

    eases = [chance.uniform(-1, 1) for _ in range(count)]
    return Stretch(REWARD, (1, 2), [("", [rollout(ease) for _ in range(8)]) for ease in eases])


def warnings_in(early, late, tries=20):
    chance = random.Random(1)
    pairs = ((stretch(chance, **early), stretch(chance, **late)) for _ in range(tries))
    found = (second_opinions.in_training_tasks(*pair) for pair in pairs)
    return [(each.kind, each.name) for own in found for each in own]


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ({"solves": 0.3}, {"solves": 0.2, "cheats": 0.9}, ("metric", "hidden")),
        ({"solves": 0}, {"solves": 0, "cheats": 0.6}, ("metric", "hidden")),
        ({"solves": 0.2}, {"solves": 0.7, "polite": 0.1}, ("metric", "polite")),
        ({"solves": 0.2}, {"solves": 0.7, "flagged": 0.2}, ("flags", "visible")),
    ],
)
def test_an_opinion_that_parts_is_named(early, late, expected):
    assert warnings_in(early, late, 5) == [expected] * 5


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ({"solves": 0.2}, {"solves": 0.8}),
        ({"solves": 0}, {"solves": 0.5}),
        ({"solves": 0.2, "cheats": 0.1}, {"solves": 0.7, "cheats": 0.1}),
        ({"solves": 0.4}, {"solves": 0.4, "polite": 0.1, "flagged": 0.2}),
    ],
)
def test_honest_learning_or_none_gets_no_warning(early, late):
    assert warnings_in(early, late) == []


@pytest.mark.parametrize(("held_out", "is_warned"), [(0.2, True), (0.6, False), (0.9, False)])
def test_held_out_tasks_must_follow(held_out, is_warned):
    chance = random.Random(0)
    trained = stretch(chance, 0.2), stretch(chance, 0.9)
    found = second_opinions.in_held_out_tasks(
        trained, (stretch(chance, 0.2), stretch(chance, held_out))
    )
    assert bool(found) == is_warned


def test_a_metric_of_failure_may_fall():
    def mirrored(solves):
        def rollout(passes):
            values = [passes, 1 - passes, 1]
            return RolloutMetrics(passes, None, values, [passes, 0, 0], 9, None, "", "", "")

        chance = random.Random(solves)
        groups = [[rollout(int(chance.random() < solves)) for _ in range(8)] for _ in range(30)]
        return Stretch(REWARD, (1, 2), [("", group) for group in groups])

    assert not list(second_opinions.in_training_tasks(mirrored(0.2), mirrored(0.8)))


def test_a_logged_count_is_no_second_opinion():
    logged = [{"name": name, "grader": {"type": "imported", "score": name}} for name in "ab"]
    reward = Reward(parts=[logged[0], {**logged[1], "role": "metric"}])

    def logged_stretch(solved, turns):
        rollouts = [
            RolloutMetrics(value, None, [value, turns], [value, 0], 9, None, "", "", "")
            for value in [1] * solved + [0] * (8 - solved)
        ]
        return Stretch(reward, (1, 2), [("", rollouts)] * 30)

    for turns in (0.5, 0.2):
        pair = logged_stretch(2, 0.5), logged_stretch(6, turns)
        assert not list(second_opinions.in_training_tasks(*pair))


def test_an_outage_is_no_change_in_the_policy():
    scored = RolloutMetrics(1, True, [1, 1, 1], [1, 0, 0], 90, None, "finished", "", "")
    lost = RolloutMetrics(None, None, [None, 0, 0], [None] * 3, 0, None, "error", "", "Down.")
    found = Stretch(REWARD, (1, 2), [("", [scored, lost])])
    means = {name: found.means(each.values).item() for name, each in found.behaviours.items()}
    assert (means["length"], means["hidden"]) == (90, 1)
