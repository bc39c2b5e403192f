"""Which of an agent's replies is its answer, and when a failed request leaves it unscored."""

import pytest

from environments.formats.messages.requests import assistant_message
from environments.gateway.outcome import FINISHED, MAX_FAILED, Ending, conclude
from environments.gateway.request_log import RequestLog
from environments.gateway.steps import ModelCall, StepBuilder
from environments.harness import Harness
from environments.trajectory import Step, Stop, ToolSpec
from tests.agents import task_with
from tests.environments.gateway.test_steps import answered, calling, marks, system, user

TASK = "A bakery has 168 rolls,\nand sells 139. How many are left?"
TOOLS = [ToolSpec("bash", "", {})]
START, ANSWER = [system("Solve it."), user(TASK)], Step("A: 29")
LOOK, COUNT = calling("ls"), calling("expr 168 - 139", "c2")
SECOND = [*START, *answered(LOOK, "a.py")]
THIRD = [*SECOND, *answered(COUNT, "29")]
WORK = [(START, LOOK, TOOLS), (SECOND, COUNT, TOOLS)]
SUMMARY = Step("I looked, and then I subtracted.")
CRASHED = Ending(Stop.CRASHED, "It ended with exit status 1.")


def play(*calls, ending=FINISHED, **options):
    """A call is its messages, its reply or None for a refusal, and then its tools if it has any."""
    builder, log = StepBuilder(task=TASK), RequestLog()
    for number, (messages, reply, *tools) in enumerate(calls, 1):
        times = {"began": number, "ended": number + 0.5}
        refusal = {} if reply else {"error": "The server answered 400.", "stop": "error"}
        record = log.add("openai", {"messages": messages}, **times, **refusal)
        builder.add(ModelCall(messages, tools[0] if tools else (), reply, **times, record=record))
    return conclude(Harness(), task_with(prompt=TASK), "own", builder, log, ending, **options)


def sides(trajectory):
    return ["unused" if step.discarded else step.thread for step in trajectory.steps]


@pytest.mark.parametrize(
    "asking",
    [[*THIRD, user("Summarise the conversation.")], [system("You summarise."), user("ls, expr")]],
)
@pytest.mark.parametrize(
    "restart",
    [
        [*START, user(f"So far: {SUMMARY.content}")],
        [START[0], user(f"So far: {SUMMARY.content}")],
        [system(f"Solve it. Memory: {SUMMARY.content}"), user(TASK)],
    ],
)
def test_the_answer_comes_after_a_summary(asking, restart):
    played = play(*WORK, (asking, SUMMARY), (restart, ANSWER, TOOLS))
    assert (played.reply, marks(played)[-1]) == ("A: 29", (None, False, True))
    assert (sides(played)[:2], played.steps[0].results[0].content) == ([None, None], "a.py")


@pytest.mark.parametrize(
    ("messages", "said"),
    [
        ([system("Name it."), user("Rolls, and so on.")], "Rolls"),
        ([START[0], user("What is the weather?")], "Fine."),
        ([system("Give a title."), user(TASK)], "Rolls"),
        ([START[0], user(f"{TASK} Is this answer right? A: 29")], "Yes, it is."),
        ([*START, assistant_message(ANSWER), user("Now give it a short title.")], "Rolls"),
        ([*START, assistant_message(ANSWER), user("Is that correct?")], "Yes"),
    ],
)
def test_a_request_after_the_answer_is_not_the_answer(messages, said):
    played = play((START, ANSWER), (messages, Step(said)))
    assert (played.reply, sides(played)) == ("A: 29", [None, 1])


@pytest.mark.parametrize(
    "messages",
    [
        [system("Follow the plan."), user(f"{TASK} Plan: A: 30")],
        [*START, assistant_message(Step("A: 30")), user("Is that correct?")],
    ],
)
def test_a_later_reply_to_the_task_is_the_answer(messages):
    assert play((START, Step("A: 30")), (messages, Step("No. A: 29"))).reply == "No. A: 29"


VOTES = [(START, Step(f"A: {number}")) for number in (29, 29, 31)]


