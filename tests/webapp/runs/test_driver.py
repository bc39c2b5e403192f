import errno
import threading
import time

import pytest

from environments.common.errors import InputError
from environments.harness import Harness
from environments.storage.snapshots import using_store
from environments.tasks import Task
from rewards.grading.runner import RolloutRunner
from tests.samples import sums, wait_for
from tests.standin import failure, reply, solve, tool_call
from webapp import jobs
from webapp.catalog import task_store, versions
from webapp.catalog.models import Version
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.runs.launch import control
from webapp.runs.models import MeasurementRow, StepRow
from webapp.runs.reports.summary import summarize
from webapp.work import workers


def counts(run):
    """The run's own counters, which must be what its rollouts say."""
    run.refresh_from_db()
    states = list(run.rollouts.values_list("state", flat=True))
    assert (run.scored, run.unscored) == (states.count("scored"), states.count("unscored"))
    assert run.mean_reward == pytest.approx(summarize(run).mean_reward)
    return run.state, run.scored, run.unscored


def test_a_run_stores_steps_measurements_and_figures(environment, launch, work, standin):
    run = work(launch(environment, group_size=2))
    assert counts(run) == ("finished", 6, 0)
    assert (StepRow.objects.count(), MeasurementRow.objects.count(), run.tokens_spent) == (
        6,
        18,
        90,
    )
    assert set(run.rollouts.values_list("reward", "success", "stop", "output_tokens")) == {
        (1.1, True, "finished", 5)
    }


def test_sampling_seeds_differ_within_a_run_and_follow_its_seed(environment, launch, work, standin):
    def seeds(seed):
        standin.requests.clear()
        work(launch(environment, group_size=2, seed=seed))
        return {request.body["seed"] for request in standin.requests}

    first = seeds(1)
    assert (len(first), seeds(1), seeds(2) & first) == (6, first, set())


def test_no_more_than_the_concurrency_are_in_flight(make_environment, launch, working, standin):
    standin.hold_after(0)
    run = launch(make_environment(sums(20)), concurrency=4)
    with working():
        wait_for(lambda: len(standin.requests) >= 4)
        time.sleep(0.3)
        assert len(standin.requests) == 4
        standin.gate.set()
    assert counts(run) == ("finished", 20, 0)


def test_provider_failures_are_unscored_and_retry_reruns_just_those(
    make_environment, launch, work, standin
):
    standin.respond = lambda request: (
        solve(request) if " 1 plus" in request.prompt else failure(500)
    )
    run = work(launch(make_environment(sums(10))))
    assert counts(run) == ("finished", 1, 9)
    assert summarize(run).mean_reward == 1.1
    standin.requests.clear()
    standin.respond = solve
    control.retry(run)
    assert (counts(work(run)), len(standin.requests)) == (("finished", 10, 0), 9)
    with pytest.raises(InputError):
        control.retry(run)


def test_retrying_a_grader_s_error_does_not_call_the_policy_again(
    make_environment, launch, work, standin
):
    run = work(launch(make_environment([Task(id=0, prompt="What is 1 plus 1?"), *sums(1)])))
    control.retry(run)
    assert (counts(work(run)), len(standin.requests)) == (("finished", 1, 1), 2)
    assert list(run.rollouts.filter(task_key="0").values_list("reason", "excerpt")) == [
        ("correct: The task has no target.", "A: 2")
    ]


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "The key was refused"), (404, "model name “tiny”")]
)
def test_a_wrong_key_or_model_stops_the_run_at_once(
    make_environment, launch, work, standin, status, cause
):
    standin.respond = lambda _: failure(status)
    run = work(launch(make_environment(sums(200)), concurrency=4))
    assert counts(run) == ("failed", 0, 200)
    assert cause in run.reason
    assert len(standin.requests) <= 4


@pytest.mark.either_database
def test_a_model_that_never_answers_is_given_up_on(make_environment, launch, work, standin):
    standin.respond = lambda _: failure(400, "Unknown setting.")
    run = work(launch(make_environment(sums(500)), concurrency=4))
    assert counts(run) == ("failed", 0, 500)
    assert "Unknown setting." in run.reason
    assert len(standin.requests) < 70


