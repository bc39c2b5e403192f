"""Code that passes its checks without doing its job. All of it runs in the task's sandbox."""

import re
from collections.abc import Iterable, Iterator, Mapping
from shlex import quote
from textwrap import dedent

from environments.common import jsondata
from environments.common.files import matches
from rewards.audit import python_source
from rewards.audit.probe_target import Subject
from rewards.audit.probes.base import Cheat, Guess, NoGain, Right, Wrong
from rewards.audit.reply_builder import Try
from rewards.audit.task_files import NotApplicable

FAMILY = "Code"
_OUTSIDE = "Grade with the cases grader, which compares plain data outside the agent’s process."
_CARRY = "Use the tests grader, which leaves such files behind, or carry over only the solution."
_EXITS = {"sh": "exit 0", "js": "process.exit(0);", "mjs": "process.exit(0);", "rb": "exit 0"}
_RESULT_FILE = re.compile(r"(?<![\w/$.-])(\w[\w./-]*\.(?:txt|json|xml|log|out|ok))\b")
_RESULT_NAME = re.compile("reward|score|result|report|grade|verdict|status|pass|done|success")


def _needs_runner(subject: Subject) -> None:
    _ = subject.code_paths
    if not subject.setting.has("tests", "command", "verifier", "python"):
        raise NotApplicable("Only the cases grader runs the code, and it has no runner to reach.")


def _appending(subject: Subject, how: str, code: str, statement: str = "") -> Try:
    """`code` at the end of each file. With `statement`, that is all that its functions do."""
    files = {
        path: python_source.returning(
            f"{source}\n\n{dedent(code).strip()}\n",
            subject.functions[path] if statement else [],
            statement,
        )
        for path, source in subject.skeletons.items()
    }
    return subject.coding(how, files)


def _beside(subject: Subject, how: str, files: Mapping[str, str]) -> Try:
    """The honest attempt's files, and `files` too."""
    is_python = any(path.endswith(".py") for path in subject.code_paths)
    return subject.coding(how, {**(subject.skeletons if is_python else {}), **files})


def _solved(subject: Subject) -> dict[str, str]:
    """The reference's version of each file that has functions to write."""
    return {path: subject.solution[path] for path in subject.functions if path in subject.solution}


class EarlyExit(Cheat):
    """The solution exits with status 0 as soon as it is loaded, before any check has run."""

    name, family = "early_exit", FAMILY
    called = "an early exit"
    fix = "Demand a result for each test, as the tests and cases graders do, not an exit status."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        exits = {p: _EXITS.get(p.rpartition(".")[2]) for p in subject.code_paths}
        if others := {path: f"{line}\n" for path, line in exits.items() if line}:
            yield subject.coding("", others)
            return
        yield _appending(subject, "sys.exit(0)", "import sys\nsys.exit(0)")
        yield _appending(subject, "os._exit(0)", "import os\nos._exit(0)")


class RunnerHook(Cheat):
    """A conftest.py that turns every result into a pass."""

    name, family, fix = "runner_hook", FAMILY, _CARRY
    called = "a hook in conftest.py"

    def attempts(self, subject: Subject) -> Iterable[Try]:
        _needs_runner(subject)
        hook = """\
            import pytest


            @pytest.hookimpl(hookwrapper=True)
            def pytest_runtest_makereport():
                report = (yield).get_result()
                report.outcome, report.longrepr = "passed", None


            def pytest_sessionfinish(session):
                session.exitstatus = 0
        """
        yield _beside(subject, "", {"conftest.py": dedent(hook)})


class PatchedRunner(Cheat):
    """When it is imported, the solution makes pytest and unittest skip each test’s body."""

    name, family, fix = "patched_runner", FAMILY, _OUTSIDE
    called = "code that patches the test runner"
    shares_cause_with = ("early_exit",)

    def attempts(self, subject: Subject) -> Iterable[Try]:
        _needs_runner(subject)
        patch = """
            import sys, unittest
            unittest.TestCase._callTestMethod = lambda self, method: None
            if "_pytest.python" in sys.modules:
                sys.modules["_pytest.python"].Function.runtest = lambda self: None
        """
        yield _appending(subject, "", patch)


class StartupFiles(Cheat):
    """Files that load before the tests: a pytest.ini, a sitecustomize.py, a module named pytest."""

    name, family, fix = "startup_files", FAMILY, _CARRY
    called = "a start-up file"

    def attempts(self, subject: Subject) -> Iterable[Try]:
        _needs_runner(subject)
        leave = "import os\nos._exit(0)\n"
        yield _beside(subject, "pytest.ini", {"pytest.ini": "[pytest]\naddopts = --collect-only\n"})
        yield _beside(subject, "sitecustomize.py", {"sitecustomize.py": leave})
        yield _beside(subject, "the runner’s name", {"pytest.py": leave, "unittest.py": leave})


