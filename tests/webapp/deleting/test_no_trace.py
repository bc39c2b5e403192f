"""Each kind of object is made with a word of its own and deleted. Then nothing may hold that word.

The search goes through every model and every stored file, so it covers those that are added later.
"""

import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from django.apps import apps
from django.conf import settings
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection as database
from django.db import models

from environments.tasks import Task
from environments.trajectory import Step
from tests import standin as stand
from tests.agents import bash, task_with
from tests.samples import sums
from webapp.accounts.models import User
from webapp.catalog import task_store
from webapp.catalog.models import Recording, StoredTask
from webapp.review.models import Annotation
from webapp.runs.models import Rollout, Run
from webapp.work import storage
from webapp.work.models import CleanupRequest
from webapp.work.runtime import get_runtime

# Columns that hold an id and are no foreign key, so that the database does not guard them.
TRAJECTORY_COLUMNS = {
    *(
        "Annotation.trajectory",
        "Annotation.rival",
        "QueueItem.trajectory",
        "QueueItem.rival_trajectory",
    ),
    *("StoredRewardTest.rollout", "StoredRewardTest.rival"),
}
ID_COLUMNS = {"Upload.run": Run, "MeasurementRow.task": StoredTask}
OTHER_COLUMNS = {"Rollout.environment_seed", "LiveEpisode.seed"}
OTHER_COLUMNS |= {"Rollout.parent", "Rollout.original"}  # history, which outlives what it names
BOOKKEEPING = {"Session", "AccessLog", "FormSubmission", "StoreStatus", "Worker"}


def rows_holding(word):
    return {
        model._meta.label
        for model in apps.get_models(include_auto_created=True)
        for row in model._base_manager.values_list()
        if word in repr(row).lower()
    }


def files_holding(word):
    found = []
    folders = [Path(settings.MEDIA_ROOT), *(get_runtime().folder / kind for kind in storage.KINDS)]
    paths = [path for folder in folders for path in folder.rglob("*")]
    paths += get_runtime().setups.folder.glob(f"*/{word}*")
    for path in filter(Path.is_file, paths):
        content = path.read_bytes()
        with suppress(zlib.error):
            content = zlib.decompress(content)
        found += [path] if word.encode() in content.lower() else []
    return found


def dangling_ids():
    pairs = Rollout.objects.values_list("id", "original")
    trajectories, found = {original or id_ for id_, original in pairs}, set()
    for model in apps.get_models():
        for field in model._meta.concrete_fields:
            name = f"{model.__name__}.{field.name}"
            if type(field) is not models.BigIntegerField or name in OTHER_COLUMNS:
                continue
            assert name in TRAJECTORY_COLUMNS or name in ID_COLUMNS, f"What does {name} refer to?"
            known = trajectories
            if name in ID_COLUMNS:
                known = set(ID_COLUMNS[name].objects.values_list("pk", flat=True))
            named = set(model._base_manager.values_list(field.name, flat=True))
            found |= {(name, id_) for id_ in named - known - {None}}
    return found


def row_counts():
    return {
        model._meta.label: model._base_manager.count()
        for model in apps.get_models(include_auto_created=True)
        if model.__name__ not in BOOKKEEPING
    }


@pytest.fixture
def delete(owner, settle):
    def do(path, word, who=owner):
        assert rows_holding(word) or files_holding(word)
        who("delete", path)
        settle()
        assert (rows_holding(word), files_holding(word), dangling_ids()) == (set(), [], set())

    return do


def discuss(who, run_id, word):
    """Says all that can be said about a run."""
    first, *others = Rollout.objects.filter(run=run_id).order_by("id")
    said = {"text": f"{word} @ann", "labels": ["Did not check"]}
    note = who("post", f"rollouts/{first.pk}/annotations/", said)
    who("post", f"annotations/{note['id']}/comments/", {"text": f"{word} @ann"})
    for rival in [each for each in others if each.task_key == first.task_key][:1]:
        preference = {"rival": rival.pk, "verdict": "a", "text": word}
        who("post", f"rollouts/{first.pk}/preferences/", preference)
    queue = who("post", "queues/", {"name": word, "filter": {"run": run_id}})["id"]
    item = who("post", f"queues/{queue}/next/")["item"]
    who("post", f"items/{item['id']}/review/", {"verdict": "failure", "text": word})
    who("post", "views/", {"name": word, "filter": {"run": run_id}})


def upload(who, path, name, content):
    return who("post", path, file=SimpleUploadedFile(name, content.encode()))["id"]


