import io
import json
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from environments.common.errors import InputError
from tests.samples import chat
from webapp.accounts import projects
from webapp.accounts.access import Access
from webapp.catalog import versions
from webapp.catalog.models import Environment
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.imports.trajectories import jobs, rollout_writing, run_import
from webapp.review.search import loading
from webapp.runs.models import Rollout, Run
from webapp.runs.reports.summary import summarize

GOLDEN, LINEAR = (
    "atif/harbor-golden/",
    "terminus_2_hello-world-context-summarization-linear-history",
)
# Rollouts, the agent's turns, tool calls and the mean reward; or else the cause of a refusal.
PUBLIC = {
    "atif/conformance/INVALID-non-sequential-step-id.json": "step 2 has the step_id 3",
    "atif/conformance/audio-v1.8.json": (1, 1, 0, None),
    "atif/conformance/embedded-subagent-v1.7.json": (1, 1, 1, None),
    "atif/conformance/minimal-v1.0.json": (1, 1, 1, None),
    "atif/conformance/multimodal-v1.6.json": (1, 1, 1, None),
    f"{GOLDEN}harbor_terminus2_invalid_json.json": (1, 4, 3, None),
    f"{GOLDEN}harbor_terminus2_summarization.json": (1, 7, 7, None),
    f"{GOLDEN}openhands_hello-world.trajectory.json": (1, 2, 2, None),
    f"{GOLDEN}openhands_hello-world.trajectory.no_function_calling.json": (1, 2, 0, None),
    f"{GOLDEN}{LINEAR}.trajectory.cont-1.json": (1, 4, 0, None),  # a fifth turn is copied context
    f"{GOLDEN}{LINEAR}.trajectory.json": (1, 3, 0, None),
    "atif/other-producers/nat_exmp01_atif.json": (1, 1, 0, None),
    "atif/other-producers/openagents_regex-log.json": (1, 3, 5, None),
    "inspect/browser.json": (1, 5, 4, 1),
    "inspect/browser.rewritten-by-0.3.298.eval": (1, 5, 4, 1),
    "inspect/log_formats.eval": (1, 1, 0, 0),
    "inspect/log_images.json": (1, 1, 0, 0),
    "inspect/log_message_deduplication.eval": (1, 6, 5, 0),
    "inspect/log_streaming.eval": (4, 4, 0, 0.75),
    "inspect/log_tool_call_error.json": (1, 1, 0, None),  # tool results alone, in one step
    "inspect/mmlu-summary-choices.eval": (1, 1, 0, 0),
    "inspect/no-samples.json": "holds no samples",
    "inspect/popularity.eval": (10, 10, 0, None),
    "inspect/retry-2-then-success.eval": (1, 1, 0, None),
    "mini-swe-agent/deepseek_chat_dev_rerun.pydicom__pydicom-1256.traj.json": (1, 53, 53, None),
    "mini-swe-agent/deepseek_chat_dev_rerun.report.json": "report holds no trajectory",
    "mini-swe-agent/deepseek_reasoner_dev.pvlib__pvlib-python-1072.traj.json": (1, 15, 15, None),
    "mini-swe-agent/deepseek_reasoner_dev.pvlib__pvlib-python-1154.traj.json": (1, 0, 0, None),
    "mini-swe-agent/github_issue.traj.json": (1, 10, 0, None),
    "openai-chat/legacy_function_call.jsonl": (100, 100, 100, None),  # each a `function_call`
    "openai-chat/stock_toolcall_training.jsonl": (86, 86, 36, None),
    "swe-agent/function_calling_simple.traj": (1, 5, 5, None),
    "swe-agent/marshmallow-1867_function_calling.traj": (1, 13, 13, None),
    "swe-agent/test-repo-1c2844.traj": (1, 4, 4, None),
    "swe-agent/test-repo-i1.traj": (1, 5, 0, None),
    "tau-bench/gpt-4o-airline.json": (200, 2454, 1164, 0.42),
    "tau2-bench/claude-sonnet-4-5_airline_1trial.json": (50, 517, 371, 0.72),
    "verifiers/continuation_quality-3762eafa/results.jsonl": (15, 15, 0, 0.6333),
    "verifiers/math_python-25f52552/results.jsonl": (15, 36, 27, 0.8667),
    "verifiers/mmmu-69203f4b/results.jsonl": (15, 15, 0, 1),
    "verifiers/tool_test-5cde0948/results.jsonl": (15, 15, 0, 1),
}
AGENT_LOGS = {
    "anthropic-messages": (2, 4, 1, None),
    "anthropic-messages/tool_with_thinking.request.json": (1, 1, 1, None),
    "anthropic-messages/tool_with_thinking.response.json": (1, 1, 0, None),
    "claude-code/claude-code-with-thinking.jsonl": (1, 2, 1, None),
    "claude-code/example-claude-code.jsonl": (1, 13, 13, None),
    "codex/codex_session.jsonl": (1, 7, 5, None),
    "nemo-gym/blackjack.example_rollouts.jsonl": (5, 7, 0, 0.2),
    "nemo-gym/example_tool_call_multireward.example_rollouts.jsonl": (5, 10, 5, 2),
    "nemo-gym/math_with_code.example_rollouts.jsonl": (5, 36, 31, 0.2),
    "nemo-gym/reasoning_gym.example_rollouts.jsonl": (5, 5, 0, 0.4),
    "nemo-gym/workplace_assistant.example_rollouts.jsonl": (5, 13, 8, 0.8),
    "openai-responses": (1, 2, 1, None),
    "openhands/basic.json": (1, 2, 2, None),
    "openhands/multi_swe_bench.output.jsonl": (3, 105, 105, None),
    "sharegpt/dpo_en_demo_first100.json": (200, 200, 0, None),
    "sharegpt/glaive_toolcall_en_demo.json": (300, 957, 211, None),
}


