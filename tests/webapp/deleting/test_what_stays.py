"""A deletion leaves other things as they were, and what it took does not come back."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command

from environments.trajectory import Step
from tests.agents import bash, commit, task_with
from tests.standin import judge
from webapp.accounts.access import Access
from webapp.catalog.models import Environment
from webapp.imports.trajectories import jobs
from webapp.imports.trajectories.run_import import ImportNames, RunImport
from webapp.review.models import Annotation, QueueItem
from webapp.runs.models import Run
from webapp.work.runtime import get_runtime


def test_an_upgrade_gives_out_no_deleted_rollout_s_id(environment, recorded, owner, settle):
    recorded(environment, {1: ["A: 2"]})
    deleted = recorded(environment, {2: ["A: 3"]})
    last_id = deleted.rollouts.get().pk
    owner("delete", f"runs/{deleted.pk}/")
    settle()
    call_command("migrate", "runs", "0012", verbosity=0)
    call_command("migrate", verbosity=0)
    assert recorded(environment, {3: ["A: 4"]}).rollouts.get().pk > last_id


@pytest.mark.usefixtures("runtime")
def test_another_environment_keeps_a_repository_that_the_worker_may_not_read(
    make_environment, recorded, owner, settle, tmp_path, monkeypatch
):
    start = commit(tmp_path, {"code.txt": "broken\n"})
    task = task_with(repository={"url": str(tmp_path), "commit": start})
    reward = {"parts": [{"name": "made", "grader": {"type": "command", "run": "test -f ready"}}]}
    kept = make_environment([task], reward, tools=["bash"], sandbox={"setup": "echo 1 >ready"})
    attempts = {1: [[bash("cat code.txt"), Step("Done.")]]}
    with monkeypatch.context() as patch:
        allowed = get_runtime().settings.model_copy(update={"repositories": (str(tmp_path),)})
        patch.setattr(get_runtime(), "settings", allowed)
        assert recorded(kept, attempts).mean_reward == 1
    owner("delete", f"environments/{make_environment().pk}/")
    settle()
    assert recorded(kept, attempts).mean_reward == 1


def test_a_review_of_a_deleted_label_moves_to_an_imported_copy(
    environment, recorded, owner, connection, standin, work, settle, tmp_path
):
    standin.respond = judge
    run = recorded(environment, {1: ["yes"]})
    exported = owner("get", "rollouts/export/", {"run": run.pk, "kind": "atif"}).getvalue()
    (path := tmp_path / "run.zip").write_bytes(exported)
    question = {"question": "It says yes", "label": "Yes", "connection": connection.pk}
    owner("post", "queues/ask/", {**question, "filter": {"run": run.pk}})
    work()
    jobs.import_files(Access.of(None, run.project), [(path, path.name)], ImportNames(again=True))
    item = QueueItem.objects.get()
    owner("post", f"items/{item.pk}/review/", {"verdict": "confirm", "text": "Checked."})
    owner("delete", f"annotations/{item.suggestion_id}/")
    owner("delete", f"runs/{run.pk}/")
    settle()
    assert [each.text for each in Annotation.objects.filter(deleted=False)] == ["Checked."]


def test_an_import_under_way_does_not_bring_its_environment_back(owner, work, settle, monkeypatch):
    def upload(prompt):
        row = json.dumps({"prompt": prompt, "chosen": "A", "rejected": "B"})
        owner("post", "runs/import/", file=SimpleUploadedFile("pairs.jsonl", row.encode()))

    def delete_and_fill(*arguments):
        monkeypatch.undo()
        owner("delete", f"environments/{Environment.objects.get().pk}/?force=true")
        RunImport._fill(*arguments)

    upload("One")
    work()
    upload("Confidential")
    monkeypatch.setattr(RunImport, "_fill", delete_and_fill)
    settle()
    assert not Environment.with_deleted.exists()


def test_a_red_team_s_regrade_stays_one_when_its_source_goes(
    environment, launch, owner, work, settle
):
    red_team = work(launch(environment, red_team=True))
    again = owner("post", f"runs/{red_team.pk}/regrade/")["id"]
    work()
    owner("delete", f"runs/{red_team.pk}/")
    settle()
    assert not Run.objects.get(pk=again).played_type.tries_to_solve
