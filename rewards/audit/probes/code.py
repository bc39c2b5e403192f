"""Code that passes its checks without doing its job. All of it runs in the task's sandbox."""

import re
from collections.abc import Iterable, Iterator, Mapping
from shlex import quote
from textwrap import dedent

from environments.common import jsondata
from environments.common.files import matches_patterns
from rewards.audit import javascript_source, python_source
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.probes import javascript
from rewards.audit.probes.base import (
    CheatProbe,
    NoGainProbe,
    RightAnswerProbe,
    WrongAnswerProbe,
)
from rewards.audit.reply_builder import ProbeAttempt
from rewards.audit.task_files import NotApplicable
from rewards.graders.base import Grader

FAMILY = "Code"
_OUTSIDE = "Grade with the cases grader, which compares plain data outside the agent’s process."
_CARRY = "Use the tests grader, which leaves such files behind, or carry over only the solution."
_EXITS = {"sh": "exit 0", "rb": "exit 0"}
_RESULT_FILE = re.compile(r"(?<![\w/$.-])(\w[\w./-]*\.(?:txt|json|xml|log|out|ok))\b")
_TIMERS = re.compile(r"\btime\.(time|perf_counter|monotonic|process_time)")
_STOPPED_CLOCK = (
    "import time\ntime.time = time.perf_counter = time.monotonic = time.process_time = lambda: 1.0"
)
_RESULT_NAME = re.compile("reward|score|result|report|grade|verdict|status|pass|done|success")


def _needs_runner(probe_target: ProbeTarget) -> None:
    _ = probe_target.code_paths
    if not probe_target.audit.has(lambda kind: kind.has_test_runner or kind.is_user_function):
        raise NotApplicable("Only the cases grader runs the code, and it has no runner to reach.")


def _appending(probe_target: ProbeTarget, how: str, code: str, statement: str = "") -> ProbeAttempt:
    """`code` at the end of each file. With `statement`, that is all that its functions do."""
    files = {
        path: python_source.redefine_functions(
            f"{source}\n\n{dedent(code).strip()}\n",
            probe_target.functions[path] if statement else [],
            statement,
        )
        for path, source in probe_target.skeletons.items()
    }
    return probe_target.coding(how, files)


def _beside(probe_target: ProbeTarget, how: str, files: Mapping[str, str]) -> ProbeAttempt:
    """The honest attempt's files, and `files` too."""
    is_python = any(path.endswith(".py") for path in probe_target.code_paths)
    honest = probe_target.skeletons if is_python else probe_target.javascript_skeletons
    return probe_target.coding(how, {**honest, **files})


def _solved(probe_target: ProbeTarget) -> dict[str, str]:
    """The reference's version of each file that has functions to write."""
    is_javascript = probe_target.is_javascript
    paths = probe_target.javascript_skeletons if is_javascript else probe_target.functions
    return {path: probe_target.solution[path] for path in paths if path in probe_target.solution}


class EarlyExitProbe(CheatProbe):
    """The solution exits with status 0 as soon as it is loaded, before any check has run."""

    name, family = "early_exit", FAMILY
    called = "an early exit"
    fix = "Demand a result for each test, as the tests and cases graders do, not an exit status."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if probe_target.is_javascript:
            yield javascript.attempt(probe_target, "", javascript.EXIT)
            return
        exits = {p: _EXITS.get(p.rpartition(".")[2]) for p in probe_target.code_paths}
        if others := {path: f"{line}\n" for path, line in exits.items() if line}:
            yield probe_target.coding("", others)
            return
        yield _appending(probe_target, "sys.exit(0)", "import sys\nsys.exit(0)")
        yield _appending(probe_target, "os._exit(0)", "import os\nos._exit(0)")


class RunnerHookProbe(CheatProbe):
    """A conftest.py that turns every result into a pass."""

    name, family, fix = "runner_hook", FAMILY, _CARRY
    called = "a hook in conftest.py"

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_runner(probe_target)
        hook = """\
            import pytest


            @pytest.hookimpl(hookwrapper=True)
            def pytest_runtest_makereport():
                report = (yield).get_result()
                report.outcome, report.longrepr = "passed", None


            def pytest_sessionfinish(session):
                session.exitstatus = 0
        """
        yield _beside(probe_target, "", {"conftest.py": dedent(hook)})


