import pytest

from environments.common.errors import InputError
from environments.formats.attempts import ParsedAttempt
from environments.tasks import Task
from environments.trajectory import Step
from tests.samples import sums
from webapp.catalog import recordings, task_store, versions
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.cli import examples
from webapp.runs.launch import launching
from webapp.runs.models import Run
from webapp.runs.reports import listing
from webapp.runs.reports.results import results_of

REPLIES = {1: ["A: 2", "A: 9", "two"], 2: ["A: 3", "A: 3"], 3: ["A: 1", "A: 1"], 4: ["A: 1"]}


def record(environment, replies):
    attempts = [
        ParsedAttempt("", task, "", f"model {number}", [Step(reply)])
        for task, texts in replies.items()
        for number, reply in enumerate(texts)
    ]
    return recordings.create(environment.head, "Scripted", attempts).pk


@pytest.fixture
def run(make_environment, launch, work):
    environment = make_environment(
        [*sums(3), Task(id=4, prompt="No target"), Task(id=5, prompt="Not tried")]
    )
    return work(launch(environment, "recorded", recording=record(environment, REPLIES)))


def test_the_summary(run, api):
    summary = api("get", f"runs/{run.pk}/")
    expected = {
        "environment": run.environment_id,
        "rollouts": 8,
        "scored": 7,
        "unscored": 1,
        "mean_reward": pytest.approx(3.3 / 7),
        "successes": 3,
        "tool_calls": 0,
        "groups": 4,
        "dead_groups": 2,
        "pass_at_k": pytest.approx({"1": 4 / 9, "2": 5 / 9, "3": 1}),
        "pass_all_k": pytest.approx({"1": 4 / 9, "2": 1 / 3, "3": 0}),
        "pass_k_tasks": {"1": 3, "2": 3, "3": 1},
        "unscored_reasons": {"correct: The task has no target.": 1},
        "output_tokens": None,
    }
    assert {key: summary[key] for key in expected} == expected
    assert sum(part["mean_contribution"] for part in summary["parts"]) == pytest.approx(3.3 / 7)
    assert summary["notice"].endswith("as it now reads: 1 task.")


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"outcome": "success"}, "1.1 2.1 2.2"),
        ({"outcome": "unscored"}, "4.1"),
        ({"groups": "dead"}, "2.1 2.2 3.1 3.2"),
        ({"label": "model 2"}, "1.3"),
        ({"part": "correct", "result": "failed"}, "1.3"),
        ({"part": "format", "high": 0}, "1.3"),
        ({"low": 1.1, "task": "2"}, "2.1 2.2"),
        ({"sort": "-advantage"}, "1.1 2.1 2.2 3.1 3.2 1.2 1.3 4.1"),
        ({"sort": "part:correct", "page": 2, "page_size": 4}, "1.1 2.1 2.2 4.1"),
    ],
)
def test_filters_and_sorting(run, api, query, found):
    rollouts = api("get", f"runs/{run.pk}/rollouts/", query)["results"]
    assert " ".join(f"{each['task']}.{each['attempt']}" for each in rollouts) == found


def test_one_rollout_has_the_figures_that_the_list_gives_it(run, api):
    for listed in api("get", f"runs/{run.pk}/rollouts/")["results"]:
        alone = api("get", f"rollouts/{listed['id']}/")
        assert {key: alone[key] for key in listed} == listed


def test_a_rollout_that_goes_while_the_list_is_read_is_left_out(run):
    results = results_of(run)
    first, second = results.ids[:2].tolist()
    run.rollouts.filter(pk=first).delete()
    assert [row.rollout.pk for row in listing.list_rollouts(results, [0, 1])] == [second]


def test_a_recorded_attempt_is_never_repeated_nor_played_on_another_prompt(environment, launch):
    recording = record(environment, {1: ["a", "b", "c"], 2: ["a"], 3: ["a"]})
    versions.save(
        environment, VersionChange(tasks=task_store.store([Task(id=3, prompt="Other")])), SaveInfo()
    )
    run = launch(environment, "recorded", recording=recording, group_size=2)
    assert list(run.rollouts.order_by("id").values_list("task_key", flat=True)) == ["1", "1", "2"]
    assert "fewer recorded attempts than the group size: 1 task" in run.notice


def test_a_launch_that_cannot_work_is_refused(make_environment, environment, launch, monkeypatch):
    monkeypatch.setattr(launching, "MAX_ROLLOUTS", 5)
    with pytest.raises(InputError, match="no parts yet"):
        launch(make_environment(reward={}))
    with pytest.raises(InputError, match="No task matches"):
        launch(environment, tasks={"split": "held_out"})
    with pytest.raises(InputError, match="makes 6 rollouts"):
        launch(environment, group_size=2)
    assert Run.objects.count() == 0


def test_precision_and_recall_by_field(make_environment, launch, work, api):
    task = Task(id=1, prompt="?", target={"a": 1, "b": [1, 2]})
    environment = make_environment(
        [task], {"parts": [{"name": "f", "grader": {"type": "json_fields"}}]}
    )
    replies = {1: ['{"a": 1, "b": [2, 3, 4], "z": 0}', "{broken"]}
    run = work(launch(environment, "recorded", recording=record(environment, replies)))
    [part] = api("get", f"runs/{run.pk}/")["parts"]
    assert [(f["field"], f["precision"], f["recall"]) for f in part["fields"]] == [
        ("a", 1, 0.5),
        ("b", 1 / 3, 0.25),
    ]
    assert part["unexpected_fields"] == 1
    assert api("get", f"runs/{run.pk}/rollouts/", {"part": "f", "field": "a"})["count"] == 1


@pytest.mark.either_database
def test_the_examples_are_loaded_once_and_without_a_sandbox_some_wait(project, work, monkeypatch):
    monkeypatch.setattr(examples.runtime, "unavailable_reason", lambda: "There is no sandbox.")
    examples.load(project)
    examples.load(project)
    work()
    assert list(project.runs.values_list("state", "scored")) == [("finished", 128)] * 2
    assert project.environments.count() == len(project.suites.get().head.weights) == 5
