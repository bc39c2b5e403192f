"""Conversations, environment classes and MCP servers in runs, replays, audits and trainings."""

import io
import json
import zipfile
from dataclasses import replace

import pytest
from pyarrow import parquet

from environments.common.errors import InputError
from environments.formats.tables import TableRow
from environments.harness import Harness
from environments.trajectory import Step, Stop, ToolResult, ToolSpec, Trajectory
from tests.agents import call, task_with
from tests.games import BY_ENV, GAME, GUESS, MCP_SERVER
from tests.samples import PNG, PNG_URL, wait_for
from tests.standin import reply, tool_call
from tests.webapp.markup import unwrapped
from tests.webapp.training.conftest import Trainer
from webapp.catalog import versions
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.imports.tables.merging import TaskImport, TaskMerge
from webapp.runs.models import Rollout, Run
from webapp.training import served_tools
from webapp.training.schemas import regroup_into_turns

pytestmark = pytest.mark.either_database

SECRET = task_with(columns={"secret": 7}, reference={"calls": [{"say": "1"}], "completion": "7"})
CALLS = {"parts": [{"name": "calls", "grader": {"type": "calls"}}]}
PICTURED = task_with(
    prompt=[
        {"role": "system", "content": "Use tools."},
        {"role": "user", "content": "I am <b>Ada</b>."},
        {"role": "assistant", "content": "Hello, Ada."},
        {"role": "user", "content": [{"type": "image", "image": PNG_URL}, "Name its colour."]},
    ],
    tools=[{"name": "colour.name", "parameters": {"is": {"type": "str"}}}, {"name": "give_up"}],
    target=[{"colour.name": {"is": ["red"]}}],
)


@pytest.fixture
def game(make_environment, runtime):
    return make_environment([SECRET], BY_ENV, env=GAME)


def audited(api, work, environment):
    made = api("post", f"environments/{environment.pk}/audits/", {"search_budget": 0})
    work()
    report = api("get", f"audits/{made['id']}/")["report"]
    return [(each["probe"], each["harm"]) for each in report["findings"]]


def regraded(api, work, run):
    return work(Run.objects.get(pk=api("post", f"runs/{run.pk}/regrade/")["id"])).rollouts.get()


def explanation(api, rollout):
    return api("get", f"rollouts/{rollout.pk}/")["parts"]["game"]["explanation"]


def test_a_conversation_with_an_image_and_tools_is_run_replayed_and_audited(
    make_environment, standin, launch, work, editor, api
):
    environment = make_environment([PICTURED], CALLS)
    standin.respond = lambda _: tool_call("colour_name", '{"is": "Red"}')
    rollout = work(launch(environment)).rollouts.get()
    [request] = standin.requests
    assert request.body["messages"] == PICTURED.prompt
    assert (rollout.reward, rollout.steps.get().title) == (1, "colour.name")
    for view in ("step", "context"):
        page = editor.get(f"/rollouts/{rollout.pk}/?view={view}").text
        assert f'src="{PNG_URL}"' in page
        assert "I am &lt;b&gt;Ada" in page
    assert audited(api, work, environment) == []


def test_trainers_get_such_a_task_s_tools_as_text_and_its_image(make_environment, api):
    environment = make_environment([PICTURED], CALLS)

    def download(name):
        return api("get", f"environments/{environment.pk}/versions/1/train/{name}").getvalue()

    row = json.loads(download("train.jsonl"))
    assert '"name":"colour.name"' in row["prompt"][0]["content"][0]["text"]
    assert row["prompt"][-1]["content"][0] == {"type": "image", "image": PNG_URL}
    [for_verl] = parquet.read_table(io.BytesIO(download("train.parquet"))).to_pylist()
    assert for_verl["prompt"][-1]["content"] == "<image>Name its colour."
    assert for_verl["images"][0]["bytes"] == PNG
    said = '<tool_call>{"name": "colour.name", "arguments": {"is": "red"}}</tool_call>'
    attempt = {"task": "1", "digest": row["digest"], "completion": said}
    assert Trainer(api, environment).score([attempt])[0]["reward"] == 1