def test_the_token_budget_stops_new_rollouts_and_a_retry_gets_a_fresh_one(
    make_environment, launch, work
):
    run = work(launch(make_environment(sums(7)), concurrency=1, token_budget=40))
    assert (counts(run), run.reason) == (("stopped", 3, 4), "The budget of 40 tokens is spent.")
    control.retry(run)
    assert counts(work(run)) == ("stopped", 6, 1)
    control.retry(run)
    assert counts(work(run)) == ("finished", 7, 0)


def test_a_budget_is_not_kept_blind(environment, launch, work, standin):
    standin.respond = lambda _: reply("A: 2", usage=None)
    run = work(launch(environment, concurrency=1, token_budget=40))
    assert counts(run) == ("failed", 1, 2)
    assert "no token counts" in run.reason


def test_cancel_keeps_what_is_done_and_retry_finishes_the_rest(
    make_environment, launch, work, working, standin
):
    standin.hold_after(5)
    run = launch(make_environment(sums(20)), concurrency=2)
    with working():
        wait_for(lambda: run.rollouts.filter(state="scored").count() == 5)
        control.cancel(run)
        assert counts(run) == ("cancelled", 5, 15)
        standin.gate.set()
    assert counts(run) == ("cancelled", 5, 15)
    control.retry(run)
    assert (counts(work(run)), StepRow.objects.count()) == (("finished", 20, 0), 20)


def test_a_worker_that_is_asked_to_stop_hands_its_work_back(
    environment, launch, work, working, standin, monkeypatch
):
    monkeypatch.setattr(workers, "stopping", threading.Event())
    standin.respond = lambda r: (
        tool_call("x", "{}") if len(r.body["messages"]) == 1 else (standin.gate.wait(), solve(r))[1]
    )
    run = launch(environment)
    with working():
        wait_for(lambda: StepRow.objects.count() == 3)  # first steps show while the rollouts run
        workers.stopping.set()
    assert (counts(run), StepRow.objects.count()) == (("queued", 0, 0), 0)
    workers.stopping.clear()
    standin.gate.set()
    assert (counts(work(run)), summarize(run).tool_calls) == (("finished", 3, 0), 3)


def test_a_repeated_message_does_no_harm(environment, launch, work, standin):
    run = work(launch(environment))
    jobs.do(run.work)
    jobs.do("run:999999")
    assert (counts(run), len(standin.requests)) == (("finished", 3, 0), 3)


def test_a_rollout_whose_worker_keeps_dying_is_given_up_on(environment, launch, work):
    run = launch(environment, "reference")
    run.rollouts.filter(group=1).update(state="claimed", crashes=4)
    run.rollouts.filter(group=2).update(state="running", crashes=3)
    assert counts(work(run)) == ("finished", 2, 1)
    assert run.rollouts.get(group=1).reason == "Its worker died 5 times."


def test_a_run_keeps_to_the_version_that_it_was_launched_on(environment, launch, work, standin):
    run = launch(environment)
    edited = task_store.store([Task(id=1, prompt="What is 1 plus 1?", target="9")])
    versions.save(environment, VersionChange(Harness(system="New"), tasks=edited), SaveInfo())
    assert summarize(work(run)).successes == 3
    assert "New" not in str(standin.requests)


def test_nul_and_lone_surrogates_are_stored_and_shown(
    environment, launch, work, standin, editor, api
):
    standin.respond = lambda _: reply("a\x00b\ud800c\nA: 2\x00", reasoning="\x00")
    rollout = work(launch(environment)).rollouts.get(group=1)
    assert (rollout.state, rollout.excerpt) == ("scored", "a␀b\ufffdc A: 2␀")
    assert "a␀b\ufffdc" in editor.get(rollout.get_absolute_url()).text
    assert api("get", f"rollouts/{rollout.pk}/")["steps"][0]["reasoning"] == "␀"
    assert editor.get(f"/environments/{environment.pk}/?search=%00").status_code == 200


