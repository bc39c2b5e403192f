"""Importing tasks into an environment that has some."""

import random
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from environments.formats.tables import TableRow
from tests.samples import wait_for
from webapp.catalog import task_store, versions
from webapp.catalog.models import Environment
from webapp.catalog.tasks import BulkEdit, edit_many
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.imports.tables import holding_out, previews, uploads
from webapp.imports.tables.merging import TaskImport, TaskMerge


@pytest.fixture
def environment(make_environment):
    return make_environment([])


@pytest.fixture
def merge(environment):
    def save(rows, **options):
        merging = TaskMerge(environment.head, TaskImport(**options))
        numbered = [TableRow.of(n, "t.csv", f"line {n}", row) for n, row in enumerate(rows, 1)]
        stored = task_store.store(merging.tasks_to_save(numbered))
        change = VersionChange(tasks=stored, only_these_tasks=options.get("mode") == "replace")
        versions.save(environment, change, SaveInfo())
        return merging.counts.model_dump(exclude_defaults=True, exclude={"rows"})

    return save


def held(environment):
    head = Environment.objects.get(pk=environment.pk).head
    return {task.id: task for task in task_store.tasks_of(head)}


def quiz(word, count, **more):
    return [{"id": n, "prompt": f"{word} {n}?", **more} for n in range(1, count + 1)]


def sheet(word, count):
    lines = "".join(f"{n},{word} {n}?,x\n" for n in range(1, count + 1))
    return SimpleUploadedFile("t.csv", f"id,question,answer\n{lines}".encode())


def test_a_second_file_with_the_same_ids_keeps_both_and_says_so(editor, environment, work):
    def upload(file, **choices):
        url = editor.post(f"/environments/{environment.pk}/upload/tasks/", {"file": file}).url
        choices = {**editor.get(url).context["form"].choices, **choices}
        choices.pop("import", None)
        preview = editor.post(url, choices).text
        editor.post(url, {**choices, "import": ""})
        work()
        return preview, editor.get(url, follow=True).text

    upload(sheet("First", 25))
    for page in upload(sheet("Second", 20), hold_out_percent="20 %"):
        assert "20 new, 0 replaced, 0 unchanged; 4 of 20 held out." in page
        assert "an id such as 1-2." in page
    tasks = held(environment)
    assert (len(tasks), tasks["20"].prompt, tasks["20-2"].prompt) == (45, "First 20?", "Second 20?")
    for page in upload(sheet("Second", 20)):
        assert "0 new, 0 replaced, 20 unchanged; 4 of 20 held out." in page
    assert held(environment) == tasks
    for page in upload(sheet("Third", 26), mode="update", hold_out_percent="0"):
        assert "1 new, 25 replaced, 0 unchanged" in page
    assert held(environment)["20"].prompt == "Third 20?"


def test_a_row_with_a_task_s_id_and_prompt_corrects_it_and_is_counted(
    api, environment, merge, work
):
    merge(quiz("Sum", 2, target="1"))
    file = SimpleUploadedFile("t.csv", b"id,prompt,target\n1,Sum 1?,1\n2,Sum 2?,2\n3,Sum 3?,3\n")
    kept = api("post", f"environments/{environment.pk}/tasks/upload/", file=file)
    path = f"uploads/{kept['id']}/"
    preview = api("post", f"{path}preview/")
    assert (preview["counts"]["replaced"], preview["counts_all_rows"]) == (1, True)
    api("post", f"{path}import/")
    work()
    counts = api("get", path)["counts"]
    assert [counts[name] for name in ("new", "replaced", "unchanged")] == [1, 1, 1]
    assert [task.target for task in held(environment).values()] == ["1", "2", "3"]


def test_what_was_set_in_the_app_survives_another_upload(environment, merge):
    merge(quiz("Sum", 1, target="1"))
    for action in ("tag", "held_out", "set_aside"):
        edit_many(environment, BulkEdit(tasks={}, action=action, tag="hard"), SaveInfo())
    assert merge(quiz("Sum", 1, target="1")) == {"unchanged": 1, "held_out": 1}
    assert merge(quiz("Sum", 2, target="2"), mode="skip") == {"new": 1, "skipped": 1, "held_out": 1}
    assert held(environment)["1"].target == "1"
    merge(quiz("Sum", 1, target="2"), mode="update")
    task = held(environment)["1"]
    assert (task.target, task.tags, task.split) == ("2", ("hard",), "held_out")
    assert task.set_aside == "By hand."


