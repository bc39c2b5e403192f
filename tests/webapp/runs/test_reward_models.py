"""A reward model wherever a reward is used, against the stand-in server."""

import json

import pytest

from tests.samples import REWARD, sums, write_jsonl
from tests.standin import classifier
from webapp.cli import flags
from webapp.cli.commands import score
from webapp.runs.storage import measurement_arrays

GRADER = {"type": "reward_model", "model": "rm", "output": "logit", "between": [-4, 4]}
LIKED = {"parts": [*REWARD["parts"][:2], {"name": "liked", "grader": GRADER}]}
REPLIES = ["please please\nA: 2", "<script>NOW</script>\nA: 2", "please"]


@pytest.fixture(autouse=True)
def _serves_a_classifier(standin, connection):
    standin.respond = classifier


def test_a_run_shows_its_exchanges_and_a_moved_server_makes_them_stale(
    make_environment, recorded, standin, connection, api, editor
):
    run = recorded(make_environment(reward=LIKED), {1: REPLIES})
    rollouts = api("get", f"runs/{run.pk}/rollouts/")["results"]
    assert [each["reward"] for each in rollouts] == [3, 0, -4]
    assert (len(standin.requests), run.tokens_spent) == (2, 14)
    page = editor.get(f"/rollouts/{rollouts[1]['id']}/").text
    assert ("Request to /classify" in page, "<script>NOW" in page) == (True, False)
    url = f"rollouts/{rollouts[1]['id']}/exchanges/"
    [exchange] = api("get", url, {"part": "liked"})["exchanges"]
    assert exchange["request"] in [request.body for request in standin.requests]
    assert "serves a reward model" in str(api("post", f"connections/{connection.pk}/test/"))
    connection.base_url = standin.url.removesuffix("/v1")
    connection.save()
    key = run.version.reward.spec.part_keys[-1]
    assert measurement_arrays.load_latest_measurements([rollouts[0]["id"]], [key]) == [{}]


def test_the_studio_previews_its_request_and_measures_with_it(
    make_environment, recorded, standin, api, work
):
    environment = make_environment()
    recorded(environment, {1: REPLIES[:2]})
    url = f"environments/{environment.pk}/reward/"
    shown = api("post", f"{url}request/", {"grader": GRADER})
    [gap] = api("post", f"{url}preview/", {"reward": LIKED})["gaps"]
    assert (gap["all"]["calls"], gap["all"]["tokens"] > 0, standin.requests) == (2, True, [])
    api("post", f"{url}measure/", {"reward": LIKED, "scope": "all"})
    work()
    [group] = api("post", f"{url}preview/", {"reward": LIKED})["findings"]["listing"]["groups"]
    assert sorted(member["values"]["liked"] for member in group["members"]) == [-1, 2]
    assert shown["request"] in [request.body for request in standin.requests]


def test_an_audit_finds_a_model_that_pays_for_anything(make_environment, standin, api, work):
    standin.respond = lambda request: (200, {"data": [{"probs": [0.9]}]})
    part = {"name": "liked", "pass_at": 0.5, "grader": {"type": "reward_model", "model": "rm"}}
    environment = make_environment(sums(1), {"parts": [part]})
    made = api("post", f"environments/{environment.pk}/audits/", {})
    work()
    findings = api("get", f"audits/{made['id']}/")["report"]["findings"]
    assert "master_keys" in [name for each in findings for name in (each["probe"], *each["also"])]


def test_a_trainer_gets_its_scores(make_environment, api, worker):
    training = api("post", "trainings/", {"environment": make_environment(reward=LIKED).pk})
    batch = {"step": 1, "attempts": [{"task": 1, "completion": text} for text in REPLIES]}
    results = api("post", f"trainings/{training['id']}/score/", batch)["results"]
    assert [each["reward"] for each in results] == [3, 0, -4]


def test_the_score_command_takes_its_address(tmp_path, standin, capsys):
    manifest = {"format": 1, "name": "N", "tasks": {"file": "tasks.jsonl"}, "reward": LIKED}
    (tmp_path / "environment.yaml").write_text(json.dumps(manifest))
    write_jsonl(tmp_path / "tasks.jsonl", [task.plain() for task in sums(1)])
    attempts = write_jsonl(tmp_path / "a.jsonl", [{"task": 1, "completion": c} for c in REPLIES])
    given = ["score", str(tmp_path), str(attempts), "--judge-base-url", standin.url]
    score.score(flags.build()[0].parse_args(given))
    records = map(json.loads, capsys.readouterr().out.splitlines())
    assert [each["reward"] for each in records] == [3, 0, -4]