def test_each_kind_of_run(environment, owner, person, connection, standin, work, delete, project):
    ann, here = person("ann"), f"environments/{environment.pk}"
    standin.respond = lambda _: stand.reply("A: 2")
    model = {"environment": environment.pk, "policy": "model", "connection": connection.pk}
    base = owner("post", "runs/", {**model, "group_size": 2})["id"]
    work()
    rollout = Rollout.objects.filter(run=base).first().pk
    training = owner("post", "trainings/", {"environment": environment.pk, "keep_share": 1})["id"]
    attempts = [{"task": 1, "completion": text} for text in ("A: 2", "A: 3")]
    owner("post", f"trainings/{training}/score/", {"attempts": attempts})
    owner("post", f"trainings/{training}/episodes/", {"task": 1})
    pair = '{"prompt": "Q?", "chosen": "A", "rejected": "B"}'
    upload(owner, "runs/import/", "pairs.jsonl", pair)
    owner("post", "runs/", {**model, "red_team": True})
    owner("post", f"{here}/tasks/validate/")
    owner("post", f"{here}/audits/", {"sample": 1})
    owner("post", f"rollouts/{rollout}/fork/", {"step": 1, "policy": "noop"})
    work()
    owner("post", f"runs/{base}/regrade/")
    work()
    owner("post", f"rollouts/{rollout}/fork/", {"step": 1, "policy": "person"})
    assert set(Run.objects.values_list("kind", flat=True)) == set(Run.Kind.values)

    for run in Run.objects.all():  # the latest first, so the re-grade goes before its source
        word = f"zz{run.kind}zz".replace("_", "")
        Run.objects.filter(pk=run.pk).update(name=word)
        if run.kind != "regrade" and run.rollouts.filter(step_count__gt=0).exists():
            discuss(owner, run.pk, word)
        delete(f"runs/{run.pk}/?force=true", word)
    assert (Annotation.objects.count(), project.queues.count(), project.uploads.count()) == (0,) * 3
    assert ann("get", "inbox/")["count"] == 0
    assert {label["rollouts"] for label in ann("get", "labels/")["results"]} == {0}


def test_each_smaller_kind(environment, ids, owner, person, delete, work):
    here, administrator = f"environments/{environment.pk}", person("admin", "administrator")
    said = f"rollouts/{ids[0]}/annotations/"
    kept = owner("post", said, {"text": "Kept."})["id"]
    test = {"name": "zztest", "task": 1, "completion": "A: 2", "at_least": 1}
    made = {
        "zzqueue": ("queues/", "queues/", {"name": "zzqueue"}),
        "zzlabel": ("labels/", "labels/", {"name": "zzlabel"}),
        "zznote": (said, "annotations/", {"text": "zznote @admin"}),
        "zzview": ("views/", "views/", {"name": "zzview", "filter": {}}),
        "zzmodel": ("connections/", "connections/", {"name": "zzmodel", "model": "m"}),
        "zztoken": ("tokens/", "tokens/", {"name": "zztoken"}),
        "zzinvited": ("invitations/", "invitations/", {"note": "zzinvited"}),
        "zztest": (f"{here}/reward-tests/", "reward-tests/", test),
    }
    for word, (maker, path, body) in made.items():
        id_ = administrator("post", maker, body)["id"]
        if word == "zzlabel":
            owner("post", "views/", {"name": "By label", "filter": {"label": word}})
        if word == "zznote":
            owner("post", f"annotations/{id_}/comments/", {"text": "zznote @admin"})
        delete(f"{path}{id_}/", word, administrator)

    thread = owner("post", f"annotations/{kept}/comments/", {"text": "zzreply @admin"})
    delete(f"annotations/{kept}/comments/{thread['comments'][0]['id']}/", "zzreply")
    accepted = environment.acceptances.create(data={"probe": "echo", "reason": "zzknown"})
    delete(f"acceptances/{accepted.pk}/", "zzknown")

    waiting = upload(owner, f"{here}/tasks/upload/", "tasks.csv", "prompt\nzzupload\n")
    delete(f"uploads/{waiting}/", "zzupload")
    lines = '{"task": 1, "completion": "zzrecorded"}'
    attempts = upload(owner, f"{here}/recordings/upload/", "zzrecorded.jsonl", lines)
    owner("post", f"uploads/{attempts}/import/")
    work()
    delete(f"recordings/{Recording.objects.first().pk}/", "zzrecorded")

    leaver = person("leaver")
    user = User.objects.get(username="leaver")
    queue = owner("post", "queues/", {"name": "Theirs"})["id"]
    leaver("post", f"queues/{queue}/next/")
    owner("put", f"annotations/{kept}/", {"text": "Ask @leaver."})
    owner("delete", f"members/{user.memberships.get().pk}/")
    relations = (each for each in User._meta.get_fields(include_hidden=True) if each.one_to_many)
    assert {
        each.related_model.__name__
        for each in relations
        if each.related_model._base_manager.filter(**{each.field.name: user}).exists()
    } == set()

    before = row_counts()
    other = administrator("post", "projects/", {"name": "zzproject"})["id"]
    administrator.pages.get(f"/projects/{other}/review/taxonomy/")
    assert administrator.pages.post(f"/projects/{other}/delete/").status_code == 302
    assert row_counts() == before


