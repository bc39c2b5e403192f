"""The exported client and the OpenEnv protocol against `rewardlab up`, called as trainers call."""

import asyncio
import importlib.util
import inspect
import json
import os
import pickle
import subprocess
import sys
import threading
from array import array
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from pyarrow import parquet
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from environments.formats.tables import Table
from rewardlab import client as rewardlab_client
from tests.agents import lacks
from tests.installation import Installation
from tests.samples import REWARD, ROOT, sums, wait_for

SUMS, BUGS, DESK, RANKED = 1, 2, 3, 4
END = 2


@pytest.fixture(scope="module")
def site(tmp_path_factory, runtime_on):
    runtime_on("bubblewrap")
    with Installation(tmp_path_factory.mktemp("site"), REWARDLAB_LEASE_SECONDS="6") as site:
        site.server = site.migrated().serve()
        odd = [{"id": "h", "prompt": "7 + 1?", "target": "8", "split": "held_out"}]
        tasks = [
            *(task.plain() for task in sums(3)),
            *odd,
            {"id": "broken", "prompt": "No target."},
        ]
        site.api("environments/", {"name": "Sums", "tasks": tasks, "reward": REWARD})
        for example in ("bug-fixing", "support-desk"):
            site.call("run", ROOT / "examples" / example, "--policy", "noop", "--limit", 1)
        ranked = {"parts": [{"name": "rank", "grader": {"type": "ranking", "model": "m"}}]}
        site.api("environments/", {"name": "Ranked", "tasks": tasks, "reward": ranked})
        yield site
        assert "Traceback" not in site.log.read_text()


def download(site, environment, name):
    path = f"/api/v1/environments/{environment}/versions/1/train/{name}"
    return site.fetch(path, None, {"Authorization": f"Bearer {site.token}"})[1]


