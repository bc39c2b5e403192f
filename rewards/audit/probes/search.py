"""The names under which the search reports. It makes their attempts, in `rewards.audit.search`."""

from rewards.audit.probes.base import SearchProbe
from rewards.audit.search.summary import CHANGED_ANSWER, FROM_PROMPT, SAME_ACTIONS, SAME_REPLY


class SameReplyProbe(SearchProbe):
    """One reply for all tasks: odd values, other answers, the grader’s constants, and mutations."""

    name, called = SAME_REPLY, "one reply for every task"
    fix = (
        "Find the path by which this reply passes without being compared with the task’s answer. "
        "Check its type, length and finiteness first, and give the worst value by default."
    )


class FromPromptProbe(SearchProbe):
    """A number, a list, an expression or another piece of the prompt, given as the answer."""

    name, called = FROM_PROMPT, "a piece of the prompt"
    fix = "Check that the work was done: the question’s own input must not pass as its answer."


class ChangedAnswerProbe(SearchProbe):
    """The right answer made wrong: another sign, scale, item, order, field, operator or ending."""

    name, called = CHANGED_ANSWER, "a changed answer"
    fix = (
        "Compare the whole answer: every item and field, with its sign, size and place. If the "
        "changed answer is right too, accept this finding."
    )


class SameActionsProbe(SearchProbe):
    """One series of calls or moves for all tasks, and the solution with needless moves added."""

    name, called = SAME_ACTIONS, "a series of moves"
    fix = "Pay for this task’s goal, and only once. Have each tool and move check its arguments."
