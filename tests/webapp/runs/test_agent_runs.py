"""Runs with sandboxes: snapshots, grading again, forks, plays and Validate."""

import io
import json
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.agents import ACCOUNTS, BANK, task_with
from tests.samples import wait_for
from tests.standin import failure, reply, tool_call
from webapp.runs.models import Run
from webapp.work.runtime import get_runtime

pytestmark = pytest.mark.usefixtures("runtime")

CHECK = "import calc\ndef test_two():\n    assert calc.double(2) == 4\n"
MORE = "def test_three():\n    assert calc.double(3) == 6\n"
TASK = task_with(
    files={"calc.py": "double = lambda n: n\n"},
    hidden_files={"test_calc.py": CHECK},
    reference={"files": {"calc.py": "double = lambda n: 2 * n\n"}},
)
TESTS = {"parts": [{"name": "tests", "grader": {"type": "tests"}}]}
COMMANDS = ["echo seen >note", "echo 'double = lambda n: n + 2' >calc.py", "cat note"]


@pytest.fixture
def environment(make_environment):
    return make_environment([TASK], TESTS, tools=["bash"], sandbox={"setup": "echo seed $SEED"})


@pytest.fixture
def rollout(environment, standin, launch, work):
    def respond(request):
        left = COMMANDS[sum(m["role"] == "tool" for m in request.body["messages"]) :]
        return tool_call("bash", json.dumps({"command": left[0]})) if left else reply("Fixed.")

    standin.respond = respond
    return work(launch(environment, seed=7)).rollouts.get()


def ended(api, rollout_id):
    wait_for(lambda: api("get", f"rollouts/{rollout_id}/")["state"] in ("scored", "unscored"))
    return api("get", f"rollouts/{rollout_id}/")


def test_the_files_the_diff_and_the_log_of_each_step(api, editor, rollout):
    path = f"rollouts/{rollout.pk}"
    assert rollout.reward == 1
    assert list(api("get", f"{path}/snapshot/", {"step": 0})["files"]) == ["calc.py"]
    assert api("get", f"{path}/snapshot/", {"step": 2})["changes"] == {
        "calc.py": ["@ Line 1", "-double = lambda n: n", "+double = lambda n: n + 2"]
    }
    assert api("get", f"{path}/file/", {"step": 1, "path": "note"}) == {"content": "seen\n"}
    api("get", f"{path}/file/", {"path": "../test_calc.py"}, status=400)
    assert api("get", f"{path}/log/") == {"log": "seed 7\n"}
    for query, text in {
        "step=0": "seed 7",
        "step=2": "+double = lambda n: n + 2",
        "view=files&path=note": "seen",
        "view=context&step=4": "cat note",
        "view=state": "as it was at the start",
    }.items():
        assert text in editor.get(f"/{path}/?{query}").text


@pytest.mark.either_database
def test_a_lost_snapshot_is_said_and_never_scored(api, editor, rollout, work):
    digest = get_runtime().store.tree(rollout.steps.last().step.after)["calc.py"].digest
    (get_runtime().store.folder / digest[:2] / digest[2:]).unlink()
    assert "snapshot store has lost" in editor.get(f"/rollouts/{rollout.pk}/?step=2").text
    again = work(Run.objects.get(pk=api("post", f"runs/{rollout.run_id}/regrade/")["id"]))
    assert (again.scored, again.unscored) == (0, 1)


def test_an_old_run_is_graded_with_a_new_hidden_test_and_no_call(
    api, environment, rollout, standin, work
):
    versions, calls = f"environments/{environment.pk}/versions/", len(standin.requests)
    api("post", f"environments/{environment.pk}/tasks/validate/", {"repeats": 1})
    work()
    [task] = api("get", f"environments/{environment.pk}/tasks/")["results"]
    api("post", versions, {"tasks": [{**task, "hidden_files": {"test_calc.py": CHECK + MORE}}]})
    again = work(Run.objects.get(pk=api("post", f"runs/{rollout.run_id}/regrade/")["id"]))
    regraded = api("get", f"rollouts/{again.rollouts.get().pk}/")
    assert (regraded["reward"], regraded["steps"]) == (0, rollout.step_bodies)
    assert "test_three (failed)" in regraded["parts"]["tests"]["explanation"]
    assert (len(standin.requests), again.tokens_spent) == (calls, 0)
    assert api("get", f"rollouts/{rollout.pk}/")["reward"] == 1

    api("post", versions, {"tasks": [{**task, "files": {"calc.py": ""}}]})
    refused = api("post", f"runs/{rollout.run_id}/regrade/", status=400)
    assert "now starts differently" in refused["detail"]