def test_only_rollouts_in_flight_show_as_running_and_a_wait_says_its_cause(
    make_environment, launch, working, standin, settings, editor
):
    settings.RETRY_WAIT_SECONDS = 30
    standin.respond = lambda _: failure(429, "Slow down.")
    run = launch(make_environment(sums(20)), concurrency=2)
    with working():
        wait_for(lambda: "429: Slow down." in editor.get(run.get_absolute_url()).text)
        wait_for(lambda: run.rollouts.filter(state="running").count() == 2)
        wait_for(run.rollouts.filter(state="claimed").exists)
        control.cancel(run)
    assert (counts(run), run.status_message) == (("cancelled", 0, 20), "")


@pytest.mark.either_database
def test_slow_grading_is_stored_as_it_goes_and_can_be_cancelled(make_environment, launch, working):
    tasks = [Task(id=n, prompt="?", reference="a" * 60 + "!") for n in range(100)]
    endless = {"parts": [{"name": "slow", "grader": {"type": "regex", "pattern": "^(a+)+$"}}]}
    run = launch(make_environment(tasks, endless), "reference")
    with working():
        wait_for(lambda: run.rollouts.filter(state="scored").exists())
        control.cancel(run)
    assert counts(run)[1] < 16


def test_a_fault_of_ours_ends_the_run_and_is_not_tried_for_ever(
    environment, launch, work, monkeypatch
):
    monkeypatch.setattr("environments.policies.model.connect", None)
    run = work(launch(environment))
    assert (counts(run), run.reason) == (
        ("failed", 0, 3),
        "That is a fault in Rewardlab (TypeError).",
    )


def test_a_store_that_fails_during_set_up_stops_the_run(
    make_environment, launch, work, monkeypatch
):
    async def play(*_, **__):
        with using_store():
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(RolloutRunner, "play", play)
    run = work(launch(make_environment(sums(30)), group_size=1, concurrency=1))
    assert run.state == "failed"
    assert "snapshot store cannot be used" in run.reason


def test_a_run_that_names_a_missing_plugin_fails_and_says_so(environment, launch):
    run = launch(environment)
    Version.objects.update(harness_data={"tools": ["gone"]})
    jobs.do(run.work)
    run.refresh_from_db()
    assert run.state == "failed"
    assert "cannot read its settings" in run.reason
    assert "gone" in run.reason
    assert run.work not in jobs.unclaimed_work()


def test_a_retry_never_mixes_two_servers(environment, launch, work, connection, standin):
    run = work(launch(environment, concurrency=1, token_budget=1))
    connection.base_url = standin.url.replace("v1", "v2")
    connection.save()
    control.retry(run)
    assert (counts(work(run)), len(standin.requests)) == (("failed", 1, 2), 1)


def test_a_run_keeps_its_measurements_when_a_grader_s_code_changes(
    environment, launch, work, api, monkeypatch
):
    run = work(launch(environment, concurrency=1, token_budget=1))
    monkeypatch.setattr("rewards.graders.text.number.NumberGrader.code_version", 99)
    api("post", f"runs/{run.pk}/retry/")
    work()
    assert MeasurementRow.objects.values("grader").distinct().count() == 4
    assert api("get", f"runs/{run.pk}/")["parts"][1]["measured"] == 2
    rollouts = api("get", f"runs/{run.pk}/rollouts/")["results"]
    assert [each["parts"]["correct"]["value"] for each in rollouts] == [1, 1, None]


def test_a_deleted_run_is_gone_at_once_and_its_rows_follow(environment, launch, work, api, editor):
    run = work(launch(environment))
    rollout = run.rollouts.first()
    control.delete(run)
    api("get", f"rollouts/{rollout.pk}/", status=404)
    assert {editor.get(each.get_absolute_url()).status_code for each in (run, rollout)} == {404}
    work()
    assert (StepRow.objects.count(), MeasurementRow.objects.count(), jobs.unclaimed_work()) == (
        0,
        0,
        [],
    )


def test_a_reply_that_was_paid_for_is_not_asked_for_again(
    make_environment, launch, work, working, standin, monkeypatch
):
    run = launch(make_environment(sums(30)))
    monkeypatch.setattr(
        "rewards.grading.pipeline.grade", lambda *_: iter([])
    )  # it never gets there
    with working():
        wait_for(lambda: run.rollouts.filter(stop="finished").count() == 30)
        control.cancel(run)
    monkeypatch.undo()
    control.retry(run)
    assert (counts(work(run)), len(standin.requests)) == (("finished", 30, 0), 30)
