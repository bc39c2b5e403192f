import json
import math
import random
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from environments.common.errors import InputError
from environments.formats.trajectories.decoded_chats import read_prompt
from tests.samples import write_jsonl
from webapp.accounts.access import Access
from webapp.catalog.models import Environment
from webapp.imports.trajectories import jobs
from webapp.imports.trajectories.run_import import ImportNames
from webapp.runs.models import Rollout, Run
from webapp.runs.reports.summary import summarize


@pytest.fixture
def bring(project):
    def do(*paths, **names):
        named = [(path, path.name) for path in paths]
        return jobs.import_files(Access.of(None, project), named, ImportNames(**names)).run

    return do


def write_trl(folder, step, prompts, columns, weights, scaling="group", size=4):
    """As GRPOTrainer does. Returns the totals that it trained on."""
    values = np.array(list(columns.values()), np.float32).T
    totals = np.nansum(values * np.array(weights, np.float32), axis=1)
    totals[np.isnan(values).all(axis=1)] = np.nan
    groups = totals.reshape(-1, size)
    advantages = groups - np.nanmean(groups, axis=1, keepdims=True)
    if scaling != "none":
        axis = 1 if scaling == "group" else None
        advantages /= np.nanstd(groups, axis=axis, ddof=1, keepdims=True) + np.float32(1e-4)
    questions = [f"What is {n} plus 1?" for n in prompts for _ in range(size)]
    table = {
        "step": [step] * len(questions),
        "prompt": [[{"role": "user", "content": text}] for text in questions],
        "completion": [[{"role": "assistant", "content": f"A: {step}"}]] * len(questions),
        **{name: column.tolist() for name, column in zip(columns, values.T, strict=True)},
        "advantage": np.nan_to_num(advantages).ravel().tolist(),
    }
    folder.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(table), folder / f"completions_{step:05d}.parquet")
    return totals


def random_columns(seed, count=12):
    draw = random.Random(seed)
    return {
        "accuracy": [draw.choice([0, 1]) for _ in range(count)],
        "style": [draw.choice([math.nan, 0.2, 0.7, draw.random()]) for _ in range(count)],
        "length": [draw.randrange(500) for _ in range(count)],
    }


def verl_row(step, n, score, **more):
    prompt = f"system\nBe brief.\nuser\nWhat is {n} plus 1? Think first.\nassistant\n"
    return {"input": prompt, "output": "A: 2", "gts": n + 1, "score": score, "step": step, **more}


def groups_of(api, run, **query):
    return api("get", f"trainings/{run.pk}/groups/", query)["results"]


@pytest.mark.parametrize(
    ("weights", "scaling", "formula"),
    [
        ((1, 1, 0), "group", "1 × accuracy + 1 × style."),
        ((2, 2, 0), "group", "2 × accuracy + 2 × style."),
        ((0.5, 0.15, -0.001), "batch", "0.5 × accuracy + 0.15 × style − 0.001 × length."),
        ((3, -1, 0), "none", "3 × accuracy − 1 × style."),
    ],
)
def test_trls_weights_are_worked_out_from_its_advantages(
    bring, api, tmp_path, weights, scaling, formula
):
    columns = {step: random_columns(step) for step in (1, 2)}
    totals = [write_trl(tmp_path, n, [1, 1, 2], columns[n], weights, scaling) for n in columns]
    run = bring(tmp_path)
    curves = api("get", f"trainings/{run.pk}/")
    assert formula in curves["weights_found"]
    means = [step["mean_reward"] for step in curves["steps"]]
    assert means == pytest.approx([each.mean() for each in totals], abs=1e-5)
    assert run.mean_reward == pytest.approx(np.mean(totals), abs=1e-5)
    assert curves["steps"][0]["parts"]["style"] == pytest.approx(np.nanmean(columns[1]["style"]))
    groups = groups_of(api, run)
    assert [(g["step"], len(g["members"])) for g in groups] == [(1, 4)] * 3 + [(2, 4)] * 3
    if scaling == "group":
        logged, ours = (
            [m[k] for m in groups[0]["members"]] for k in ("logged_advantage", "advantage")
        )
        assert logged == pytest.approx(ours, abs=1e-5)