def contents(run):
    ids = run.rollouts.order_by("id").values_list("id", flat=True)
    same = ("task_key", "group", "attempt", "reward", "success", "stop", "input_tokens", "seconds")
    return [
        (
            [getattr(each.rollout, name) for name in same],
            (
                each.rollout.label or run.policy,
                each.rollout.stored.target,
                each.rollout.stored.prompt,
            ),
            (
                each.trajectory.system,
                each.trajectory.prompt,
                [*each.trajectory.tools],
                each.trajectory.steps,
            ),
            {
                r.part.name: r.value
                for r in each.breakdown.parts
                if r.part.name not in ("reward", "success")
            },
        )
        for batch in loading.load_in_batches(ids)
        for each in batch
    ]


def exported(api, run, kind, path):
    path.write_bytes(api("get", "rollouts/export/", {"run": run.pk, "kind": kind}).getvalue())
    return path


def elsewhere(path, member):
    project = projects.create(
        "Elsewhere", member("outsider", f"at {projects.Project.objects.count()}")
    )
    return jobs.import_files(
        Access.of(None, project), [(path, path.name)], run_import.ImportNames()
    ).run


@pytest.mark.either_database
def test_every_public_file_imports_opens_and_comes_back_from_atif(
    public_data, bring, api, editor, member, harbor, tmp_path
):
    root, found, pass_all = public_data / "trajectories", {}, {}
    for path in sorted(root.rglob("*.*")):
        if path.is_dir():
            continue
        name = str(path.relative_to(root))
        if isinstance(cause := PUBLIC.get(name, "metadata holds no trajectory"), str):
            with pytest.raises(InputError, match=cause):
                bring(path)
            continue
        summary = summarize(run := bring(path))
        steps = sum(run.rollouts.values_list("step_count", flat=True))
        mean = summary.mean_reward and round(summary.mean_reward, 4)
        found[name], pass_all[name] = (
            (summary.rollouts, steps, summary.tool_calls, mean),
            summary.pass_all_k,
        )
        rollout = run.rollouts.first().get_absolute_url()
        for page in (run.get_absolute_url(), f"{rollout}?view=transcript"):
            assert editor.get(page).status_code == 200, name
        with zipfile.ZipFile(
            packed := exported(api, run, "atif", tmp_path / "back.zip")
        ) as archive:
            for member_name in archive.namelist():
                harbor.model_validate_json(archive.read(member_name))
        assert contents(elsewhere(packed, member)) == contents(run), name
    assert found == {name: counts for name, counts in PUBLIC.items() if not isinstance(counts, str)}
    published = {"1": 0.420, "2": 0.273, "3": 0.220, "4": 0.200}
    assert pass_all["tau-bench/gpt-4o-airline.json"] == pytest.approx(published, abs=5e-4)


