import io
import zipfile
from collections import Counter

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils.html import strip_tags

from tests.samples import REWARD, write_files, write_folder
from tests.standin import failure
from webapp.catalog.models import Environment
from webapp.runs.launch.launching import LaunchSettings
from webapp.runs.models import Run
from webapp.suites.models import Suite
from webapp.suites.running import members, suite_runs

CORRECT = REWARD["parts"][1]
LOOSE = {"name": "correct", "grader": {"type": "contains"}}
QUICK_AUDIT = {"sample": 2, "search_budget": 0}


def every_other():
    """Solves each task on its first, third and so on attempt."""
    seen = Counter()

    def solves(name, task, _):
        seen[name, task] += 1
        return seen[name, task] % 2

    return solves


def board(api, suite, **query):
    return {row["name"]: row for row in api("get", f"{suite}board/", query)["results"]}


def test_versions_tags_and_conflicts(make_suite, make_environment, api):
    suite, ids = make_suite(a=(2, [CORRECT]))
    other = make_environment().pk
    api("patch", f"environments/{other}/", {"name": "b", "tags": ["Maths, easy"]})
    edit = {"environments": [{"environment": ids["a"], "weight": 3}], "tags": ["maths"]}
    saved = api("post", f"{suite}versions/", {**edit, "base_version": 1})
    assert [(e["name"], e["weight"]) for e in saved["environments"]] == [("a", 3), ("b", 1)]
    assert api("post", f"{suite}versions/", edit)["version"] == saved["version"] == 2
    api("post", f"{suite}versions/", {"tags": ["easy"], "base_version": 1}, status=409)
    api("post", f"{suite}versions/", {"tags": ["none"]}, status=400)
    latest = api("get", f"{suite}versions/")["results"][0]
    assert latest["summary"] == "1 environment added, 1 environment given another weight"


def test_a_run_has_totals_and_a_broken_member_stops_no_other(make_suite, launch_model, api, editor):
    large = {**CORRECT, "weight": 100}
    members = {
        "mixed": (1, [CORRECT]),
        "loud": (1, [large]),
        "empty": (1, []),
        "easy": (2, [CORRECT]),
    }
    suite, _ = make_suite(**members)
    half = every_other()
    found = launch_model(
        suite, lambda name, *more: name == "easy" or half(name, *more), group_size=2
    )
    totals = [found[key] for key in ("state", "scored", "dead_groups", "members_broken")]
    assert totals == ["finished", 24, 4, 1]
    assert [each["mean_reward"] for each in found["environments"]] == [0.5, 50, None, 1]
    assert "no parts" in found["environments"][2]["error"]
    assert found["success_rate"] == pytest.approx(2 / 3)
    assert found["weighted_success_rate"] == 0.75
    rows = board(api, suite)
    assert {name: row["concerns"] for name, row in rows.items()} == {
        "empty": ["broken"],
        "easy": ["easy"],
        "mixed": ["drowned"],
        "loud": ["dominant"],
    }
    assert list(rows) == ["empty", "loud", "easy", "mixed"]
    shares = [rows["mixed"][key] for key in ("weight_share", "signal_share", "unscaled_share")]
    assert shares == pytest.approx([0.2, 0.4, 0.8 / 101], rel=1e-3)
    assert list(board(api, suite, sort="-success_rate", concern="any")) == [
        "easy",
        "mixed",
        "loud",
        "empty",
    ]
    for path in (suite, f"{suite}runs/", f"{suite}compare/", f"suite-runs/{found['id']}/"):
        assert editor.get(f"/{path}").status_code == 200
    assert "Run 1 ·" not in editor.get(f"/projects/{Run.objects.first().project_id}/runs/").text


def test_a_budget_holds_for_the_whole_suite_and_a_retry_goes_on(
    make_suite, launch_model, api, finish
):
    suite, _ = make_suite(**dict.fromkeys("abc", (1, [CORRECT])))
    found = launch_model(suite, lambda *_: True, token_budget=90, concurrency=1)  # 15 a rollout
    assert (found["state"], [e["scored"] for e in found["environments"]]) == ("stopped", [4, 2, 0])
    found = finish(api("post", f"suite-runs/{found['id']}/retry/"))
    assert (found["state"], found["scored"], found["unscored"]) == ("finished", 12, 0)
    assert Run.objects.count() == 3


