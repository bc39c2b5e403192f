import re
import shlex
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, model_validator

from environments import jsondata, limits
from environments.config import LAST
from environments.errors import InputError, invalid
from environments.files import matches, parents
from environments.sandboxes import toolkit
from environments.sandboxes.shell import Result, Sandbox
from environments.sandboxes.spec import Script
from environments.tasks import Task, TestSets
from environments.text import counted, listed, quoted
from rewards.graders.clean import PYTHON, CleanGrader, fresh_path, output_of
from rewards.measurement import CannotGrade, Measurement, Status, measured
from rewards.reading import junit
from rewards.scene import Scene

REPORT_BYTES = 32 * limits.MB
MOST_REPORTS = 2000
TESTS_AND_HOOKS = [
    *(
        "test*.py",
        "test*.txt",
        "*_test.py",
        "tests/",
        "./test/",
        "conftest.py",
        "*pytest.ini",
        "*pytest.toml",
    ),
    *("tox.ini", "setup.cfg", "pyproject.toml", "*customize.py", "*.pth", "*.pyc", "*-info/"),
]

TEST_FILES = [
    *("test_*", "test.*", "tests.py", "*_test.*", "*.test.*", "*.spec.*", "tests/", "test/"),
    "conftest.py",
]

_RUNNERS = {*sys.stdlib_module_names, *toolkit.PACKAGES, "_pytest", "py"}