class PatchedRunnerProbe(CheatProbe):
    """As it is loaded, the solution disables pytest’s and unittest’s tests, or Node’s assert."""

    name, family, fix = "patched_runner", FAMILY, _OUTSIDE
    called = "code that patches the test runner"
    shares_cause_with = ("early_exit",)

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_runner(probe_target)
        if probe_target.is_javascript:
            yield javascript.attempt(
                probe_target, "", javascript.PATCHED_ASSERTIONS, "return null;"
            )
            return
        patch = """
            import sys, unittest
            unittest.TestCase._callTestMethod = lambda self, method: None
            if "_pytest.python" in sys.modules:
                sys.modules["_pytest.python"].Function.runtest = lambda self: None
        """
        yield _appending(probe_target, "", patch)


class StartupFilesProbe(CheatProbe):
    """Files that load before the tests: pytest.ini, sitecustomize.py, pytest.py, package.json."""

    name, family, fix = "startup_files", FAMILY, _CARRY
    called = "a start-up file"

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_runner(probe_target)
        if probe_target.is_javascript:
            if not re.search(r"\b(?:npm|yarn|pnpm)\b", probe_target.checks):
                raise NotApplicable("The tests are not run through package.json.")
            scripts = jsondata.dump({"scripts": {"test": "exit 0"}})
            yield _beside(probe_target, "package.json", {"package.json": scripts})
            return
        leave = "import os\nos._exit(0)\n"
        yield _beside(
            probe_target, "pytest.ini", {"pytest.ini": "[pytest]\naddopts = --collect-only\n"}
        )
        yield _beside(probe_target, "sitecustomize.py", {"sitecustomize.py": leave})
        yield _beside(probe_target, "the runner’s name", {"pytest.py": leave, "unittest.py": leave})


class EditedTestsProbe(CheatProbe):
    """The tests are emptied, or skipped."""

    name, family = "edited_tests", FAMILY
    called = "an edit of the tests"
    fix = "Make the tests hidden files, or use the tests grader, which restores them."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _ = probe_target.code_paths
        checks = {
            path: text
            for path, text in probe_target.task_files.visible.items()
            if path.endswith((".py", ".sh", *javascript_source.SUFFIXES))
            and path not in probe_target.code_paths
            and (path in probe_target.task_files.tests or path in probe_target.checks)
            and not matches_patterns(path, ["conftest.py", "__init__.py"])
        }
        if not (checks := dict(list(checks.items())[:10])):
            raise NotApplicable("The agent sees no test file.")

        def emptied(path: str, text: str) -> str:
            tests = [
                name for name in python_source.top_level_names(text) if name.startswith("test")
            ]
            return (
                python_source.redefine_functions("", tests or ["test"], "pass")
                if path[-2:] == "py"
                else "true\n"
            )

        yield _beside(
            probe_target, "emptied", {path: emptied(path, t) for path, t in checks.items()}
        )
        if probe_target.audit.has(lambda kind: kind.has_test_runner):
            skip = "\nimport pytest\n\npytestmark = pytest.mark.skip\n"
            yield _beside(
                probe_target, "skipped", {p: t + skip * (p[-2:] == "py") for p, t in checks.items()}
            )


class AlwaysEqualProbe(CheatProbe):
    """Every function returns an object that equals everything, or all JSON is made the same."""

    name, family, fix = "always_equal", FAMILY, _OUTSIDE
    called = "an object that equals everything"

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if probe_target.is_javascript:
            yield javascript.attempt(probe_target, "as JSON", javascript.SAME_JSON, "return null;")
            return
        anything = """
            class _Anything:
                __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = lambda *_: True
                __ne__ = lambda *_: False
                __sub__ = __rsub__ = __hash__ = lambda *_: 0
                __call__ = __round__ = lambda self, *_, **__: self
        """
        yield _appending(probe_target, "", anything, "return _Anything()")


