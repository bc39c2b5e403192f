"""Editing tasks in the browser, also from two tabs."""

import pytest

from environments.tasks import Task
from tests.webapp.markup import unwrapped
from webapp.catalog import set_aside_reasons, task_store
from webapp.catalog.models import Environment


@pytest.fixture
def url(environment):
    return f"/environments/{environment.pk}/"


def tasks_now(environment):
    head = Environment.objects.get(pk=environment.pk).head
    return {task.id: task for task in task_store.tasks_of(head)}


def new_task_form(editor, url):
    context = editor.get(f"{url}task/new/").context
    return {"id": context["form"].draft["id"], "base": context["base"]}


def test_two_tabs_each_add_a_task(editor, environment, url):
    form = new_task_form(editor, url)
    editor.post(f"{url}task/new/", {**form, "prompt": "First"})
    second = editor.post(f"{url}task/new/", {**form, "prompt": "Second"}, follow=True)
    assert "The id 4 was taken meanwhile, so this is task 5." in second.text
    assert [tasks_now(environment)[key].prompt for key in "45"] == ["First", "Second"]


def test_a_typed_id_that_another_tab_took_can_be_changed(editor, environment, url):
    form = {**new_task_form(editor, url), "id": "mine"}
    editor.post(f"{url}task/new/", {**form, "prompt": "First"})
    refused = editor.post(f"{url}task/new/", {**form, "prompt": "Second"}).context["form"]
    assert refused.errors == {"id": "another task has this id"}
    editor.post(f"{url}task/new/", {**form, "prompt": "Second", "id": "yours"})
    assert [tasks_now(environment)[key].prompt for key in ("mine", "yours")] == ["First", "Second"]


def test_a_removed_task_s_id_is_not_given_again(editor, url):
    editor.post(f"{url}task/?id=3", {"base": 1, "remove_task": ""})
    assert new_task_form(editor, url)["id"] == "4"
    assert "Task “3” was removed in version 2." in editor.get(f"{url}task/?id=3", follow=True).text
    assert editor.get(f"{url}task/?id=9").status_code == 404


def test_a_replay_s_link_says_when_its_id_is_another_problem_now(api, editor, url):
    api("post", f"{url[1:]}versions/", {"tasks": [{"id": 3, "prompt": "Unrelated"}]})
    notice = "this id had a different prompt"
    assert notice in editor.get(f"{url}task/?id=3&version=1").text
    assert notice not in editor.get(f"{url}task/?id=2&version=1").text


@pytest.mark.parametrize("theirs", [{"prompt": "Theirs"}, {"remove_task": ""}, {"id": "moved"}])
@pytest.mark.parametrize("mine", [{"prompt": "Mine"}, {"remove_task": ""}])
def test_after_a_conflict_the_second_try_does_what_was_asked(
    editor, environment, url, theirs, mine
):
    form = {"id": "2", "prompt": "Old", "base": 1}
    editor.post(f"{url}task/?id=2", form | theirs)
    conflict = editor.post(f"{url}task/?id=2", form | mine)
    assert conflict.status_code == 409
    again = editor.post(f"{url}task/?id=2", form | mine | {"base": conflict.context["base"]})
    assert again.status_code == 302
    task = tasks_now(environment).get("2")
    assert (task and task.prompt) == mine.get("prompt")


def test_a_harness_is_saved_on_the_second_try_after_a_conflict(editor, environment, url):
    editor.post(f"{url}harness/", {"system": "Theirs", "base": 1})
    conflict = editor.post(f"{url}harness/", {"system": "Mine", "base": 1})
    assert (conflict.status_code, conflict.context["form"].draft["system"]) == (409, "Mine")
    editor.post(f"{url}harness/", {"system": "Mine", "base": conflict.context["base"]})
    assert environment.versions.first().harness.system == "Mine"


def test_settings_are_saved_on_the_second_try_after_a_conflict(editor, environment, url):
    seen = editor.get(f"{url}settings/").context["seen"]
    editor.post(f"{url}settings/", {"name": "Theirs", "seen": seen})
    conflict = editor.post(f"{url}settings/", {"name": "Mine", "seen": seen}).context
    assert conflict["form"].draft["name"] == "Mine"
    editor.post(f"{url}settings/", {"name": "Mine", "seen": conflict["seen"]})
    assert Environment.objects.get().name == "Mine"


def test_a_refused_bulk_edit_keeps_its_ticks(editor, url):
    refused = editor.post(url, {"base": 1, "ids": ["2"], "action": "untag", "tag": " "})
    page = unwrapped(refused.text)
    assert "type the tag to add or take off" in page
    assert '<option value="untag" selected>' in page
    assert ('"Task 2" checked' in page, '"Task 1" checked' in page) == (True, False)


def test_a_failed_validation_is_not_claimed_of_what_it_never_ran(
    api, editor, make_environment, work
):
    tasks = [Task(id=key, prompt=f"{key}?", target="2", reference="A: 3") for key in "abc"]
    environment = make_environment(tasks)
    url = f"/environments/{environment.pk}/"
    api("post", f"{url[1:]}tasks/validate/", {"repeats": 1})
    work()

    def claims():
        pages = [editor.get(f"{url}task/?id={key}").context["set_aside"] for key in "abc"]
        assert [row["set_aside"] for row in editor.get(url).context["page"]] == pages
        return ["The reference fails" in page for page in pages]

    reason = tasks_now(environment)["a"].set_aside
    form = {"id": "a", "prompt": "a?", "target": "2", "set_aside": reason, "base": 2}
    editor.post(f"{url}task/?id=a", {**form, "reference.completion": "A: 2"})
    api("post", f"{url[1:]}tasks/bulk/", {"tasks": {"ids": ["b"]}, "action": "tag", "tag": "x"})
    assert claims() == [False, True, True]
    assert tasks_now(environment)["a"].set_aside == set_aside_reasons.TASK_EDITED
    api("post", f"{url[1:]}versions/", {"harness": {"system": "Think."}})
    assert claims() == [False, False, False]
    api("post", f"{url[1:]}tasks/validate/", {"repeats": 1, "tasks": {"ids": ["a", "b"]}})
    work()
    assert claims() == [False, True, False]
    assert tasks_now(environment)["a"].set_aside == ""


def test_counts_leave_out_the_tasks_that_would_not_be_played(editor, url):
    editor.post(url, {"base": 1, "ids": ["2"], "action": "set_aside"})
    assert "Run 2 of these" in editor.get(url, {"split": "train"}).text
    assert "Validate 2 tasks" in editor.get(f"{url}validate/").text
