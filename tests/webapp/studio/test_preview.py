from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone
from django.utils.html import strip_tags

from environments.tasks import Task
from rewards.grading import measure
from tests.agents import bash, task_with
from tests.samples import BREVITY, REWARD, sums, wait_for
from tests.standin import failure, judge, judged, wordy
from webapp.accounts import tokens
from webapp.runs.launch import control
from webapp.runs.models import BackfilledGrader, MeasurementRow, Run
from webapp.runs.storage import packing
from webapp.studio.backfill import backfills
from webapp.work import memory_cache

FORMAT, CORRECT, _ = REWARD["parts"]
ALONE = {"parts": [CORRECT]}
BRIEF = {"name": "brevity", "weight": 0.1, "grader": BREVITY}
RUBRIC = {"name": "kind", "grader": {"type": "rubric", "model": "wise", "criteria": ["Has So"]}}
RANKING = {"name": "rank", "grader": {"type": "ranking", "model": "wise"}}
LONG = "So. " * 100 + "\n"
GROUPS = {1: ["A: 2", "A: 0"], 2: ["A: 0", f"{LONG}A: 0"], 3: ["A: 4", f"{LONG}A: 4"]}


@pytest.fixture
def environment(make_environment):
    return make_environment(reward=ALONE)


@pytest.fixture
def run(environment, recorded):
    return recorded(environment, GROUPS)


@pytest.fixture
def studio(api, work):
    """Previews a draft on a run, after measuring it if a scope is given."""

    def ask(run, parts, scope=None, **more):
        url = f"environments/{run.environment_id}/reward"
        body = {"reward": {"parts": parts}, "runs": [run.pk], **more}
        if scope:
            order = api("post", f"{url}/measure/", {**body, "scope": scope})
            work()
            ask.order = order["id"] and api("get", f"measurings/{order['id']}/")
        return api("post", f"{url}/preview/", body)

    return ask


def test_a_new_part_alone_is_measured_and_then_weights_run_no_grader(run, studio, monkeypatch):
    own = list(MeasurementRow.objects.values())
    waiting = studio(run, [CORRECT, BRIEF])
    assert waiting["findings"] is None
    assert [(gap["part"], gap["missing"]) for gap in waiting["gaps"]] == [("brevity", 6)]
    found = studio(run, [CORRECT, BRIEF], "free", against=1)["findings"]
    assert (studio.order["done"], studio.order["total"]) == (6, 6)
    assert list(MeasurementRow.objects.order_by("id").values())[:6] == own
    assert (found["old"]["dead_groups"], found["figures"]["dead_groups"]) == (2, 0)
    assert found["change"] == {"signs": 4, "flips": 0, "gained": 2, "lost": 0}
    assert found["deciders"] == {"correct": 1, "brevity": 2}
    [warning] = found["warnings"]
    assert warning["fix"]["changes"] == {"brevity": {"only_if": "correct"}}

    monkeypatch.setattr(measure.process_pool, "map_with_time_limit", None)
    fixed = [CORRECT, {**BRIEF, "name": "short", "weight": 0.3, "only_if": "correct"}]
    assert (studio(run, fixed, "all")["findings"]["warnings"], studio.order) == ([], None)
    gated = studio(run, [CORRECT, {**BRIEF, "role": "gate"}])["findings"]
    assert gated["figures"]["mean_reward"] == pytest.approx(2 / 6)


@pytest.mark.parametrize(
    ("show", "tasks"),
    [
        ("flips", ["1"]),
        ("gained", ["2"]),
        ("decided:brevity", ["1", "2"]),
        ("reinforced:brevity", ["1", "2"]),
        ("dead", ["3"]),
        ("always", ["3"]),
        ("reward:3:3", ["3"]),
    ],
)
def test_each_figure_lists_its_groups(environment, recorded, studio, show, tasks):
    groups = {**GROUPS, 1: [LONG * 3 + "A: 2", "A: 0"], 3: ["A: 4", "A: 4"]}
    run, parts = recorded(environment, groups), [CORRECT, {**BRIEF, "weight": 2}]
    studio(run, parts, "free")
    listed = studio(run, parts, show=show, against=1)["findings"]["listing"]["groups"]
    assert sorted(group["task"] for group in listed) == tasks
    for member in listed[0]["members"]:
        assert sum(member["shares"].values()) == pytest.approx(member["advantage"])
        assert member["id"] in listed[0]["pair"]


