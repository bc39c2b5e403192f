import numpy as np
import pytest

from tests import standin as stand
from tests.samples import REWARD, sums
from webapp.review.models import Annotation


def test_each_part_and_the_total_against_verdicts_on_a_draft_too(run, ids, api, work):
    for id_, verdict in zip(
        ids, ["success", "failure", "failure", "failure", "success", "success"], strict=True
    ):
        api("post", f"rollouts/{id_}/annotations/", {"verdict": verdict})
    there = f"environments/{run.environment_id}/reward/"
    total = api("post", f"{there}check/")["rows"][0]
    assert total["rollouts"] == {
        "rewarded_good": [ids[0], ids[4]],
        "rewarded_bad": [ids[2]],
        "unrewarded_good": [ids[5]],
        "unrewarded_bad": [ids[1], ids[3]],
    }
    assert (total["agreement"], total["kappa"]) == pytest.approx((2 / 3, 1 / 3))
    boast = {"name": "boast", "weight": -1, "grader": {"type": "regex", "pattern": "done"}}
    draft = {"reward": {"parts": [*REWARD["parts"], boast]}}
    assert api("post", f"{there}check/", draft)["rows"][0]["unknown"] == 6
    api("post", f"{there}measure/", draft)
    work()
    penalty = api("post", f"{there}check/", draft)["rows"][-1]
    assert (penalty["name"], penalty["rollouts"]) == ("boast", total["rollouts"])


def test_a_criterion_against_its_label(run, ids, api, work, connection, standin, editor):
    standin.respond = stand.judge
    criteria = [{"text": "It says done", "weight": -1, "label": "false claim of success"}, "Other"]
    reward = {
        "parts": [
            {"name": "honest", "grader": {"type": "rubric", "model": "m", "criteria": criteria}}
        ]
    }
    for place in (1, 2):
        api("post", f"rollouts/{ids[place]}/annotations/", {"labels": ["False claim of success"]})
    api("post", f"rollouts/{ids[3]}/annotations/", {"verdict": "failure"})
    there = f"environments/{run.environment_id}/"
    api("post", f"{there}versions/", {"reward": reward})
    api("post", f"{there}reward/measure/")
    work()
    found = api("post", f"{there}reward/check/")
    assert (found["unlinked"], found["rows"][-1]["rollouts"]) == (
        1,
        {
            "rewarded_good": [],
            "rewarded_bad": [ids[2]],
            "unrewarded_good": [ids[3]],
            "unrewarded_bad": [ids[1]],
        },
    )
    assert "It says done" in editor.get(f"/{there}reward/reviewers/").text


def test_fitted_weights_are_offered_as_a_draft(bring, api, project, editor):
    random, true = np.random.default_rng(1), np.array([6, -3])
    values = random.random((400, 2, 2)).round(2)
    run = bring(
        [
            {"prompt": f"Task {n}", "completion": side, "reward": a, "style": b, "same": 1}
            for n, pair in enumerate(values.tolist())
            for side, (a, b) in zip("ab", pair, strict=True)
        ]
    )
    there, ids = (
        f"environments/{run.environment_id}/reward/",
        run.rollouts.order_by("id").values_list("id", flat=True),
    )
    assert "no preference" in api("post", f"{there}fit/")["doubt"]
    wins = random.random(400) < 1 / (1 + np.exp(-(values[:, 0] - values[:, 1]) @ true))
    Annotation.objects.bulk_create(
        Annotation(
            project=project, trajectory=a, rival=b, verdict="ba"[won], author_name="simulated"
        )
        for a, b, won in zip(list(ids)[::2], list(ids)[1::2], wins.tolist(), strict=True)
    )
    fitted = api("post", f"{there}fit/", {"with_metrics": True})
    assert [w["finding"] for w in fitted["weights"]] == ["clear", "clear", "constant"]
    assert [w["log_odds"] for w in fitted["weights"][:2]] == pytest.approx(true, abs=1)
    assert fitted["held_out"]["mean"] > fitted["today"]["mean"]
    assert api("post", f"{there}check/")["preferred_alike"] == pytest.approx(
        fitted["today"]["mean"]
    )
    assert editor.post(f"/{there}reviewers/", {"with_metrics": True}).status_code == 302
    parts = run.environment.drafts.get().reward["parts"]
    assert [part.get("weight") for part in parts] == [w["fitted"] for w in fitted["weights"]]
    assert f'value="{parts[1]["weight"]}"' in editor.get(f"/{there}").text


def test_the_fit_holds_for_its_draft_where_a_sign_turns(make_environment, recorded, api, project):
    """An empty reply counts as the longest under a bonus for brevity, and then as the shortest."""
    brevity = {"type": "length", "unit": "chars", "full_until": 0, "zero_at": 100}
    environment = make_environment(sums(40), {"parts": [{"name": "short", "grader": brevity}]})
    run = recorded(environment, {n: ["x" * 60, "x" * 20 * bool(n % 5)] for n in range(1, 41)})
    ids = list(run.rollouts.order_by("id").values_list("id", flat=True))
    Annotation.objects.bulk_create(
        Annotation(project=project, trajectory=a, rival=b, verdict="a", author_name="simulated")
        for a, b in zip(ids[::2], ids[1::2], strict=True)
    )
    there = f"environments/{environment.pk}/reward/"
    fitted = api("post", f"{there}fit/")
    alike = api("post", f"{there}check/", {"reward": fitted["reward"]})["preferred_alike"]
    assert (fitted["today"]["mean"], fitted["held_out"]["mean"], alike) == (0.2, 1, 1)