def test_a_model_that_cannot_be_used_ends_it_early(make_suite, api, finish, connection, standin):
    suite, _ = make_suite(tasks=1, **dict.fromkeys("abcdefg", (1, [CORRECT])))
    standin.respond = lambda _: failure(401)
    body = {"policy": "model", "connection": connection.pk, "concurrency": 1}
    found = finish(api("post", f"{suite}runs/", body))
    assert (found["state"], found["members_ended"]) == ("failed", 5)


def test_no_other_judge_takes_the_place_of_one_that_is_gone(make_suite, finish, connection):
    judged = {"name": "tone", "grader": {"type": "rubric", "model": "m", "criteria": ["Polite."]}}
    make_suite(judged=(1, [judged]), plain=(1, [CORRECT]))
    own = suite_runs.OwnConnections(judge=connection)
    started = suite_runs.launch(Suite.objects.get(), LaunchSettings(policy="noop"), None, own)
    connection.delete()
    errors = [each["error"] for each in finish({"id": started.pk})["environments"]]
    assert errors == ["The judge’s connection no longer exists. Launch the suite again.", ""]


def test_a_member_deleted_while_it_waits_is_not_run(make_suite, launch_model, api, monkeypatch):
    suite, ids = make_suite(first=(1, [CORRECT]), gone=(1, [CORRECT]))
    start = members.start

    def delete_and_start(*given):
        Environment.objects.filter(pk=ids["gone"]).update(deleted=True)
        start(*given)

    monkeypatch.setattr(members, "start", delete_and_start)
    asked = set()
    found = launch_model(suite, lambda name, *_: asked.add(name))
    assert (found["state"], len(found["environments"]), asked) == ("finished", 1, {"first"})


def test_a_suite_without_tasks_has_empty_reports(make_suite, launch_model, api, work, editor):
    suite, _ = make_suite(tasks=0, a=(1, [CORRECT]))
    assert launch_model(suite, lambda *_: True)["members_broken"] == 1
    api("post", f"{suite}overlap/", {})
    work()
    assert api("get", f"{suite}overlap/")["state"] == "finished"
    for tab in ("", "compare/", "difficulty/", "overlap/", "train/"):
        assert editor.get(f"/{suite}{tab}").status_code == 200


def test_an_audit_repeats_only_what_has_changed(make_suite, api, finish, work):
    suite, ids = make_suite(sound=(1, REWARD["parts"][:2]), flawed=(1, [LOOSE]))

    def audit():
        started = finish(api("post", f"{suite}audits/", QUICK_AUDIT))
        report = api("get", f"suite-runs/{started['id']}/report/")
        names = {each["environment_name"] for each in report["findings"]}
        return names, [each["is_reused"] for each in report["environments"]], report

    names, reused, report = audit()
    assert (names, reused) == ({"flawed"}, [False, False])
    assert audit()[:2] == ({"flawed"}, [True, True])
    count, first = len(report["findings"]), report["findings"][0]
    assert board(api, suite)["flawed"]["audit"]["faults"] == count
    api("post", f"audits/{first['run']}/findings/1/accept/", {"reason": "Known."})
    assert board(api, suite)["flawed"]["audit"]["faults"] == count - 1
    api(
        "post",
        f"environments/{ids['flawed']}/versions/",
        {"reward": {"parts": REWARD["parts"][:2]}},
    )
    assert board(api, suite)["flawed"]["audit"]["is_outdated"]
    assert audit()[:2] == (set(), [True, False])
    api("delete", f"runs/{board(api, suite)['flawed']['audit']['run']}/")
    work()
    assert board(api, suite)["flawed"]["audit"]["faults"] == count - 1


def test_the_heatmap_marks_only_a_regression_beyond_noise(make_suite, launch_model, api):
    suite, _ = make_suite(tasks=12, steady=(1, [CORRECT]), worse=(1, [CORRECT]))
    launch_model(suite, lambda *_: True)
    launch_model(suite, lambda name, task, _: task > (1 if name == "steady" else 9))
    launch_model(suite, lambda *_: False, limit=6)
    rows = api("get", f"{suite}heatmap/")["results"]
    assert [(row["name"], [cell["verdict"] for cell in row["cells"]]) for row in rows] == [
        ("worse", ["", "worse", ""]),
        ("steady", ["", "", ""]),
    ]
    assert rows[0]["cells"][1]["change"] == -0.75