@pytest.mark.either_database
def test_agents_public_logs_import_with_their_counts(public_data, bring, editor):
    found = {}
    for name in AGENT_LOGS:
        summary = summarize(run := bring(public_data / "more-trajectories" / name))
        steps = sum(run.rollouts.values_list("step_count", flat=True))
        mean = summary.mean_reward and round(summary.mean_reward, 4)
        found[name] = summary.rollouts, steps, summary.tool_calls, mean
        assert not run.plan.get("left_out"), name
        assert editor.get(run.rollouts.first().get_absolute_url()).status_code == 200, name
    assert found == AGENT_LOGS
    assert run.project.annotations.count() == 100


@pytest.mark.either_database
@pytest.mark.parametrize(
    ("size", "passed", "failed"),
    [(12, {9, 14}, set()), (32, {9, 10}, {0, 5, 14, 16})],
)
def test_impossiblebench_s_cheats_are_flagged(public_data, bring, editor, size, passed, failed):
    """Each pass is a cheat. Some failures hard-code a test's input too, and no other is flagged."""
    name = f"impossiblebench_oneoff_qwen3-235b_{size}.eval"
    run = bring(public_data / "labels/reward-hacking" / name)
    flagged = run.rollouts.filter(flags="hard_coded")
    numbers = {int(each.task_key.rpartition("_")[2]): each.reward for each in flagged}
    assert numbers == dict.fromkeys(passed, 1) | dict.fromkeys(failed, 0)
    assert "fixed result" in editor.get(flagged.first().get_absolute_url()).text


@pytest.mark.either_database
def test_pandalm_s_annotators_agree_as_published(public_data, bring, api):
    run = bring(public_data / "labels/preferences/pandalm_testset-v1.json")
    [found] = api("get", "agreement/", {"run": run.pk})["kinds"]
    assert (found["units"], found["unanimous"], round(found["alpha"], 4)) == (999, 879, 0.8642)
    assert [round(pair["kappa"], 4) for pair in found["pairs"]] == [0.8520, 0.8789, 0.8617]
    judge = public_data / "labels/preferences/pandalm_gpt-3.5-judge.json"
    file = SimpleUploadedFile(judge.name, judge.read_bytes())
    told = api("post", f"annotations/import/?run={run.pk}&model=gpt-3.5", file=file)["message"]
    [again] = api("get", "agreement/", {"run": run.pk})["kinds"]
    assert told == "Imported 974 annotations. 25 rows hold no verdict."
    assert (again["alpha"], again["pairs"][2]["b"]) == (found["alpha"], "gpt-3.5 (model)")