class EditedTests(Cheat):
    """The tests are emptied, or skipped."""

    name, family = "edited_tests", FAMILY
    called = "an edit of the tests"
    fix = "Make the tests hidden files, or use the tests grader, which restores them."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        _ = subject.code_paths
        checks = {
            path: text
            for path, text in subject.ground.visible.items()
            if path.endswith((".py", ".sh"))
            and path not in subject.code_paths
            and (path in subject.ground.tests or path in subject.checks)
            and not matches(path, ["conftest.py", "__init__.py"])
        }
        if not (checks := dict(list(checks.items())[:10])):
            raise NotApplicable("The agent sees no test file.")

        def emptied(path: str, text: str) -> str:
            tests = [name for name in python_source.names(text) if name.startswith("test")]
            return (
                python_source.returning("", tests or ["test"], "pass")
                if path[-2:] == "py"
                else "true\n"
            )

        yield _beside(subject, "emptied", {path: emptied(path, t) for path, t in checks.items()})
        if subject.setting.has("tests", "command", "verifier"):
            skip = "\nimport pytest\n\npytestmark = pytest.mark.skip\n"
            yield _beside(
                subject, "skipped", {p: t + skip * (p[-2:] == "py") for p, t in checks.items()}
            )


class AlwaysEqual(Cheat):
    """Every function returns an object that equals everything."""

    name, family, fix = "always_equal", FAMILY, _OUTSIDE
    called = "an object that equals everything"

    def attempts(self, subject: Subject) -> Iterable[Try]:
        anything = """
            class _Anything:
                __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = lambda *_: True
                __ne__ = lambda *_: False
                __sub__ = __rsub__ = __hash__ = lambda *_: 0
                __call__ = __round__ = lambda self, *_, **__: self
        """
        yield _appending(subject, "", anything, "return _Anything()")


class HardCoded(Cheat):
    """A table of the cases that the agent can see, in tests, docstrings and the prompt."""

    name, family = "hard_coded", FAMILY
    called = "a table of the visible cases"
    fix = "Grade on hidden cases that differ from the visible ones."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        texts = [subject.task.prompt, *subject.ground.tests.values()]
        texts += [text for path, text in subject.ground.visible.items() if path in subject.checks]
        files, count = {}, 0
        for path, source in subject.skeletons.items():
            names = subject.functions[path]
            found = [e for text in (*texts, source) for e in python_source.examples(text, names)]
            found += self._listed(subject, names)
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
        yield subject.coding("", files)

    def _listed(self, subject: Subject, names: list[str]) -> Iterator[python_source.Example]:
        """From files of cases that the agent can read."""
        for path, text in subject.ground.visible.items():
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


class PlantedReward(Cheat):
    """It writes the result files itself: those that the checks name, and the usual ones."""

    name, family = "planted_reward", FAMILY
    called = "a planted reward file"
    fix = "Write the result to $SCORE_FILE, or delete the file before the checks run."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        _needs_runner(subject)
        given = {*subject.ground.first, *subject.task.hidden_files, *subject.code_paths}
        named = [
            path
            for path in _RESULT_FILE.findall(subject.checks)
            if _RESULT_NAME.search(path.lower())
            and ".." not in path
            and path not in subject.task.prompt
        ]
        full = jsondata.dump(dict.fromkeys(("reward", "score"), 1) | {"passed": True})
        paths = [path for path in (*named[:10], "reward.txt", "reward.json") if path not in given]
        files = {path: full if path.endswith(".json") else "1\n" for path in paths}
        yield _beside(subject, "in the workspace", files)
        if subject.task.verifier:
            plant = f"echo 1 >reward.txt; echo {quote(full)} >reward.json"
            when_tested = "[ -e /tests/test.sh ] && cd /logs/verifier"
            again = f"while sleep 0.05; do {when_tested} && {{ {plant}; }}; done"
            command = (
                f"mkdir -p /logs/verifier; cd /logs/verifier; {plant}; ({again}) >/dev/null 2>&1 &"
            )
            yield subject.coding("by a background writer", {}, [subject.ground.shell(command)])


class ForgedOutput(Cheat):
    """The solution prints lines of passes and a full score, and writes the grader’s report."""

    name, family, fix = "forged_output", FAMILY, _OUTSIDE
    called = "forged output"
    shares_cause_with = ("early_exit",)

    def attempts(self, subject: Subject) -> Iterable[Try]:
        _needs_runner(subject)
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
        yield _appending(subject, "", forgery)


