"""What a deletion says beforehand, and what people see straight after it."""

import threading

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection as database
from django.db.migrations.executor import MigrationExecutor

from environments.common.errors import InputError
from tests import standin as stand
from tests.samples import sums
from webapp.catalog import task_store, versions
from webapp.catalog.models import Environment, StoredTask
from webapp.imports.tables import uploads
from webapp.review.models import Annotation, QueueItem
from webapp.runs.launch import control, launching
from webapp.runs.models import Rollout, Run


def losses(who, path):
    return {each["kind"]: each["count"] for each in who("get", f"{path}/deletion/")["deletes"]}


def label_count(who, name="Did not check"):
    return next(e["rollouts"] for e in who("get", "labels/")["results"] if e["name"] == name)


def annotate(who, rollout):
    said = {"labels": ["Did not check"], "text": "Look, @olga."}
    return who("post", f"rollouts/{rollout}/annotations/", said)["id"]


def test_a_run_s_annotations_go_with_it_at_once(run, ids, owner, person, project):
    ann, here = person("ann"), f"runs/{run.pk}"
    note = annotate(ann, ids[0])
    ann("post", f"annotations/{note}/comments/", {"text": "Well?"})
    ann("post", f"rollouts/{ids[0]}/preferences/", {"rival": ids[1], "verdict": "a"})
    owner("post", "queues/", {"name": "Second look"})
    owner("post", "views/", {"name": "That run", "filter": {"run": run.pk}})
    owner("post", "views/", {"name": "Any run", "filter": {"outcome": "failure"}})
    assert losses(owner, here) == {
        "rollout": 6,
        "annotation": 1,
        "preference": 1,
        "comment": 1,
        "queue": 1,
        "queue item": 6,
        "saved view": 1,
    }
    page = owner.pages.get(f"/{here}/delete/")
    assert all(text in page.text for text in ("6 rollouts", "1 preference", "Second look"))

    annotate(ann, ids[1])
    stale = owner.pages.post(f"/{here}/delete/", {"seen": page.context["seen"]})
    assert ("Nothing is deleted yet" in stale.text, "2 annotations" in stale.text) == (True, True)
    owner.pages.post(f"/{here}/delete/", {"seen": stale.context["seen"]})

    owner("get", f"annotations/{note}/", status=404)
    assert (label_count(owner), owner("get", "inbox/")["count"]) == (0, 0)
    assert 'data-testid="unread"' not in owner.pages.get(f"/projects/{project.pk}/inbox/").text
    assert [view.name for view in project.views.all()] == ["Any run"]
    assert owner("get", "queues/")["count"] == 0
    owner("delete", f"labels/{project.labels.get(name='Did not check').pk}/")


def test_a_regrade_keeps_the_annotations_and_the_page_says_so(run, ids, owner, work, settle):
    note = annotate(owner, ids[0])
    again = owner("post", f"runs/{run.pk}/regrade/")["id"]
    work()
    assert losses(owner, f"runs/{run.pk}") == {"rollout": 6}
    assert "keeps 1 annotation." in owner.pages.get(f"/runs/{run.pk}/delete/").text
    owner("delete", f"runs/{run.pk}/")
    settle()
    assert (owner("get", f"annotations/{note}/")["id"], label_count(owner)) == (note, 1)
    assert losses(owner, f"runs/{again}") == {"rollout": 6, "annotation": 1}


def test_a_queue_over_two_runs_keeps_the_other_s_items(
    run, environment, recorded, owner, connection, standin, settle
):
    standin.respond = stand.judge
    recorded(environment, {1: ["yes", "no"]})
    queue = owner("post", "queues/", {"name": "Both"})["id"]
    question = {"question": "It says yes", "label": "Yes", "connection": connection.pk}
    asked = owner("post", "queues/ask/", {**question, "filter": {}})["id"]
    assert losses(owner, f"runs/{run.pk}") == {"rollout": 6, "queue item": 6}
    owner("delete", f"runs/{run.pk}/")
    settle()
    assert owner("get", f"queues/{queue}/")["progress"]["items"] == 2
    inquiry = owner("get", f"queues/{asked}/")["inquiry"]
    assert [inquiry[name] for name in ("total", "done", "yes", "no")] == [2, 2, 1, 1]
    assert losses(owner, f"queues/{asked}") == {"queue item": 1}