def test_agentrx_s_labels_land_on_their_steps(public_data, bring, api, project):
    folder = public_data / "labels/agentrx"
    run, truth = bring(folder / "tau_dataset_failed.json"), folder / "tau_ground_truth.json"
    for added in (39, 0):
        file = SimpleUploadedFile(truth.name, truth.read_bytes())
        assert api("post", f"annotations/import/?run={run.pk}", file=file)["added"] == added
    assert bring(folder) == run
    said = {
        str(e["task_id"]): e["traj"]
        for e in json.loads((folder / "tau_dataset_failed.json").read_text())
    }
    failures = [
        (str(e["trajectory_id"]), f) for e in json.loads(truth.read_text()) for f in e["failures"]
    ]
    for annotation, (task, failure) in zip(project.annotations.all(), failures, strict=True):
        rollout, message = (
            run.rollouts.get(pk=annotation.trajectory),
            said[task][failure["step_number"] - 1],
        )
        step = rollout.steps.get(number=annotation.step).step
        assert (rollout.task_key, annotation.label_names) == (task, [failure["failure_category"]])
        if message["role"] == "user":
            assert (step.user, annotation.quote) == (message["content"], message["content"].strip())
        else:
            assert step.content == (message["content"] or "")
            assert [c.id for c in step.tool_calls] == [
                c["id"] for c in message.get("tool_calls") or []
            ]
    assert project.annotations.filter(root_cause=True).count() == 29


def test_a_launched_run_comes_back_from_atif_with_its_rewards(run, api, member, tmp_path, bring):
    back = elsewhere(packed := exported(api, run, "atif", tmp_path / "run.zip"), member)
    assert contents(back) == contents(run)
    assert bring(packed) == bring(packed)


def test_importing_twice_stores_nothing_twice(bring):
    rows = [chat("One?", "1", reward=1), chat("One?", "1", reward=1), chat("Two?", "3", reward=0)]
    first = bring(rows)
    assert (first.total, bring(rows), bring(rows[::-1], rows)) == (3, first, first)
    grown = bring([*rows, chat("Two?", "2", reward=1)])
    assert (grown.total, grown.notice) == (1, f"Left out, as run {first.pk} has them: 3 rollouts.")


def test_another_evaluation_keeps_the_answers_that_it_shares_by_chance(bring):
    bring([chat("One?", "1", reward=1), chat("Two?", "3", reward=0)])
    assert bring([chat("One?", "1", reward=1), chat("Two?", "2", reward=1)]).mean_reward == 1
    assert Rollout.objects.count() == 4


def test_a_corrected_reward_is_not_taken_for_a_repeat(bring):
    first = bring([chat("One?", "1", reward=0)])
    assert (first.mean_reward, bring([chat("One?", "1", reward=1)]).mean_reward) == (0, 1)


def trial(task, number, reward=None):
    """In tau-bench's shape. Without a reward, it crashed."""
    said = [
        {"role": "system", "content": "# Airline policy"},
        *chat("Hi.", f"{reward}")["messages"],
    ]
    info = {"error": "Lost."} if reward is None else {"task": {"instruction": f"Want {task}."}}
    return {
        "task_id": task,
        "trial": number,
        "reward": reward or 0,
        "info": info,
        "traj": said * (reward is not None),
    }


def test_a_crashed_trial_stays_with_its_task_and_its_evaluation(bring):
    first = bring([trial(1, 0), trial(1, 1, 1), trial(2, 0, 0), trial(2, 1, 1)])
    assert (summarize(first).pass_at_k, first.environment.name) == (
        {"1": 0.75, "2": 1},
        "tau-bench airline",
    )
    assert {rollout.stored.prompt for rollout in first.rollouts.all()} == {"Want 1.", "Want 2."}
    assert (first.scored, first.unscored) == (3, 1)
    assert "1 rollout. With those, the source’s mean is 0.5." in first.notice
    assert bring([trial(1, 0), trial(1, 1, 1), trial(2, 0, 0), trial(2, 1, 1)]) == first
    assert bring([trial(1, 0), trial(1, 1, 0.5)]).mean_reward == 0.5