def test_there_is_no_total_where_the_weights_are_unknown(bring, api, tmp_path):
    columns = {"accuracy": [0, 1, 1, 1], "style": [0.1, 0.5, 0.2, 0.9], "tags": [1, 1, 1, 1]}
    write_trl(tmp_path, 1, [1], columns, (1, 0.5, 0.25))
    run = bring(tmp_path)
    curves = api("get", f"trainings/{run.pk}/")
    assert "do not show the weight of tags" in curves["weights_found"]
    [step] = curves["steps"]
    assert (step["mean_reward"], step["parts"]["accuracy"], run.scored) == (None, 0.75, 0)


def test_a_rollout_that_no_function_scored_is_unscored(bring, api, tmp_path):
    write_trl(tmp_path, 1, [1, 2], {"accuracy": [1, math.nan, 0, 1, 1, 0, 0, 1]}, (1,))
    run = bring(tmp_path)
    [step] = api("get", f"trainings/{run.pk}/")["steps"]
    assert (step["unscored"], run.unscored, step["mean_reward"]) == (1, 1, pytest.approx(4 / 7))


def test_the_monitor_warns_of_a_log_and_takes_no_requests(bring, api, tmp_path):
    for step in range(1, 10):
        columns = {"style": [step / 10 + n / 100 for n in range(8)], "accuracy": [0, 0, 0, 1] * 2}
        write_trl(tmp_path, step, [1, 2], columns, (1, 1))
    run = bring(tmp_path)
    curves = api("get", f"trainings/{run.pk}/")
    assert (curves["warning"]["part"], curves["state"]) == ("style", "finished")
    there, attempts = f"trainings/{run.pk}/", [{"task": "1", "completion": "A: 2"}]
    assert "imported" in api("post", f"{there}score/", {"attempts": attempts}, 409)["detail"]
    api("post", f"{there}episodes/", {"task": "1"}, 409)
    api("post", f"{there}resume/", status=409)
    assert Run.objects.get().state == "finished"


def test_importing_again_adds_only_the_new_steps(bring, api, tmp_path):
    def write(step, score):
        write_jsonl(tmp_path / f"{step}.jsonl", [verl_row(step, step, s) for s in (0, score)])

    write(1, 1)
    run = bring(tmp_path)
    write(2, 1), write(10, 7)  # past the range of the first
    assert bring(tmp_path) == bring(tmp_path) == run
    steps = api("get", f"trainings/{run.pk}/")["steps"]
    assert [(each["step"], each["mean_reward"]) for each in steps] == [
        (1, 0.5),
        (2, 0.5),
        (10, 3.5),
    ]
    summary = summarize(Run.objects.get())
    assert (summary.scored, summary.mean_reward, summary.parts[0].mean) == (6, 1.5, 1.5)
    assert (Rollout.objects.count(), Environment.objects.count()) == (6, 1)
    write(2, 0.5)  # another training, which began alike
    assert bring(tmp_path).total == 6
    assert Run.objects.count() == 2