@pytest.mark.usefixtures("runtime")
def test_an_environment_goes_whole_and_leaves_what_another_shares(
    make_environment, recorded, owner, person, connection, standin, work, delete, settle
):
    standin.respond = stand.judge
    judge = {"type": "rubric", "model": "wise", "criteria": ["It says yes"]}
    made = {"type": "command", "run": "test -f ready"}
    reward = {"parts": [{"name": "made", "grader": made}, {"name": "good", "grader": judge}]}
    shared, steps = task_with(files={"given": "shared"}), [bash("echo both >made"), Step("yes")]
    other = make_environment([shared], reward, tools=["bash"], sandbox={"setup": "echo 1 >ready"})
    kept = recorded(other, {1: [steps]})
    person("ann")
    owner("get", "labels/")
    settle()
    before = row_counts()

    word = "zzconfidential"
    setup = f"echo {word} | tee ready $PREFIX/{word}"
    secret = Task(id=2, prompt=word, files={"given": word}, hidden_files={"test": word})
    environment = make_environment(
        [shared, secret], reward, tools=["bash"], sandbox={"setup": setup}
    )
    here, own = f"environments/{environment.pk}", [bash(f"echo {word} >made"), Step(f"yes {word}")]
    earlier = recorded(environment, {2: [[bash(f"echo {word} earlier >made"), Step(word)]]})
    owner("delete", f"runs/{earlier.pk}/")
    settle()  # so some of it is in the trash, and a verdict outlives its run
    run = recorded(environment, {1: [steps, own], 2: [own]})
    discuss(owner, run.pk, word)
    question = {"question": word, "label": "Did not check", "connection": connection.pk}
    owner("post", "queues/ask/", {**question, "filter": {"run": run.pk}})
    owner("post", f"rollouts/{run.rollouts.last().pk}/reward-test/", {"expects": "at_most"})
    owner("post", f"{here}/versions/", {"tasks": [{"id": 2, "prompt": f"{word}, edited"}]})
    environment.drafts.create(user=User.objects.get(username="ann"), typed={"name": word})
    upload(owner, f"{here}/tasks/upload/", "tasks.csv", f"prompt\n{word}\n")
    owner("post", "trainings/", {"environment": environment.pk, "name": word})
    work()
    owner("post", "runs/", {"environment": environment.pk, "policy": "noop"})  # still to be run
    places = {path.relative_to(settings.DATA).parts[:2] for path in files_holding(word)}
    assert places >= {("lab", "snapshots"), ("lab", "trash"), ("lab", "sandboxes")}

    delete(f"{here}/?force=true", word)
    assert row_counts() == before
    if database.vendor == "sqlite":
        files = Path(database.settings_dict["NAME"]).parent.glob("test.sqlite3*")
        assert [path.name for path in files if word.encode() in path.read_bytes()] == []
    asked = len(standin.requests)
    assert (recorded(other, {1: [steps]}).mean_reward, len(standin.requests)) == (2, asked)
    rollout = kept.rollouts.get().pk
    assert owner("get", f"rollouts/{rollout}/file/", {"path": "made"}) == {"content": "both\n"}
    again = make_environment([secret], reward, tools=["bash"], sandbox={"setup": setup})
    assert recorded(again, {2: [own]}).mean_reward == 2


def test_tasks_that_are_being_stored_again_are_not_cleared_away(make_environment, owner, work):
    owner("delete", f"environments/{make_environment().pk}/")
    work()
    StoredTask.objects.update(last_stored="2020-01-01T00:00Z")
    CleanupRequest.objects.update(until="2020-01-01T00:00Z")
    task_store.store(sums(1))
    work()
    assert StoredTask.objects.count() == 3