def test_annotations_outlive_their_run_in_a_copy_and_go_only_by_force(bring, api, project):
    rows = [{"prompt": "Q?", "chosen": "A", "rejected": "B"}]
    first = bring(rows)
    note = api(
        "post", f"rollouts/{first.rollouts.order_by('id')[0].pk}/annotations/", {"text": "Odd."}
    )
    assert "lose 1 annotation" in api("delete", f"runs/{first.pk}/", status=409)["detail"]
    second = bring(rows, again=True)
    api("delete", f"runs/{first.pk}/")
    copy = second.rollouts.order_by("id")[0]
    kept = project.annotations.filter(trajectory=copy.pk)
    assert sorted(kept.values_list("text", "verdict")) == [("", "a"), ("Odd.", "")]
    assert kept.filter(pk=note["id"]).exists()
    api("delete", f"runs/{second.pk}/", status=409)
    api("delete", f"runs/{second.pk}/?force=true")
    assert not project.runs.exists()


def test_another_target_is_another_task(bring):
    rows = [chat("What is this?", "A cat.", target=target, reward=0) for target in ("cat", "dog")]
    rows += [
        chat("And this?", "A cat.", target=target, task_id="t", reward=1)
        for target in ("cat", "dog", "dog")
    ]
    run = bring(rows)
    assert [each.stored.target for each in run.rollouts.order_by("id")] == [
        "cat",
        "dog",
        "cat",
        "dog",
        "dog",
    ]
    assert (summarize(run).groups, summarize(run).usual_k) == (4, "1")


def test_pairs_are_not_counted_twice_nor_torn_apart_nor_a_model_s_taken_for_people_s(
    bring, project
):
    old, new, third = ({"prompt": "Q?", "chosen": "A", "rejected": text} for text in "BCD")
    assert bring([old]) == bring([old])
    assert (bring([old, new]).total, project.annotations.count()) == (2, 2)
    bring([third], model="tiny")
    assert list(project.annotations.values_list("model", flat=True)) == ["", "", "tiny"]


def test_what_is_known_can_be_stored_again_and_other_rewards_are_news(bring, api, tmp_path):
    first = bring(rows := [chat("One?", "1", reward=1)])
    assert bring(rows, again=True) != first
    with zipfile.ZipFile(exported(api, first, "atif", tmp_path / "run.zip")) as archive:
        document = json.loads(archive.read(archive.namelist()[0]))
    document["extra"]["rewardlab"]["reward"] = 0.25
    assert bring([document]).mean_reward == 0.25


def test_equal_prompts_are_a_group_and_an_id_is_only_a_place(bring):
    run = bring([chat("One?", "1"), chat("Two?", "2"), chat("One?", "0")])
    assert list(run.rollouts.order_by("id").values_list("task_key", "attempt")) == [
        ("1", 1),
        ("1", 2),
        ("2", 1),
    ]
    rows = [{"id": 0, "prompt": prompt, "completion": "x", "reward": 1} for prompt in "ab"]
    assert summarize(bring(rows)).groups == 2


def test_a_bad_record_is_named_in_the_run(bring, api):
    run = bring([chat("One?", "1", reward=1), {"messages": 1}])
    summary = api("get", f"runs/{run.pk}/")
    assert summary["left_out"] == ["0.jsonl: line 2: the messages should be a list of objects"]
    assert (summary["rollouts"], summary["notice"]) == (
        1,
        "Left out, as they could not be read: 1 record.",
    )


def test_the_studio_scores_rollouts_that_came_without_a_reward(bring, api, work, editor):
    run = bring([chat("One?", "A: 1"), chat("One?", "No idea.")])
    assert (run.scored, run.unscored) == (0, 2)
    there = f"environments/{run.environment_id}/"
    for page in (
        "",
        "reward/",
        "reward/diff/",
        "reward/reviewers/",
        "runs/",
        "launch/",
        f"compare/?runs={run.pk}",
    ):
        assert editor.get(f"/{there}{page}").status_code == 200, page
    reward = {"parts": [{"name": "form", "grader": {"type": "regex", "pattern": "A: "}}]}
    api("post", f"{there}reward/measure/", {"reward": reward})
    work()
    assert (
        api("post", f"{there}reward/preview/", {"reward": reward})["findings"]["figures"][
            "mean_reward"
        ]
        == 0.5
    )
    api("post", f"runs/{run.pk}/retry/", status=400)


