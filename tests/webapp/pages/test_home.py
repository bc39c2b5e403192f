import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.webapp.world import task_file
from webapp.catalog.models import Upload

VERL = "def helper(solution_str, ground_truth): ...\ndef compute_score(solution_str): ...\n"
TRL = "def a(completions, **_): ...\ndef _b(completions, **_): ...\ndef c(completions, **_): ...\n"
WITH_HELPERS = """
def texts(completions): ...
def grade(text, answer): ...
def compute_score(solution_str, ground_truth): ...
def right(completions, **_): return [compute_score(each, 1) for each in texts(completions)]
"""
NESTED = "def a(completions, **_): ...\ndef b(completions, **_): return a(completions)\n"
TWO = "def a(solution_str, ground_truth): ...\ndef b(solution_str, ground_truth): ...\n"


def start(editor, project, code=None, **fields):
    if code is not None:
        fields["code"] = SimpleUploadedFile("mine.py", code.encode("utf-8-sig", "surrogateescape"))
    return editor.post(f"/projects/{project.pk}/start/dataset/", fields)


@pytest.mark.parametrize(
    ("code", "named", "parts"),
    [
        (VERL, "", ["compute_score"]),
        (TRL, "", ["a", "c"]),
        (TWO, "b", ["b"]),
        (WITH_HELPERS, "", ["right"]),
        ("def a(completions): ...\ndef b(completions): return a(completions)", "", ["b"]),
        ("def grade(task): ...", "", ["grade"]),
    ],
)
def test_a_file_s_reward_functions_become_parts(editor, project, code, named, parts):
    answer = start(editor, project, code, functions=named, file=task_file())
    upload = Upload.objects.get()
    assert (answer.url, upload.environment.name) == (upload.get_absolute_url(), "tasks")
    assert [part.name for part in upload.environment.head.reward.spec.parts] == parts


@pytest.mark.parametrize(
    ("code", "fields", "cause"),
    [
        (None, {}, "Choose a file"),
        (TWO, {}, "name the function to use: a, b"),
        (NESTED, {}, "name the functions to use: a, b"),
        ("x = 1", {}, "it has no function that takes"),
        ("def (", {}, "mine.py: line 1"),
        ("# caf\udce9", {}, "not UTF-8"),
        (VERL, {"functions": "gone"}, "there is no function gone"),
        (VERL, {"file": SimpleUploadedFile("t.jsonl", b"{")}, "not valid JSON"),
    ],
)
def test_a_bad_file_makes_nothing(editor, project, code, fields, cause):
    assert cause in start(editor, project, code, name="Typed", **fields).text
    assert (project.environments.count(), Upload.objects.count()) == (0, 0)


def test_the_palette_finds_environments_runs_and_tasks(editor, project, make_environment, launch):
    first, second = make_environment(), make_environment()
    second.name = "<b>Other</b>"
    second.save()
    run = launch(first, "noop", name="Baseline")

    def links(q, **more):
        text = editor.get(f"/projects/{project.pk}/palette/", {"q": q, **more}).text
        assert "<b>" not in text
        return re.findall('href="([^"]+)"', text)[:-1]

    assert links("OTHER") == [second.get_absolute_url()]
    assert links("sums base") == links(f"run {run.pk}") == links(f"#{run.pk}") == [run.home]
    assert links("other 2") == [f"/environments/{second.pk}/task/?id=2"]
    tasks = [each for each in links("2", environment=second.pk) if "task" in each]
    assert tasks[:2] == [f"/environments/{each.pk}/task/?id=2" for each in (second, first)]
    assert len(links("is 3 plus")) == 2
    assert (links("team"), links("webhooks")) == ([f"/projects/{project.pk}/team/"], [])
    assert links("9" * 30) == links("%") == []


def test_signing_in_with_a_provider_is_off_by_default(client):
    assert [client.get(path).status_code for path in ("/oidc/", "/oidc/callback/")] == [404, 404]
    assert "Sign in with" not in client.get("/sign-in/").text
