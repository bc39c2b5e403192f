import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.samples import sums
from webapp.catalog import task_store
from webapp.catalog.models import Environment, RecordedAttempt, Upload
from webapp.imports.tables import uploads

MAPPING = {"mapping": {"prompt": "{{ q }}", "target": "{{ a }}"}}


@pytest.fixture
def bring(api, environment, work):
    def upload(name, content, purpose="tasks", **options):
        route = "tasks" if purpose == "tasks" else "recordings"
        file = SimpleUploadedFile(name, content.encode())
        kept = api("post", f"environments/{environment.pk}/{route}/upload/", file=file)
        path = f"uploads/{kept['id']}/"
        api("post", f"{path}import/", {purpose: options})
        work()
        return api("get", path)

    return upload


def tasks_now(environment):
    return list(task_store.tasks_of(Environment.objects.get(pk=environment.pk).head))


def test_added_rows_are_numbered_on_and_replacing_starts_again(bring, environment):
    assert bring("t.csv", "q,a\nFour?,4\n", **MAPPING)["message"] == (
        "Imported 1 task. 1 new, 0 replaced, 0 unchanged; 0 of 1 held out."
    )
    assert [(task.id, task.target) for task in tasks_now(environment)][2:] == [
        ("3", "4"),
        ("4", "4"),
    ]
    bring("t.csv", "q,a\nFive?,5\n", mode="replace", **MAPPING)
    assert [(task.id, task.prompt) for task in tasks_now(environment)] == [("1", "Five?")]


def test_a_file_saved_by_a_spreadsheet_gives_the_very_same_tasks(bring, environment):
    bring("t.csv", 'q,a\nOne?,"1,000"\nTwo?,2\n', mode="replace", **MAPPING)
    messy = "\ufeffQuiz;\r\n;\r\nQ;A\r\nOne?;1,000\r\n\r\nTwo?;2\r\n"
    assert bring("T.CSV", messy, mode="replace", **MAPPING)["state"] == "done"
    assert environment.versions.count() == 2


def test_a_fault_late_in_a_file_imports_nothing(bring, environment, editor):
    rows = "".join(json.dumps({"q": f"Q{n}", "a": n}) + "\n" for n in range(2500))
    result = bring("t.jsonl", rows + '{"q": "No answer"}\n', **MAPPING)
    assert result["state"] == "failed"
    assert result["message"].startswith("t.jsonl: line 2501: target: there is no column “a”")
    assert (tasks_now(environment), environment.versions.count()) == (sums(3), 1)
    assert "line 2501" in editor.get(environment.get_absolute_url()).text


def test_an_unreadable_file_is_refused_at_once_and_not_kept(api, environment, settings):
    before = set(settings.MEDIA_ROOT.iterdir())
    file = SimpleUploadedFile("t.jsonl", b"{broken")
    refusal = api("post", f"environments/{environment.pk}/tasks/upload/", file=file, status=400)
    assert refusal["detail"].startswith("t.jsonl: line 1: not valid JSON")
    assert (Upload.objects.count(), set(settings.MEDIA_ROOT.iterdir())) == (0, before)


def test_a_share_is_held_out_with_equal_prompts_together(bring, environment):
    rows = "".join(f"Question {n // 2},1\n" for n in range(1000))
    bring("t.csv", "q,a\n" + rows, mode="replace", hold_out_percent=20, **MAPPING)
    splits = [task.split for task in tasks_now(environment)]
    assert splits.count("held_out") == 200
    assert splits[::2] == splits[1::2]


def test_a_cancelled_import_changes_nothing_and_can_be_started_again(api, environment, work):
    file = SimpleUploadedFile("t.csv", b"prompt\nNew?\n")
    path = (
        f"uploads/{api('post', f'environments/{environment.pk}/tasks/upload/', file=file)['id']}/"
    )
    api("post", f"{path}import/")
    api("post", f"{path}cancel/")
    work()
    assert len(tasks_now(environment)) == 3
    api("post", f"{path}import/")
    work()
    api("post", f"{path}import/", status=400)
    assert len(tasks_now(environment)) == 4


def test_attempts_are_matched_by_prompt(bring):
    mapping = {"prompt": "q", "replies": ["a", "b"]}
    result = bring("a.csv", "q,a,b\nwhat is 3 plus 1?,A: 4,A: 5\n", "attempts", mapping=mapping)
    assert result["message"] == "Imported 2 attempts at 1 task."
    assert list(RecordedAttempt.objects.order_by("id").values_list("task_key", "label")) == [
        ("3", "a"),
        ("3", "b"),
    ]


def test_an_attempt_at_no_task_leaves_no_recording(bring, environment):
    rows = "task,completion\n" + "1,A: 2\n" * 1000 + "9,A: 2\n"
    assert bring("a.csv", rows, "attempts")["message"] == "a.csv: line 1002: there is no task “9”"
    assert (environment.recordings.count(), RecordedAttempt.objects.count()) == (0, 0)