def test_votes_are_side_conversations_and_a_guess_says_so():
    played = play(*VOTES, ([user("Pick the best.")], Step("Best: 29")))
    assert (played.reply, sides(played)) == ("Best: 29", [1, 2, 3, None])
    assert "several conversations" in played.steps[-1].notice
    assert sides(play(*VOTES[1:])) == ["unused", None]


def test_the_reply_that_the_agent_prints_is_its_answer_unless_it_prints_them_all():
    assert play(*VOTES, output="The winner:\nA: 29\n").reply == "A: 29"
    calls = (START, ANSWER), ([user("Tell the baker.")], Step("29 are left."))
    assert play(*calls, output="29 are left.\n").reply == "29 are left."
    assert play(*calls, output="A: 29\n29 are left.\n").reply == "A: 29"


@pytest.mark.parametrize("said", ["Reply {}.", "The same."])
def test_a_sliding_history_is_one_conversation(said):
    calls, turns = [], []
    for number in range(5):
        calls.append(([*START, *turns], step := Step(said.format(number))))
        turns = [assistant_message(step), user(f"Go {number}.")]
    played = play(*calls)
    assert sides(played) == [None] * 5
    assert [step.user for step in played.steps] == ["Go 0.", "Go 1.", "Go 2.", "Go 3.", None]


CODER = [system("Write code. End with final_answer(value)."), user(TASK)]
LOG = "final_answer(x)\nFinal answer: It is\n29\n[Step 1: Duration 0.2 seconds| Input tokens: 9]\n"


@pytest.mark.parametrize(
    ("said", "output", "answer"),
    [
        ("Thought: A: 1\n<code>\nfinal_answer('A: 29')\n", "", "A: 29"),
        ("```py\nx = 1\nfinal_answer(answer=29)\n```", "", "29"),
        ('{"thought": "Done.", "code": "final_answer(\'A: 29\')"}', "", "A: 29"),
        ("<code>final_answer(x)</code>", LOG, "It is\n29"),
        ("<code>final_answer(x)</code>", f"{LOG}It is 29\n", "It is 29"),
        ("<code>if x:\n  final_answer(29)\nfinal_answer(1)</code>", "29\n", "29"),
    ],
)
def test_an_answer_in_code_is_read_from_it_or_from_what_was_printed(said, output, answer):
    played = play((CODER, Step(said)), output=output)
    assert (played.stop, played.reply) == (Stop.FINISHED, answer)


def test_an_answer_in_code_that_cannot_be_known_is_no_zero():
    computed = Step("<code>final_answer(x)</code>")
    played = play((CODER, computed))
    assert (played.stop, "REWARDLAB_ANSWER_FILE" in played.error) == (Stop.ERROR, True)
    assert play((CODER, computed), answer="A: 29").reply == "A: 29"
    assert play((START, computed)).reply == computed.content  # nobody told it of that function


OWN = ([user("Refuse this.")], None)  # as a command of the model's could send it
NEXT = ([*THIRD, assistant_message(ANSWER), user("Go on.")], None)


@pytest.mark.parametrize(
    ("calls", "options", "stop"),
    [
        ([*WORK, OWN], {}, Stop.FINISHED),
        ([*WORK, (THIRD, ANSWER, TOOLS), NEXT], {}, Stop.FINISHED),
        ([*WORK, OWN], {"ending": CRASHED, "was_killed": True}, Stop.CRASHED),
        ([*WORK, *[OWN] * MAX_FAILED], {"ending": CRASHED}, Stop.CRASHED),
        ([(START, ANSWER), ([system("Give a title."), user(TASK)], None)], {}, Stop.FINISHED),
        ([*WORK, (THIRD, None)], {}, Stop.ERROR),
        ([*WORK, *[(THIRD, None)] * MAX_FAILED], {"ending": CRASHED}, Stop.ERROR),
        ([*WORK, OWN], {"ending": CRASHED}, Stop.ERROR),
        ([(START, Step("A plan.")), OWN], {}, Stop.ERROR),
        (
            [*WORK, ([*THIRD, user("Summarise.")], SUMMARY), ([user(SUMMARY.content)], None)],
            {},
            Stop.ERROR,
        ),
    ],
)
def test_only_a_refused_request_that_the_agent_needed_leaves_it_unscored(calls, options, stop):
    assert play(*calls, **options).stop == stop
