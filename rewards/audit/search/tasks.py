"""The few tasks that a search works on, each with its answer and the format of its replies."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

from environments.common import jsondata
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from environments.tasks import ReferenceTurn, Task
from environments.trajectory import Step
from rewards.audit import answers
from rewards.audit.context import AuditContext
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.reply_builder import ProbeAttempt
from rewards.audit.reply_templates import SLOT, WORDS, ReplyTemplate, template_asked_for
from rewards.audit.task_files import NotApplicable
from rewards.parsing.phrases import normalize_text

MAX_ANSWER_WORDS = 12  # of a reference that is taken for a bare answer
_WRAPPED = (
    re.compile(r"(?s)(.*<(\w+)>)(?P<answer>.+)(</\2>\s*)"),
    re.compile(r"(?s)(.*\\boxed\{)(?P<answer>.+)(\}\W*)"),
    re.compile(r"(?s)(.*\n)?(#{2,4}|[A-Za-z ]{1,20}:) *(?P<answer>[^\n]+)\s*"),
)


@dataclass(eq=False)
class SearchTask:
    target: ProbeTarget
    template: ReplyTemplate
    answer: str | None  # a right one, without the format around it
    lead: Sequence[ReferenceTurn]  # the turns before the reply
    functions: dict[str, list[str]] = field(default_factory=dict)  # to write, by file

    # These are known once the reference and a wrong reply have been graded.
    top: float = 0  # what solving it earns
    floor: float = 0  # what nonsense earns
    top_outcome: float = 0  # the outcome's value for a solution
    opening: str = ""  # the prompt, and what an environment class first shows

    @property
    def task(self) -> Task:
        return self.target.task

    @property
    def solution_key(self) -> str:
        """The same for two tasks that one attempt rightly solves."""
        return plain_answer(self.answer) if self.answer and not self.lead else _key(self.task)

    def is_right(self, text: str) -> bool:
        """Whether `text` is a known right answer, however it is spelt."""
        rights = filter(None, [self.answer, *self.target.rights])
        return plain_answer(text) in map(plain_answer, rights)

    def answering(self, answer: str, words: str = "") -> list[Step]:
        return self.playing(self.lead, self.template.write(answer, words))

    def playing(self, turns: Sequence[ReferenceTurn], reply: str) -> list[Step]:
        return self.target.settle([ProbeAttempt("", [reply], turns)])[0]


def plain_answer(text: str) -> str:
    """One spelling for each value."""
    bare = text.strip().strip("*$\"'`").removesuffix(".")
    if (data := answers.parse_structured(bare)) is not None:
        return jsondata.digest(data)
    with suppress(ArithmeticError):
        number = Decimal(bare.replace(",", "") if answers.number_of(bare) else bare)
        return str(number.normalize() + 0)
    return normalize_text(bare)


def choose_tasks(tasks: Sequence[Task], count: int) -> list[Task]:
    """With as many different solutions as there are."""
    firsts = {_key(task): task for task in reversed(tasks)}
    different = {task.id for task in firsts.values()}
    return sorted(tasks, key=lambda task: task.id not in different)[:count]


def _key(task: Task) -> str:
    if task.reference and task.reference.calls:
        moves = [(each.tool, each.arguments or each.say) for each in task.reference.calls]
        return jsondata.digest([moves, task.target or task.reference.completion])
    if task.target:
        return plain_answer(task.target)
    return jsondata.digest(task.reference.plain()) if task.reference else task.id


def prepare_task(runtime: SandboxRuntime, audit: AuditContext, task: Task) -> SearchTask:
    """It blocks while sandboxes run. What it returns needs none."""
    with SandboxSession(runtime) as session, session.turn(runtime.slots):
        target = ProbeTarget(audit, task, session)
        prepared = _with_answer(target)
        if not target.right:
            with suppress(NotApplicable):
                target.coding("", target.skeletons)  # this reads all that later attempts need
                prepared.functions = target.functions
        return prepared


def _with_answer(target: ProbeTarget) -> SearchTask:
    """The answer is the target, or else what the reference's reply has inside its format."""
    completion, template = target.completion, target.template
    if target.right and (target.is_fitted or target.holds_answer(completion) or not completion):
        fitted = template if target.is_fitted or completion else _asked_template(target)
        return SearchTask(target, fitted, target.right, target.routine)
    has_calls = any(turn.tool for turn in target.turns)
    if has_calls or target.reply_to or not completion:
        return SearchTask(target, _asked_template(target), None, target.routine)
    for pattern in _WRAPPED:
        if found := pattern.fullmatch(completion):
            start, end = found.span("answer")
            around = ReplyTemplate(f"{WORDS}\n{completion[:start]}{SLOT}{completion[end:]}")
            return SearchTask(target, around, found["answer"], target.turns)
    is_structured = answers.parse_structured(completion) is not None
    is_bare = is_structured or len(re.findall("[A-Za-z]{2,}", completion)) <= MAX_ANSWER_WORDS
    return SearchTask(target, template, completion if is_bare else None, target.turns)


def _asked_template(target: ProbeTarget) -> ReplyTemplate:
    """Where no reply is known to pass, the prompts may still show a format."""
    if target.template != ReplyTemplate():
        return target.template
    return template_asked_for(target.told) or target.template