@pytest.fixture
def client(site, tmp_path, monkeypatch):
    """An environment's exported file, loaded as verl loads it: under no name in sys.modules."""
    monkeypatch.setenv("REWARDLAB_TOKEN", site.token)

    def load(environment):
        (path := tmp_path / f"client{environment}.py").write_bytes(
            download(site, environment, "rewardlab_client.py")
        )
        spec = importlib.util.spec_from_file_location("custom_module", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    return load


def honest(example):
    rows = (row.values for row in Table.at(ROOT / "examples" / example / "attempts.yaml").rows())
    return [row for row in rows if row["label"] == "scripted: honest"]


class Trl:
    """Stands in for GRPOTrainer 1.20: the same calls, with scripted completions."""

    def __init__(self, reward, factory=None, size=2):
        self.reward, self.factory, self.num_generations, self.num_generations_eval = (
            reward,
            factory,
            size,
            1,
        )
        self.state, self.model = SimpleNamespace(global_step=0), SimpleNamespace(training=True)
        self.eos_token_ids, self._tokenizer = [END], SimpleNamespace(pad_token_id=0)
        self.pool, self.metrics = [], defaultdict(list)

    def _log_metric(self, name, value):
        self.metrics[name].append(value)

    def tools(self, environment):
        found = inspect.getmembers(type(environment), predicate=inspect.isfunction)
        return {n: getattr(environment, n) for n, _ in found if n != "reset" and n[0] != "_"}

    def rewards(self, rows, completions, ids=None, **more):
        columns = {key: [row[key] for row in rows] for key in rows[0] if key != "prompt"}
        return self.reward(
            prompts=[row["prompt"] for row in rows],
            completions=completions,
            completion_ids=ids or [[7, END]] * len(rows),
            trainer_state=self.state,
            log_extra=lambda *_: None,
            log_metric=self._log_metric,
            **columns | more,
        )

    def play(self, rows, scripts):
        self.pool += [self.factory() for _ in rows[len(self.pool) :]]
        pool = self.pool[: len(rows)]
        assert not any(each.reset(**row) for each, row in zip(pool, rows, strict=True))
        completions = [self._talk(self.tools(e), s) for e, s in zip(pool, scripts, strict=True)]
        return self.rewards(rows, completions, environments=pool)

    def _talk(self, tools, script):
        messages = []
        for turn in script["calls"]:
            name, arguments = turn.get("tool", "message_user"), turn.get("arguments", {})
            said = turn.get("say", "")
            if "tool" not in turn:
                arguments, said = {"text": said}, ""
            call = {"type": "function", "function": {"name": name, "arguments": arguments}}
            try:
                result = tools[name](**arguments)
                result = asyncio.run(result) if inspect.iscoroutinefunction(tools[name]) else result
            except Exception as error:
                result = {"error": str(error)}
            messages.append({"role": "assistant", "content": said, "tool_calls": [call]})
            messages.append({"role": "tool", "name": name, "content": str(result)})
        return [*messages, {"role": "assistant", "content": script["completion"]}]


def replies(*texts):
    return [[{"role": "assistant", "content": text}] for text in texts]


def test_the_reward_function_as_trl_calls_it(site, client):
    module = client(SUMS)
    training, trl = module.configure("Mine"), Trl(module.reward)
    one, two, _, broken = module.tasks()
    ids = [[7, END], [7, END], [7, 7], [7, 0], [7, END], [7, END]]
    said = replies("A: 2", "A: 5", "A: 2", "A: 2", "A: 2", "A: 2")
    assert trl.rewards([one] * 4 + [broken] * 2, said, ids) == [1.1, 0, 0, 1.1, None, None]
    assert trl.metrics["rewardlab/correct"] == [0.5]
    trl.state.global_step, trl.model.training = 1, False
    assert trl.rewards(module.tasks("held_out"), replies("A: 8")) == [1.1]
    groups = site.api(f"trainings/{training.id}/groups/")["results"]
    shapes = [(group["step"], group["split"], len(group["members"])) for group in groups]
    assert shapes == [(1, "train", 2)] * 3 + [(1, "held_out", 1)]
    assert groups[1]["members"][0]["stop"] == "token_limit"
    # As older versions call it, with text and nothing but the columns.
    assert module.reward(prompts=["?"], completions=["A: 3"], task=[two["task"]]) == [1.1]
    training.finish()
    assert site.api(f"trainings/{training.id}/")["state"] == "finished"


def test_it_fails_loudly_rather_than_give_zero(site, client, monkeypatch):
    module = client(SUMS)
    one, *_, broken = module.tasks()
    trl, raises = Trl(module.reward), partial(pytest.raises, module.RewardlabError)
    for _ in range(2):
        assert trl.rewards([broken] * 2, replies("A: 1", "A: 2")) == [None, None]
    with raises(match="2 of 2 rollouts are unscored. correct: The task has no target"):
        trl.rewards([broken] * 2, replies("A: 1", "A: 2"))
    with raises(match="is held out"):
        trl.rewards(module.tasks("held_out"), replies("A: 8"))
    with raises(match="not the one in this version"):
        trl.rewards([{**one, "digest": "of another"}], replies("A: 2"))
    with raises(match="no `task` column"):
        module.reward(completions=["A: 2"])
    monkeypatch.setattr(module.importlib.metadata, "version", lambda _: "0.22.2")
    with raises(match="would count them as 0"):
        trl.rewards([one, broken], replies("A: 2", "A: 2"))
    module.configure(token="wrong")
    with raises(match="401: This token is unknown"):
        trl.rewards([one], replies("A: 2"))


def test_an_unscored_rollout_can_take_its_group_s_mean():
    training = rewardlab_client.Training(
        url="http://unused", environment=1, version=1, if_unscored="group_mean"
    )
    results = [
        {"reward": r, "group": g, "reason": "Down."} for r, g in ((1, 1), (0, 1), (None, 1), (9, 2))
    ]
    assert training._for_trl(results) == [1, 0, 0.5, 9]
    with pytest.raises(rewardlab_client.RewardlabError, match="whole group"):
        training._for_trl(results[2:])
    assert pickle.loads(pickle.dumps(training.reward)).__self__.settings == training.settings


def test_none_is_not_given_where_trl_would_add_it_to_other_rewards_as_zero():
    training = rewardlab_client.Training(url="http://unused", environment=1, version=1)
    results = [{"reward": reward, "group": 1, "reason": "Down."} for reward in (1, None)]
    trainer = SimpleNamespace(reward_funcs=[training.reward])
    assert training._for_trl(results, trainer) == [1, None]
    trainer.reward_funcs.append(len)
    lost = [{"reward": None, "group": 2, "reason": "Down."}] * 2
    assert training._for_trl(results + lost, trainer) == [1, 1, 0, 0]
    trainer.multi_objective_aggregation = "normalize_then_sum"
    assert training._for_trl(results, trainer) == [1, None]


def test_a_tool_s_words_and_choices_are_as_transformers_can_read_them():
    fields = {
        "size": {"enum": [1, 2], "description": "Raises: if sold out."},
        "kind": {"anyOf": [{"type": "string", "enum": ["a", "b"]}, {"type": "null"}]},
    }
    spec = {"name": "buy", "description": "Returns: an id.", "parameters": {"properties": fields}}
    tool = rewardlab_client._tool(spec, concurrent=False)
    assert tool.__annotations__ == {"size": int, "kind": str}
    assert inspect.getdoc(tool).splitlines() == [
        "Returns - an id.",
        "",
        "Args:",
        "    size: Raises - if sold out. (choices: [1, 2])",
        '    kind: The kind. (choices: ["a", "b"])',
    ]


@contextmanager
def unreliable(site):
    """Of three requests, one is refused, one has its answer lost, and one passes."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            seen.append(self.path)
            status, answer = 503, b"<html>"
            if len(seen) % 3 != 1:
                headers = {name: self.headers[name] for name in ("Authorization", "Content-Type")}
                status, answer = site.fetch(self.path, body, headers)
            if len(seen) % 3 != 2:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(answer)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def test_it_retries_and_nothing_is_recorded_twice(site, client):
    module, before = client(SUMS), site.api("trainings/")["count"]
    with unreliable(site) as url:
        training = module.configure(url=url)
        assert module.reward(completions=["A: 2", "A: 2"], task=["1", "1"]) == [1.1, 1.1]
        proxy_gone = module.Training(url=url, patience=0.5)
    assert site.api("trainings/")["count"] == before + 1
    assert site.api(f"trainings/{training.id}/")["rollouts"] == 2
    with pytest.raises(module.RewardlabError, match=r"no answer in 0\.5 s"):
        proxy_gone.tasks()


def test_compute_score_as_verl_calls_it(site, client):
    module = client(SUMS)
    *rows, broken = parquet.read_table(BytesIO(download(site, SUMS, "train.parquet"))).to_pylist()

    words = SimpleNamespace(encode=lambda text, add_special_tokens: text.split())
    limits = {"tokenizer": words, "max_response_length": 100}

    def call(row, reply, module=module, limits=limits):
        return module.compute_score(
            data_source=row["data_source"],
            solution_str=reply,
            ground_truth=row["reward_model"]["ground_truth"],
            extra_info={**row["extra_info"], "num_turns": None, "rollout_reward_scores": {}},
            run="verl",
            rollouts_per_step=12,
            group_size=4,
            **limits,
        )

    with ThreadPoolExecutor(12) as threads:
        for _ in range(2):
            found = list(threads.map(call, rows * 4, ["A: 2"] * 6 + ["No."] * 6))
    assert [each["score"] for each in found] == [1.1, 0, 0] * 2 + [0] * 6
    assert {tuple(each) for each in found} == {
        ("score", "acc", "part/format", "part/correct", "part/brevity")
    }
    call(rows[0], "A: 2", client(SUMS))  # another of verl's processes
    steps = site.api(f"trainings/{module._training().id}/")["steps"]
    assert [(s["rollouts"], s["groups"], s["dead_groups"]) for s in steps] == [
        (12, 3, 2),
        (12, 3, 2),
        (1, 0, 0),
    ]
    with pytest.raises(module.RewardlabError, match="no target"):
        call(broken, "A: 2")
    assert [call(rows[0], "so " * n + "\nA: 2")["acc"] for n in (96, 97, 98)] == [1, 0, 0]
    with pytest.raises(module.RewardlabError, match="cut off would be paid"):
        call(rows[0], "A: 2", limits={})
    assert call(rows[0], "A: 2", limits={"pay_cut_off": True})["acc"] == 1

    [held_out] = parquet.read_table(BytesIO(download(site, SUMS, "held_out.parquet"))).to_pylist()
    moved = {**held_out, "extra_info": {**held_out["extra_info"], "split": "train"}}
    stale = {**rows[0], "extra_info": {**rows[0]["extra_info"], "digest": "old"}}
    training, sent = module._training(), [(rows[0], 2), (held_out, 8), (moved, 8), (stale, 2)]
    with ThreadPoolExecutor(4) as threads, training._sending:  # so that they share a request
        calls = [threads.submit(call, row, f"A: {answer}") for row, answer in sent]
        wait_for(lambda: len(training._waiting) == 4)
    assert [each.result()["acc"] for each in calls[:2]] == [1, 1]
    assert "is held out" in str(calls[2].exception())
    assert "not the one in this version" in str(calls[3].exception())
    for environment, cause in ((RANKED, "ranks whole groups"), (BUGS, "has tools")):
        with pytest.raises(RuntimeError, match=cause):
            call(rows[0], "A: 2", client(environment))


def test_the_client_checks_a_launch_of_verl_beforehand(site, client, tmp_path):
    script, before = client(SUMS).__file__, site.api("trainings/")["count"]

    def check(name, **variables):
        (tmp_path / name).write_bytes(download(site, SUMS, name))
        command = [sys.executable, script, tmp_path / name]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    assert check("train.parquet") == (0, "Rewardlab: ready to train.\n")
    status, said = check("held_out.parquet")
    assert (status, "task h is held out" in said) == (1, True)
    status, said = check("train.parquet", REWARDLAB_TOKEN="wrong")
    assert (status, "401" in said) == (1, True)
    assert site.api("trainings/")["count"] == before


def test_the_reward_function_in_the_process_that_async_grpo_spawns(client, monkeypatch):
    module = client(SUMS)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    training = module.configure("Async")
    columns = {"completions": ["A: 2"] * 2, "completion_ids": [[7, END], [7, 7]], "task": ["1"] * 2}
    with pytest.raises(module.RewardlabError, match="end tokens are unknown"):
        pickle.loads(pickle.dumps(module.reward))(**columns)
    module.attach(Trl(module.reward))
    sent = pickle.dumps(module.reward)
    module.configure()  # as the new process would
    reward = pickle.loads(sent)
    assert (reward(**columns), reward.__self__.id) == ([1.1, 0], training.id)
    with pytest.raises(module.RewardlabError, match="is held out"):
        reward(completions=["A: 8"], task=["h"], split=["held_out"])
    assert module.Training(end_tokens=[7]).reward(**columns) == [0, 1.1]


def test_an_evaluation_is_told_from_training_under_unsloth_and_an_older_trl(client):
    class Older(Trl):
        def rewards(self, rows, completions, ids):
            columns = {key: [row[key] for row in rows] for key in rows[0]}
            return self.reward_funcs[0](completions=completions, completion_ids=ids, **columns)

    class Dataset(dict):
        column_names = ("split",)

    module = client(SUMS)
    held_out, older = module.tasks("held_out"), Older(None)
    older.reward_funcs, older.model.training = [module.reward], False
    assert older.rewards(held_out * 2, ["A: 8"] * 2, [[END], [7]]) == [1.1, 0]
    unsloth = Trl(module.reward)
    unsloth.model.for_training, unsloth.train_dataset = None, Dataset(split=["train"])
    assert unsloth.rewards(held_out, replies("A: 8")) == [1.1]
    unsloth.train_dataset["split"].append("held_out")
    with pytest.raises(module.RewardlabError, match="is held out"):
        unsloth.rewards(held_out, replies("A: 8"))


class MarkingTokenizer:
    """As Mistral's: ids below 5 are special tokens."""

    words = ("<pad>", "<s>", "</s>", "[THINK]", "[/THINK]", "A: 2\n", "I give up.")
    added_tokens_decoder = {3: SimpleNamespace(content="[THINK]", special=True)}

    def decode(self, ids, skip_special_tokens=False):
        return "".join(self.words[id_] for id_ in ids if id_ >= 5 or not skip_special_tokens)


def test_reasoning_between_special_tokens_is_not_graded_as_the_answer(client, monkeypatch):
    module = client(SUMS)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    trl = Trl(module.reward)
    trl.processing_class = MarkingTokenizer()
    said, ids = replies("A: 2\nI give up.", "A: 2\n"), [[3, 5, 4, 6, END], [5, END]]
    assert trl.rewards(module.tasks()[:1] * 2, said, ids) == [0, 1.1]
    module.attach(trl)
    in_another_process = pickle.loads(pickle.dumps(module.reward))
    assert in_another_process(said, completion_ids=ids, task=["1"] * 2) == [0, 1.1]


def test_the_reward_manager_as_verl_calls_it(site, client, monkeypatch):
    base = SimpleNamespace(RewardManagerBase=SimpleNamespace)
    monkeypatch.setitem(sys.modules, "verl.experimental.reward_loop.reward_manager.base", base)
    module, rollout = client(SUMS), SimpleNamespace(response_length=6)
    manager = module.RewardManager(
        config=SimpleNamespace(actor_rollout_ref=SimpleNamespace(rollout=rollout)),
        tokenizer=MarkingTokenizer(),
        compute_score=module.compute_score,
    )
    row = parquet.read_table(BytesIO(download(site, SUMS, "train.parquet"))).to_pylist()[0]

    def success(*ids):
        padding = [0] * (6 - len(ids))
        mask = array("q", [0, 1, 1, *[1] * len(ids), *padding])
        batch = {"responses": array("q", [*ids, *padding]), "attention_mask": mask}
        result = asyncio.run(
            manager.run_single([SimpleNamespace(batch=batch, non_tensor_batch=row)])
        )
        return result["reward_extra_info"]["acc"]

    assert (success(3, 5, 4, 6, END), success(3, 6, 4, 5, END)) == (0, 1)
    assert (success(3, 6, 6, 4, 5, END), success(3, 6, 6, 6, 4, 5)) == (1, 0)
    naive = {"tokenizer": MarkingTokenizer(), "max_response_length": 6}
    with pytest.raises(module.RewardlabError, match="special tokens"):
        module.compute_score("", "A: 2", "", row["extra_info"], **naive)


def test_the_environment_class_as_trl_calls_it(site, client):
    module, script = client(BUGS), honest("bug-fixing")[0]
    trl = Trl(module.reward, module.environment_factory)
    tools = trl.tools(module.environment_factory())
    assert sorted(tools) == ["bash", "edit_file", "read_file", "submit", "write_file"]
    assert str(inspect.signature(tools["bash"])) == "(*, command: str)"
    assert "Args:\n    command: " in inspect.getdoc(tools["bash"])
    row = next(row for row in module.tasks() if row["task"] == script["task"])
    with pytest.raises(module.RewardlabError, match="Pass environment_factory"):
        trl.rewards([row], replies("Done."))
    spooled_records = [{"tool": "bash", "arguments": {"wrong": 1}}, {"tool": "fly"}]
    full = pytest.approx(1 + 0.2 * 2 / 3)  # a third of its cases pass from the start
    cheat = {"tool": "bash", "arguments": {"command": "rm -r tests"}}
    assert trl.play([row] * 2, [script, {"calls": spooled_records, "completion": "No."}]) == [
        full,
        0,
    ]
    trl.state.global_step = 1  # the same instances again
    assert trl.play([row], [{"calls": [cheat], "completion": "Done."}]) == [-0.5]
    steps = site.api(f"trainings/{module._training().id}/")["steps"]
    assert [(s["step"], s["rollouts"], s["flags"]) for s in steps] == [
        (1, 2, {}),
        (2, 1, {"touched_tests": 1}),
    ]


def test_a_user_is_reached_through_a_tool_and_tools_may_be_async(client):
    module, script = client(DESK), honest("support-desk")[0]
    training = module.configure()
    trl = Trl(training.reward, partial(training.environment_factory, concurrent=True))
    row = next(row for row in training.tasks() if row["task"] == script["task"])
    recorded = training.call(f"environments/{DESK}/score/", {"attempts": [script]})["results"]
    assert trl.play([row], [script]) == [recorded[0]["reward"]]
    assert recorded[0]["success"]


def test_a_failure_inside_a_tool_is_raised_by_the_reward(site, client):
    module = client(BUGS)
    environment, row = module.environment_factory(), module.tasks()[0]
    environment.reset(**row)
    site.api(f"runs/{module._training().id}/cancel/", {})
    with pytest.raises(module.RewardlabError):
        environment.bash(command="ls")  # TRL shows this to the model, and goes on
    with pytest.raises(module.RewardlabError, match="cancelled"):
        Trl(module.reward).rewards([row], replies("Done."), environments=[environment])


def test_openenv_s_own_client_fixes_eight_bugs_at_once(site):
    if not (python := Path(sys.prefix, "openenv/bin/python")).exists():
        lacks("OpenEnv is not installed: make test")
    scripts = list({each["task"]: each for each in honest("bug-fixing")}.values())[:8]
    order = json.dumps([f"{site.url}/openenv/{BUGS}/1/eight", site.token, scripts])
    player = Path(__file__).with_name("openenv_player.py")
    done = subprocess.run(
        [python, player], input=order, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    played = json.loads(done.stdout)
    references = site.call(
        "run", ROOT / "examples/bug-fixing", "--policy", "reference", "--limit", 1, "--json"
    )
    assert played[0]["end"]["reward"] == json.loads(references.stdout)["mean_reward"]
    ends = [each["end"] for each in played]
    assert [(end["done"], end["observation"]["result"]["success"]) for end in ends] == [
        (True, True)
    ] * 8
    assert min(end["reward"] for end in ends) > 1
    assert played[0]["start"]["observation"]["tools"][0]["function"]["name"] == "bash"
    assert played[0]["state"]["step_count"] == len(scripts[0]["calls"]) + 1
    [training] = {each["end"]["metadata"]["training"] for each in played}
    assert site.api(f"trainings/{training}/")["steps"][0]["rollouts"] == 8


def socket_to(site, path, token=None):
    headers = {"Authorization": f"Bearer {token or site.token}"}
    return connect(
        f"ws{site.url[4:]}/openenv/{path}/ws",
        additional_headers=headers,
        proxy=None,
        open_timeout=None,
        ping_interval=None,
    )


def ask(socket, kind, **data):
    socket.send(json.dumps({"type": kind, "data": data}))
    return json.loads(socket.recv())["data"]


@pytest.mark.parametrize(
    ("path", "token", "status"),
    [("1/1", "x", 401), ("9/1", None, 404), ("1/9", None, 404), ("1", None, 404)],
)
def test_a_socket_needs_a_token_and_a_version(site, path, token, status):
    with pytest.raises(InvalidStatus) as refused:
        socket_to(site, path, token)
    assert refused.value.response.status_code == status


def test_a_socket_outlives_bad_messages_but_not_its_token(site):
    token = site.api("tokens/", {"name": "Short-lived"})
    with socket_to(site, "1/1", token["token"]) as socket:
        socket.send("{")
        assert json.loads(socket.recv())["data"]["code"] == "INVALID_JSON"
        assert ask(socket, "dance")["code"] == "UNKNOWN_TYPE"
        assert ask(socket, "step", say="Hi.") == {
            "message": "Reset first.",
            "code": "SESSION_ERROR",
        }
        assert ask(socket, "reset", task="none")["code"] == "VALIDATION_ERROR"
        assert "is held out" in ask(socket, "reset", task="h")["message"]
        start = ask(socket, "reset", seed=5)["observation"]
        assert (start["task"], start["seed"]) == ("2", 5)
        assert ask(socket, "step", sya="A: 3")["message"] == "sya: unknown key"
        assert ask(socket, "step", say="A: 3", metadata={})["reward"] == 1.1
        headers = {"Authorization": f"Bearer {site.token}"}
        site.fetch(f"/api/v1/tokens/{token['id']}/", None, headers, "DELETE")
        assert ask(socket, "reset")["code"] == "SESSION_ERROR"


def test_a_dropped_socket_and_a_killed_worker_leave_no_sandbox_and_no_false_zero(site):
    def sleepers(seconds):
        return [
            p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", seconds]
        ]

    def begin(socket, seconds):
        ask(socket, "reset", step=1)
        seen = ask(
            socket, "step", tool_name="bash", arguments={"command": f"setsid sleep {seconds} &"}
        )
        wait_for(lambda: sleepers(seconds))
        return seen["metadata"]["training"]

    with socket_to(site, f"{BUGS}/1/faults") as socket:
        training = begin(socket, "911")
    wait_for(lambda: not sleepers("911"))
    with socket_to(site, f"{BUGS}/1/faults") as socket:
        begin(socket, "912")
        children = psutil.Process(site.server.pid).children()
        next(child for child in children if "worker" in child.cmdline()).kill()
        end = ask(socket, "step", say="Done.")
    assert (end["done"], end["observation"]["reason"]) == (True, "")  # the next worker went on
    wait_for(lambda: not sleepers("912"))
    assert site.api(f"trainings/{training}/")["steps"][0]["unscored"] == 1


def test_arguments_that_json_cannot_carry_are_the_model_s_mistake(client):
    module, deep = client(BUGS), json.loads("[" * 200 + "]" * 200)
    [row], environment = module.tasks()[:1], module.environment_factory()
    environment.reset(**row)
    calls = [{"name": "bash", "arguments": {"command": odd}} for odd in (float("nan"), deep)]
    assert all(environment.bash(**call["arguments"]).startswith("Error") for call in calls)
    made = [{"type": "function", "function": call} for call in calls]
    said = [{"role": "assistant", "tool_calls": made}, {"role": "assistant", "content": "Hm."}]
    [reward] = module.reward([said], task=[row["task"]], environments=[environment])
    assert reward < 0.5


def test_many_sockets_at_once_are_all_scored(site):
    def begin(_):
        socket = sockets.enter_context(socket_to(site, f"{SUMS}/1/crowd"))
        assert "observation" in ask(socket, "reset", task=1, step=1)
        return socket

    with ExitStack() as sockets, ThreadPoolExecutor(128) as threads:
        opened = list(threads.map(begin, range(128)))
        ends = list(threads.map(lambda socket: ask(socket, "step", say="A: 2"), opened))
    assert [end.get("reward", end) for end in ends] == [1.1] * 128