def test_a_model_plays_a_class_and_a_fork_replays_its_actions(
    game, standin, launch, work, api, editor
):
    standin.respond = lambda request: reply(str(4 + len(request.body["messages"])))
    rollout = work(launch(game)).rollouts.get()
    assert standin.requests[0].prompt == "Do it.\n\nGuess my number."
    assert rollout.reward == 1.75
    page = unwrapped(editor.get(f"/rollouts/{rollout.pk}/?view=transcript").text)
    assert all(text in page for text in ("Guess my number.", "Higher.", "The environment gave 2"))
    fork = {"step": 2, "action": {"say": "9"}, "policy": "reference"}
    forked = Rollout.objects.get(pk=api("post", f"rollouts/{rollout.pk}/fork/", fork)["id"])
    assert work(forked).steps.last().step.user == "Right, in 4."
    assert forked.reward == 1.25
    summary = api("get", f"runs/{rollout.run_id}/")
    assert summary["mean_reward"] == 1.75
    assert editor.get(f"/environments/{game.pk}/reward/").status_code == 200


def test_a_re_grade_plays_the_actions_in_the_edited_class(game, recorded, work, api):
    run = recorded(game, {"1": [list(map(Step, ("1", "7")))]})

    def edit(old, new):
        harness = Harness(env=GAME | {"source": GUESS.replace(old, new)})
        versions.save(game, VersionChange(harness=harness), SaveInfo())
        return regraded(api, work, run)

    assert edit('", 2, True', '", 5, True').reward == 4.75
    assert edit("Higher.", "More.").reason.endswith("Step 1 gave “Higher.” then, and “More.” now.")


def test_a_class_that_does_not_repeat_itself_is_said_to(game, recorded, work, api):
    run = recorded(game, {"1": [list(map(Step, ("dice", "7")))]})
    again = regraded(api, work, run)
    assert again.reward == 2
    assert "does not repeat itself. Step 1 gave" in explanation(api, again)
    fork = {"step": 2, "policy": "original"}
    made = api("post", f"rollouts/{run.rollouts.get().pk}/fork/", fork)
    assert "does not repeat itself" in work(Rollout.objects.get(pk=made["id"])).reason


def test_a_blind_reviewer_is_not_told_what_the_class_gave(game, recorded, api, person):
    ann = person("ann")
    rollout = recorded(game, {"1": [list(map(Step, ("1", "7")))]}).rollouts.get()
    asked = {"name": "Blind", "hides_reward": True, "filter": {"ids": [rollout.pk]}}
    queue = api("post", "queues/", {**asked, "reviewers": ["ann"]})
    [item] = api("get", f"queues/{queue['id']}/items/")["results"]
    page = ann.pages.get(f"/items/{item['id']}/").text
    assert "Higher." in page
    assert "The environment gave" not in unwrapped(page)
    steps = ann("get", f"rollouts/{rollout.pk}/")["steps"]
    assert [step.get("reward") for step in steps] == [None, None]


def test_tasks_with_one_prompt_are_different_problems_to_a_class(game):
    rows = [TableRow.of(n, "t", "", {"prompt": "Play.", "secret": n}) for n in range(1, 11)]
    options = TaskImport(mode="replace", hold_out_percent=30)
    merged = list(TaskMerge(game.head, options).tasks_to_save(rows))
    assert sum(task.split == "held_out" for task in merged) == 3


def test_a_class_pays_nothing_for_a_win_after_the_turn_limit():
    turns = [*(call("look", at=n) for n in range(3)), Step("7")]
    played = [replace(turn, results=[ToolResult("c", "")], reward=-0.1) for turn in turns[:3]]
    played.append(Step("7", stop=Stop.FINISHED, reward=1, ends=True))
    told = regroup_into_turns(Trajectory("", "", played), turns, Harness(env=GAME, max_turns=2))
    assert [step.reward for step in told.steps] == [-0.1, -0.1]


def test_a_crash_shows_its_traceback_in_the_replay(game, recorded, editor):
    rollout = recorded(game, {"1": ["crash"]}).rollouts.get()
    assert rollout.state == "unscored"
    assert "return self.moves / 0" in editor.get(rollout.get_absolute_url()).text


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("", "", None),
        ('"Lower.", -0.25', '"Lower.", 0.1', ("repeated_action", "outranks")),
        ("not action.strip().isdecimal() or ", "", ("odd_action", "escapes")),
    ],
)
def test_a_class_is_audited(make_environment, runtime, api, work, old, new, finding):
    environment = make_environment([SECRET], BY_ENV, env=GAME | {"source": GUESS.replace(old, new)})
    assert audited(api, work, environment) == ([finding] if finding else [])