def test_export_then_import_gives_the_same_environment(api, environment, work):
    exported = b"".join(api("get", f"environments/{environment.pk}/versions/1/export/"))
    upload = api("post", "environments/import/", file=SimpleUploadedFile("sums.zip", exported))
    work()
    copy = Environment.objects.get(pk=api("get", f"uploads/{upload['id']}/")["environment"])
    assert (copy.name, tasks_now(copy)) == ("Sums", sums(3))
    assert copy.head.reward.data == environment.head.reward.data


def test_a_broken_zip_makes_no_environment(api, work):
    upload = api("post", "environments/import/", file=SimpleUploadedFile("x.zip", b"not a zip"))
    work()
    assert "not a zip file" in api("get", f"uploads/{upload['id']}/")["message"]
    assert Environment.objects.count() == 0


def test_files_are_cleared_away(bring, settings):
    before = set(settings.MEDIA_ROOT.iterdir())
    bring("good.csv", "q,a\nOne?,1\n", **MAPPING)
    bring("bad.csv", "x,y\nOne?,1\n", **MAPPING)
    assert len(set(settings.MEDIA_ROOT.iterdir()) - before) == 1
    Upload.objects.update(created=Upload.objects.first().created - uploads.KEPT_FOR * 2)
    uploads.discard_stale()
    assert (Upload.objects.count(), set(settings.MEDIA_ROOT.iterdir())) == (0, before)


def test_rows_are_matched_in_order_only_where_there_is_one_for_each_task(bring):
    mapping = {"replies": ["reply"]}
    shifted = bring("a.csv", "reply\nA: 2\n\nA: 4\n", "attempts", mapping=mapping)
    assert "2 rows for 3 tasks" in shifted["message"]
    assert (
        bring(
            "a.jsonl",
            '{"reply": "A: 2"}\n' * 2 + '{"reply": null, "n": 3}',
            "attempts",
            mapping=mapping,
        )["state"]
        == "done"
    )


def test_replacing_from_the_browser_conflicts_with_an_edit_made_meanwhile(
    api, environment, editor, work
):
    file = SimpleUploadedFile("t.csv", b"prompt\nNew?\n")
    page = editor.post(f"/environments/{environment.pk}/upload/tasks/", {"file": file}).url
    form = {**editor.get(page).context["form"].choices, "mode": "replace", "import": ""}
    api(
        "post",
        f"environments/{environment.pk}/versions/",
        {"tasks": [{"id": 9, "prompt": "Theirs"}]},
    )
    editor.post(page, form)
    work()
    again = editor.get(page)
    assert ("Someone changed the tasks" in again.text, len(tasks_now(environment))) == (True, 4)
    editor.post(page, again.context["form"].choices)
    work()
    assert [task.prompt for task in tasks_now(environment)] == ["New?"]


def test_the_mapper_makes_files_and_a_repository_from_columns(editor, api, environment, work):
    row = {
        "instance_id": "a-1",
        "problem_statement": "Fix.",
        "repo": "o/r",
        "base_commit": "abcdef1",
    }
    row |= {"patch": "P", "test_patch": "T", "name": "m", "code": "{{ kept }}\n"}
    file = SimpleUploadedFile("swe.jsonl", json.dumps(row).encode())
    url = editor.post(f"/environments/{environment.pk}/upload/tasks/", {"file": file})["Location"]
    suggested = editor.get(url).context["form"].choices
    files = {"file.0.kind": "reference.files", "file.0.path": "{{ name }}.py"}
    editor.post(url, {**suggested, **files, "file.0.content": "{{ code }}", "import": ""})
    work()
    [task] = api("get", f"environments/{environment.pk}/tasks/", {"ids": "a-1"})["results"]
    assert task["repository"] == {"url": "https://github.com/o/r", "commit": "abcdef1"}
    assert (task["reference"]["patch"], task["test_patch"]) == ("P", "T")
    assert task["reference"]["files"] == {"m.py": "{{ kept }}\n"}


@pytest.mark.parametrize(
    ("targets", "marker"),
    [
        ([' [{"a": 1}]\n\nEND\n\n', " []\n\nEND\n\n"], "END"),
        (['{"a": 1}<|end|>', "{}<|end|>"], "<|end|>"),
        (['{"a": 1} END', "{}"], None),
        (["def f\n  1\nend", "def g\n  2\nend"], None),
        (["12 cm", "7 cm"], None),
        (["12", "7"], None),
    ],
)
def test_a_word_after_every_target_s_json_is_cut_off(editor, environment, targets, marker):
    rows = "\n".join(json.dumps({"prompt": "Say.", "completion": each}) for each in targets)
    file = SimpleUploadedFile("rows.jsonl", rows.encode())
    page = editor.post(f"/environments/{environment.pk}/upload/tasks/", {"file": file}, follow=True)
    assert page.context["form"].choices.get("target.marker") == marker