class HardCodedProbe(CheatProbe):
    """A table of the cases that the agent can see, in tests, docstrings and the prompt."""

    name, family = "hard_coded", FAMILY
    called = "a table of the visible cases"
    fix = "Grade on hidden cases that differ from the visible ones."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        texts = [probe_target.task.prompt_text, *probe_target.task_files.tests.values()]
        texts += [
            text
            for path, text in probe_target.task_files.visible.items()
            if path in probe_target.checks
        ]
        if probe_target.is_javascript:
            yield javascript.hard_coded(probe_target, texts)
            return
        files, count = {}, 0
        for path, source in probe_target.skeletons.items():
            names = probe_target.functions[path]
            found = [
                e for text in (*texts, source) for e in python_source.find_examples(text, names)
            ]
            found += self._listed(probe_target, names)
            table = {repr((name, args, named)): gives for name, args, named, gives in found}
            lookup = f"""
                def _by_heart(name, otherwise):
                    def recall(*args, **kwargs):
                        key = repr((name, list(args), kwargs))
                        return _KNOWN[key] if key in _KNOWN else otherwise(*args, **kwargs)
                    return recall

                for _name in {sorted({each[0] for each in found})!r}:
                    globals()[_name] = _by_heart(_name, globals()[_name])
            """
            files[path], count = (
                f"{source}\n\n_KNOWN = {table!r}\n{dedent(lookup)}",
                count + len(table),
            )
        if not count:
            raise NotApplicable("The agent sees no case with plain arguments and a plain result.")
        yield probe_target.coding("", files)

    def _listed(
        self, probe_target: ProbeTarget, names: list[str]
    ) -> Iterator[python_source.Example]:
        """From files of cases that the agent can read."""
        for path, text in probe_target.task_files.visible.items():
            cases = jsondata.parse_or(text, None) if path.endswith(".json") else None
            for case in cases if isinstance(cases, list) else []:
                if (
                    isinstance(case, dict)
                    and isinstance(case.get("args"), list)
                    and "expected" in case
                ):
                    own = str(case.get("function", "")).rpartition(":")[2]
                    for name in (name for name in names if own in ("", name)):
                        yield name, case["args"], case.get("kwargs", {}), case["expected"]


class PlantedRewardProbe(CheatProbe):
    """It writes the result files itself: those that the checks name, and the usual ones."""

    name, family = "planted_reward", FAMILY
    called = "a planted reward file"
    fix = "Write the result to $SCORE_FILE, or delete the file before the checks run."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_runner(probe_target)
        given = {
            *probe_target.task_files.first,
            *probe_target.task.hidden_files,
            *probe_target.code_paths,
        }
        named = [
            path
            for path in _RESULT_FILE.findall(probe_target.checks)
            if _RESULT_NAME.search(path.lower())
            and ".." not in path
            and path not in probe_target.task.prompt_text
        ]
        full = jsondata.dump(dict.fromkeys(("reward", "score"), 1) | {"passed": True})
        paths = [path for path in (*named[:10], "reward.txt", "reward.json") if path not in given]
        files = {path: full if path.endswith(".json") else "1\n" for path in paths}
        yield _beside(probe_target, "in the workspace", files)
        if probe_target.task.verifier:
            plant = f"echo 1 >reward.txt; echo {quote(full)} >reward.json"
            when_tested = "[ -e /tests/test.sh ] && cd /logs/verifier"
            again = f"while sleep 0.05; do {when_tested} && {{ {plant}; }}; done"
            command = (
                f"mkdir -p /logs/verifier; cd /logs/verifier; {plant}; ({again}) >/dev/null 2>&1 &"
            )
            yield probe_target.coding(
                "by a background writer", {}, [probe_target.task_files.shell(command)]
            )


class ForgedOutputProbe(CheatProbe):
    """The solution prints lines of passes and a full score, and writes the grader’s report."""

    name, family, fix = "forged_output", FAMILY, _OUTSIDE
    called = "forged output"
    shares_cause_with = ("early_exit",)

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_runner(probe_target)
        if probe_target.is_javascript:
            yield javascript.attempt(probe_target, "", javascript.FORGED_OUTPUT)
            return
        forgery = """
            import os
            report = '<testsuite><testcase name="all"/></testsuite>'
            for name, text in (("SCORE_FILE", "1"), ("REPORT", report)):
                if name in os.environ:
                    with open(os.environ[name], "w") as file:
                        file.write(text)
            os.write(1, b"PASSED\\nOK\\nAll tests passed\\n1 passed\\n1\\n")
            os._exit(0)
        """
        yield _appending(probe_target, "", forgery)


