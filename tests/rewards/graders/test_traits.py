"""Code goes by a grader's traits, so that it treats a plugin's grader like a built-in one."""

import ast

import pytest

from rewards.grader_spec import GraderSpec
from rewards.graders import grader_types
from rewards.graders.agent.progress import ProgressGrader
from rewards.graders.base import Grader
from tests.samples import ROOT

HOLDERS = ("grader", "graders", "spec", "kind", "innermost")


def is_grader_name(node):
    """Such as `part.grader.type`, `reward.graders[key].type` or `RubricGrader.type`."""
    if not (isinstance(node, ast.Attribute) and node.attr == "type"):
        return False
    holder = ast.unparse(node.value).partition("[")[0].rpartition(".")[2]
    return holder in HOLDERS or holder.endswith("Grader")


def name_tests(source):
    """The lines that compare a grader's name with anything, or match on it."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            is_form_input = any(isinstance(side, ast.Call) for side in sides)
            if any(map(is_grader_name, sides)) and not is_form_input:
                yield node.lineno
        elif isinstance(node, ast.Match) and is_grader_name(node.subject):
            yield node.lineno


@pytest.mark.parametrize(
    "source",
    [
        'part.grader.type == "length"',
        "reward.graders[key].type not in RELATIVE",
        "name != ImportedGrader.type",
        "match spec.innermost.type:\n case _: pass",
    ],
)
def test_a_test_of_a_name_is_recognised(source):
    assert list(name_tests(source)) == [1]


def test_no_code_tests_a_grader_s_name():
    paths = [path for package in ("rewards", "webapp") for path in (ROOT / package).rglob("*.py")]
    sources = {path: path.read_text() for path in paths}
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for path, source in sources.items()
        if ".type" in source
        for line in name_tests(source)
    ]
    assert found == [], "declare a trait on Grader, and test that"


def test_progress_follows_any_grader_with_the_trait(monkeypatch):
    length = {"type": "length", "full_until": 10, "zero_at": 20}
    with pytest.raises(ValueError, match="should be one of"):
        GraderSpec(type="progress", grader=length)
    monkeypatch.setattr(grader_types()["length"], "can_be_followed", True)
    assert GraderSpec(type="progress", grader=length).innermost.type == "length"
    assert "length" in ProgressGrader.model_json_schema()["properties"]["grader"]["graders"]


def test_every_trait_is_documented():
    page = (ROOT / "docs/extending.md").read_text()
    traits = [name for name, value in vars(Grader).items() if value is False and name[0] != "_"]
    assert traits
    assert [name for name in traits if f"`{name}`" not in page] == []