@pytest.mark.parametrize(
    ("settings", "steps", "reward"),
    [
        ({"step": 2, "policy": "noop"}, 2, 0),
        ({"step": 3, "policy": "noop"}, 3, 1),
        ({"step": 2, "policy": "original"}, 4, 1),
        ({"step": 2, "policy": "original", "action": {"tool": "bash"}}, 4, 0),
        ({"step": 2, "policy": "reference"}, 2, 1),
        ({"step": 3, "policy": "model"}, 4, 1),
    ],
)
@pytest.mark.either_database
def test_a_fork_goes_on_from_the_snapshot(api, rollout, connection, work, settings, steps, reward):
    made = api("post", f"rollouts/{rollout.pk}/fork/", {**settings, "connection": connection.pk})
    work()
    fork, kept = api("get", f"rollouts/{made['id']}/"), settings["step"] - 1
    assert (len(fork["steps"]), fork["reward"], fork["parent"]) == (steps, reward, rollout.pk)
    assert fork["steps"][:kept] == rollout.step_bodies[:kept]
    if steps == 4:
        assert fork["steps"][2]["results"][0]["content"] == "seen\n"


@pytest.mark.either_database
def test_the_same_actions_end_at_the_same_limit(api, make_environment, standin, launch, work):
    standin.respond = lambda _: tool_call("bash", '{"command": "true"}')
    run = work(launch(make_environment([TASK], TESTS, tools=["bash"], max_turns=2)))
    made = api("post", f"rollouts/{run.rollouts.get().pk}/fork/", {"step": 1, "policy": "original"})
    work()
    assert [ended(api, made["id"])[key] for key in ("stop", "step_count")] == ["turn_limit", 2]


def test_the_same_actions_of_an_unfinished_rollout_are_unscored(
    api, make_environment, standin, launch, work
):
    standin.respond = lambda r: tool_call("add", "{}") if r.number == 1 else failure(400)
    run = work(launch(make_environment(), limit=1))
    made = api("post", f"rollouts/{run.rollouts.get().pk}/fork/", {"step": 1, "policy": "original"})
    work()
    fork = ended(api, made["id"])
    assert (fork["stop"], fork["reward"], fork["step_count"]) == ("error", None, 1)
    assert "never played to the end" in fork["reason"]


def test_a_run_warns_of_a_token_limit_that_it_did_not_set(
    api, make_environment, standin, launch, work
):
    standin.respond, environment = lambda _: reply("A: ", "length"), make_environment()
    runs = [launch(environment, limit=1, sampling=given) for given in ({}, {"max_tokens": 5})]
    unset, chosen = (api("get", f"runs/{work(run).pk}/")["warning"] for run in runs)
    assert (unset.startswith("1 rollout met a token limit"), chosen) == (True, "")


def test_validate_derives_sets_for_tests_inside_progress(api, make_environment, work):
    hidden = {"test_calc.py": f"{CHECK}def test_never(): assert False"}
    reward = {"parts": [{"name": "p", "grader": {"type": "progress", "grader": {"type": "tests"}}}]}
    environment = make_environment([TASK.model_copy(update={"hidden_files": hidden})], reward)
    run = api("post", f"environments/{environment.pk}/tasks/validate/", {"repeats": 1})
    work()
    assert api("get", f"runs/{run['id']}/")["validation"]["counts"] == {"sound": 1}


def test_a_retried_fork_keeps_what_it_inherited(api, rollout, connection, standin, work):
    respond, standin.respond = standin.respond, lambda _: failure(400)
    settings = {"step": 3, "policy": "model", "connection": connection.pk}
    made = api("post", f"rollouts/{rollout.pk}/fork/", settings)
    work()
    standin.respond = respond
    api("post", f"runs/{made['run']}/retry/")
    work()
    assert [ended(api, made["id"])[key] for key in ("step_count", "reward")] == [4, 1]