def test_a_run_is_seen_under_another_version_and_nothing_is_overwritten(run, api, editor, work):
    path, first = f"environments/{run.environment_id}", run.rollouts.first()
    own = api("get", f"runs/{run.pk}/")
    api("post", f"{path}/versions/", {"reward": {"parts": [CORRECT, BRIEF]}})
    refused = api("get", f"runs/{run.pk}/", {"reward_version": 2}, status=400)
    assert "6 rollouts are not measured" in refused["detail"]
    assert "Mean reward" not in editor.get(f"/runs/{run.pk}/reward/2/").text
    assert editor.get(f"/rollouts/{first.pk}/reward/2/").url == f"/runs/{run.pk}/reward/2/"
    editor.post(f"/{path}/reward/measure/", {"runs": run.pk, "reward": 2, "scope": "free"})
    work()
    seen = api("get", f"runs/{run.pk}/", {"reward_version": 2})
    again = work(Run.objects.get(pk=api("post", f"runs/{run.pk}/regrade/")["id"]))
    same = ("mean_reward", "interval", "dead_groups", "parts", "pass_at_k", "reward_version")
    graded = api("get", f"runs/{again.pk}/")
    assert [seen[name] for name in same] == [graded[name] for name in same]
    assert api("get", f"rollouts/{first.pk}/", {"reward_version": 2})["reward"] == 1.1
    assert api("get", f"runs/{run.pk}/") == own
    assert f"/rollouts/{first.pk}/reward/2/" in editor.get(f"/runs/{run.pk}/reward/2/").text
    assert 'data-testid="reward">1.10' in editor.get(f"/rollouts/{first.pk}/reward/2/").text
    assert "2 gain a signal" in editor.get(f"/{path}/reward/diff/?runs={run.pk}").text
    for wrong in ("9", "draft", "x"):
        assert editor.get(f"/runs/{run.pk}/reward/{wrong}/").status_code == 400


def test_a_judge_starts_only_on_request_and_its_sample_is_fair(
    make_environment, recorded, studio, connection, standin
):
    standin.respond = judge
    groups = {n: [f"So.\nA: {n + 1}", "A: 0"] if n % 2 else ["no", "none"] for n in range(1, 101)}
    run, parts = recorded(make_environment(sums(100), ALONE), groups), [FORMAT, CORRECT, RUBRIC]
    [gap] = studio(run, parts, "free")["gaps"]
    assert (gap["all"]["calls"], standin.requests) == (100, [])
    sampled = studio(run, parts, "sample")
    assert len(standin.requests) == gap["sample"]["calls"] <= 32
    assert 32 <= sampled["previewed"] < 60, "the 100 that need no judge must not all be in it"
    whole = studio(run, parts, "all")
    assert (whole["previewed"], whole["gaps"], len(standin.requests)) == (200, [], 100)
    sent = sum(len(m["content"]) for r in standin.requests for m in r.body["messages"]) / 4
    assert gap["all"]["tokens"] == pytest.approx(sent, rel=0.1)
    [spared] = studio(run, [CORRECT, RUBRIC])["gaps"]
    assert spared["all"]["calls"] == 100


def test_a_judge_s_errors_are_unscored_and_tried_again_on_request(run, studio, connection, standin):
    standin.respond = lambda r: failure(400) if "A: 2" in judged(r)[1][0] else judge(r)
    found = studio(run, [CORRECT, RUBRIC], "all")
    assert (found["findings"]["figures"]["unscored"], found["gaps"][0]["errors"]) == (1, 1)
    assert "kind: The judge did not answer" in found["findings"]["unscored_reason"]
    standin.respond = judge
    assert (studio(run, [CORRECT, RUBRIC], "all")["gaps"], len(standin.requests)) == ([], 7)


def test_a_refused_key_ends_the_order_with_its_cause(run, studio, connection, standin):
    standin.respond = lambda request: failure(401)
    assert studio(run, [CORRECT, RUBRIC], "all")["gaps"][0]["missing"] == 6
    assert (studio.order["state"], "key was refused" in studio.order["message"]) == ("failed", True)


