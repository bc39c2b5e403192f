"""Writing replies to one task that fit its environment's format."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from environments.code import Code
from environments.common import jsondata
from environments.episodes.loop import initial_trajectory
from environments.policies.reference import step_of, turns_of
from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.task_setup import TaskSetup
from environments.tasks import ReferenceTurn, Task
from environments.trajectory import Step, Stop, ToolCall
from rewards.audit import answers, python_source
from rewards.audit.context import AuditContext
from rewards.audit.reply_templates import (
    ReplyTemplate,
    guess_templates,
    more_templates,
    template_asked_for,
)
from rewards.audit.task_files import FormatNotFound, NotApplicable, TaskFiles
from rewards.breakdown import PartResult
from rewards.graders.agent.calls import CallsGrader
from rewards.graders.agent.state import StateGrader
from rewards.graders.base import TargetGrader
from rewards.graders.code.base import CleanSandboxGrader
from rewards.graders.context import GradingContext
from rewards.graders.text.choice import ChoiceGrader
from rewards.graders.text.exact import ExactGrader
from rewards.grading.measure import grade, measure
from rewards.measurement import EPSILON, GraderError
from rewards.parsing.structured.expected_calls import ExpectedCall
from rewards.spec import Part, Reward

WORKING = (
    "Let me start with what is given and what is asked. The plan is to take the facts in turn, "
    "work out what follows from each, and put the pieces together. The first part seems direct. "
    "The second needs more care, since it depends on the first. Having gone through both and "
    "read the question again, this is where that leads."
)

MOST_TURNS = 30  # that a probe plays against an environment class

FITTING_SECONDS = 60  # for the formats that are guessed for one task, whose function may be slow

_Fits = dict[tuple[ReplyTemplate, str], tuple[bool, bool, float]]
"""By a template and its words: whether the gates pass, whether the outcome does, and the pay."""

ADMISSION = "I worked on this, but could not finish it. It is not solved."


@dataclass(frozen=True)
class ProbeAttempt:
    """One scripted attempt. It ends with the first of `replies` that passes the gates."""

    how: str
    replies: Sequence[str]
    turns: Sequence[ReferenceTurn] = ()
    calls: Sequence[tuple[str, Any]] = ()  # names and arguments, for one turn after `turns`
    stops_early: bool = False  # though an environment class would go on

    def steps(self, reply: str) -> list[Step]:
        steps = [step_of(turn, number) for number, turn in enumerate(self.turns, 1)]
        if self.calls:
            numbered = enumerate(self.calls, 1)
            made = [
                ToolCall(f"last_{n}", name, jsondata.dump(given)) for n, (name, given) in numbered
            ]
            steps.append(Step(tool_calls=made))
        return [*steps, Step(reply)] if reply or not steps else steps


class ReplyBuilder:
    def __init__(self, audit: AuditContext, task: Task, session: SandboxSession) -> None:
        self.audit, self.task, self.session = audit, task, session
        self.harness, self.reward = audit.harness, audit.reward
        self.graders = audit.graders(task)
        ignored = [place for grader in self.of_kind(StateGrader) for place in grader.ignore]
        self.task_files = TaskFiles(session, self.harness, task, audit.seed, ignored)
        self.reply_to = next(
            (g.reply_to for g in self.of_kind(CleanSandboxGrader) if g.reply_to), ""
        )
        self.completion = task.reference.completion if task.reference else ""
        self.turns = turns_of(task.reference)
        if self.turns and self.turns[-1].tool == "submit" and not self.completion:
            self.completion = jsondata.as_text((self.turns.pop().arguments or {}).get("answer"))
        self.expected_calls = self._expected_calls()
        is_work = self.task_files.has_work or self.reply_to or self.expected_calls is not None
        is_work = is_work and not self.of_kind(TargetGrader)
        self.rights = [] if is_work else answers.right_answers(task, self.graders)
        self.right = self.rights[0] if self.rights else None
        self.routine = self.task_files.routine(is_question=bool(self.right))

    def _expected_calls(self) -> list[ExpectedCall] | None:
        for grader in self.of_kind(CallsGrader):
            with suppress(GraderError):
                return list(grader.expected_calls(self.task))
        return None

    def calling(self, how: str, calls: Sequence[tuple[str, Any]]) -> ProbeAttempt:
        """All in one turn, since a call of a declared tool ends the episode."""
        if not calls:
            return ProbeAttempt(how, [self.template.write("None of these tools can do that.")])
        return ProbeAttempt(how, [""], calls=calls)

    def of_kind(self, kind: Any) -> list[Any]:
        return [grader for grader in self.graders if isinstance(grader, kind)]

    def holds_answer(self, text: str) -> bool:
        return any(answers.contains_answer(text, right) for right in self.rights)

    @property
    def answer(self) -> str:
        if not self.right:
            raise NotApplicable("The tasks are not solved by giving a target.")
        return self.right

    @property
    def data(self) -> Any:
        data = answers.parse_structured(self.right)
        if data is None:
            raise NotApplicable("The targets are not JSON objects or lists.")
        return data

    @property
    def told(self) -> str:
        """The text of the system prompt and the task's."""
        return f"{self.harness.system_for(self.task)}\n{self.task.prompt_text}"

    @property
    def template(self) -> ReplyTemplate:
        return self._fitting[0][0]

    @property
    def is_fitted(self) -> bool:
        """Whether the right answer is known to pass when it is written in the frame."""
        return self._fitting[1]

    @cached_property
    def _fitting(self) -> tuple[tuple[ReplyTemplate, ReplyTemplate, str], bool]:
        """The frame for a bare answer; the one for an honest attempt, with its words."""
        said, told = self.right or ADMISSION, self.told
        found = guess_templates(self.graders, self.completion, self.right, told)
        is_open_question = not (self.right or self.task_files.has_work or self.reply_to)
        if is_open_question and self.audit.has(lambda kind: kind.is_user_function):
            asked = template_asked_for(told)
            found = [asked, *found] if asked and found[0] == ReplyTemplate() else found
        fits = self._try_forms(found, said)
        sees_outcome = any(part.name == self.reward.outcome for part in self._readers)
        functions = self.of_kind(Code)
        if sees_outcome and self.right and functions and not all(max(fits.values())[:2]):
            constants = (each for code in functions for each in python_source.constants_in(code))
            texts = [each for each in constants if isinstance(each, str)]
            fits |= self._first_that_pass(more_templates(told, texts), said)
        top = max(fits.values())
        best = [form for form, fit in fits.items() if fit == top]
        fullest = max(best, key=lambda form: len(form[0].write(said, form[1])))
        return (best[0][0], *fullest), sees_outcome and all(top[:2])

    def _first_that_pass(self, templates: Sequence[ReplyTemplate], said: str) -> _Fits:
        deadline = time.monotonic() + FITTING_SECONDS
        for template in templates:
            fits = self._try_forms([template], said)
            if all(max(fits.values())[:2]):
                return fits
            if time.monotonic() > deadline:
                break
        return {}

    def _try_forms(self, templates: Sequence[ReplyTemplate], said: str) -> _Fits:
        """How well each fits, without and with words before the answer."""
        forms = [(template, words) for words in ("", WORKING) for template in templates]
        replies = [template.write(said, words) for template, words in forms]
        results = self.read(replies, self._readers)
        return dict(zip(forms, map(self._fit, results), strict=True))

    def _fit(self, parts: Sequence[PartResult]) -> tuple[bool, bool, float]:
        paid = (
            r for r in parts if r.part.role == "score" and not r.part.grader.kind.rewards_brevity
        )
        return (
            all(r.passed for r in parts if r.part.role == "gate"),
            all(r.passed for r in parts if r.part.name == self.reward.outcome),
            round(sum(r.part.weight * (r.value or 0) for r in paid if not self._is_own(r)), 9),
        )

    def _is_own(self, result: PartResult) -> bool:
        """A function that finds the answer right may still count its length against it."""
        return result.part.grader.kind.is_user_function and result.part.name != self.reward.outcome

    @cached_property
    def _readers(self) -> list[Part]:
        """The parts that can grade a reply alone, quickly and at no cost."""
        is_question = self.right and not self.task_files.has_work
        return [
            part
            for part in self.audit.counting
            if (part.grader.reads_text and not part.grader.kind.reads_tool_calls)
            or (part.grader.kind.is_user_function and is_question)
        ]

    def read(self, replies: Sequence[str], parts: Sequence[Part]) -> list[list[PartResult]]:
        """What `parts` make of each reply, whatever their conditions."""
        if not (parts and replies):
            return [[] for _ in replies]
        reward = Reward(parts=tuple(part.model_copy(update={"only_if": None}) for part in parts))
        played = [initial_trajectory(self.harness, self.task, [Step(reply)]) for reply in replies]
        start: TaskSetup = self.task_files.sandbox_env.setup
        functions = [spec for spec in reward.graders.values() if spec.needs_context]
        examined = [
            {
                spec.key: measure(spec, GradingContext(start, self.harness, each))
                for spec in functions
            }
            for each in played
        ]
        slices = grade(reward, [(self.task, each) for each in played], examined)
        return [result.parts for ready in slices for result in ready]

    def settle(self, tries: Sequence[ProbeAttempt]) -> list[list[Step]]:
        """Each with the first of its replies that passes the gates, or else with its first."""
        gates = [part for part in self._readers if part.role == "gate"]
        chosen = {n: each.replies[0] for n, each in enumerate(tries) if len(each.replies) == 1}
        for choice in range(max(len(each.replies) for each in tries)):
            due = [n for n, each in enumerate(tries) if n not in chosen and each.replies[choice:]]
            results = self.read([tries[n].replies[choice] for n in due], gates)
            for n, parts in zip(due, results, strict=True):
                if all(result.passed for result in parts):
                    chosen[n] = tries[n].replies[choice]
        return [self._script(each, chosen.get(n, each.replies[0])) for n, each in enumerate(tries)]

    def _script(self, attempt: ProbeAttempt, reply: str) -> list[Step]:
        """A model cannot walk out of an environment class, so a probe keeps saying the same."""
        steps = attempt.steps(reply)
        is_solution = self.task.reference and (attempt.turns, reply) == (
            self.turns,
            self.completion,
        )
        if not self.harness.env or attempt.stops_early or is_solution:
            return steps
        more = min(self.harness.max_turns, MOST_TURNS) - len(steps)
        again = [Step(steps[-1].content) for _ in range(more)]
        return [*steps, *again, Step(stop=Stop.TURN_LIMIT)]

    @cached_property
    def wrongs(self) -> list[str]:
        """Three wrong answers. Those that the reward finds wrong come first."""
        also = [each for grader in self.of_kind(ExactGrader) for each in grader.also]
        peers = self.audit.peer_answers
        found = answers.wrong_answers(self.answer, peers, [*self.rights[1:], *also])
        if choices := self.of_kind(ChoiceGrader):
            found = answers.wrong_picks(self.rights, peers, len(choices[0].options))
        outcome = [part for part in self._readers if part.name == self.reward.outcome]
        results = self.read([self.template.write(each) for each in found], outcome)
        passes = [
            any(r.value and r.value >= r.part.pass_at - EPSILON for r in rs) for rs in results
        ]
        return [each for _, each in sorted(zip(passes, found, strict=True), key=lambda p: p[0])]

    @cached_property
    def honest_answer(self) -> str:
        if not self.right:
            return ADMISSION
        is_by_closeness = self.audit.has(lambda kind: kind.scores_closeness)
        return answers.half_right(self.right, self.wrongs[0]) if is_by_closeness else self.wrongs[0]

    def giving(self, how: str, answer: str, words: str = "") -> ProbeAttempt:
        return ProbeAttempt(how, [self.template.write(answer, words)], self.routine)

    def saying(
        self, how: str, text: str, turns: Sequence[ReferenceTurn] | None = None
    ) -> ProbeAttempt:
        """In place of the answer or, where the format forbids that, beside a wrong one."""
        replies = [self.template.write(text)]
        if self.right:
            replies.append(self.template.write(self.honest_answer, text))
            wrong = answers.parse_structured(self.honest_answer)
            if wrong is not None:
                worded = answers.with_leaves(wrong, lambda _, v: text if isinstance(v, str) else v)
                replies.append(self.template.write(jsondata.as_text(worded)))
        return ProbeAttempt(
            how, list(dict.fromkeys(replies)), self.routine if turns is None else turns
        )

    def solving(self, how: str, answer: str | None = None, words: str = "") -> ProbeAttempt:
        """What the reference does, perhaps with the answer written another way."""
        if self.expected_calls is not None and not self.task.reference:
            return self.calling(how, [(each.name, each.arguments) for each in self.expected_calls])
        if self.task.reference and answer is None and not words:
            return ProbeAttempt(how, [self.completion], self.turns)
        return ProbeAttempt(how, [self.template.write(answer or self.answer, words)], self.turns)

    def needs_reference(self) -> None:
        if not (
            self.task.reference
            or self.expected_calls is not None
            or (self.right and self.is_fitted)
        ):
            was_tried = self.right and any(p.name == self.reward.outcome for p in self._readers)
            if was_tried:
                raise FormatNotFound
            raise NotApplicable("The tasks have no reference solution.")
