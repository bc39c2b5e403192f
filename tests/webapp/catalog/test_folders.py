import shutil
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from environments.common import limits
from environments.common.errors import InputError
from environments.harness import Harness
from environments.tasks import Task
from rewards.audit.report import AcceptedFinding
from rewards.folder import EnvironmentFolder
from rewards.spec import Reward
from tests.samples import REWARD, ROOT
from webapp.catalog import environments, expectations, task_store, versions
from webapp.catalog.models import Environment, StoredTask
from webapp.catalog.versions import Conflict, SaveInfo, VersionChange

EDITS = {
    "reward edited": lambda: VersionChange(reward=Reward(parts=REWARD["parts"][1:2])),
    "harness edited": lambda: VersionChange(harness=Harness(system="Be brief.")),
    "1 task added": lambda: VersionChange(tasks=task_store.store([Task(id="new", prompt="?")])),
}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "examples/word-problems", tmp_path / "folder")


@pytest.fixture
def sync(project, folder):
    return lambda **how: environments.sync_folder(project, EnvironmentFolder.open(folder), **how)


@pytest.mark.parametrize("edit", EDITS)
def test_a_folder_does_not_undo_what_was_edited_in_the_app(sync, edit):
    first = sync()
    versions.save(first.environment, EDITS[edit](), SaveInfo())
    with pytest.raises(Conflict, match=f"version 2: {edit}.*--overwrite"):
        sync()
    assert first.environment.versions.count() == 2
    assert sync(overwrite=True).number == sync().number == 3


def test_a_folder_that_has_taken_the_app_s_edits_over_is_read_again(sync, folder, tmp_path):
    edited = versions.save(sync().environment, EDITS["reward edited"](), SaveInfo())
    with environments.export(edited)[0] as file, zipfile.ZipFile(file) as archive:
        archive.extractall(tmp_path / "export")
    shutil.copytree(next((tmp_path / "export").iterdir()), folder, dirs_exist_ok=True)
    assert sync().number == 2
    with (folder / "tasks.jsonl").open("a") as tasks:
        tasks.write('{"id": "new", "prompt": "?"}\n')
    assert sync().summary == "1 task added"


def test_an_edit_that_was_taken_back_is_no_obstacle(sync, folder):
    first = sync()
    versions.save(first.environment, EDITS["1 task added"](), SaveInfo())
    environments.restore(first, SaveInfo())
    manifest = folder / "environment.yaml"
    manifest.write_text(manifest.read_text().replace("weight: 0.1", "weight: 0.05"))
    assert sync().summary == "reward edited"


def test_a_task_is_saved_only_if_its_export_can_be_imported(api, environment, work, monkeypatch):
    def save(size, status):
        task = {"id": "big", "prompt": "?", "hidden_files": {"a": "é\n" * size}}
        return api("post", f"{there}/versions/", {"tasks": [task]}, status)

    there = f"environments/{environment.pk}"
    save(1000, 201)
    monkeypatch.setattr(limits, "ROW_BYTES", 2000)
    api("post", f"{there}/tasks/bulk/", {"tasks": {}, "action": "held_out"})  # it was there before
    StoredTask.objects.filter(key="big").update(key="older")
    assert "Task “big” is larger than" in save(700, 400)["detail"]
    exported = api("get", f"{there}/versions/{save(600, 201)['number']}/export/").getvalue()
    upload = api("post", "environments/import/", file=SimpleUploadedFile("sums.zip", exported))
    work()
    assert api("get", f"uploads/{upload['id']}/")["message"] == "Imported with 4 tasks."


def test_settings_are_saved_only_if_their_export_can_be_imported(
    api, environment, work, monkeypatch
):
    def save(lines, status):
        body = {"harness": {"system": "a\n" * lines}}  # as YAML, each line is indented
        return api("post", f"{there}/versions/", body, status)

    there = f"environments/{environment.pk}"
    monkeypatch.setattr(limits, "YAML_BYTES", 8000)
    assert "The largest share is in its harness" in save(1500, 400)["detail"]
    exported = api("get", f"{there}/versions/{save(1000, 201)['number']}/export/").getvalue()
    upload = api("post", "environments/import/", file=SimpleUploadedFile("sums.zip", exported))
    work()
    assert api("get", f"uploads/{upload['id']}/")["message"] == "Imported with 3 tasks."
    api("patch", f"{there}/", {"description": "a" * 2000}, 400)
    api("post", "environments/", {"name": "New", "description": "a" * 8000}, 400)
    environment = Environment.objects.get(pk=environment.pk)
    with pytest.raises(InputError, match="as YAML, the limit"):
        expectations.accept(
            environment, AcceptedFinding(probe="Early exit", reason="a" * 2000), None
        )
    monkeypatch.setattr(limits, "YAML_BYTES", 4000)
    save(999, 201)  # it was too large before