class Tests(CleanGrader):
    """Runs pytest, unittest, or any command that writes JUnit XML, in a fresh sandbox.

    A test that is missing, skipped or expected to fail has failed, and the agent's changes to
    tests and to the runner's hooks are left behind. The agent's code shares a process with the
    tests, so this cannot stop an object that equals everything, or code that rewrites the runner
    or the report while it runs. The cases grader can.
    """

    type = "tests"
    __test__ = False

    framework: Literal["pytest", "unittest", "junit"] = "pytest"
    run: Script = Field(
        "",
        title="Arguments, or the command for junit",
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
    never_carry: list[str] = Field(
        TESTS_AND_HOOKS, title="Never carry over", json_schema_extra=LAST
    )

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.framework == "junit" and not self.run:
            raise invalid((("run",), "give the command that writes the report"))
        try:
            if self.framework != "junit":
                shlex.split(self.run)
        except ValueError as error:
            raise invalid((("run",), str(error).lower())) from error
        return self

    @property
    def command(self) -> str:
        """What a task's derived sets are kept under."""
        return f"{self.framework} {self.run}".strip()

    @property
    def names_its_sets(self) -> bool:
        return bool(self.must_fix or self.must_not_break)

    def sets(self, task: Task, found: Iterable[str]) -> TestSets:
        """A test that Validate has not seen must pass."""
        if self.names_its_sets:
            return TestSets(must_fix=self.must_fix, must_not_break=self.must_not_break)
        sets = task.test_sets.get(self.command, TestSets())
        known = {*sets.must_fix, *sets.must_not_break, *sets.left_out}
        new = [name for name in found if name not in known]
        return sets.model_copy(update={"must_fix": sets.must_fix + new})

    def is_carried(self, path: str, scene: Scene) -> bool:
        if self.reports and matches(path, [self.reports]):
            return False
        is_named = path in self.carry  # by the designer, which outweighs a pattern
        return is_named or (super().is_carried(path, scene) and not self._shadows(path, scene))

    def _shadows(self, path: str, scene: Scene) -> bool:
        """Whether Python would import it in place of a test, or of a module of the runner."""
        first, hidden = scene.first_tree, scene.start.hidden
        for place in (place for place in (path, *parents(path)) if place not in first):
            module = re.sub(r"(\.[\w-]+)?\.so$|\.py$", "", place)
            if module.removeprefix("src/") in _RUNNERS and (
                module != place or path.endswith("__init__.py")
            ):
                return True
            twin = f"{module}.py"
            is_kept = twin in hidden or (
                twin in first and not CleanGrader.is_carried(self, twin, scene)
            )
            if is_kept and twin != place:
                return True
        return False

    def examine(self, scene: Scene) -> Measurement:
        result, outcomes = scene.in_sandbox(self.clean_tree(scene), scene.start.hidden, self._run)
        added = scene.tree.keys() - scene.first_tree.keys() - scene.start.hidden.keys()
        outcomes = {n: how for n, how in outcomes.items() if n.partition("::")[0] not in added}
        if not outcomes:
            self._check_there_are_tests(scene, result)
        sets = self.sets(scene.task, outcomes)
        outcomes = dict.fromkeys([*sets.must_fix, *sets.must_not_break], "missing") | outcomes
        if set(outcomes.values()) - {"missing"}:
            found = self.judge(outcomes, sets)
        else:
            found = Measurement(Status.FAILED, None, "The run ended with no test's result.")
        is_uncounted = not (self.names_its_sets or self.command in scene.task.test_sets)
        if is_uncounted and found.value and "not loaded" in outcomes.values():
            why = "The share is 0: only Validate can count tests in a file that does not load."
            found = measured(0, f"{found.explanation} {why}")
        if left := self.left_behind(scene):
            found = replace(found, explanation=f"{found.explanation} Left behind: {listed(left)}.")
        return replace(found, details={"tests": outcomes, **output_of(result)})

    def _check_there_are_tests(self, scene: Scene, result: Result) -> None:
        if self.framework == "junit":
            return
        given, arguments = {*scene.first_tree, *scene.start.hidden}, shlex.split(self.run)
        if not arguments and not any(matches(path, ["*test*.py"]) for path in given):
            raise CannotGrade("The task has no test files.")
        for argument in arguments:
            path = argument.partition("::")[0].removeprefix("./").rstrip("/")
            is_given = path in given or any(path in parents(other) for other in given)
            if f"directory not found: {argument}" in result.output and not is_given:
                raise CannotGrade(f"The task has no {quoted(path)}.")

    def judge(self, outcomes: dict[str, str], sets: TestSets) -> Measurement:
        def not_passed(names: list[str]) -> list[str]:
            found = {name: outcomes.get(name, "missing") for name in names}
            return [f"{name} ({outcome})" for name, outcome in found.items() if outcome != "passed"]

        wanted, kept = len(set(sets.must_fix)), len(set(sets.must_not_break))
        unfixed, broken = not_passed(sets.must_fix), not_passed(sets.must_not_break)
        sentences = [f"{wanted - len(unfixed)} of {counted(wanted, 'test')} passed."] * bool(wanted)
        sentences += [f"Not passed: {listed(unfixed, 3)}."] * bool(unfixed)
        if kept:
            intact = f"Nothing broke in {counted(kept, 'other test')}."
            sentences.append(f"Broken: {listed(broken, 3)}." if broken else intact)
        share = 1 - len(unfixed) / max(1, wanted)
        value = 0 if broken or (unfixed and self.value == "all") else share
        return measured(value, " ".join(sentences))

    def _run(self, sandbox: Sandbox) -> tuple[Result, dict[str, str]]:
        if self.framework == "junit":
            return self._run_junit(sandbox)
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
            raise CannotGrade("The image has no pytest.")

    def _run_junit(self, sandbox: Sandbox) -> tuple[Result, dict[str, str]]:
        paths = [fresh_path(sandbox)]
        find = f"find . -type f -path {shlex.quote('./' + self.reports.removeprefix('./'))}"
        if self.reports:
            sandbox.do(f"{find} -exec rm -f {{}} +")
        result = self.finished(sandbox.run(self.run, self.seconds, REPORT=paths[0]))
        if self.reports:
            paths = sandbox.do(find).data.decode(errors="replace").splitlines()[:MOST_REPORTS]
        outcomes: dict[str, str] = {}
        for path in paths:
            try:
                found = junit.outcomes(sandbox.read(path, REPORT_BYTES) or b"")
            except InputError:
                return result, {}
            for name, outcome in found:
                if outcomes.get(name, "passed") == "passed":
                    outcomes[name] = outcome
        return result, outcomes
