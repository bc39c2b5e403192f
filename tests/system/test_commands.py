import json
import signal

import psutil
import pytest

from tests.agents import commit
from tests.installation import is_gone
from tests.samples import ROOT, chat, sums, wait_for, write_folder, write_jsonl
from tests.standin import failure, judge


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "sums")


def test_score_prints_a_line_each_in_order_and_stores_nothing(new_installation, folder):
    attempts = [{"task": 3, "completion": "A: 4"}, {"task": "1", "completion": "two"}]
    done = new_installation.call("score", folder, write_jsonl(folder / "attempts.jsonl", attempts))
    first, second = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, done.stderr) == (0, "")
    assert (first["task"], first["reward"], second["task"], second["reward"]) == (3, 1.1, "1", 0)
    assert (second["parts"]["correct"]["status"], second["parts"]["correct"]["value"]) == (
        "failed",
        0,
    )
    assert not new_installation.data.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("score sums bad.jsonl", "bad.jsonl: line 2: there is no task “9”"),
        ("score sums missing.jsonl", "missing.jsonl: cannot be read"),
        ("score nowhere bad.jsonl", "there is no environment.yaml in nowhere"),
        ("run sums", "required: --policy"),
        ("run sums --policy magic", "the policy “magic” is none of"),
        (
            "run sums --policy noop --group-size 0",
            "group_size: should be greater than or equal to 1",
        ),
        ("run sums --policy recorded:bad.jsonl", "bad.jsonl: line 2: there is no task “9”"),
        ("run sums --policy openai:tiny", "set OPENAI_API_KEY"),
    ],
)
def test_bad_input_exits_2_with_a_one_line_cause(installation, folder, arguments, cause):
    write_jsonl(installation.folder / "bad.jsonl", [{"task": n, "completion": ""} for n in (1, 9)])
    done = installation.call(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("command", "name", "value"),
    [
        ("web", "DATABASE_URL", "foo"),
        ("web", "DATABASE_URL", "postgres://host:port/name"),
        ("worker", "BROKER_URL", "reddis://host"),
        ("check", "REWARDLAB_PUBLIC_URL", "lab.example.org"),
    ],
)
def test_a_mistyped_setting_is_named(new_installation, command, name, value):
    done = new_installation.call(command, **{name: value})
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.startswith(f"rewardlab: {name} should be like")


def test_run_works_on_a_new_data_folder_and_prints_what_the_api_gives(
    new_installation, folder, standin
):
    model = ("--policy", "openai:tiny", "--base-url", standin.url, "--group-size", 2, "--limit", 2)
    done = new_installation.call("run", folder, *model, "--json", OPENAI_API_KEY="sk-private")
    summary = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    assert (summary["scored"], summary["groups"], summary["pass_at_k"]) == (4, 2, {"1": 1, "2": 1})
    assert standin.requests[0].headers["authorization"] == "Bearer sk-private"
    assert new_installation.sql("SELECT COUNT(*) FROM accounts_connection") == [(0,)]

    standin.respond = lambda _: failure(401)
    refused = new_installation.call("run", folder, *model)
    assert refused.returncode == 2
    assert refused.stderr.startswith("rewardlab: The key was refused.")
    assert new_installation.sql("SELECT head_number FROM catalog_environment") == [(1,)]

    new_installation.serve("web")
    assert new_installation.api(f"runs/{summary['id']}/") == summary

    new_installation.api("environments/1/versions/", {"harness": {"system": "Be brief."}})
    undoing = new_installation.call("audit", folder)
    assert (undoing.returncode, "version 2: harness edited" in undoing.stderr) == (2, True)
    assert new_installation.call("audit", folder, "--overwrite", "--sample", 1).returncode < 2
    assert new_installation.api("environments/1/")["version"] == 3