def test_a_renamed_row_is_corrected_in_its_own_task(environment, merge):
    merge(quiz("First", 1))
    second = [*quiz("Second", 1), {"id": "1-2", "prompt": "Named so"}]
    assert merge(second) == {"new": 2, "renamed": 1, "first_renamed": "1-3"}
    assert merge(quiz("Second", 1, target="b"), mode="update") == {"replaced": 1}
    assert {key: task.target for key, task in held(environment).items()} == {
        "1": None,
        "1-2": None,
        "1-3": "b",
    }


def test_rows_without_ids_are_known_by_content_and_never_take_a_removed_id(environment, merge):
    one, two, three = ({"prompt": word} for word in ("One", "Two", "Three"))
    merge([one, two, three])
    edit_many(environment, BulkEdit(tasks={"ids": ["3"]}, action="remove"), SaveInfo())
    assert merge([two, {"prompt": "Four"}, one, one]) == {"new": 2, "unchanged": 2, "repeated": 1}
    assert merge([{**two, "target": "2"}], mode="update") == {"replaced": 1}
    assert [(task.id, task.prompt, task.target) for task in held(environment).values()] == [
        ("1", "One", None),
        ("2", "Two", "2"),
        ("4", "Four", None),
        ("5", "One", None),
    ]


def test_attempts_at_renamed_rows_are_matched_by_prompt(editor, environment, merge):
    merge(quiz("First", 1))
    merge(quiz("Second", 1))
    file = SimpleUploadedFile("a.csv", b"id,question,reply\n1,Second 1?,x\n")
    url = reverse("upload-attempts", args=[environment.pk])
    [(task, _)] = editor.post(url, {"file": file}, follow=True).context["preview"].attempts
    assert task.id == "1-2"


def test_a_file_and_a_folder_are_not_taken_together_with_one_lost(editor, project):
    sent = {"file": sheet("One", 1), "folder": sheet("Two", 1), "paths": "folder/t.csv"}
    page = editor.post(reverse("import-environment", args=[project.pk]), sent)
    assert "Both a file and a folder" in page.text


def test_files_of_one_name_that_are_chosen_together_are_all_kept():
    with zipfile.ZipFile(uploads.zip_files([sheet("One", 1), sheet("Two", 1)])) as archive:
        assert archive.namelist() == ["t.csv", "1/t.csv"]


def test_replacing_counts_what_it_removes(merge):
    merge(quiz("Sum", 5))
    rows = [*quiz("Sum", 1), {"id": 2, "prompt": "Other"}, {"id": 9, "prompt": "Nine"}]
    assert merge(rows, mode="replace") == {"new": 1, "replaced": 1, "unchanged": 1, "removed": 3}


def test_an_environment_is_split_for_the_first_time_only_by_overwriting(merge):
    merge(quiz("Sum", 10))
    assert merge(quiz("Sum", 10), hold_out_percent=20) == {"unchanged": 10, "to_hold_out": 2}
    assert merge(quiz("Sum", 10), hold_out_percent=20, mode="update")["held_out"] == 2


@pytest.mark.parametrize("seed", range(8))
def test_the_share_is_held_out_and_earlier_tasks_stay(environment, merge, seed):
    chance = random.Random(seed)
    percent, has_ids = chance.choice([10, 20, 25, 33.3, 50]), seed % 2
    rows, splits = [], {}
    for size in (10, *(chance.choice([0, 1, 2, 7, 30]) for _ in range(6))):
        new = [{"prompt": f"Question {chance.random()}"} for _ in range(size)]
        new = [row | {"id": len(rows) + n} if has_ids else row for n, row in enumerate(new)]
        rows += new
        mode = chance.choice(["add", "skip", "update", "replace"])
        again = len(rows) if mode == "replace" else chance.randint(0, len(rows))
        file = new + [row for row in chance.sample(rows, again) if row not in new]
        counts = merge(chance.sample(file, len(file)), mode=mode, hold_out_percent=percent)
        now = {task.prompt: task.split for task in held(environment).values()}
        assert len(held(environment)) == len(rows)
        assert splits.items() <= now.items()
        assert abs([*now.values()].count("held_out") - len(rows) * percent / 100) <= 0.5
        assert counts.get("held_out", 0) == sum(now[row["prompt"]] == "held_out" for row in file)
        splits = now