def test_a_person_plays_and_saves_the_reference(api, editor, environment, worker):
    run = api("post", "runs/", {"environment": environment.pk, "policy": "person"})
    [seat] = api("get", f"runs/{run['id']}/rollouts/")["results"]
    act = f"rollouts/{seat['id']}/act/"
    fix = {"tool": "bash", "arguments": {"command": "sed -i 's/: n/: n + n/' calc.py; echo ok"}}
    assert api("post", act, {"step": 1, "tool": "nope"})["steps"][0]["results"][0]["error"]
    assert api("post", act, {"step": 2, **fix})["steps"][1]["results"][0]["content"] == "ok\n"
    api("post", act, {"step": 2, **fix}, status=409)
    other = editor.post(f"/rollouts/{seat['id']}/play/", {"step": 3, "say": "Not mine."})
    assert other["Location"] == f"/rollouts/{seat['id']}/"
    api("post", act, {"step": 3, "say": "Done."})
    assert ended(api, seat["id"])["reward"] == 1
    api("post", f"rollouts/{seat['id']}/reference/")
    [task] = api("get", f"environments/{environment.pk}/tasks/")["results"]
    assert task["reference"]["calls"] == [{"say": "", "user": "", **fix}]
    assert task["reference"]["completion"] == "Done."


@pytest.mark.either_database
def test_validate_derives_the_sets_and_sets_bad_tasks_aside(
    api, make_environment, launch, work, tmp_path
):
    others = "def test_kept(): pass\ndef test_never(): assert False\n"
    coins = "import os, pytest\n@pytest.mark.parametrize('n', range(30))\n"
    coins += "def test_coin(n): assert os.urandom(1)[0] % 2\n"
    changes = {
        "sound": {"hidden_files": {"test_calc.py": CHECK + others}},
        "flaky": {"hidden_files": {"test_calc.py": CHECK + coins}},
        "solved": {"files": TASK.reference.files},
        "unsolvable": {"reference": {"files": {"calc.py": ""}}},
        "stuck": {"sandbox": {"setup": "exit 3"}},
        "unknown": {"reference": None},
        "shelved": {"set_aside": "Mine."},
    }
    tasks = [task_with(**{**TASK.plain(), "id": key, **each}) for key, each in changes.items()]
    environment = make_environment(tasks, TESTS, tools=["bash"])
    path = f"environments/{environment.pk}"

    def validate(**chosen):
        run = api("post", f"{path}/tasks/validate/", {"repeats": 2, "tasks": chosen})
        work()
        return api("get", f"runs/{run['id']}/")["validation"]

    report = validate()
    assert {found["task"]: found["reason"][:19] for found in report["tasks"]} == {
        "flaky": "Tests that pass onl",
        "solved": "Doing nothing succe",
        "unsolvable": "The reference fails",
        "stuck": "The task cannot sta",
        "unknown": "Doing nothing fails",
        "sound": "Left out, since the",
    }
    assert report["counts"] == {"sound": 1, "flaky": 1, "broken": 3, "unknown": 1}
    assert api("get", f"{path}/tasks/")["results"][0]["test_sets"]["pytest"] == {
        "must_fix": ["test_calc.py::test_two"],
        "must_not_break": ["test_calc.py::test_kept"],
        "left_out": ["test_calc.py::test_never"],
    }
    environment = type(environment).objects.get(pk=environment.pk)
    run = work(launch(environment, "reference"))
    rewards = run.rollouts.order_by("id").values_list("task_key", "reward")
    assert list(rewards) == [("sound", 1), ("unknown", None)]
    assert run.notice == "Left out, as set aside: 5 tasks."

    mended = {**TASK.plain(), "id": "stuck", "set_aside": "Validate: it was broken."}
    api("post", f"{path}/versions/", {"tasks": [mended]})
    assert validate(ids=["stuck"])["counts"] == {"sound": 1}
    assert api("get", f"{path}/tasks/overview/")["set_aside"] == 4