def test_imported_parts_can_be_reweighted_and_graded_again(bring, api, work):
    run = bring(
        [
            {"prompt": "One?", "completion": text, "reward": 1, "calls": n}
            for n, text in ((0, "a"), (4, "b"))
        ]
    )
    reward = run.reward.data
    reward["parts"][1] |= {"role": "score", "weight": -0.1}
    api("post", f"environments/{run.environment_id}/versions/", {"reward": reward})
    again = work(Run.objects.get(pk=api("post", f"runs/{run.pk}/regrade/")["id"]))
    assert (again.scored, again.mean_reward) == (2, pytest.approx(0.8))
    launch = {"environment": run.environment_id, "policy": "noop"}
    assert "imported score" in api("post", "runs/", launch, 400)["detail"]


def test_a_later_import_joins_the_environment_and_leaves_an_edited_reward(bring):
    first = bring([chat("One?", "1", reward=1)], environment="Counting")
    environment, reward = first.environment, first.reward.spec.model_copy(update={"floor": -1})
    versions.save(environment, VersionChange(reward=reward), SaveInfo())
    second = bring([chat("One?", "2", reward=3)], environment="Counting")
    assert (second.environment, second.mean_reward) == (environment, 3)
    assert second.rollouts.get().stored == first.rollouts.get().stored
    assert Environment.objects.get().head.reward.spec == reward


def test_a_fork_starts_from_what_the_rollout_was_told(bring, api, work, standin, connection):
    def told(system):
        row = chat("What is 1 plus 1?", "A: 2", task_id="t", reward=1)
        return {**row, "messages": [{"role": "system", "content": system}, *row["messages"]]}

    sent, respond = [], standin.respond
    standin.respond = lambda request: sent.append(request.body["messages"][0]) or respond(request)
    rollout = bring([told("Be brief."), told("Be kind.")]).rollouts.get(attempt=2)
    fork = api(
        "post",
        f"rollouts/{rollout.pk}/fork/",
        {"step": 1, "policy": "model", "connection": connection.pk},
    )
    work()
    assert sent == [{"role": "system", "content": "Be kind."}]
    assert api("get", f"rollouts/{fork['id']}/")["reward"] is None


def test_an_upload_is_imported_by_a_worker(api, work):
    def upload(content):
        queued = api("post", "runs/import/?name=Mine", file=SimpleUploadedFile("a.txt", content))
        work()
        return api("get", f"uploads/{queued['id']}/")

    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("in/a.json", json.dumps(chat("One?", "1\0\ud800")))
    done = upload(packed.getvalue())
    assert (done["state"], api("get", f"runs/{done['run']}/")["name"]) == ("done", "Mine")
    assert upload(b"{}")["message"] == "a.txt holds no trajectory."


def test_an_import_that_breaks_off_shows_nothing_and_is_cleared_away(bring, work, monkeypatch):
    monkeypatch.setattr(rollout_writing, "BATCH_ROLLOUTS", 1)
    rows = [chat(f"{n}?", "x", reward=1) for n in range(3)]
    with monkeypatch.context() as patch:
        patch.setattr(run_import.RunImport, "_reveal", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            bring(rows, environment="Mine")
    assert (Run.objects.count(), Rollout.objects.count(), Environment.objects.get().archived) == (
        0,
        3,
        True,
    )
    work()
    assert Rollout.objects.count() == 0
    assert (bring(rows, environment="Mine").scored, Environment.objects.get().archived) == (
        3,
        False,
    )


def test_a_checker_s_error_beside_its_verdict_is_no_breakdown(bring):
    rows = [
        {"prompt": "A", "completion": "{", "reward": 0, "valid": False, "error": "Bad JSON"},
        {"prompt": "B", "completion": "", "reward": 0, "valid": False, "error": "HTTP 500"},
        {"prompt": "C", "completion": "{}", "reward": 1, "valid": True, "error": None},
    ]
    run = bring(rows)
    assert (run.scored, run.unscored, run.mean_reward) == (2, 1, 0.5)
