import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from environments.common.errors import InputError
from environments.formats.trajectories import ImportedRollout
from environments.formats.trajectories.conversation import ConversationBuilder
from environments.tasks import Task
from tests.samples import chat, sums
from webapp.catalog import task_store, versions
from webapp.catalog.models import Environment
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.imports.trajectories.environment_matching import NoMatchingTask, TaskMatcher
from webapp.runs.models import Run

TASKS = [
    Task(id=1, prompt="What is 1 plus 1?", target="2"),
    Task(id=2, prompt="What is 1 plus 1? Now double it.", target="4"),
    Task(id=3, prompt="Compute 1 + 1", target="2"),
    Task(id="fix", prompt="Fix the parser.\n\n  It drops the last line."),
    Task(id="kind", prompt="Greet me now.", system="Be kind."),
    Task(id="curt", prompt="Greet me now.", system="Be curt."),
    Task(id=7, prompt="Play.", target="seven"),
    Task(id=8, prompt="Play.", target="eight"),
]


def match(prompt, system="", **more):
    return TaskMatcher(TASKS).match(ImportedRollout(ConversationBuilder(system, prompt), **more))


@pytest.mark.parametrize(
    ("prompt", "more", "task"),
    [
        ("what is 1  plus 1?", {}, "1"),
        ("system\nBe brief.\nuser\nWhat is 1 plus 1?\nassistant\n", {}, "1"),
        ("<|im_start|>user\nCompute 1 + 1<|im_end|>", {}, "3"),
        ("Please answer this What is 1 plus 1?<｜Assistant｜>", {}, "1"),
        ("Question: Compute 1 + 1 Let's think step by step.", {}, "3"),
        ("Solve this. What is 1 plus 1? Now double it. Be brief.", {}, "2"),
        ("<task>Fix the parser.\r\nIt drops the last line.</task>\nUse bash.", {}, "fix"),
        ("Something reworded", {"task": "fix"}, "fix"),
        ("Compute 1 + 1", {"task": "2"}, "3"),  # counted from 0
        ("", {"task": "2"}, "2"),
        ("Greet me now.", {"system": "Be curt."}, "curt"),
        ("Play.", {"task": "8"}, "8"),
        ("Play.", {"target": "seven"}, "7"),
    ],
)
def test_a_rollout_finds_its_task(prompt, more, task):
    assert match(prompt, **more) == task


@pytest.mark.parametrize(
    ("prompt", "more", "cause"),
    [
        ("Compute 1 + 12", {}, "no task has the prompt"),
        ("Compute 1 + 1 + 5", {}, "no task has the prompt"),
        ("Compute 1 + 1.5", {}, "no task has the prompt"),
        ("Name a river.", {"task": "1"}, "has another prompt"),
        ("Compute 1 + 1", {"task": "fix"}, "and the prompt of task “3”"),
        ("Greet me now.", {}, "several tasks: “curt”, “kind”"),
        ("Example: What is 1 plus 1?\nCompute 1 + 1", {}, "several tasks"),
    ],
)
def test_no_task_is_guessed(prompt, more, cause):
    with pytest.raises(NoMatchingTask, match=cause):
        match(prompt, **more)


def test_the_environments_reward_grades_an_import(bring, environment, api, work):
    rows = [
        chat("Answer after “A:”.\n\nWhat is 1 plus 1?", "A: 2", reward=0.25),
        chat("What is 1 plus 1?", "A: 3", reward=0.75),
        chat("What is 4 plus 1?", "A: 5", reward=1),
    ]
    bring(rows)  # an earlier import elsewhere does not keep them out
    file = SimpleUploadedFile("log.jsonl", "\n".join(map(json.dumps, rows)).encode())
    queued = api("post", "runs/import/?environment=sums", file=file)
    work(), work()
    run = Run.objects.get(pk=api("get", f"uploads/{queued['id']}/")["run"])
    assert (run.state, run.version, environment.versions.count()) == (
        "finished",
        environment.head,
        1,
    )
    rollouts = list(run.rollouts.order_by("id"))
    assert [(r.task_key, r.group, r.reward) for r in rollouts] == [("1", 1, 1.1), ("1", 1, 0)]
    assert [r.source.facts["logged_reward"] for r in rollouts] == ["0.25", "0.75"]
    assert "match no single task: 1 rollout" in run.notice
    assert "mean is 0.5" in run.notice
    assert run.plan["left_out"] == ["log.jsonl: line 3: no task has the prompt “What is 4 plus 1?”"]

    assert bring(rows, environment="Sums") == run
    versions.save(environment, VersionChange(tasks=task_store.store(sums(4))), SaveInfo())
    rest = work(bring(rows, environment=str(environment.pk)))
    assert [(r.task_key, r.reward) for r in rest.rollouts.all()] == [("4", 1.1)]
    assert Environment.objects.count() == 2


def test_a_mistyped_name_makes_an_environment_and_says_so(environment, api, work):
    def message(answer):
        file = SimpleUploadedFile("log.jsonl", json.dumps(chat("Hi.", answer)).encode())
        queued = api("post", "runs/import/?environment=Sum", file=file)
        work()
        return api("get", f"uploads/{queued['id']}/")["message"]

    assert "called “Sum”, so the import made one. If you meant “Sums”" in message("Hello.")
    assert message("Good day.") == "Imported 1 rollout."


def test_an_import_that_matches_nothing_is_refused(bring, environment, make_environment):
    with pytest.raises(InputError, match=r"No task of “Sums” matches the 1 rollout\. .*river"):
        bring([chat("Name a river.", "Nile")], environment="Sums")
    make_environment()
    with pytest.raises(InputError, match="Several environments are named"):
        bring([chat("What is 1 plus 1?", "2")], environment="Sums")
    assert not Run.with_deleted.exists()


@pytest.mark.usefixtures("runtime")
def test_a_grader_that_needs_the_agents_files_leaves_it_unscored(
    bring, make_environment, work, api
):
    def reward(**settings):
        grader = {"type": "command", "run": "grep -q 2 answer.txt", **settings}
        return {"parts": [{"name": "works", "grader": grader}]}

    environment = make_environment(reward=reward())
    run = work(bring([chat("What is 1 plus 1?", "2")], environment="Sums"))
    assert (run.scored, run.unscored) == (0, 1)
    assert "an imported rollout has none" in run.rollouts.get().reason

    there = f"environments/{environment.pk}/"
    draft = {"reward": reward(seconds=9), "runs": [run.pk]}
    api("post", f"{there}reward/measure/", draft)
    work()
    figures = api("post", f"{there}reward/preview/", draft)["findings"]["figures"]
    assert (figures["mean_reward"], figures["unscored"]) == (None, 1)

    api("post", f"{there}versions/", {"reward": reward(reply_to="answer.txt")})
    again = work(Run.objects.get(pk=api("post", f"runs/{run.pk}/regrade/")["id"]))
    assert again.mean_reward == 1