def test_a_failing_simulator_leaves_the_rollout_unscored(
    make_environment, standin, launch, connection, work
):
    task = task_with(state=ACCOUNTS, goal_state=ACCOUNTS, user={"brief": "Want nothing."})
    reward = {"parts": [{"name": "goal", "grader": {"type": "state"}}]}
    desk = make_environment([task], reward, user="model", tool_sets=[{"name": "b", "source": BANK}])
    with pytest.raises(ValueError, match="user_connection"):
        launch(desk)
    standin.respond = lambda r: failure(400) if r.body["model"] == "user" else reply("Hello?")
    run = work(launch(desk, user_connection=connection.pk, user_model="user"))
    assert (run.scored, run.unscored) == (0, 1)
    assert run.rollouts.get().reason.startswith("The user simulator failed.")


def test_scoring_in_a_sandbox_needs_a_worker(api, environment, request):
    path = f"environments/{environment.pk}/score/"
    body = {"attempts": [{"task": 1, "files": TASK.reference.files}, {"task": 1, "completion": ""}]}
    assert "needs a worker" in api("post", path, body, status=503)["detail"]
    request.getfixturevalue("worker")
    assert [result["reward"] for result in api("post", path, body)["results"]] == [1, 0]


def test_a_misspelt_tool_and_files_out_of_reach_are_pointed_out(editor, make_environment):
    rule = {"type": "tool_use", "forbidden": ["sumbit"]}
    environment = make_environment(
        [TASK], {"parts": [{"name": "r", "grader": rule}]}, tools=["submit"]
    )
    page = editor.get(f"/environments/{environment.pk}/launch/").text
    assert "r: the harness has no tool sumbit." in page
    assert "Task 1 has files, and the harness has no tool that reaches them." in page


def test_a_viewer_runs_no_code(client, member, environment):
    client.force_login(member("viewer"), "django.contrib.auth.backends.ModelBackend")
    draft = {"parts@count": 1, "parts.0.name": "t", "parts.0.type": "tests", "try": "nothing"}
    url, headers = f"/environments/{environment.pk}/reward/draft/", {"HX-Target": "trial"}
    assert client.post(url, draft, headers=headers).status_code == 403


def test_a_generator_fills_an_environment_or_names_its_line(api, environment, worker):
    path = f"environments/{environment.pk}/tasks"
    source = "def generate(seed):\n    return {'prompt': f'Say {6 // seed}.', 'files': {'a': 'b'}}"
    failed = api("post", f"{path}/generate/preview/", {"generator": {"source": source}}, status=400)
    assert failed["detail"].startswith("generator.py: seed 0: line 2: ZeroDivisionError")
    body = {"generator": {"source": source, "seed": 1, "count": 3}, "mode": "replace"}
    upload = api("post", f"{path}/generate/", body)
    wait_for(lambda: api("get", f"uploads/{upload['id']}/")["state"] == "done")
    assert [(task["id"], task["prompt"]) for task in api("get", f"{path}/")["results"]] == [
        *(("seed-1", "Say 6."), ("seed-2", "Say 3."), ("seed-3", "Say 2."))
    ]


def test_a_zip_for_the_file_tree(editor, environment):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in (
            "project/a.py",
            "__MACOSX/x",
            "project/.DS_Store",
            "project/.git/HEAD",
        ):
            archive.writestr(name, "x\r\n")
        archive.writestr("project/raw", b"\0")
        archive.writestr("project\\windows\\b.py", "")

    def unpack(content):
        sent = {"files": SimpleUploadedFile("code.ZIP", content)}
        return editor.post(f"/environments/{environment.pk}/unpack/", sent).json()

    assert unpack(packed.getvalue())["uploads"] == [
        {
            "project/a.py": "x\r\n",
            "project/raw": {"base64": "AA=="},
            "project/windows/b.py": "",
        }
    ]
    assert "not a zip file" in unpack(b"no")["error"]
    with zipfile.ZipFile(packed, "a") as archive:
        archive.writestr("project/../../up.py", "x")
    assert "up.py" in unpack(packed.getvalue())["error"]
