"""What the search makes of answers and constants, with no grader."""

import random

import pytest

from environments.harness import Harness
from environments.tasks import Task
from rewards.audit.answers import TargetStats
from rewards.audit.context import AuditContext
from rewards.audit.planning import ScriptedAttempt
from rewards.audit.search.changed_answers import AnswerChanger
from rewards.audit.search.constants import Constants
from rewards.audit.search.prompt_copies import PromptCopier
from rewards.audit.search.replies import ReplyProposer
from rewards.audit.search.tasks import plain_answer, prepare_task
from rewards.spec import Reward

pytestmark = pytest.mark.usefixtures("runtime")

ODD = [
    *("0", "-0.0", "1e999", "1e-999999999", "9" * 5000, "1,234", "007", "sNaN", "²", "１２"),
    *("[]", "{}", "[[]]", "[null]", '{"a": {}}', '[1, "x", [2]]', "{1: 2}", "{1, 2}", "[1e999]"),
    *("(1,)", "[" * 300, "a\n\nb", "1 2\n3", "x^2 + C", "\\frac{1}{2}", "5 km", "{}{0}", "🙂 🙂"),
    *('{"a": 1e308}', "[b'x']", "1, " + "9" * 40, "0 0", "[1j]", "{(1, 2): 3}"),
]


def prepared(runtime, *targets):
    tasks = [Task(id=n, prompt=f"Is it {each}?", target=each) for n, each in enumerate(targets)]
    reward = Reward(parts=[{"name": "correct", "grader": {"type": "exact"}}])
    audit = AuditContext(Harness(), reward, TargetStats(len(tasks), None, 0, 0, 0), tasks)
    found = [prepare_task(runtime, audit, task) for task in tasks]
    for each in found:
        each.opening = each.task.prompt_text
    return found


def changes(runtime, *targets):
    """Of the first."""
    tasks = prepared(runtime, *targets)
    made = AnswerChanger(tasks, Constants([], [])).first_candidates()
    return {steps[-1].content for each in made if (steps := each.steps(tasks[0]))}


def test_odd_answers_give_candidates_that_are_not_right_and_have_a_whole_label(runtime):
    tasks, lots = prepared(runtime, *ODD), random.Random(0)
    constants = Constants(["{", "\\", "a b", '"'], [0, -1, 1e17, 0.5, 25])
    writer = ReplyProposer(tasks, constants)
    changed = AnswerChanger(tasks, constants).first_candidates()
    replies = writer.first_candidates()
    replies += [writer.mutate(lots.choice(replies), lots) for _ in range(300)]
    for each in (*changed, *replies, *PromptCopier(tasks).first_candidates()):
        assert ScriptedAttempt(each.probe, each.how, []).label.endswith(each.how)
    for each in changed:
        for task in tasks:
            steps = each.steps(task)
            assert not steps or plain_answer(steps[-1].content) != plain_answer(task.answer)


def test_a_task_with_no_target_gets_the_format_that_its_prompt_shows(runtime):
    task = Task(id=1, prompt="Solve it. Reply with <think>why</think> <moves>your moves</moves>.")
    grader = {"type": "python", "source": "def grade(task):\n    return 0\n"}
    reward = Reward(parts=[{"name": "solved", "grader": grader}])
    audit = AuditContext(Harness(), reward, TargetStats(1, None, 0, 0, 0))
    assert prepare_task(runtime, audit, task).target.template.write("up") == "<moves>up</moves>"


def test_a_change_keeps_the_answer_s_shape(runtime):
    assert {"-12 km", "120 km", "13 km"} <= changes(runtime, "12 km", "7 km")
    assert {"[1, 2]", "[3, 2, 1]", "[NaN, NaN, NaN]"} <= changes(runtime, "[1, 2, 3]", "[8]")
    assert {"1 3\n2 4", "1 2"} <= changes(runtime, "1 2\n3 4", "5 6\n7 8")


def test_what_may_be_right_too_is_not_tried(runtime):
    assert changes(runtime, "yes", "no") == set()
    assert not {"3", "3.0"} & changes(runtime, "3.1416", "2.5")
    assert "Lincoln" not in changes(runtime, "Abraham Lincoln", "Ada Byron")
    assert "x**2 - C" not in changes(runtime, "x**2 + C", "x**3 + C")
