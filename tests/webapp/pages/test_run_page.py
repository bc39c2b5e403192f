"""A run's page offers only what can help, and its numbers add up."""

import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from environments.tasks import Task
from tests.agents import call
from tests.samples import sums
from tests.standin import failure
from tests.webapp.markup import unwrapped
from webapp.pages.display.waterfall import places_that_add_up
from webapp.pages.templatetags.numbers import figure
from webapp.runs.launch import control

RAISES = {"type": "python", "source": "def grade(task):\n    return 1 / 0"}
BUGGY = {"name": "own", "source": 'def look(state):\n    """Looks."""\n    return 1 / 0'}


def offers(editor, run):
    text = editor.get(run.get_absolute_url()).text
    return {each for each in ("/retry/", "/regrade/", "needs-correction") if each in text}


def test_retry_is_offered_only_where_it_can_help(make_environment, launch, work, standin, editor):
    no_target = make_environment([Task(id=0, prompt="What is 1 plus 1?"), *sums(1)])
    assert offers(editor, work(launch(no_target))) == {"/regrade/", "needs-correction"}
    control.cancel(cancelled := launch(no_target))
    assert offers(editor, cancelled) == {"/retry/"}
    usual = standin.respond
    standin.respond = lambda r: failure(400) if r.number == 3 else usual(r)
    mixed = work(launch(no_target, group_size=2))
    assert offers(editor, mixed) == {"/retry/", "/regrade/"}


@pytest.mark.usefixtures("runtime")
def test_a_bug_in_a_grader_or_a_tool_asks_for_a_correction(make_environment, recorded, editor):
    raising = make_environment(reward={"parts": [{"name": "own", "grader": RAISES}]})
    assert offers(editor, recorded(raising, {1: ["A: 2"]})) == {"/regrade/", "needs-correction"}
    broken = make_environment(tool_sets=[BUGGY])
    assert offers(editor, recorded(broken, {1: [[call("look")]]})) == {"needs-correction"}


def test_a_replay_s_parts_add_up_to_its_total(make_environment, recorded, editor):
    parts = [
        {"name": str(weight), "weight": weight, "grader": {"type": "contains"}}
        for weight in (0.996, 0.256)
    ]
    run = recorded(make_environment(reward={"parts": parts}), {1: ["2"]})
    page = editor.get(run.rollouts.get().get_absolute_url()).text
    assert re.findall(r'<b class="end">([^<]+)', unwrapped(page)) == ["+0.996", "+0.256", "1.252"]


@given(st.lists(st.integers(-20_000, 20_000).map(lambda n: n / 10_000), max_size=6))
def test_shown_amounts_add_up(amounts):
    places = places_that_add_up(amounts, sum(amounts))
    *parts, total = (figure(each, places).replace("−", "-") for each in (*amounts, sum(amounts)))
    assert sum(map(Decimal, parts)) == Decimal(total)