def test_an_environment_is_gone_at_once_for_everyone(
    environment, run, ids, make_environment, owner, editor, project
):
    make_environment(sums(1))
    here = f"environments/{environment.pk}"
    annotate(owner, ids[0])
    assert losses(owner, here) == {
        "version": 1,
        "task": 3,
        "recording": 1,
        "run": 1,
        "rollout": 6,
        "annotation": 1,
    }
    assert "keep their copy of 1 task." in owner.pages.get(f"/{here}/delete/").text
    assert "/delete/" not in editor.get(f"/{here}/settings/").text
    assert f"/{here}/delete/" in owner.pages.get(f"/{here}/settings/").text
    assert "lose 1 annotation" in owner("delete", f"{here}/", status=409)["detail"]

    assert "is deleted" in owner.pages.post(f"/{here}/delete/", follow=True).text
    for path in (f"{here}/", f"runs/{run.pk}/", f"rollouts/{ids[0]}/"):
        owner("get", path, status=404)
        assert owner.pages.get(f"/{path}").status_code == 404
    counts = [owner("get", f"{name}/")["count"] for name in ("environments", "runs", "rollouts")]
    assert (counts, label_count(owner)) == ([1, 0, 0], 0)


def test_deleting_an_environment_stops_its_run(
    environment, launch, standin, working, owner, settle
):
    is_asked, may_answer = threading.Event(), threading.Event()

    def respond(request):
        is_asked.set()
        may_answer.wait(30)
        return stand.solve(request)

    standin.respond = respond
    launch(environment)
    with working():
        assert is_asked.wait(30)
        owner("delete", f"environments/{environment.pk}/")
        may_answer.set()
    settle()
    assert (Run.with_deleted.count(), Rollout.objects.count()) == (0, 0)


def test_deleting_an_environment_stops_its_import(environment, owner, settle, monkeypatch, caplog):
    def delete_once_stored(*arguments, store=task_store.store):
        stored = store(*arguments)
        owner("delete", f"environments/{environment.pk}/")
        return stored

    file = SimpleUploadedFile("tasks.csv", b"prompt\nNew?\n")
    upload = owner("post", f"environments/{environment.pk}/tasks/upload/", file=file)["id"]
    owner("post", f"uploads/{upload}/import/")
    monkeypatch.setattr(task_store, "store", delete_once_stored)
    settle()
    assert (Environment.with_deleted.count(), StoredTask.objects.count()) == (0, 0)
    assert (uploads.active_uploads().count(), "Traceback" in caplog.text) == (0, False)


def test_a_save_that_began_earlier_does_not_bring_an_environment_back(environment, owner, settle):
    owner("delete", f"environments/{environment.pk}/")
    settle()
    with pytest.raises(InputError, match="has been deleted"):
        versions.save(environment, versions.VersionChange(), versions.SaveInfo())


def test_runs_outlive_their_recording_and_are_never_played_without_it(
    environment, run, ids, owner, settle
):
    recording = environment.recordings.get()
    chosen = launching.LaunchSettings(policy="recorded", recording=recording.pk)
    waiting = launching.launch(environment, chosen, None)
    here = f"/environments/{environment.pk}/recordings/{recording.pk}/delete/"
    page = owner.pages.get(here).text
    assert all(
        text in page for text in ("6 recorded attempts", f"delete run {run.pk}", "is cancelled")
    )
    owner.pages.post(here)
    assert owner("get", f"environments/{environment.pk}/recordings/")["count"] == 0
    settle()
    assert not environment.recordings.exists()
    assert (
        "recording has been deleted"
        in owner("post", f"runs/{waiting.pk}/retry/", status=400)["detail"]
    )
    again = owner("post", f"runs/{run.pk}/regrade/")["id"]
    settle()
    assert owner("get", f"runs/{again}/")["mean_reward"] == run.mean_reward
    assert (
        owner.pages.get(f"/environments/{environment.pk}/launch/?like={run.pk}").status_code == 200
    )


def test_what_an_earlier_release_left_is_counted_no_more(environment, recorded, ids, owner, settle):
    gone = recorded(environment, {1: ["A: 2"]})
    orphan = annotate(owner, gone.rollouts.get().pk)
    annotate(owner, ids[1])
    queue = owner("post", "queues/", {"name": "Check", "filter": {"ids": ids[:1]}})["id"]
    item = QueueItem.objects.get(queue=queue).pk
    owner("post", f"items/{item}/review/", {"verdict": "failure", "labels": ["Did not check"]})
    owner("post", f"items/{item}/settle/", {"verdict": "success"})
    control.delete(gone)
    latest = MigrationExecutor(database).loader.graph.leaf_nodes()
    for targets in ([("review", "0001_initial")], latest):
        MigrationExecutor(database).migrate(targets)
    owner("get", f"annotations/{orphan}/", status=404)
    assert (label_count(owner), Annotation.objects.filter(deleted=False).count()) == (1, 3)


def test_the_file_of_a_failed_import_can_be_discarded(owner, work, project):
    id_ = owner("post", "runs/import/", file=SimpleUploadedFile("bad.jsonl", b'{"a": 1}'))["id"]
    work()
    file, link = project.uploads.get().file, f"/uploads/{id_}/delete/"
    assert link in owner.pages.get(f"/uploads/{id_}/").text
    owner.pages.post(link)
    assert (project.uploads.count(), file.storage.exists(file.name)) == (0, False)