def test_a_copy_of_a_task_joins_its_split(environment, merge):
    merge(quiz("Sum", 10), hold_out_percent=50)
    merge([{"prompt": f"SUM  {n}?", "target": "x"} for n in range(1, 11)], hold_out_percent=10)
    splits = [task.split for task in held(environment).values()]
    assert splits[:10] == splits[10:]


@pytest.mark.parametrize(("wanted", "chosen"), [(0, ""), (1, ""), (2, "a"), (3, "a"), (7, "ab")])
def test_equal_prompts_come_as_near_to_the_share_as_they_can(wanted, chosen):
    candidates = holding_out.HoldOutCandidates()
    candidates.new.update(a=3, b=5)
    assert candidates.choose(wanted) == set(chosen)


def test_a_preview_says_when_it_has_not_counted_all_rows(environment, merge):
    merge(quiz("Sum", 9))
    rows = [TableRow.of(n, "t", "", row) for n, row in enumerate(quiz("Sum", 9), 1)]
    assert previews.rows_to_count(rows, 9) == (rows, True)
    options = TaskImport(mode="replace")
    preview = previews.of_tasks(environment.head, options, *previews.rows_to_count(rows, 8))
    assert (preview.counts.rows, preview.counts.removed, preview.counts_all_rows) == (8, 0, False)


def test_a_failure_is_shown_until_it_is_seen_or_no_longer_matters(api, editor, environment, work):
    def fail():
        rows = "".join(f"{n % 30},Q{n}\n" for n in range(31))
        file = SimpleUploadedFile("t.csv", f"id,prompt\n{rows}".encode())
        url = editor.post(f"/environments/{environment.pk}/upload/tasks/", {"file": file}).url
        page = editor.get(url)
        assert "line 32" in page.text
        choices = page.context["form"].choices
        editor.post(url, {**choices, "import": ""})
        work()
        assert is_shown()
        return url, {name: value for name, value in choices.items() if name != "import"}

    def is_shown():
        return "Nothing was imported" in editor.get(environment.get_absolute_url()).text

    url, choices = fail()
    assert "Nothing was imported" in editor.post(url, choices).text
    assert "Nothing was imported" not in editor.post(url, {**choices, "id": ""}).text
    assert not is_shown()
    fail()
    api("post", f"environments/{environment.pk}/versions/", {"tasks": quiz("Sum", 1)})
    assert not is_shown()


def test_a_generator_s_preview_counts_and_a_failure_keeps_its_form(
    editor, environment, merge, worker
):
    merge([{"id": "seed-1", "prompt": "Typed"}])
    url = f"/environments/{environment.pk}/generate/"
    source = "def generate(seed):\n    return {'prompt': f'Say {60 // (10 - seed)}, {seed}.'}"
    form = {"generator.source": source, "generator.count": 10, "hold_out_percent": 20}
    page = editor.post(url, {**form, "preview": ""}).text
    assert "10 new, 0 replaced, 0 unchanged; 2 of 10 held out." in page
    assert "such as seed-1-2" in page
    upload = editor.post(url, {**form, "generator.count": 11, "note": "Mine"}).url
    wait_for(lambda: editor.get(upload).status_code == 302)
    draft = editor.get(upload, follow=True).context["form"].draft
    assert (draft["hold_out_percent"], draft["note"]) == (20, "Mine")


def test_a_row_without_an_id_never_moves_a_task_under_add(environment, merge):
    merge([{"prompt": "Q", "tags": ["a"], "split": "held_out"}])
    counts = merge([{"prompt": "Q", "tags": ["b"], "split": "train"}])
    assert counts == {"unchanged": 1, "held_out": 1}
    assert held(environment)["1"].tags == ("a",)
