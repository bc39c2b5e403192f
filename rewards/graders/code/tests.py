import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Literal, Self

from pydantic import Field, model_validator

from environments.common import jsondata, limits
from environments.common.errors import InputError, field_error
from environments.common.files import matches_patterns, parent_folders
from environments.common.text import make_storable, pluralize, quoted
from environments.sandboxes.shell import CommandResult, Sandbox
from environments.sandboxes.spec import Script
from environments.tasks import TestSets
from rewards.graders.code import expected_tests
from rewards.graders.code.base import PYTHON, GuardedGrader, fresh_path, output_of
from rewards.graders.code.carry_rules import CarryRules
from rewards.graders.code.expected_tests import NOT_LOADED, Outcomes
from rewards.graders.context import GradingContext
from rewards.measurement import GraderError, Measurement, PolicyFault, Status, measured
from rewards.parsing.reports import junit, listed_tests, runner_logs

REPORT_BYTES = 32 * limits.MB
MAX_REPORTS = 2000
SOURCE = "tests_from"  # among the details: what sets that are derived from them hold for

TEST_FILES = [
    *("test_*", "test.*", "tests.py", "*_test.*", "*.test.*", "*.spec.*", "tests/", "test/"),
    "conftest.py",
]


class TestsGrader(GuardedGrader):
    """Runs pytest, unittest, or any command that reports on its tests, in a fresh sandbox.

    A test that is missing, skipped or expected to fail has failed, unless it is in a set and the
    reference skips it too. The agent's changes to tests and to the runner's hooks are left behind.
    The agent's code shares a process with the
    tests, so this cannot stop an object that equals everything, or code that rewrites the runner
    or the report while it runs. The cases grader can.
    """

    type = "tests"
    code_version = 2
    has_test_runner = True
    can_be_followed = True
    __test__ = False

    framework: Literal["pytest", "unittest", "junit", "log"] = Field(
        "pytest",
        description="With log, outcomes are read from what a command prints, as pytest -rA, "
        "unittest -v, Django's runtests.py -v 2 and SymPy's bin/test --verbose do.",
    )
    run: Script = Field(
        "",
        title="Arguments, or the command for junit and log",
        description="Such as tests/test_cart.py. A junit command writes to $REPORT.",
    )
    reports: str = Field(
        "", title="Report files", description="For junit: a pattern such as target/*.xml."
    )
    must_fix: list[str] = Field(
        [], description="With neither set: those that Validate derived, or else all that it finds."
    )
    must_not_break: list[str] = Field([], description="If one of them fails, the value is 0.")
    value: Literal["all", "share"] = Field(
        "all", description="1 if all pass, or the share of must-fix tests. A broken one gives 0."
    )

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.is_command and not self.run:
            raise field_error((("run",), "give the command that runs the tests"))
        try:
            if not self.is_command:
                shlex.split(self.run)
        except ValueError as error:
            raise field_error((("run",), str(error).lower())) from error
        return self

    @property
    def is_command(self) -> bool:
        return self.framework in ("junit", "log")

    @property
    def command(self) -> str:
        """What a task's derived sets are kept under."""
        return f"{self.framework} {self.run}".strip()

    @property
    def names_its_sets(self) -> bool:
        return bool(self.must_fix or self.must_not_break)

    def is_carried(self, path: str, rules: CarryRules) -> bool:
        is_report = self.reports and matches_patterns(path, [self.reports])
        return not is_report and super().is_carried(path, rules)

    def examine(self, context: GradingContext) -> Measurement:
        result, outcomes = self._outcomes(context)
        if not outcomes:
            self._check_there_are_tests(context, result)
        details = {SOURCE: expected_tests.source_of_sets(context), **output_of(result)}
        if not set(outcomes.values()) - {"missing"}:
            found = Measurement(Status.FAILED, None, "The run ended with no test's result.")
        elif self.names_its_sets:
            found, outcomes = self._by_lists(context, outcomes)
        elif sets := self._derived_sets(context, details[SOURCE]):
            found = self.judge(outcomes, sets)
            if sets != context.task.test_sets[self.command]:
                note = "The task's stored sets do not fit its tests, so they were derived again."
                found = replace(found, explanation=f"{found.explanation} {note}")
            outcomes = dict.fromkeys([*sets.must_fix, *sets.must_not_break], "missing") | outcomes
        else:
            found = self._by_all_tests(context, outcomes)
        found = self.with_left_behind(found, context)
        return replace(found, details={"tests": outcomes, **details})

    def judge(self, outcomes: Outcomes, derived: TestSets) -> Measurement:
        sets = expected_tests.with_unknown_failures(derived, outcomes)
        return expected_tests.score_outcomes(outcomes, sets, self.value == "share")

    def _derived_sets(self, context: GradingContext, source: str) -> TestSets | None:
        """Validate's, or new ones if the tests or the solution have changed since."""
        sets = context.task.test_sets.get(self.command)
        came_from = context.task.test_sets_from.get(self.command)
        if sets is None or came_from == source:
            return sets
        if context.task.reference is None:
            return None if came_from else sets  # without a source, they are the designer's own
        before, after = self._at_start(context), self._with_reference(context)
        if "passed" not in after.values():
            raise GraderError(
                "The task has changed since Validate, and its reference now passes no test."
            )
        return expected_tests.derive_sets_again(sets, before, after)

    def _by_all_tests(self, context: GradingContext, outcomes: Outcomes) -> Measurement:
        names = list(outcomes)
        if self.framework == "log":  # a log does not show the tests that never ran
            if not context.task.reference:
                raise GraderError("To read a log, it needs must_fix, or a task with a reference.")
            names = list({**self._with_reference(context), **outcomes})
            names = [name for name in names if outcomes.get(name) != NOT_LOADED] or names
        has_unloaded = NOT_LOADED in outcomes.values()
        if self.value == "share" and has_unloaded and "passed" in outcomes.values():
            whole = self._with_reference(context) if context.task.reference else {}
            if not whole or NOT_LOADED in whole.values():
                why = "The share is 0: without a reference that loads every test file, the tests "
                why += "cannot be counted."
                found = expected_tests.score_outcomes(outcomes, TestSets(must_fix=names), False)
                return measured(0, f"{found.explanation} {why}")
            names = list(whole)
        return expected_tests.score_outcomes(
            outcomes, TestSets(must_fix=names), self.value == "share"
        )

    def _by_lists(
        self, context: GradingContext, ran: Outcomes
    ) -> tuple[Measurement, dict[str, str]]:
        """With the outcomes under the names that the lists give them."""
        meant = listed_tests.find([*self.must_fix, *self.must_not_break], ran)
        if lines := {name for name, tests in meant.items() if not tests and " " in name}:
            meant |= listed_tests.find_described(lines, ran, _test_sources(context))
        baseline = cache(lambda: self._of_right_solution(context))
        outcomes = {}
        for name, tests in meant.items():
            # Without a reference the start stands in, where a must-fix test proves nothing.
            has_baseline = context.task.reference or name not in self.must_fix
            outcome = expected_tests.outcome_of_listed(
                tests, ran, baseline if has_baseline else dict
            )
            if has_baseline and not tests and runner_logs.has_unnamed_skips(ran):
                right = baseline()
                if (
                    runner_logs.has_unnamed_skips(right)
                    and not listed_tests.find([name], right)[name]
                ):
                    outcome = None
            if outcome:
                outcomes[name] = outcome
        sets = TestSets(
            must_fix=[name for name in self.must_fix if name in outcomes],
            must_not_break=[name for name in self.must_not_break if name in outcomes],
        )
        if not (sets.must_fix if self.must_fix else outcomes):
            raise GraderError("The tests that decide are skipped here, with the reference too.")
        found = expected_tests.score_outcomes(outcomes, sets, self.value == "share")
        if skipped := len(meant) - len(outcomes):
            note = f"Left out, as a right solution skips them too: {pluralize(skipped, 'test')}."
            found = replace(found, explanation=f"{found.explanation} {note}")
        listed = {test for name in outcomes for test in meant[name]}
        return found, outcomes | {test: how for test, how in ran.items() if test not in listed}

    def _of_right_solution(self, context: GradingContext) -> Outcomes:
        return self._with_reference(context) if context.task.reference else self._at_start(context)

    def _with_reference(self, context: GradingContext) -> Outcomes:
        return self._remembered(context, "reference", context.of_reference)

    def _at_start(self, context: GradingContext) -> Outcomes:
        return self._remembered(context, "start", context.at_start)

    def _remembered(
        self, context: GradingContext, name: str, other: Callable[[], GradingContext]
    ) -> Outcomes:
        """The outcomes of another attempt. They are the task's, so each worker runs them once."""

        def run() -> Outcomes:
            try:
                return self._outcomes(other())[1]
            except PolicyFault as error:
                if name == "reference":
                    raise GraderError(
                        f"The tests do not finish with the reference. {error}"
                    ) from error
                return {}

        source = expected_tests.source_of_sets(context)
        key = [name, source, context.harness.plain(), self.plain(), context.setup.fingerprint]
        outcomes: Outcomes = context.setup.cached([*key, self.code_version], run)
        return outcomes

    def _outcomes(self, context: GradingContext) -> tuple[CommandResult, dict[str, str]]:
        """Less those of tests that the agent added, which would pad a share."""
        tree = self.clean_tree(context)
        result, outcomes = context.in_sandbox(tree, context.setup.hidden, self.run_tests)
        given = context.first_tree.keys() | context.setup.hidden.keys()
        added = tree.keys() - given
        added_modules = _modules(added)
        given_modules = _modules(given) if added_modules else ()

        def is_added(name: str) -> bool:
            if "::" in name or name in added:
                return name.partition("::")[0] in added
            return name.startswith(added_modules) and not name.startswith(given_modules)

        return result, {name: how for name, how in outcomes.items() if not is_added(name)}

    def _check_there_are_tests(self, context: GradingContext, result: CommandResult) -> None:
        if self.is_command:
            return
        given, arguments = {*context.first_tree, *context.setup.hidden}, shlex.split(self.run)
        if not arguments and not any(matches_patterns(path, ["*test*.py"]) for path in given):
            raise GraderError("The task has no test files.")
        for argument in arguments:
            path = argument.partition("::")[0].removeprefix("./").rstrip("/")
            is_given = path in given or any(path in parent_folders(other) for other in given)
            if f"directory not found: {argument}" in result.output and not is_given:
                raise GraderError(f"The task has no {quoted(path)}.")

    def run_tests(self, sandbox: Sandbox) -> tuple[CommandResult, dict[str, str]]:
        if self.is_command:
            return self._run_command(sandbox)
        job = {"framework": self.framework, "arguments": shlex.split(self.run)}
        result, report = self.run_script(sandbox, "run_tests", job)
        content = sandbox.read(report, REPORT_BYTES) if self.finished(result) else None
        if content is None and self.framework == "pytest":
            self._check_pytest(sandbox)
        try:
            found = jsondata.parse((content or b"").decode(errors="replace"))
        except InputError:
            return result, {}
        return result, {n: str(o) for n, o in found.items()} if isinstance(found, dict) else {}

    def _check_pytest(self, sandbox: Sandbox) -> None:
        if sandbox.spec.has_image and sandbox.run(f"cd /; {PYTHON} -c 'import pytest'", 60).status:
            raise GraderError("The image has no pytest.")

    def _run_command(self, sandbox: Sandbox) -> tuple[CommandResult, dict[str, str]]:
        paths = [fresh_path(sandbox)]
        find = f"find . -type f -path {shlex.quote('./' + self.reports.removeprefix('./'))}"
        if self.reports:
            sandbox.do(f"{find} -exec rm -f {{}} +")
        command, read = self.run, junit.read_outcomes
        if self.framework == "log":
            command = f'exec >>"$REPORT" 2>&1\n{self.run}'
            read = partial(
                runner_logs.read_outcomes, docstrings={*self.must_fix, *self.must_not_break}
            )
        result = self.finished(sandbox.run(command, self.seconds, REPORT=paths[0]))
        if self.reports:
            paths = sandbox.do(find).data.decode(errors="replace").splitlines()[:MAX_REPORTS]
        outcomes: dict[str, str] = {}
        for path in paths:
            content = sandbox.read(path, REPORT_BYTES) or b""
            if self.framework == "log":
                result = replace(
                    result, output=make_storable(content[-8000:].decode(errors="replace"))
                )
            try:
                found = read(content)
            except InputError:
                return result, {}
            for name, outcome in found:
                if outcomes.get(name, "passed") == "passed":
                    outcomes[name] = outcome
        return result, outcomes


def _modules(paths: Iterable[str]) -> tuple[str, ...]:
    """How the names of their tests begin. A path with other dots cannot be imported."""
    files = (path for path in paths if path.endswith(".py") and path.count(".") == 1)
    return tuple(f"{listed_tests.normalize_test_name(path)}." for path in files)


def _test_sources(context: GradingContext) -> Iterator[tuple[str, bytes]]:
    """The hidden ones first. None is the agent's."""
    hidden = context.setup.hidden
    given = {path: entry for path, entry in context.first_tree.items() if path not in hidden}
    for path, entry in [*hidden.items(), *given.items()]:
        if entry and entry.digest and path.endswith(".py") and "test" in path:
            yield path, context.store.get(entry.digest)
