import pytest

from environments.formats.attempts import ParsedAttempt
from environments.harness import Harness
from environments.tasks import Task
from environments.trajectory import Step, ToolCall, ToolResult
from tests.samples import sums
from webapp.catalog import recordings, task_store, versions
from webapp.catalog.models import Environment
from webapp.catalog.versions import SaveInfo, VersionChange

HOSTILE = '"><script>alert(1)</script>{{ 7 }}'


def head(environment):
    return Environment.objects.get(pk=environment.pk).head


@pytest.fixture
def play(launch, work):
    def recorded(environment, steps, task="1"):
        recording = recordings.create(
            environment.head, HOSTILE, [ParsedAttempt("", task, "", HOSTILE, steps)]
        )
        return work(launch(environment, "recorded", recording=recording.pk)).rollouts.get()

    return recorded


def test_a_conflict_keeps_what_was_typed_and_the_next_save_goes_through(environment, editor):
    page = f"/environments/{environment.pk}/harness/"
    versions.save(environment, VersionChange(Harness(system="Theirs")), SaveInfo())
    conflict = editor.post(page, {"system": "Mine\r\ntoo", "base": 1})
    assert (conflict.status_code, head(environment).harness.system) == (409, "Theirs")
    assert "Mine\ntoo</textarea>" in conflict.text
    editor.post(page, {"system": "Mine\r\ntoo", "base": conflict.context["base"], "note": "Why"})
    saved = head(environment)
    assert (saved.harness.system, saved.author.username, saved.note) == (
        "Mine\ntoo",
        "editor",
        "Why",
    )


def test_a_rejected_form_keeps_what_was_typed_and_marks_the_field(environment, editor):
    form = {"id": "2", "prompt": "Typed with care", "base": 1}
    response = editor.post(f"/environments/{environment.pk}/task/new/", form)
    assert response.context["form"].fields["id"].error == "Another task has this id"
    assert "Typed with care" in response.text
    assert list(task_store.tasks_of(head(environment))) == sums(3)


def test_users_and_models_text_stays_text_on_every_page(make_environment, play, editor, project):
    task = Task(
        id=HOSTILE,
        prompt=HOSTILE,
        target=HOSTILE,
        tags=[HOSTILE],
        reference=HOSTILE,
        columns={HOSTILE: HOSTILE},
    )
    grader = {"type": "exact", "also": [HOSTILE], "extract": {"after": ">"}}
    environment = make_environment([task], {"parts": [{"name": HOSTILE, "grader": grader}]})
    Environment.objects.update(name=HOSTILE, description=HOSTILE)
    call = Step(
        HOSTILE, HOSTILE, [ToolCall("c", HOSTILE, HOSTILE)], [ToolResult("c", HOSTILE)], HOSTILE
    )
    rollout = play(environment, [call, Step(HOSTILE)], HOSTILE)
    base, replay = environment.get_absolute_url(), rollout.get_absolute_url()
    pages = [
        base + tab
        for tab in ("", "task/", "reward/", "settings/", "versions/1/", "launch/", "runs/")
    ]
    for page in [*pages, project.get_absolute_url(), rollout.run.get_absolute_url(), replay]:
        for view in ("step", "transcript", "raw") if page == replay else ("",):
            response = editor.get(page, {"id": HOSTILE, "view": view})
            assert response.status_code == 200
            assert "&lt;script&gt;" in response.text
            assert "<script>" not in response.text
            assert "default-src 'self'" in response["Content-Security-Policy"].split("; ")


@pytest.mark.either_database
def test_a_huge_step_and_a_long_rollout_give_small_pages(
    environment, play, editor, django_assert_max_num_queries
):
    versions.save(environment, VersionChange(Harness(max_turns=500)), SaveInfo())
    calls = [
        Step("", "", [ToolCall("c", "look", "{}")], [ToolResult("c", "y" * 2000)])
        for _ in range(499)
    ]
    rollout = play(environment, [*calls, Step("x" * 4_000_000 + "\nA: 2")])
    assert (rollout.step_count, rollout.success) == (500, True)
    for query in ("", "?view=raw", "?view=transcript&step=500"):
        with django_assert_max_num_queries(40):
            page = editor.get(rollout.get_absolute_url() + query).text
        assert len(page) < 300_000
        assert "of the middle are left out" in page
    assert (
        len(editor.get(f"{rollout.get_absolute_url()}download/").json()["steps"][-1]["content"])
        == 4_000_005
    )


@pytest.mark.either_database
def test_lists_need_no_more_queries_as_they_grow(
    make_environment, launch, work, editor, project, django_assert_max_num_queries
):
    runs = [launch(make_environment(sums(40)), "reference") for _ in range(8)]
    work()
    pages = [
        project.get_absolute_url(),
        f"/projects/{project.pk}/runs/",
        runs[0].environment.get_absolute_url(),
    ]
    for page in [*pages, runs[0].get_absolute_url()]:
        with django_assert_max_num_queries(22) as queries:
            assert editor.get(page).status_code == 200
        assert "runs_step" not in str(queries.captured_queries)


def test_waiting_work_says_what_it_waits_for(environment, launch, editor):
    assert "No worker is running" in editor.get(launch(environment).get_absolute_url()).text
    assert editor.get("/healthz").status_code == 503


@pytest.mark.parametrize("query", ["sort=nothing", "low=high", "part=nothing", "outcome=maybe"])
def test_a_bad_address_gets_its_cause(environment, launch, editor, query):
    response = editor.get(f"{launch(environment).get_absolute_url()}?{query}")
    assert (response.status_code, bool(response.context["cause"])) == (400, True)


def test_settings_saved_from_an_old_form_lose_nothing(environment, editor, api):
    page = f"/environments/{environment.pk}/settings/"
    seen = editor.get(page).context["seen"]
    api("patch", f"environments/{environment.pk}/", {"description": "Theirs"})
    assert "Theirs" in editor.post(page, {"name": "Mine", "seen": seen}).text
    assert list(Environment.objects.values_list("name", "description")) == [("Sums", "Theirs")]


def test_a_task_with_a_new_id_keeps_its_place(environment, editor):
    editor.post(
        f"/environments/{environment.pk}/task/?id=1", {"id": "first", "prompt": "?", "base": 1}
    )
    assert [task.id for task in task_store.tasks_of(head(environment))] == ["first", "2", "3"]


def test_what_cannot_be_graded_is_said_before_a_launch(make_environment, editor):
    tasks = [Task(id=1, prompt="?", target={"total": 1})]
    graders = [{"type": "json_fields", "fields": [{"path": "totl"}]}, {"type": "choice"}]
    environment = make_environment(
        tasks, {"parts": [{"name": g["type"], "grader": g} for g in graders]}
    )
    page = f"/environments/{environment.pk}/launch/"
    mistyped, unreadable = editor.get(page).context["warnings"]
    assert mistyped.startswith("json_fields: no target fills the field “totl”")
    assert unreadable.startswith("choice: 1 of 1 tasks cannot be graded. Task 1: The target")
    assert "None of these tasks has a reference" in editor.post(page, {"policy": "reference"}).text