def test_a_band_spends_attempts_on_doubt_alone(
    make_suite, launch_model, api, finish, standin, editor
):
    suite, ids = make_suite(tasks=3, a=(1, [CORRECT]))
    half, seeds = every_other(), []

    def solves(name, task, request):
        seeds.append((task, request.body["seed"]))
        return {1: False, 2: half(name, task, request), 3: True}[task]

    launch_model(suite, solves, group_size=4)
    report = api("get", f"{suite}band/")
    assert report["in_doubt"] == {"too_hard": 1, "inside": 0, "too_easy": 1}
    assert report["saving"]["tasks"] == 0
    assert finish(api("post", f"{suite}band/attempts/", {"attempts": 4}))["scored"] == 8
    assert len(set(seeds)) == 20
    report = api("get", f"{suite}band/")
    assert report["saving"] == {"tasks": 2, "dead_groups": 2, "tokens": 120, "emptied": 0}
    assert "took 120 of 180 tokens" in " ".join(
        strip_tags(editor.get(f"/{suite}difficulty/").text).split()
    )
    assert api("post", f"{suite}band/") == {"tasks": 2}
    tasks = api("get", f"environments/{ids['a']}/tasks/")["results"]
    assert [task.get("set_aside", "")[:24] for task in tasks] == [
        "Outside the band: 0 of 8",
        "",
        "Outside the band: 8 of 8",
    ]
    assert api("post", f"{suite}band/undo/") == {"tasks": 2}


def test_one_fix_reaches_all_that_share_a_part(make_suite, api, editor):
    def tone(pattern, weight):
        return {"name": "tone", "weight": weight, "grader": {"type": "regex", "pattern": pattern}}

    suite, ids = make_suite(
        old=(1, [CORRECT, tone("a", 0.5)]),
        lacking=(1, [CORRECT]),
        own=(1, [CORRECT, tone("z", 0.1)]),
        fixed=(1, [CORRECT, tone("b", 0.1)]),
    )
    part = api("get", f"{suite}parts/")["results"][1]
    keys = {each["environments"][0]["name"]: each["key"] for each in part["variants"]}
    sharing = {"part": "tone", "variant": keys["fixed"], "replace": [keys["old"], "lacking"]}
    targets = {
        each["key"]: each for each in api("post", f"{suite}parts/preview/", sharing)["targets"]
    }
    assert [line.split()[-1] for line in targets[keys["old"]]["diff"] if line[0] != " "] == [
        "a",
        "b",
    ]
    assert "Add it to 1 environment" in " ".join(
        editor.get(f"/{suite}parts/share/", sharing).text.split()
    )
    assert api("post", f"{suite}parts/", sharing) == {"changed": 2, "problems": []}
    now = {
        name: api("get", f"environments/{id_}/")["latest"]["reward"] for name, id_ in ids.items()
    }
    assert {
        n: (r["parts"][1]["grader"]["pattern"], r["parts"][1]["weight"]) for n, r in now.items()
    } == {
        "old": ("b", 0.5),
        "lacking": ("b", 0.1),
        "own": ("z", 0.1),
        "fixed": ("b", 0.1),
    }


def test_the_form_of_members_keeps_what_was_typed(make_suite, api, editor):
    suite, ids = make_suite(a=(1, [CORRECT]), b=(1, [CORRECT]), elsewhere=(7, [CORRECT]))
    form = {"base": 1, "shown": [ids["a"], ids["b"]], "ids": [ids["a"]]}
    page = editor.post(f"/{suite}members/", {**form, f"weight-{ids['a']}": "lots"}).text
    assert 'value="lots"' in page
    assert "A weight is a number" in page
    editor.post(f"/{suite}members/", {**form, f"weight-{ids['a']}": "0.5"})
    assert [e["weight"] for e in api("get", suite)["environments"]] == [0.5, 7]


def test_a_zip_brings_a_suite_and_names_what_it_left_out(tmp_path, api, work):
    listed = [{"path": "a", "weight": 2}, "gone", "../../outside"]
    write_files(tmp_path, {"s/suite.yaml": {"format": 1, "name": "Zipped", "environments": listed}})
    write_folder(tmp_path / "s/a")
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path in tmp_path.rglob("*.*"):
            archive.write(path, path.relative_to(tmp_path))
    upload = api("post", "suites/import/", file=SimpleUploadedFile("s.zip", packed.getvalue()))
    work()
    upload = api("get", f"uploads/{upload['id']}/")
    assert "gone: there is no folder" in upload["message"]
    assert "outside the zip" in upload["message"]
    assert [e["weight"] for e in api("get", f"suites/{upload['suite']}/")["environments"]] == [2]