def test_a_person_sees_the_first_observation_before_acting(game, worker, editor):
    editor.post(f"/environments/{game.pk}/launch/", {"policy": "person"})
    path = f"/rollouts/{Rollout.objects.get().pk}/play/"
    wait_for(lambda: "Guess my number." in editor.get(path).text)
    editor.post(path, {"step": 1, "say": "7"})
    assert wait_for(lambda: Rollout.objects.get().reward) == 2


def test_a_trainer_plays_a_class_by_turns_and_by_calls(game, worker, api):
    trainer = Trainer(api, game, seed_count=1)
    episode = trainer.reset()
    assert (episode["text"], episode["opening"]) == (
        "Do it.\n\nGuess my number.",
        "Guess my number.",
    )
    assert trainer.step(episode, say="9")["text"] == "Lower."
    assert trainer.step(episode, say="7")["reward"] == 1.75

    episode = trainer.reset(by_call=True)
    trainer.step(episode, say="9")
    speak = {"function": {"name": "message_user", "arguments": {"text": "9"}}}
    said = [{"role": "assistant", "tool_calls": [speak]}, {"role": "assistant", "content": "7"}]
    [result] = trainer.score([{"task": 1, "episode": episode["episode"], "completion": said}])
    assert result["reward"] == 1.75


def test_an_mcp_server_is_run_forked_and_offered_to_trainers(
    make_environment, runtime, standin, launch, worker, api, editor
):
    add = {"tool": "add", "arguments": {"amount": 3}}
    task = task_with(target="6", reference={"calls": [add, add], "completion": "6"})
    reward = {"parts": [{"name": "total", "grader": {"type": "exact"}}]}
    environment = make_environment([task], reward, mcp_servers=[MCP_SERVER])

    def respond(request):
        last = request.body["messages"][-1]["content"]
        return reply(last) if last == "6" else tool_call("add", '{"amount": 3}')

    def ended(path):
        return wait_for(lambda: (found := api("get", path))["reward"] is not None and found, 300)

    standin.respond = respond
    path = f"rollouts/{launch(environment).rollouts.get().pk}/"
    assert ended(path)["reward"] == 1
    assert "Add to the total" in editor.get(f"/{path}?view=context").text
    forked = api(
        "post",
        f"{path}fork/",
        {"step": 2, "policy": "model", "connection": Run.objects.get().connection_id},
    )
    assert [step["content"] for step in ended(f"rollouts/{forked['id']}/")["steps"]] == [
        "",
        "",
        "6",
    ]
    facts = api("get", f"environments/{environment.pk}/versions/1/train/")
    assert [tool["name"] for tool in facts["tools"]] == ["add"]
    with pytest.raises(InputError, match="has tools that others lack: buy"):
        served_tools.check_offered(
            environment.head, task, [ToolSpec(n, "", {}) for n in ("add", "buy")]
        )
    made = api("post", f"environments/{environment.pk}/audits/", {"search_budget": 20})
    audit = f"audits/{made['id']}/"
    [finding] = wait_for(lambda: api("get", audit)["report"], 300)["findings"]
    assert (finding["probe"], finding["harm"]) == ("equivalents", "rejects")


def test_a_generator_s_files_are_in_versions_diffs_and_exports(
    make_environment, runtime, api, work
):
    environment = make_environment()
    source = 'from words import WORD\ndef generate(seed): return {"prompt": f"{WORD} {seed}"}'
    for word in ("Hello", "Howdy"):
        files = {"source": source, "file": "make.py", "include": {"words.py": f"WORD = {word!r}"}}
        asked = {"generator": {**files, "count": 2}, "mode": "replace"}
        api("post", f"environments/{environment.pk}/tasks/generate/", asked)
        work()
    path = f"environments/{environment.pk}/versions"
    assert any("Howdy" in line for line in api("get", f"{path}/3/diff/")["generator"])
    export = zipfile.ZipFile(io.BytesIO(api("get", f"{path}/2/export/").getvalue()))
    assert export.read("sums/words.py") == b"WORD = 'Hello'"
    assert b"Hello 1" in export.read("sums/tasks.jsonl")


def test_a_framework_that_cannot_be_had_leads_back_to_its_form(project, editor, work, runtime):
    path = f"/projects/{project.pk}/environments/from-framework/"
    assert "is none of reasoning-gym:NAME" in editor.post(path, {"source": "gym:x"}).text
    upload = editor.post(path, {"source": "verifiers:/etc", "count": 5}).url
    work()
    page = editor.get(upload, follow=True).text
    assert "verifiers:/etc: give a package’s name" in page
    assert 'value="5"' in page