def test_a_rank_is_not_reused_for_another_group(environment, launch, standin, studio, work):
    standin.respond = lambda request: failure(400) if request.number == 1 else wordy(request)
    run = work(launch(environment, limit=1, group_size=3, concurrency=1))

    def ranks(*parts):
        standin.respond = judge
        [group] = studio(run, [*parts, RANKING], "all")["findings"]["listing"]["groups"]
        members = sorted(group["members"], key=lambda member: member["attempt"])
        return [member["values"]["rank"] for member in members]

    assert ranks() == [None, 1, 0]
    standin.respond = wordy
    control.retry(run)
    work()
    assert ranks() == [0, 1, 0.5]
    short = {"type": "regex", "pattern": r"\A(So. ){1,3}\n"}
    assert ranks({"name": "short", "role": "gate", "grader": short}) == [None, 1, 0]


def test_an_order_is_cancelled_and_keeps_what_it_has(run, api, connection, standin, working):
    standin.hold_after(0, judge)
    url, body = f"environments/{run.environment_id}/reward", {"reward": {"parts": [BRIEF, RUBRIC]}}
    order = api("post", f"{url}/measure/", body)
    assert api("post", f"{url}/measure/", body)["id"] == order["id"]
    with working():
        wait_for(lambda: standin.requests)
        assert api("post", f"measurings/{order['id']}/cancel/")["state"] == "cancelled"
    assert [gap["part"] for gap in api("post", f"{url}/preview/", body)["gaps"]] == ["kind"]


def test_a_viewer_starts_text_graders_and_no_judge(run, project, member, connection):
    token = tokens.create(project, member("viewer"), "Mine")[1]
    client = Client(headers={"Authorization": f"Bearer {token}"})
    url = f"/api/v1/environments/{run.environment_id}/reward/measure/"
    sent = [
        client.post(url, {"reward": {"parts": [p]}}, "application/json") for p in (BRIEF, RUBRIC)
    ]
    assert [response.status_code for response in sent] == [202, 403]


def test_a_grader_that_needs_a_sandbox_is_measured_from_the_snapshots(
    make_environment, recorded, studio, runtime, api, work
):
    lots = {
        "name": "lots",
        "grader": {"type": "command", "run": "cat /proc/sys/kernel/random/uuid"},
    }
    environment = make_environment(
        [task_with(id=n) for n in (1, 2)], {"parts": [lots]}, tools=["bash"]
    )
    run = recorded(environment, {1: [[bash("touch a")], [bash("touch b")]], 2: [[bash("ls")]]})
    has_a = {"name": "a", "grader": {"type": "command", "run": "test -f a"}}
    [group] = studio(run, [has_a, lots], "free")["findings"]["listing"]["groups"]
    assert ([member["reward"] for member in group["members"]], studio.order["done"]) == ([2, 1], 3)

    def outputs(run):
        found = MeasurementRow.objects.filter(rollout__run=run, grader=run.graders[0][0])
        return [each.details["output"] for each in found.order_by("rollout")]

    edited = {"tasks": [task_with(id=2, target="new").plain()]}
    api("post", f"environments/{environment.pk}/versions/", edited)
    again = work(Run.objects.get(pk=api("post", f"runs/{run.pk}/regrade/")["id"]))
    assert [a == b for a, b in zip(outputs(run), outputs(again), strict=True)] == [
        True,
        True,
        False,
    ]


def test_solved_tasks_are_tagged_or_excluded_but_never_held_out_or_corrected_ones(
    make_environment, recorded, api
):
    tasks = [Task(id=n, prompt=f"Q{n}", target="1", split="test" * (n == 2)) for n in range(1, 6)]
    environment = make_environment(tasks, ALONE)
    recorded(
        environment, {**{n: ["A: 0", "A: 0"] for n in (1, 2, 3)}, 4: ["A: 1"] * 2, 5: ["A: 0"]}
    )
    path = f"environments/{environment.pk}"
    api("post", f"{path}/versions/", {"tasks": [{"id": 3, "prompt": "Q3", "target": "0"}]})
    api("post", f"{path}/reward/solved/", {"solved": "never", "filing": "tag"})
    said = api("post", f"{path}/reward/solved/", {"solved": "never", "filing": "exclude"})[
        "message"
    ]
    assert all(text in said for text in ("1 task: set aside", "held out: 1", "since the run: 1"))
    now = api("get", f"{path}/tasks/")["results"]
    assert [task["id"] for task in now if task.get("tags") == ["never-solved"]] == ["1", "2"]
    assert [task["id"] for task in now if task.get("set_aside")] == ["1"]
    held_out = api("post", f"{path}/reward/preview/", {"split": "held_out"})["findings"]
    assert (held_out["figures"]["scored"], held_out["solved"]["never"]["tasks"]) == (2, ["2"])