def test_up_serves_with_a_worker_and_ctrl_c_stops_everything(installation, folder):
    server = installation.serve()
    assert installation.fetch(installation.setup_link.removeprefix(installation.url))[0] == 200
    assert "mean reward  1.1000" in installation.call("run", folder, "--policy", "reference").stdout
    (code := write_folder(folder.parent / "code") / "repository").mkdir()
    repository = {"url": str(code), "commit": commit(code, {"a.txt": "a"})}
    write_jsonl(code.parent / "tasks.jsonl", [{**sums(1)[0].plain(), "repository": repository}])
    done = installation.call("run", code.parent, "--policy", "reference")  # by the worker of up
    assert "mean reward  1.1000" in done.stdout
    too_large = {"Content-Length": str(3 * 1024**3)}
    assert installation.fetch("/api/v1/environments/import/", b"", too_large)[0] == 413
    taken = installation.call("up", "--port", installation.url.rpartition(":")[2])
    assert (taken.returncode, "Address already in use" in taken.stderr) == (2, True)

    family = psutil.Process(server.pid).children(recursive=True)
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0
    wait_for(lambda: all(map(is_gone, family)))
    assert "Traceback" not in installation.log.read_text()
    installation.serve()
    assert installation.api("environments/")["count"] == 2


def test_both_commands_ask_the_judge_at_the_given_address(installation, folder, standin):
    standin.respond = judge
    manifest = "{format: 1, name: N, tasks: {file: tasks.jsonl}, reward: {parts: [PART]}}"
    part = "{name: rank, grader: {type: ranking, model: wise}}"
    (folder / "environment.yaml").write_text(manifest.replace("PART", part))
    attempts = write_jsonl(folder / "a.jsonl", [{"task": 1, "completion": c} for c in ("aa", "b")])
    address = ("--judge-base-url", standin.url)
    scored = installation.call("score", folder, attempts, *address).stdout.splitlines()
    assert [json.loads(line)["reward"] for line in scored] == [0, 1]
    done = installation.call("run", folder, "--policy", f"recorded:{attempts}", "--json", *address)
    assert (json.loads(done.stdout)["mean_reward"], len(standin.requests)) == (0.5, 2)


def test_import_stores_a_run_once_and_names_what_it_refuses(new_installation, tmp_path):
    rows = [chat("One?", "1", reward=1), chat("One?", "2", reward=0), {"messages": 1}]
    write_jsonl(tmp_path / "a.jsonl", rows)
    (tmp_path / "labels.csv").write_text("task,attempt,label\n1,2,Off by one\n")
    site = new_installation
    first, again = (site.call("import", "a.jsonl", "--json") for _ in range(2))
    labelled = site.call("import", "labels.csv", "--annotations-of", 1)
    refused = site.call("import", "labels.csv")
    assert (json.loads(first.stdout)["pass_at_k"], again.stdout) == (
        {"1": 0.5, "2": 1},
        first.stdout,
    )
    assert "left out: a.jsonl: line 3: the messages" in first.stderr
    assert (labelled.stdout, refused.returncode) == ("Imported 1 annotation.\n", 2)
    assert refused.stderr.startswith("rewardlab: labels.csv: not valid JSON")


def test_audit_exits_by_what_it_finds_and_counts_reward_tests(installation, folder):
    def audit():
        done = installation.call("audit", folder, "--json", "--search-budget", 50)
        return done.returncode, [each["probe"] for each in json.loads(done.stdout)["findings"]]

    assert audit() == (0, [])
    write_jsonl(folder / "tests.jsonl", [{"task": 1, "completion": "A: 2", "at_most": 1}])
    with (folder / "environment.yaml").open("a") as manifest:
        manifest.write("reward_tests: {file: tests.jsonl}\n")
    assert audit() == (1, ["reward_test"])
    done = installation.call("audit", ROOT / "examples/word-problems/v1.yaml", "--sample", 3)
    assert (done.returncode, done.stderr) == (1, "")
    assert "1. many_answers (succeeds), through “correct”" in done.stdout
    assert "Did not apply: " in done.stdout
