import shutil
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewardlab
from tests.samples import REWARD, manifest, write_files
from webapp import cli
from webapp.accounts import tokens
from webapp.cli.commands.sync import FolderSync
from webapp.suites.training import trainings
from webapp.suites.training.mixture import interleave

CORRECT = REWARD["parts"][1]


@pytest.fixture
def server(live_server, project, monkeypatch):
    monkeypatch.setenv("REWARDLAB_URL", live_server.url)
    monkeypatch.setenv("REWARDLAB_TOKEN", tokens.create(project, None, "tests")[1])
    return rewardlab.connect()


@given(st.lists(st.floats(0.01, 10), min_size=1, max_size=6), st.integers(1, 300))
def test_every_start_of_the_rows_has_the_shares(weights, count):
    shares = [weight / sum(weights) for weight in weights]
    drawn = Counter(interleave(shares, count))
    assert all(
        abs(drawn[n] - share * count) < len(shares) / 2 + 0.5 for n, share in enumerate(shares)
    )


def test_one_task_set_and_one_reward_serve_all_members(make_suite, server, api, editor):
    double = {**CORRECT, "weight": 2}
    suite, ids = make_suite(a=(3, [CORRECT]), b=(1, [double]), none=(0, [CORRECT]), empty=(1, []))
    training = server.suite("Mixture", end_tokens=[])
    api("post", f"environments/{ids['b']}/versions/", {"reward": {"parts": [CORRECT]}})
    a, b = str(ids["a"]), str(ids["b"])
    assert Counter(row["environment"] for row in training.tasks) == {a: 750, b: 250}
    assert list(training.facts["left_out"]) == ["empty"]
    rows = [row for row in training.tasks[:4] for _ in range(2)]
    replies = [f"A: {int(row['task']) + n % 2}" for n, row in enumerate(rows)]
    columns = {key: [row[key] for row in rows] for key in rows[0] if key != "prompt"}
    paid = [n % 2 * {a: 1, b: 2}[row["environment"]] for n, row in enumerate(rows)]
    assert training.reward(replies, **columns) == paid
    curves = api("get", f"suite-runs/{training.id}/curves/")["results"]
    assert [
        (c["name"], c["share_asked"], c["share"], c["steps"][0]["mean_reward"]) for c in curves
    ] == [
        ("a", 0.75, 0.75, 0.5),
        ("b", 0.25, 0.25, 1),
    ]
    for path in (f"suite-runs/{training.id}/", f"{suite}train/"):
        assert "75.0%" in editor.get(f"/{path}").text
    with pytest.raises(rewardlab.RewardlabError, match="no member"):
        training.reward(["A: 1"], task=["1"])
    training.finish()
    training.reward(replies, **columns)
    trainings.tidy()
    assert api("get", f"suite-runs/{training.id}/")["state"] == "running"
    api("post", f"suite-runs/{training.id}/cancel/")
    with pytest.raises(rewardlab.Refused, match="cancelled"):
        training.reward(replies, **columns)


def test_push_and_pull_keep_a_folder_in_step(server, api, tmp_path, monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["rewardlab", *map(str, arguments)])
        monkeypatch.setattr(cli.process_pool, "shut_down", lambda: None)
        monkeypatch.setattr(cli.gc, "freeze", lambda: None)
        try:
            cli._dispatch()
        except SystemExit as ended:
            return ended.code
        except cli.InputError as error:
            return str(error)
        return 0

    text = (
        "# Ours.\nformat: 1\nname: Mix\nenvironments:\n  - path: a  # first\n    weight: 2\n  - b\n"
    )
    folder, tasks = tmp_path / "mix", [{"id": 1, "prompt": "One?"}]
    files = {"suite.yaml": text, "a/tasks.jsonl": tasks, "b/tasks.jsonl": tasks}
    files |= {"a/environment.yaml": manifest(name="A", tags=["x"]), "b/environment.yaml": "broken"}
    write_files(folder, files)
    assert command("push", folder).startswith("b: environment.yaml")
    write_files(folder, {"b/environment.yaml": manifest(name="B")})
    assert command("push", folder) == 0
    [suite] = server.list_all("suites/")
    path = f"suites/{suite['id']}/"
    a, b = (each["environment"] for each in api("get", path)["environments"])
    assert api("get", f"environments/{a}/")["tags"] == ["x"]
    c = api("post", "environments/", {"name": "C d"})["id"]
    weights = [{"environment": id_, "weight": w} for id_, w in ((a, 2), (b, 0.5), (c, 1))]
    api("post", f"{path}versions/", {"environments": weights})

    def refuse(_):
        raise cli.InputError("not now")

    with monkeypatch.context() as failing:
        failing.setattr(FolderSync, "pull", refuse)
        assert "not now" in command("pull", folder)
    assert command("push", folder) == 0
    assert len(api("get", path)["environments"]) == 3
    assert command("pull", folder) == 0
    pulled = text.replace("- b\n", "- path: b\n    weight: 0.5\n  - path: c-d\n")
    assert (folder / "suite.yaml").read_text() == pulled
    (folder / "suite.yaml").write_text(pulled.replace("path: b", "path: mistyped"))
    assert command("push", folder).startswith("mistyped: ")
    assert len(api("get", path)["environments"]) == 3
    (folder / "suite.yaml").write_text(pulled)

    def edit_meanwhile(_):
        (folder / "suite.yaml").write_text(pulled.replace("weight: 2", "weight: 7"))

    with monkeypatch.context() as editing:
        editing.setattr(FolderSync, "pull", edit_meanwhile)
        assert command("pull", folder) == 0
    assert "weight: 7" in (folder / "suite.yaml").read_text()
    assert command("pull", tmp_path / "copy", "--suite", "Mix") == 0
    assert "x" in (tmp_path / "copy/a/environment.yaml").read_text()
    (folder / "suite.yaml").write_text(pulled.replace("weight: 2", "weight: 3"))
    api(
        "post",
        f"{path}versions/",
        {"environments": [{"environment": a, "weight": 4}, *weights[1:]]},
    )
    assert command("push", folder) == 1
    assert f"the weight of environment {a}" in capsys.readouterr().err
    assert command("push", folder, "--overwrite") == 0
    assert [each["weight"] for each in api("get", path)["environments"]] == [3, 0.5, 1]
    shutil.copytree(folder / "a", folder / "twin")
    write_files(folder, {"twin/environment.yaml": manifest(name="Twin")})
    (folder / "suite.yaml").write_text(pulled.replace("  - path: a", "  - twin\n  - path: a"))
    assert command("push", folder).startswith("twin: it leads to the same environment")
    assert api("get", f"environments/{a}/")["name"] == "A"
