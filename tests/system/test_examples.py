"""The bundled examples that the docs run from the command line."""

import json
import subprocess
import sys

import pytest

from tests.installation import Installation
from tests.samples import ROOT

pytestmark = pytest.mark.usefixtures("runtime")


def test_the_agent_solves_two_chores_of_three_with_the_scripted_model(tmp_path):
    folder = ROOT / "examples/own-agent"
    command = [sys.executable, folder / "scripted_model.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as model:
        try:
            policy = (
                "--policy",
                "openai:scripted",
                "--base-url",
                model.stdout.readline().split()[-1],
            )
            agent = ("--agent-command", "python3 agent.py")
            done = Installation(tmp_path).migrated().call("run", folder, *policy, *agent, "--json")
        finally:
            model.terminate()
    summary = json.loads(done.stdout)
    assert (summary["scored"], summary["successes"], summary["tool_calls"]) == (3, 2, 6)


def test_the_suite_s_references_succeed(tmp_path):
    options = ("--policy", "reference", "--limit", 1, "--json")
    summary = json.loads(
        Installation(tmp_path).migrated().call("run", ROOT / "examples", *options).stdout
    )
    assert [each["successes"] for each in summary["environments"]] == [1] * 5
