"""One task's search for weak tests, from its reference to the cases that can be offered."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from environments.common.errors import InputError
from environments.common.files import as_text, content_of, matches_patterns
from environments.common.text import make_storable
from environments.episodes.loop import initial_trajectory
from environments.sandboxes.shell import Sandbox
from environments.sandboxes.task_setup import TaskSetup
from environments.storage.snapshots import diff_trees, overlay
from environments.tasks import Task
from environments.trajectory import Step
from rewards.audit import javascript_source
from rewards.audit.reply_builder import ReplyBuilder
from rewards.audit.task_files import NotApplicable
from rewards.audit.weak_tests import case_writing, known_calls
from rewards.audit.weak_tests.calls import TOLERANCE, CallStyle, SolutionCall, VariantRunner
from rewards.audit.weak_tests.mutants import Mutant, make_mutants
from rewards.audit.weak_tests.new_cases import NewCase, with_cases
from rewards.audit.weak_tests.search import DifferenceSearch, DifferingInput
from rewards.grader_spec import GraderSpec
from rewards.graders.code.cases import CasesGrader
from rewards.graders.code.command import CommandGrader
from rewards.graders.code.tests import TEST_FILES, TestsGrader
from rewards.graders.context import GradingContext
from rewards.grading.measure import measure
from rewards.measurement import GraderError, PolicyFault

MAX_TEST_FILES = 3  # in which a new test is tried
CodeGrader = CasesGrader | CommandGrader | TestsGrader


@dataclass
class WeakTests:
    """What the search found for one task."""

    gaps: list[tuple[Mutant, NewCase]] = field(default_factory=list)
    wrong_on_tests: list[Mutant] = field(default_factory=list)  # on an input that the tests have


class TaskSearch:
    def __init__(self, target: ReplyBuilder, solution: Mapping[str, str]) -> None:
        """`solution` has the reference's files of code. It may raise `NotApplicable`."""
        self.target, self.task = target, target.task
        self.spec, self.grader = _code_grader(target)
        is_python = any(path.endswith(".py") for path in solution)
        self.solution = {p: text for p, text in solution.items() if p.endswith(".py") == is_python}
        if not self.solution:
            raise NotApplicable("The tasks have no reference solution.")
        self.style = CallStyle(as_json=not is_python, is_javascript=not is_python)

    def run(self) -> WeakTests:
        """It blocks while sandboxes run, and may raise `NotApplicable`."""
        context = self._context(self.task, self.solution)
        try:
            work = partial(self._search, context)
            unlike, found = context.in_sandbox(context.tree, context.setup.hidden, work)
        except (GraderError, PolicyFault) as error:
            raise NotApplicable("The tests do not finish with the reference.") from error
        gaps = zip((each.mutant for each in found), self._new_cases(found), strict=True)
        return WeakTests(list(gaps), [each.mutant for each in unlike])

    def _context(self, task: Task, files: Mapping[str, str]) -> GradingContext:
        """Of an attempt that leaves what the reference leaves, with `files` on top."""
        task_files, harness = self.target.task_files, self.target.harness
        start = task_files.sandbox_env.setup
        setup = TaskSetup(start.session, start.asked, task, start.seed)
        tree = overlay(task_files.solved, setup.store.put_files(files))
        after = setup.store.commit(setup.snapshot, diff_trees(task_files.first, tree))
        step = Step(before=setup.snapshot, after=after)
        return GradingContext(setup, harness, initial_trajectory(harness, task, [step]))

    def _search(
        self, context: GradingContext, sandbox: Sandbox
    ) -> tuple[list[DifferingInput], list[DifferingInput]]:
        tested, visible = self._tested_calls(context, sandbox), self.target.task_files.visible
        prompt = "\n".join([self.task.prompt_text, *(visible.get(p, "") for p in self.solution)])
        mutants = [
            mutant
            for path, source in self.solution.items()
            for mutant in make_mutants(path, source, visible.get(path, ""))
        ]
        if not mutants:
            raise NotApplicable("No reference adds a line that can be changed.")
        seed = f"{self.target.audit.seed} {self.task.id}"
        search = DifferenceSearch(VariantRunner(sandbox, self.style, self.solution), prompt, seed)
        if not (screened := search.screen(mutants, tested)):
            raise NotApplicable(
                "The tests call no function with plain arguments and a plain result."
            )
        alike, unlike = screened
        functions = {call.function for call in tested if call.function}
        shown = [prompt, *self.target.task_files.tests.values()]
        examples = [c for t in shown for c in known_calls.from_examples(t, functions, self.style)]
        return unlike, search.tell_apart(alike, examples)

    def _tested_calls(self, context: GradingContext, sandbox: Sandbox) -> list[SolutionCall]:
        """It also settles the style of the calls, and for JavaScript the one file to change."""
        grader = self.grader
        if isinstance(grader, CasesGrader):
            cases = grader.cases_for(context)
            command = "" if grader.function or cases[0].function else grader.run
            self.style = CallStyle(True, False, command, max(TOLERANCE, grader.tolerance))
            return known_calls.from_cases(grader, cases, self.style)
        calls = known_calls.from_running(sandbox, grader, self.solution, self.style)
        if self.style.is_javascript and calls:
            paths = Counter(call.function.rpartition(":")[0] for call in calls)
            path = max(self.solution, key=lambda each: paths[each])
            self.solution = {path: self.solution[path]}
            calls = [call for call in calls if call.function.startswith(f"{path}:")]
        return calls

    def _new_cases(self, found: list[DifferingInput]) -> list[NewCase]:
        """In the first place where the grader heeds them, or else with no place."""
        if not found:
            return []
        drafts = list(self._drafts(found))
        for cases in drafts:
            if cases[0].can_be_added and self._are_heeded(cases, found[0].mutant):
                return cases
        return [case.model_copy(update={"file": "", "column": ""}) for case in drafts[0]]

    def _drafts(self, found: list[DifferingInput]) -> Iterator[list[NewCase]]:
        grader, style = self.grader, self.style
        pairs = [(each.call, style.read(each.expected[1:])) for each in found]
        if isinstance(grader, CasesGrader):
            file, column = (
                "" if grader.cases else grader.file,
                self.spec.columns.get(("cases",), ""),
            )
            codes = [case_writing.as_case(*pair, style, grader.function) for pair in pairs]
            yield [self._case(*each, file, column) for each in zip(found, codes, strict=True)]
            return
        for path, tests in self._test_files(found[0].call) or [("", "")]:
            for written_like in dict.fromkeys([tests, ""] if path.endswith(".py") else [tests]):
                codes = [case_writing.as_test(*pair, style, path, written_like) for pair in pairs]
                yield [self._case(*each, path, "") for each in zip(found, codes, strict=True)]
                if isinstance(grader, TestsGrader):  # a bare assertion would fail the whole file
                    break

    def _test_files(self, call: SolutionCall) -> list[tuple[str, str]]:
        """Hidden ones first, and among them those that name the function."""
        suffixes = javascript_source.SUFFIXES if self.style.is_javascript else ".py"
        shown = {
            path: file
            for path, file in self.task.files.items()
            if (matches_patterns(path, TEST_FILES) or path in self.grader.run)
            and path not in self.solution
        }
        texts = [
            (path, as_text(content_of(file)) or "")
            for path, file in (shown | self.task.hidden_files).items()
            if path.endswith(suffixes) and not path.endswith(("conftest.py", "__init__.py"))
        ]
        name = call.function.rpartition(":")[2].rpartition(".")[2]
        texts.sort(key=lambda each: (each[0] not in self.task.hidden_files, name not in each[1]))
        return texts[:MAX_TEST_FILES]

    def _are_heeded(self, cases: list[NewCase], mutant: Mutant) -> bool:
        """Whether, once they are added, the reference gets all and the mutant less."""
        try:
            task = with_cases(self.task, cases)
        except InputError:
            return False
        right = measure(self.spec, self._context(task, self.solution))
        if right.value != self.spec.bounds[1]:
            return False
        wrong = measure(
            self.spec, self._context(task, self.solution | {mutant.path: mutant.source})
        )
        return wrong.value != right.value

    def _case(self, found: DifferingInput, code: str, file: str, column: str) -> NewCase:
        return NewCase(
            task=self.task.id,
            input=case_writing.show_call(found.call, self.style),
            expected=self._shown(found.expected),
            mutant_gives=self._shown(found.outcome),
            mutant=f"{found.mutant.path}, line {found.mutant.line}",
            change=found.mutant.change,
            is_unusual=found.is_unusual,
            code=code,
            file=file,
            column=column,
        )

    def _shown(self, outcome: str) -> str:
        if outcome.startswith("!"):
            return outcome[1:] if self.style.command else f"raises {outcome[1:]}"
        is_output = self.style.command and self.style.is_result(outcome)
        return make_storable(self.style.read(outcome[1:]) if is_output else outcome[1:])


def _code_grader(target: ReplyBuilder) -> tuple[GraderSpec, CodeGrader]:
    """The outcome's, if that runs the code, or else that of the first part that does."""
    for part in target.audit.counting:
        spec = part.grader.innermost
        if issubclass(spec.kind, CodeGrader) and not target.task.verifier:
            try:
                grader = spec.for_task(target.task)
            except GraderError:
                continue
            assert isinstance(grader, CodeGrader)
            return spec, grader
    raise NotApplicable("No cases, tests or command grader runs the agent’s code.")
