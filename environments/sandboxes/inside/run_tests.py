"""Runs pytest or unittest, and writes each test's outcome once the whole run is over.

The framework is imported before the workspace can shadow it. A run that ends early writes nothing.
"""

from __future__ import annotations

import json
import sys
import unittest
from pathlib import Path
from typing import Any

outcomes: dict[str, str] = {}


def note(test: str, outcome: str) -> None:
    if outcomes.get(test, "passed") == "passed":
        outcomes[test] = outcome


class OutcomePlugin:
    def __init__(self) -> None:
        self.passed: set[str] = set()

    def pytest_collection_finish(self, session: Any) -> None:
        self.collected = [item.nodeid for item in session.items]

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            note(report.nodeid or "collection", "not loaded")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed:
            note(report.nodeid, report.outcome)
        elif report.when == "call":
            self.passed.add(report.nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid in self.passed:
            note(nodeid, "passed")


def with_pytest(arguments: list[str]) -> None:
    import pytest

    enter_workspace()
    plugin = OutcomePlugin()
    quiet = ["-q", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    pytest.main([*quiet, "--rootdir=.", *arguments], plugins=[plugin])
    for test in getattr(plugin, "collected", []):
        outcomes.setdefault(test, "missing")


def with_unittest(arguments: list[str]) -> None:
    planned: list[str] = []

    class Result(unittest.TextTestResult):
        def addSuccess(self, test: Any) -> None:
            note(test.id(), "passed")

        def addExpectedFailure(self, test: Any, err: Any) -> None:
            note(test.id(), "skipped")

    class Runner(unittest.TextTestRunner):
        resultclass: Any = Result

        def run(self, test: Any) -> Any:
            suites = [test]
            for each in suites:
                is_suite = isinstance(each, unittest.TestSuite)
                suites.extend(each) if is_suite else planned.append(each.id())
            return super().run(test)

    enter_workspace()
    result = unittest.main(
        None, argv=["unittest", *arguments], testRunner=Runner, exit=False
    ).result
    skipped_whole = [test.id().partition(" (")[2][:-1] for test, _ in result.skipped]
    for outcome, pairs in (
        ("failed", result.failures + result.errors),
        ("skipped", result.skipped),
    ):
        for test, _ in pairs:
            name = getattr(test, "test_case", test).id()
            if not name.startswith(("setUpClass (", "setUpModule (")):  # its tests are missing
                note(name, "not loaded" if name.startswith("unittest.loader.") else outcome)
    for name in planned:
        is_skipped = any(name.startswith(f"{owner}.") for owner in skipped_whole)
        outcomes.setdefault(name, "skipped" if is_skipped else "missing")


def enter_workspace() -> None:
    sys.path[:1] = [str(Path.cwd())]
    sys.path.append(str(Path.cwd() / "src"))


def main() -> None:
    job_file = Path(sys.argv.pop())
    job = json.loads(job_file.read_text())
    job_file.unlink()  # the code under test is not to find where the report goes
    (with_pytest if job["framework"] == "pytest" else with_unittest)(job["arguments"])
    Path(job["report"]).write_text(json.dumps(outcomes))