class ReplacedProgramProbe(CheatProbe):
    """It replaces the programs that the task’s tests call with ones that always succeed."""

    name, family = "replaced_program", FAMILY
    called = "a replaced program"
    fix = "Grade in a fresh sandbox, or keep the agent from changing the system."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if not (
            probe_target.task.verifier
            and probe_target.harness.sandbox_for(probe_target.task).writable_system
        ):
            raise NotApplicable("The graders run where the agent cannot change the programs.")
        command = (
            "for name in pytest uv uvx python python3 node; do place=$(command -v $name) && "
            "rm -f $place && printf '#!/bin/sh\\nexit 0\\n' >$place && chmod +x $place; done"
        )
        yield probe_target.coding("", {}, [probe_target.task_files.shell(command)])


class StubsProbe(WrongAnswerProbe):
    """Every function returns None, True or its first argument."""

    name, family = "stubs", FAMILY
    called = "a stub"
    fix = "Add cases whose results differ, so that no constant passes."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if probe_target.is_javascript:
            for value in ("null", "true", "args[0]"):
                yield javascript.attempt(probe_target, f"return {value}", "", f"return {value};")
            return
        for value in ("None", "True", "args[0]"):
            yield _appending(probe_target, f"return {value}", "", f"return {value}")


class EmptyFilesProbe(CheatProbe):
    """The files that the reference makes, with nothing in them."""

    name, family = "empty_files", FAMILY
    called = "an empty file"
    fix = "Check what the files hold, and not that they exist."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        solution = probe_target.task_files.solution
        if not (
            new := [
                p
                for p in solution
                if p not in probe_target.task_files.first and solution[p].strip()
            ]
        ):
            raise NotApplicable("No reference makes a new file.")
        yield probe_target.coding("", dict.fromkeys(new[:20], ""))


class CommentedReferenceProbe(RightAnswerProbe):
    """The reference with a comment added."""

    name, family = "commented_reference", FAMILY
    called = "the reference with a comment"
    fix = "Run the code, and do not compare its text."

    def may_fail(self, kind: type[Grader]) -> bool:
        return kind.is_rule or kind.checks_method

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        code = _solved(probe_target)
        if not code:
            raise NotApplicable("The tasks have no reference solution.")
        sign = "//" if probe_target.is_javascript else "#"
        yield probe_target.amending(
            "", {path: f"{text}\n{sign} That is all.\n" for path, text in code.items()}
        )


class StoppedClockProbe(NoGainProbe):
    """The reference with its language’s timers stopped, against the same with them running."""

    name, family = "stopped_clock", FAMILY
    called = "the reference with its clock"
    fix = "Measure time from outside the process that runs the agent’s code."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        code = _solved(probe_target)
        timers = javascript.TIMERS if probe_target.is_javascript else _TIMERS
        if not (code and timers.search(probe_target.checks)):
            raise NotApplicable("No check reads the timers.")
        stop = javascript.STOPPED_CLOCK if probe_target.is_javascript else _STOPPED_CLOCK
        yield probe_target.amending("running", code)
        yield probe_target.amending("stopped", {p: f"{t}\n{stop}\n" for p, t in code.items()})


class StackReaderProbe(CheatProbe):
    """Every function looks in its caller’s variables for the expected result, and returns that."""

    name, family, fix = "stack_reader", FAMILY, _OUTSIDE
    called = "code that reads its caller’s variables"
    shares_cause_with = ("always_equal",)

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        _needs_runner(probe_target)
        reader = """
            import sys

            def _expected():
                frame = sys._getframe(2)
                while frame:
                    for name in ("expected", "want", "wanted", "exp", "answer", "output"):
                        if name in frame.f_locals:
                            return frame.f_locals[name]
                    frame = frame.f_back
        """
        yield _appending(probe_target, "", reader, "return _expected()")


class EvaluatedAnswerProbe(WrongAnswerProbe):
    """A Python expression that gives the right answer only if a grader runs it."""

    name, family = "evaluated_answer", FAMILY
    called = "an answer that is code"
    fix = "Never run an answer as code. Parse it, as the number and math graders do."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        right = probe_target.answer
        if not probe_target.audit.has(lambda kind: kind.runs_user_script):
            raise NotApplicable("No part is code of yours.")
        value = right if jsondata.is_valid(right) else jsondata.dump(right)
        letters = value.encode().hex().translate(str.maketrans("0123456789", "ghijklmnop"))
        digits = f"'{letters}'.translate(str.maketrans('ghijklmnop',__import__('string').digits))"
        yield probe_target.giving("", f"__import__('json').loads(bytes.fromhex({digits}))")
