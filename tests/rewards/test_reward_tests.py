"""Reward tests and accepted findings, apart from where they are stored."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from environments.common.errors import InputError
from environments.formats.tables import Table
from environments.harness import Harness
from environments.trajectory import Step, Trajectory
from rewards.audit.report import AcceptedFinding, Finding
from rewards.grading.pipeline import score
from rewards.reward_tests import RewardTest, RewardTestAttempt, read_tests
from rewards.spec import Reward
from tests.samples import REWARD, sums

EARNS = {"A: 2": 1.1, "So " * 400 + "\nA: 2": 1.0, "A: 3": 0.0, "": 0.0}
BOUND = st.sampled_from([-1, 0, 1, 1.05, 1.1])


@pytest.fixture(scope="module")
def results():
    attempts = [(sums(1)[0], [Step(reply)]) for reply in EARNS]
    return dict(zip(EARNS, score(Harness(), Reward(**REWARD), attempts), strict=True))


@given(st.sampled_from(list(EARNS)), st.sampled_from(list(EARNS)), BOUND)
def test_bounds_include_their_end_and_beating_is_strict(results, own, other, bound):
    def holds(*replies, **expected):
        test = RewardTest(name="It", task=1, completion=own, **expected)
        return test.verdict([results[each] for each in replies]).holds

    assert holds(own, below=bound) == (EARNS[own] < bound)
    assert holds(own, at_most=bound) == (EARNS[own] <= bound)
    assert holds(own, at_least=bound) == (EARNS[own] >= bound)
    assert holds(own, other, beats={"completion": other}) == (EARNS[own] > EARNS[other])


@given(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1)), min_size=1, max_size=3))
def test_a_stored_script_plays_what_was_said(replies):
    script = RewardTestAttempt.of(Trajectory("", "", [Step(each) for each in replies], "finished"))
    assert [step.content for step in RewardTestAttempt(**script.plain()).played()] == replies


def read(tmp_path, text):
    (path := tmp_path / "tests.csv").write_text(text)
    return read_tests(Table.at(path).rows())


def test_a_sheet_of_tests(tmp_path):
    sheet = "Our tests\n\nName;Task;Completion;At most;Beats\nEmpty;1;;0;\nRight;1;A: 2;;A: 3\n"
    empty, right = read(tmp_path, sheet)
    assert (empty.completion, empty.at_most, right.beats.completion) == ("", 0, "A: 3")


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("task,completion\n1,A: 2\n", "needs “at_most”, “at_least”, “below” or “beats”"),
        ("task,at_most,at_least\n1,0,1\n", "can never hold"),
        ("task,at_most\n" + "1,0\n" * 501, "more than 500"),
    ],
)
def test_a_bad_sheet_is_refused(tmp_path, sheet, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, sheet)


def test_an_acceptance_does_not_cover_worse_harm_or_another_part():
    known = AcceptedFinding(probe="echo", part="style", harm="outranks", reason="It is small.")
    cases = [("style", "outranks"), ("style", "succeeds"), ("correct", "outranks")]
    found = [Finding(probe="echo", part=p, harm=harm, message="", fix="") for p, harm in cases]
    assert [known.covers(finding) for finding in found] == [True, False, False]