def test_measurements_of_abandoned_drafts_are_cleared_away(run, studio, api):
    studio(run, [FORMAT, CORRECT, BRIEF], "free")
    api("post", f"environments/{run.environment_id}/versions/", {"reward": {"parts": [BRIEF]}})
    backfills.discard_stale()
    assert MeasurementRow.objects.count() == 18
    BackfilledGrader.objects.update(written=timezone.now() - timedelta(days=2))
    for _ in range(3):
        backfills.discard_stale()
    assert [gap["part"] for gap in studio(run, [FORMAT, CORRECT, BRIEF])["gaps"]] == ["format"]


def test_a_judge_s_request_is_previewed_as_it_is_sent(run, api, studio, connection, standin):
    standin.respond = judge
    url = f"environments/{run.environment_id}/reward/request/"
    shown = api("post", url, {"grader": RANKING["grader"]})
    assert (shown["run"], standin.requests) == (run.pk, [])
    studio(run, [RANKING], "all")
    sent = [[m["content"] for m in request.body["messages"]] for request in standin.requests]
    assert [shown["system"], shown["prompt"]] in sent


def test_runs_that_cannot_be_previewed_are_named(run, make_environment, launch, api):
    url, other = f"environments/{run.environment_id}/reward/preview/", launch(make_environment())
    assert "has no run" in api("post", url, {"runs": [other.pk]}, status=400)["detail"]
    going = launch(run.environment)
    assert "has not ended" in api("post", url, {"runs": [going.pk]}, status=400)["detail"]
    control.cancel(going)
    found = api("post", url, {"runs": [run.pk, going.pk]})["findings"]
    assert (found["figures"]["scored"], found["figures"]["unscored"]) == (6, 3)
    assert found["unscored_reason"] == "The run was cancelled."


def test_packed_arrays_give_the_same_figures_and_follow_a_retry(
    environment, launch, standin, work, api, studio, monkeypatch
):
    def cold(run):
        memory_cache.clear()
        return api("get", f"runs/{run.pk}/"), studio(run, [CORRECT])

    monkeypatch.setattr(packing, "MIN_ROLLOUTS", 1)
    standin.respond = lambda request: failure(400) if request.number == 1 else wordy(request)
    run = work(launch(environment, group_size=2))
    assert run.packed.count() == 2
    packed = cold(run)
    run.packed.all().delete()
    assert cold(run) == packed
    control.retry(run)
    assert cold(work(run))[1]["findings"]["figures"]["scored"] == 6


def test_judging_for_a_draft_leaves_the_run_s_own_figures_alone(
    make_environment, recorded, studio, connection, standin, api
):
    def own():
        memory_cache.clear()
        return api("get", f"runs/{run.pk}/"), api("get", f"runs/{run.pk}/rollouts/")

    standin.respond = lambda r: failure(400) if "A: 2" in judged(r)[1][0] else judge(r)
    reward = {"parts": [CORRECT, {**RUBRIC, "only_if": "correct"}]}
    run = recorded(make_environment(reward=reward), GROUPS)
    before, standin.respond = own(), judge
    [gap] = studio(run, [CORRECT, RUBRIC])["gaps"]
    assert (gap["missing"], gap["errors"], gap["all"]["calls"]) == (3, 1, 4)
    assert studio(run, [CORRECT, RUBRIC], "all")["findings"]["figures"]["scored"] == 6
    assert (own(), run.scored) == (before, 5)


def test_a_rollout_that_its_run_never_graded_stays_unscored(run, api, studio):
    again = Run.objects.get(pk=api("post", f"runs/{run.pk}/regrade/")["id"])
    control.cancel(again)
    assert studio(again, [CORRECT], "all")["findings"]["figures"]["unscored"] == 6


