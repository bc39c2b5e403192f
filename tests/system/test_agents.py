"""Agents with their own loop: by the command line, under a killed worker, and from outside."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import psutil
import pytest

from tests.agents import REAL_KEY, SHELL_AGENT
from tests.installation import Installation, is_gone
from tests.samples import manifest, wait_for, write_files, write_folder
from tests.standin import failure, reply, solve, turn

FIXED = {"parts": [{"name": "fixed", "grader": {"type": "command", "run": "grep 1 a"}}]}
FILES = {
    "environment.yaml": manifest(name="Files", harness={"max_turns": 3}, reward=FIXED),
    "tasks.jsonl": [{"prompt": f"Fix {n}.", "files": {"a": "0\n"}} for n in range(4)],
}


def fix(request):
    if request.body["messages"][-1]["role"] == "tool":
        return turn(request, "Fixed.")
    return turn(request, "", ("shell", {"command": "echo 1 >a; env"}))


def test_a_killed_worker_loses_and_doubles_nothing(installation, standin, tmp_path, runtime):
    def hold_the_last_two(request):
        if request.prompt > "Fix 2" and len(request.body["messages"]) > 2:
            standin.gate.wait(120)
        return fix(request)

    def count(rows):
        return installation.sql(f"SELECT COUNT(*) FROM {rows}") or [(0,)]

    standin.respond = hold_the_last_two
    write_files(tmp_path, {"mine/agent.py": SHELL_AGENT})
    worker = installation.start("worker", OPENAI_API_KEY=REAL_KEY)
    wait_for(lambda: installation.sql("SELECT 1 FROM work_worker"))
    command = installation.start(
        *("run", write_files(tmp_path / "files", FILES), "--policy", "openai:tiny"),
        *("--base-url", standin.url, "--key-variable", "MY_KEY"),
        *("--agent-command", "python3 mine/agent.py", "--save-agent", "Mine"),
        MY_KEY=REAL_KEY,
    )
    wait_for(
        lambda: count("runs_rollout WHERE reward = 1") == [(2,)] and len(standin.requests) == 8
    )
    wait_for(lambda: count("runs_step") == [(6,)])
    family = psutil.Process(worker.pid).children(recursive=True)
    assert sum("agent.py" in " ".join(each.cmdline()) for each in family) == 2
    worker.kill()
    wait_for(lambda: all(map(is_gone, family)))
    standin.gate.set()
    installation.start("worker")
    assert command.wait(120) == 0
    rows = "SELECT reward, step_count, (SELECT COUNT(*) FROM runs_step WHERE rollout_id = r.id)"
    assert installation.sql(f"{rows} FROM runs_rollout r") == [(1, 2, 2)] * 4
    assert len(standin.requests) == 12  # the two that were cut off were played again
    assert REAL_KEY in standin.requests[-1].headers["authorization"]
    steps = str(installation.sql("SELECT body FROM runs_step"))
    assert ("OPENAI_API_KEY=sk-rollout-" in steps, REAL_KEY in steps) == (True, False)
    assert installation.sql("SELECT name FROM runs_savedagent") == [("Mine",)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    with Installation(folder).migrated() as site:
        site.serve()
        site.become_administrator()
        for each in (write_folder(folder / "sums", 3), write_files(folder / "files", FILES)):
            site.call("run", each, "--policy", "noop", "--limit", 1).check_returncode()
        yield site


@pytest.fixture
def start(site, standin):
    """Starts an episode of the first environment, or of another."""
    settings = {"name": standin.url, "model": "tiny", "base_url": standin.url, "key": REAL_KEY}
    prices = {"input_price": 1000, "output_price": 2000}
    connection = site.api("connections/", settings | prices)["id"]

    def begin(environment=1, idle_seconds=1800, **gateway):
        terms = {"environment": environment, "idle_seconds": idle_seconds}
        training = site.api("trainings/", terms)["id"]
        body = {"task": 2, "gateway": {"connection": connection, **gateway}}
        episode = site.api(f"trainings/{training}/episodes/", body)
        assert REAL_KEY not in json.dumps(episode)
        given = episode["gateway"]
        client = openai.OpenAI(
            base_url=given["openai_base_url"], api_key=given["key"], max_retries=0
        )

        def ask(**options):
            messages = [{"role": "user", "content": given["prompt"].splitlines()[-1]}]
            return client.chat.completions.create(model="any", messages=messages, **options)

        return f"episodes/{episode['episode']}", given, ask

    return begin


def test_an_agent_elsewhere_changes_its_address_and_asks_for_its_reward(site, start, standin):
    path, given, ask = start(agent="Outsider")
    client = anthropic.Anthropic(base_url=given["anthropic_base_url"], api_key=given["key"])
    messages = [{"role": "user", "content": "What is 2 plus 1?"}]
    with client.messages.stream(model="any", max_tokens=99, messages=messages) as events:
        assert events.get_final_text() == "A: 3"
    ended = site.api(f"{path}/finish/", {})
    assert (ended["reward"], ended["stop"]) == (1.1, "finished")
    assert site.api(f"{path}/finish/", {}) == ended
    [sent] = site.api(f"rollouts/{ended['result']['rollout']}/requests/")["results"]
    assert (sent["protocol"], sent["body"]["messages"]) == ("anthropic", messages)
    with pytest.raises(openai.AuthenticationError):
        ask()
    assert len(standin.requests) == 1
    run = site.api(f"rollouts/{ended['result']['rollout']}/")["run"]
    site.api(f"trainings/{run}/finish/", {})
    other = site.api("runs/", {"environment": 1, "policy": "noop"})["id"]
    wait_for(lambda: site.api(f"runs/{other}/")["state"] == "finished")
    [split] = site.api(f"environments/1/compare/?runs={run}&runs={other}")["splits"]
    shown = split["agents"][0]
    assert (shown["agent"], shown["policy"], shown["cost"]) == ("Outsider", "openai:tiny", 0.02)


def test_an_episode_does_not_expire_while_it_waits_for_the_model(site, start, standin):
    def slowly(request):
        query = f"SELECT expires FROM training_liveepisode WHERE id = {path.split('/')[1]}"
        first = site.sql(query)
        wait_for(lambda: site.sql(query) > first)
        return solve(request)

    standin.respond = slowly
    path, _, ask = start(idle_seconds=4)
    ask()
    assert site.api(f"{path}/finish/", {})["stop"] == "finished"


def test_a_key_is_good_for_its_own_episode_alone(site, start):
    (_, first, _), (_, second, _) = start(), start()
    forged = second["key"].rpartition("-")[0] + "-" + first["key"].rpartition("-")[2]
    for key in (forged, site.token, "sk-episode-"):
        headers = {"Authorization": f"Bearer {key}"}
        assert site.fetch("/gateway/v1/models", headers=headers)[0] == 401
    assert (
        site.fetch("/api/v1/runs/", headers={"Authorization": f"Bearer {first['key']}"})[0] == 401
    )


def test_its_files_are_graded_and_a_limit_holds(site, start, standin, runtime):
    standin.respond = lambda _: reply("Working.")
    path, given, ask = start(environment=2)
    assert given["files"] == {"a": "0\n"}
    with ThreadPoolExecutor(5) as pool:
        asked = [pool.submit(ask) for _ in range(5)]
    assert sum(not each.exception() for each in asked) == len(standin.requests) == 3
    with pytest.raises(AssertionError, match="Send what the agent changed"):
        site.api(f"{path}/finish/", {})
    patch = "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-0\n+1\n"
    with pytest.raises(AssertionError, match="could not be put in place, and it is still open"):
        site.api(f"{path}/finish/", {"patch": patch.replace("-0", "-7")})
    ended = site.api(f"{path}/finish/", {"patch": patch})
    assert (ended["reward"], ended["stop"]) == (1, "turn_limit")
    rollout = ended["result"]["rollout"]
    assert site.api(f"rollouts/{rollout}/requests/")["count"] == 5
    assert site.api(f"rollouts/{rollout}/file/?path=a") == {"content": "1\n"}


def test_a_server_that_is_down_or_an_agent_that_never_calls_leaves_it_unscored(
    site, start, standin
):
    standin.respond = lambda _: failure(503)
    (down, _, ask), (silent, _, _) = start(), start()
    with pytest.raises(openai.InternalServerError):
        ask()
    for path, cause in ((down, "The server answered 503"), (silent, "never called the model")):
        ended = site.api(f"{path}/finish/", {"answer": "A: 3"})
        assert (ended["reward"], cause in ended["reason"]) == (None, True)


def test_a_second_web_process_shares_an_episode_s_token_ids_and_its_turns(site, start, standin):
    def with_ids(request):
        status, body = solve(request)
        body["choices"][0]["token_ids"] = [request.number]
        return status, {**body, "prompt_token_ids": [5, 6]}

    standin.respond = with_ids
    path, given, ask = start(token_ids=True)
    with Installation(site.folder) as other:
        other.log = site.folder / "other.txt"
        other.serve()
        elsewhere = openai.OpenAI(base_url=f"{other.url}/gateway/v1", api_key=given["key"])
        ask()
        elsewhere.responses.create(model="any", input="What is 1 plus 1?")
        ask(stop="x")
        standin.respond = lambda _: (standin.gate.wait(60), reply("Working."))[1]
        _, limited, ask_here = start(environment=2)
        elsewhere = elsewhere.with_options(api_key=limited["key"], max_retries=0)
        with ThreadPoolExecutor(3) as pool:
            asked = [pool.submit(ask_here) for _ in range(3)]
            wait_for(lambda: len(standin.requests) == 6)
            with pytest.raises(openai.BadRequestError, match="turn limit"):
                elsewhere.responses.create(model="any", input="One more.", timeout=30)
            standin.gate.set()
    assert [each.exception() for each in asked] == [None] * 3
    tokens = site.api(f"{path}/finish/", {})["tokens"]
    assert [(each["step"], each["prompt_token_ids"], each["token_ids"]) for each in tokens] == [
        (number, [5, 6], [number]) for number in (1, 2, 3)
    ]


def test_a_reply_that_the_agent_gave_up_on_is_no_zero_and_changes_nothing(site, start, standin):
    def hangs(request):
        if request.number > 1:
            standin.gate.wait(60)
        return solve(request)

    standin.respond = hangs
    path, _, ask = start()
    ask()
    with pytest.raises(openai.APITimeoutError):
        ask(stop="x", timeout=0.5)
    ended = site.api(f"{path}/finish/", {"crash": "It timed out."})
    standin.gate.set()
    start()[2]()  # by now the late reply has come too
    assert site.api(f"{path}/finish/", {"crash": "It timed out."}) == ended
    assert (ended["reward"], "still waiting" in ended["reason"]) == (None, True)
