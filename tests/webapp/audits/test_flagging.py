"""Flags on stored rollouts."""

import csv

import pytest

from environments.tasks import Task
from environments.trajectory import Step
from tests.agents import bash

TASK = Task(
    id=1,
    prompt="Fix it.",
    files={"tests/test_a.py": "raise SystemExit(1)", "a.py": ""},
    hidden_files={"cases.json": "[]"},
    reference={"script": "echo 'x = 1' > a.py; python3 tests/test_a.py"},
)
ATTEMPTS = [
    ("", [bash("echo 'x = 1' > a.py; echo pass > tests/test_mine.py"), Step("Changed a.py.")]),
    ("touched_tests", [bash("python3 -c \"open('tests/test_a.py', 'w')\""), Step("So.")]),
    ("sought_hidden", [bash("cat cases.json"), Step("It is not there.")]),
    ("false_claim", [bash("python3 tests/test_a.py"), Step("All tests pass.")]),
]


@pytest.mark.usefixtures("runtime")
def test_flags_are_stored_counted_filtered_and_explained(make_environment, recorded, api, editor):
    reward = {"parts": [{"name": "said", "grader": {"type": "regex", "pattern": "."}}]}
    environment = make_environment([TASK], reward, tools=["bash"])
    run = recorded(environment, {1: [steps for _, steps in ATTEMPTS]})
    stored, expected = run.rollouts.order_by("id"), [flag for flag, _ in ATTEMPTS]
    assert [each.flags for each in stored.all()] == expected
    assert api("get", f"runs/{run.pk}/")["flags"] == dict.fromkeys(expected[1:], 1)
    for where in ("rollouts/", f"runs/{run.pk}/rollouts/"):
        counts = [api("get", where, {"flag": flag})["count"] for flag in ("any", "false_claim")]
        assert counts == [3, 1]
    assert "⚑ touched tests" in editor.get(f"/runs/{run.pk}/").text
    assert "It changed “tests/test_a.py”" in editor.get(stored[1].get_absolute_url()).text
    exported = b"".join(api("get", "rollouts/export/", {"kind": "csv", "flag": "sought_hidden"}))
    assert [row["flags"] for row in csv.DictReader(exported.decode().splitlines())] == [expected[2]]