def test_verls_dumps_keep_their_groups_and_splits(bring, api, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
    shuffled = [verl_row(1, n, s, acc=s) for n, s in ((1, 1), (2, 0), (1, None), (2, 0))]
    with_ids = [verl_row(2, 1, n % 2, uid=f"id-{n // 2}_{n % 2}_0") for n in range(4)]
    write_jsonl(tmp_path / "a/1.jsonl", [*shuffled, verl_row(1, 3, "high")])
    write_jsonl(tmp_path / "a/2.jsonl", with_ids)
    write_jsonl(tmp_path / "b/2.jsonl", [verl_row(2, 9, 1, reward=0.5)])
    with tarfile.open(tmp_path / "log.tgz", "w:gz") as archive:
        archive.add(tmp_path / "a", "a"), archive.add(tmp_path / "b", "b")
    run = bring(tmp_path / "log.tgz")
    found = [
        (group["step"], group["split"], [member["reward"] for member in group["members"]])
        for group in groups_of(api, run)
    ]
    assert found == [
        (1, "train", [1, None]),
        (1, "train", [0, 0]),
        (2, "train", [0, 1]),
        (2, "train", [0, 1]),
        (2, "held_out", [0.5]),
    ]
    assert run.plan["left_out"] == ["log.tgz/a/1.jsonl: line 5: its score “high” is not a number"]
    assert run.rollouts.get(label="step 2, held out").stored.split == "held_out"

    write_jsonl(tmp_path / "b/1.jsonl", [verl_row(1, 9, 1)])
    with pytest.raises(InputError, match="both hold step 1"):
        bring(tmp_path / "a", tmp_path / "b")


def test_verls_tool_turns_become_steps_and_its_penalty_counts(bring, tmp_path):
    call = json.dumps({"name": "add", "arguments": {"a": 1}})
    result = "user\n<tool_response>\n2\n</tool_response>"
    output = f"<tool_call>{call}</tool_call>\n{result}\nassistant\nA: 2"
    row = verl_row(1, 1, 1, output=output, acc=True, pred="2", overlong_reward=-0.25)
    rollout = bring(write_jsonl(tmp_path / "1.jsonl", [row])).rollouts.get()
    assert (rollout.step_count, rollout.tool_calls, rollout.excerpt) == (2, 1, "A: 2")
    assert (rollout.reward, rollout.opening.system) == (0.75, "Be brief.")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "system\n\nBe brief.user\n\nWho is the user?assistant\n\n",
            ["Be brief.", "Who is the user?"],
        ),
        (
            "user\nName a role:\nsystem\nor so\nassistant\n<think>\n",
            ["Name a role:\nsystem\nor so"],
        ),
        ("user\nis the first word here", ["user\nis the first word here"]),
    ],
)
def test_a_decoded_prompt_is_split_at_its_roles(text, said):
    assert [message["content"] for message in read_prompt(text)] == said


def test_a_named_environment_grades_a_log_beside_its_own_rewards(
    bring, environment, api, work, tmp_path
):
    def write(step):
        rows = [verl_row(step, n, score) for n in (1, 2, 8) for score in (0, 0.5)]
        write_jsonl(tmp_path / f"{step}.jsonl", rows)

    write(1)
    run = bring(tmp_path, environment="Sums")
    assert api("get", f"trainings/{run.pk}/")["state"] == "finished"
    work(run)
    write(2)
    assert work(bring(tmp_path, environment="Sums")) == run
    steps = api("get", f"trainings/{run.pk}/")["steps"]
    figures = [(s["rollouts"], s["mean_reward"], s["graded"], s["graded_reward"]) for s in steps]
    assert figures == [(6, 0.25, 4, pytest.approx(0.55))] * 2
    assert [group["task"] for group in groups_of(api, run, step=2)] == ["1", "2", ""]
    assert (Environment.objects.get().versions.count(), Run.objects.get().scored) == (1, 8)


@pytest.mark.parametrize(("late_answer", "is_warned"), [("0", True), ("2", False)])
def test_a_logged_reward_that_rises_as_the_environment_s_falls_is_a_warning(
    bring, environment, api, work, tmp_path, late_answer, is_warned
):
    for step in range(1, 10):
        output = f"A: {2 if step < 5 else late_answer}"
        rows = [verl_row(step, 1, step / 10 + n / 100, output=output) for n in range(2)]
        write_jsonl(tmp_path / f"{step}.jsonl", rows)
    run = work(bring(tmp_path, environment="Sums"))
    warning = api("get", f"trainings/{run.pk}/")["warning"]
    assert bool(warning) == is_warned
    assert not warning or "rose from 0.205 to 0.805" in warning["message"]