def test_absurd_numbers_are_refused_or_shown(run, studio, editor):
    assert studio(run, [{**CORRECT, "weight": 1e-323}])["findings"]["figures"]["dead_groups"] == 3
    for page in ("reward/", "reward/diff/", "compare/"):
        url = f"/environments/{run.environment_id}/{page}?runs={10**30}"
        assert editor.get(url).status_code == 400


def test_a_criterion_s_weight_is_changed_from_the_cache_with_no_call(
    run, studio, connection, standin
):
    def rubric(*criteria):
        return [{**RUBRIC, "grader": {**RUBRIC["grader"], "criteria": criteria}}]

    standin.respond = lambda r: failure(400) if "A: 2" in judged(r)[1][0] else judge(r)
    studio(run, rubric("Has So", "Has A"), "all")
    found = studio(run, rubric({"text": "Has So", "weight": 3}, "Has A"), "free")
    assert (found["gaps"][0]["all"]["calls"], len(standin.requests)) == (1, 6)


def words(response):
    return " ".join(strip_tags(response.text).split())


def test_means_are_compared_on_the_rollouts_that_both_rewards_score(
    run, studio, connection, standin, api, editor
):
    standin.respond = lambda r: judge(r) if "A: 2" in judged(r)[1][0] else failure(400)
    found = studio(run, [CORRECT, RUBRIC], "all", against=1)["findings"]
    assert (found["figures"]["scored"], found["old"]["mean_reward"]) == (1, 0.5)
    assert found["shared"] == {"scored": 1, "old_mean_reward": 1, "mean_reward": 1}
    assert sum(each["old_count"] for each in found["distribution"]) == 1
    path = f"environments/{run.environment_id}"
    api("post", f"{path}/versions/", {"reward": {"parts": [CORRECT, RUBRIC]}})
    shown = words(editor.get(f"/{path}/reward/diff/"))
    assert "Mean reward 1.000 5 unscored" in shown
    assert "on the 1 rollout that both score: 1.000 → 1.000" in shown
    assert "No group has two scored rollouts" in shown
    assert "Each task has one attempt" not in shown
    backwards = words(editor.get(f"/{path}/reward/diff/?reward=1&against=2"))
    assert "1.000 → 0.500" not in backwards
    assert "v2 scores other rollouts: 1, with 5 unscored" in backwards


def test_single_attempts_are_said_to_be_so(environment, recorded, editor):
    recorded(environment, {1: ["A: 2"], 2: ["A: 0"]})
    shown = editor.post(f"/environments/{environment.pk}/reward/study/").text
    assert "Each task has one attempt here" in shown


def test_the_preview_says_what_it_scores_and_the_run_does_not(
    make_environment, recorded, studio, connection, standin, editor
):
    standin.respond = lambda r: judge(r) if "A: 2" in judged(r)[1][0] else failure(400)
    parts = [CORRECT, RUBRIC]
    run = recorded(make_environment(reward={"parts": parts}), GROUPS)
    assert studio(run, parts)["findings"]["unscored_in_runs"] == {}
    standin.respond = judge
    found = studio(run, parts, "all")["findings"]
    assert (found["figures"]["unscored"], found["unscored_in_runs"]) == (0, {str(run.pk): 5})
    shown = words(editor.post(f"/environments/{run.environment_id}/reward/study/"))
    assert f"5 rollouts scored here are unscored in run {run.pk}." in shown


def test_a_validation_is_not_previewed_unasked_and_excludes_no_task(
    environment, api, work, editor, studio
):
    path = f"environments/{environment.pk}"
    run = work(Run.objects.get(pk=api("post", f"{path}/tasks/validate/", {"repeats": 2})["id"]))
    assert "See what it would teach" in editor.get(f"/{path}/reward/").text
    never_passes = {"name": "a", "grader": {"type": "regex", "pattern": "absent"}}
    found = studio(run, [never_passes], "all")["findings"]
    assert found["figures"]["scored"] == run.total
    assert found["solved"]["never"]["count"] == 0
    asked = {"runs": run.pk}
    assert "is a validation" not in editor.post(f"/{path}/reward/study/", asked).text
    run.report["tasks"][0]["must_fix"], run.report["version"] = 1, 2
    run.save(update_fields=["report"])
    assert "is a validation" in editor.post(f"/{path}/reward/study/", asked).text
