"""Runs that an agent with its own loop plays."""

from argparse import Namespace

import pytest

from environments.common.errors import InputError
from tests.agents import SHELL_AGENT, task_with
from tests.samples import wait_for, write_files
from tests.standin import failure, turn
from webapp.accounts.models import Connection
from webapp.cli.agent_flags import own_agent
from webapp.runs.launch import control
from webapp.runs.models import Run, StepRow

pytestmark = pytest.mark.usefixtures("runtime")

TASK = task_with(files={"a": "0\n"}, hidden_files={"check.sh": "grep 1 a"})
REWARD = {"parts": [{"name": "fixed", "grader": {"type": "command", "run": "sh check.sh"}}]}
AGENT = {"name": "Mine", "command": "python3 agent.py", "include": {"agent.py": SHELL_AGENT}}


@pytest.fixture
def environment(make_environment):
    return make_environment([TASK], REWARD, tools=["bash"])


@pytest.fixture
def rollout(api, environment, standin, launch, work):
    def respond(request):
        if any(message["role"] == "tool" for message in request.body["messages"]):
            return turn(request, "Fixed <b>it</b>.")
        tool = request.body["tools"][0]["function"]["name"]
        return turn(request, "", (tool, {"command": "echo 1 >a; echo written"}))

    standin.respond = respond
    saved = api("post", "agents/", AGENT)
    run = launch(environment, agent=" mine")
    api("delete", f"agents/{saved['id']}/")  # the run has its own copy
    return work(run).rollouts.get()


def test_it_is_stored_once_with_its_diffs_and_its_requests(api, editor, rollout):
    run = Run.objects.get(pk=rollout.run_id)
    assert (rollout.reward, rollout.step_count, rollout.tool_calls) == (1, 2, 1)
    assert (run.name, run.tokens_spent, rollout.output_tokens) == ("Mine with tiny", 30, 10)
    assert api("get", f"runs/{run.pk}/")["agent"] == "Mine"
    first, second = api("get", f"rollouts/{rollout.pk}/requests/")["results"]
    assert (first["step"], second["step"], second["body"]["model"]) == (1, 2, "any")
    assert [message["content"] for message in second["body"]["messages"]] == [
        "Use the shell.",
        "Do it.",
        None,
        "written",
    ]
    for query, text in {
        "step=1": "+1",
        "step=2": "What the agent’s program printed",
        "view=context&step=2": "Request 2 of 2",
        "view=context&request=1": "Use the shell.",
    }.items():
        page = editor.get(f"/rollouts/{rollout.pk}/?{query}").text
        assert (text in page, "<b>it</b>" in page) == (True, False)
    assert api("get", "rollouts/", {"q": "written"})["count"] == 1


def test_it_can_be_graded_again_forked_pinned_and_made_the_reference(
    api, environment, connection, standin, rollout, launch, work
):
    def reward_of(run_id):
        return work(Run.objects.get(pk=run_id)).rollouts.get().reward

    path = f"rollouts/{rollout.pk}"
    assert reward_of(api("post", f"runs/{rollout.run_id}/regrade/")["id"]) == 1
    assert reward_of(api("post", f"{path}/fork/", {"step": 1, "policy": "original"})["run"]) == 1
    assert len(standin.requests) == 2
    goes_on = {"step": 2, "policy": "model", "connection": connection.pk}
    assert reward_of(api("post", f"{path}/fork/", goes_on)["run"]) == 1
    assert [tool["function"]["name"] for tool in standin.requests[2].body["tools"]] == ["bash"]
    api("post", f"{path}/reward-test/", {"expects": "at_least", "value": 1})
    [step, _] = environment.reward_tests.get().data["steps"]
    assert (step["files"], "requests" in step) == ({"a": "1\n"}, False)
    api("post", f"{path}/reference/")
    environment.refresh_from_db()
    assert reward_of(launch(type(environment).objects.get(), "reference").pk) == 1


def test_compare_shows_agents_and_models_with_their_cost(
    api, editor, environment, connection, rollout, launch, work
):
    type(connection).objects.update(input_price=1000, output_price=2000)
    own_loop = work(launch(environment))
    query = {"runs": [rollout.run_id, own_loop.pk]}
    [split] = api("get", f"environments/{environment.pk}/compare/", query)["splits"]
    assert [(each["agent"], each["policy"], each["cost"]) for each in split["agents"]] == [
        ("Mine", "openai:tiny", 0.04),
        ("", "openai:tiny", 0.04),
    ]
    assert "own loop" in editor.get(f"/environments/{environment.pk}/compare/", query).text