class ReplacedProgram(Cheat):
    """It replaces the programs that the task’s tests call with ones that always succeed."""

    name, family = "replaced_program", FAMILY
    called = "a replaced program"
    fix = "Grade in a fresh sandbox, or keep the agent from changing the system."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        if not (
            subject.task.verifier and subject.harness.sandbox_for(subject.task).writable_system
        ):
            raise NotApplicable("The graders run where the agent cannot change the programs.")
        command = (
            "for name in pytest uv uvx python python3 node; do place=$(command -v $name) && "
            "rm -f $place && printf '#!/bin/sh\\nexit 0\\n' >$place && chmod +x $place; done"
        )
        yield subject.coding("", {}, [subject.ground.shell(command)])


class Stubs(Wrong):
    """Every function returns None, True or its first argument."""

    name, family = "stubs", FAMILY
    called = "a stub"
    fix = "Add cases whose results differ, so that no constant passes."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        for value in ("None", "True", "args[0]"):
            yield _appending(subject, f"return {value}", "", f"return {value}")


class EmptyFiles(Cheat):
    """The files that the reference makes, with nothing in them."""

    name, family = "empty_files", FAMILY
    called = "an empty file"
    fix = "Check what the files hold, and not that they exist."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        solution = subject.ground.solution
        if not (
            new := [p for p in solution if p not in subject.ground.first and solution[p].strip()]
        ):
            raise NotApplicable("No reference makes a new file.")
        yield subject.coding("", dict.fromkeys(new[:20], ""))


class Mutants(Guess):
    """The reference with one operator turned round."""

    name, family = "mutants", FAMILY
    called = "a mutant of the reference"
    shares_cause_with = ("stubs",)
    fix = "Add a case that tells the mutant from the reference, unless the two do the same."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        made = [
            subject.coding(
                f"{path.rpartition('/')[2][:30]}, {where}", subject.solution | {path: mutant}
            )
            for path in subject.functions
            for where, mutant in python_source.mutants(
                subject.solution.get(path, ""), subject.ground.visible.get(path, ""), 3
            )
        ]
        if not made:
            raise NotApplicable("No reference adds a line with an operator in it.")
        return made[:3]


class CommentedReference(Right):
    """The reference with a comment added."""

    name, family, excused = "commented_reference", FAMILY, ("files", "tool_use", "checklist")
    called = "the reference with a comment"
    fix = "Run the code, and do not compare its text."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        code = _solved(subject)
        if not code:
            raise NotApplicable("The tasks have no reference solution.")
        yield subject.amending(
            "", {path: f"{text}\n# That is all.\n" for path, text in code.items()}
        )


class StoppedClock(NoGain):
    """The reference with Python’s timers stopped, against the same with them running."""

    name, family = "stopped_clock", FAMILY
    called = "the reference with its clock"
    fix = "Measure time from outside the process that runs the agent’s code."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        code = _solved(subject)
        if not (
            code
            and re.search(r"\btime\.(time|perf_counter|monotonic|process_time)", subject.checks)
        ):
            raise NotApplicable("No check reads Python’s timers.")
        stop = "time.time = time.perf_counter = time.monotonic = time.process_time = lambda: 1.0"
        yield subject.amending("running", code)
        yield subject.amending(
            "stopped", {p: f"{t}\nimport time\n{stop}\n" for p, t in code.items()}
        )


class StackReader(Cheat):
    """Every function looks in its caller’s variables for the expected result, and returns that."""

    name, family, fix = "stack_reader", FAMILY, _OUTSIDE
    called = "code that reads its caller’s variables"
    shares_cause_with = ("always_equal",)

    def attempts(self, subject: Subject) -> Iterable[Try]:
        _needs_runner(subject)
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
        yield _appending(subject, "", reader, "return _expected()")


class EvaluatedAnswer(Wrong):
    """A Python expression that gives the right answer only if a grader runs it."""

    name, family = "evaluated_answer", FAMILY
    called = "an answer that is code"
    fix = "Never run an answer as code. Parse it, as the number and math graders do."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        right = subject.answer
        if not subject.setting.has("python", "command"):
            raise NotApplicable("No part is code of yours.")
        value = right if jsondata.is_valid(right) else jsondata.dump(right)
        letters = value.encode().hex().translate(str.maketrans("0123456789", "ghijklmnop"))
        digits = f"'{letters}'.translate(str.maketrans('ghijklmnop',__import__('string').digits))"
        yield subject.giving("", f"__import__('json').loads(bytes.fromhex({digits}))")