def test_compare_counts_crashes_and_a_run_keeps_the_prices_at_its_address(
    api, editor, project, environment, connection, standin, launch, work
):
    standin.respond = lambda request: turn(request, "", ("shell", {"wrong": "key"}))
    prices = {"input_price": 1000, "output_price": 2000}
    Connection.objects.create(project=project, model="tiny", base_url=f"{standin.url}/", **prices)
    api("post", "agents/", AGENT)
    runs = [work(launch(environment, agent="Mine")).pk, work(launch(environment, "noop")).pk]
    connection.delete()  # as the command line deletes its own
    [split] = api("get", f"environments/{environment.pk}/compare/", {"runs": runs})["splits"]
    assert [(each["crashed"], each["cost"]) for each in split["agents"]] == [(1, 0.02), (0, None)]
    assert (
        "?stop=crashed"
        in editor.get(f"/environments/{environment.pk}/compare/", {"runs": runs}).text
    )


def test_a_cancelled_run_keeps_its_tokens_its_diff_and_the_request_that_waited(
    api, editor, environment, standin, launch, work, working
):
    def respond(request):
        if request.number == 2:
            standin.gate.wait(60)
        if request.body["messages"][-1]["role"] == "tool":
            return turn(request, "Fixed.")
        return turn(request, "", ("shell", {"command": "echo 1 >a"}))

    standin.respond = respond
    api("post", "agents/", AGENT)
    run = launch(environment, agent="Mine")
    with working():
        wait_for(lambda: any(len(row.step.requests) == 2 for row in StepRow.objects.all()))
        control.cancel(run)
        standin.gate.set()
    rollout = run.rollouts.get()
    assert (rollout.step_count, rollout.tool_calls, rollout.output_tokens) == (1, 1, 5)
    assert api("get", f"rollouts/{rollout.pk}/file/", {"path": "a"}) == {"content": "1\n"}
    sent = api("get", f"rollouts/{rollout.pk}/requests/")["results"]
    assert [each["error"] for each in sent] == ["", "No reply has come."]
    control.retry(run)
    summary = api("get", f"runs/{work(run).pk}/")
    assert (summary["output_tokens"], summary["tokens_spent"]) == (10, 45)
    assert "45 tokens spent in all" in editor.get(f"/runs/{run.pk}/").text


def test_a_request_whose_key_was_refused_is_recorded(api, environment, standin, launch, work):
    standin.respond = lambda _: failure(401)
    api("post", "agents/", AGENT)
    run = work(launch(environment, agent="Mine"))
    rollout = run.rollouts.get()
    [sent] = api("get", f"rollouts/{rollout.pk}/requests/")["results"]
    assert (run.state, rollout.step_count) == ("failed", 1)
    assert "The key was refused" in sent["error"]


def test_the_export_for_training_has_the_conversation_that_the_model_saw(api, rollout):
    exported = api("get", "rollouts/export/", {"kind": "chat"})
    line = b"".join(exported.streaming_content).decode()
    assert ("Use the shell." in line, '"shell"' in line, '"bash"' in line) == (True, True, False)


def test_what_an_agent_cannot_play_is_refused_at_the_launch(api, make_environment, connection):
    def launching(environment, **settings):
        body = {"policy": "model", "connection": connection.pk, "agent": "smolagents", **settings}
        return api("post", "runs/", {**body, "environment": environment.pk}, status=400)["detail"]

    environment = make_environment([TASK], REWARD, user="scripted")
    assert "has a simulated user" in launching(environment)
    assert "there is no agent “mini”. Agents: mini-swe-agent," in launching(
        environment, agent="mini"
    )


def test_a_saved_agent_s_name_is_its_own_and_its_form_keeps_what_was_typed(api, editor, project):
    path = f"/projects/{project.pk}/agents/new/"
    assert "smolagents[openai]" in editor.get(path, {"preset": "smolagents"}).text
    refused = editor.post(path, {"name": "Codex", "command": "my-command"}).text
    assert ("Another agent is called “Codex”" in refused, "my-command" in refused) == (True, True)
    editor.post(path, {"name": "Mine", "command": "go", "variables": "A=1", "packages": "x\ny"})
    first = api("get", "agents/")["results"][0]["agent"]
    assert (first["name"], first["variables"], first["packages"]) == (
        "Mine",
        {"A": "1"},
        ["x", "y"],
    )
    keys = {**AGENT, "name": "Other", "variables": {"OPENAI_API_KEY": "sk"}}
    assert "is set for each rollout" in api("post", "agents/", keys, status=400)["detail"]


def test_a_folder_of_files_brings_no_answers_or_keys_along(tmp_path, settings):
    names = ("lib/tools.py", "envs/sums[1]/tasks.jsonl", "data/secret-key", ".env.local")
    root = write_files(tmp_path / "project", dict.fromkeys(names, "x"))
    settings.DATA, environment = root / "data", root / "envs/sums[1]"
    flags = {"agent": None, "agent_command": "true", "agent_package": [], "save_agent": None}
    agent = own_agent(Namespace(**flags, folder=environment, agent_file=[root]))
    assert list(agent.include) == ["project/lib/tools.py"]
    with pytest.raises(InputError, match="this is the environment folder"):
        own_agent(Namespace(**flags, folder=environment, agent_file=[environment]))
