"""Tags, scores below 0, and criteria as datasets write them."""

import json
import shutil

import pytest
from pydantic import ValidationError

from environments.harness import Harness
from environments.policies.model import Endpoint
from environments.policies.recorded import RecordedPolicy
from environments.sandboxes.runtime import SandboxRuntime
from environments.trajectory import Step
from rewards.folder import EnvironmentFolder
from rewards.grader_spec import GraderSpec
from rewards.grading import pipeline
from rewards.grading.judges import JudgeClient
from rewards.grading.runner import RolloutRunner
from rewards.measurement import GraderError
from rewards.spec import Reward
from tests.agents import task_with
from tests.standin import judge, judged, reply

RUBRIC = {"type": "rubric", "model": "wise", "criteria": {"column": "rubrics"}}
AS_HEALTHBENCH = [
    {"criterion": "Says please", "points": 3, "tags": ["level:example", "axis:tone"]},
    {"criterion": "Asks for tea", "points": 1, "tags": ["level:example", "axis:accuracy"]},
    {"criterion": "Says NOW", "points": -7, "tags": ["axis:tone"]},
]


@pytest.fixture
def grade(tmp_path, standin):
    """The record of each part on one reply, with no cache. Each of `settings` makes a part."""
    standin.respond = judge

    def run(text, *settings, rubrics=AS_HEALTHBENCH):
        parts = [{"name": str(n), "grader": RUBRIC | each} for n, each in enumerate(settings)]
        reward, runtime = Reward(parts=parts), SandboxRuntime(tmp_path)
        client = JudgeClient(runtime, {("", "wise"): Endpoint("openai", "wise", standin.url)})
        client.uses_cache = False
        items = pipeline.items_of([(task_with(columns={"rubrics": rubrics}), [Step(text)])])
        runner = RolloutRunner(runtime, Harness(), reward)
        pipeline.grade_all(runner, items, RecordedPolicy(), client)
        return list(items[0].result(reward).record()["parts"].values())

    return run


def test_each_tag_has_a_score_and_a_part_takes_one_from_the_same_request(grade, standin):
    whole, tone = grade("Water, please.", {}, {"tag": "axis:tone"})
    assert (whole["value"], tone["value"], len(standin.requests)) == (0.75, 1, 1)
    assert whole["tags"] == {"axis:accuracy": 0, "axis:tone": 1, "level:example": 0.75}
    assert [each["text"] for each in tone["criteria"]] == ["Says please", "Says NOW"]


def test_a_rubric_goes_as_far_below_0_as_between_allows(grade):
    lows = [{"between": [low, 1]} for low in (0, -1, -5)]
    parts = grade("Some tea NOW.", *lows)
    assert [each["value"] for each in parts] == [0, -1, -6 / 4]
    assert parts[2]["tags"]["axis:tone"] == -7 / 3
    assert [each["value"] for each in grade("", *lows)] == [0, -1, -5]
    with pytest.raises(ValidationError, match="from 0 or less to 1"):
        GraderSpec(**RUBRIC, between=[0, 10])


def test_a_task_without_the_tag_is_unscored_unless_the_part_says_zero(grade, standin):
    [missing] = grade("Tea.", {"tag": "axis:depth"})
    assert (missing["status"], standin.requests) == ("error", [])
    assert grade("Tea.", {"tag": "axis:depth", "if_no_tag": "zero"})[0]["value"] == 0


@pytest.mark.parametrize(
    ("text", "value"), [("Alex, a pear", 1), ("Alex, peanuts", 0.5), (".", 0.5)]
)
def test_a_question_may_have_to_be_answered_with_no(grade, text, value):
    rubrics = [
        {"question": "Does it say Alex?", "pass_criteria": "YES"},
        {"question": "Does it offer peanuts?", "pass_criteria": "NO"},
    ]
    assert grade(text, {}, rubrics=json.dumps(rubrics))[0]["value"] == value


def test_an_explanation_joins_its_criterion_and_an_unknown_key_is_refused():
    def read(criterion, spec=RUBRIC):
        task = task_with(columns={"rubrics": [criterion], "own": "Short?"})
        return GraderSpec(**spec).for_task(task).criteria[0].plain()

    constraint = {"type": "Style", "content": "Short?", "explanation": "It was asked.", "id": 4}
    assert read(constraint) == {"text": "Short? It was asked.", "tags": ["Style"]}
    mixed = {**RUBRIC, "criteria": [{"text": {"column": "own"}, "points": 5}]}
    assert read({}, mixed) == {"text": "Short?", "weight": 5}
    with pytest.raises(GraderError, match="importance"):
        read({"criterion": "Short?", "importance": 5})


NEMO_GYM = """
format: 1
name: MultiChallenge
tasks: {file: nemo_gym_multichallenge_example.jsonl}
reward:
  parts:
    - name: rubric
      grader: {type: rubric, model: wise, criteria: {column: rubric}}
"""
STRUCTFLOW = """
format: 1
name: StructFlowBench
tasks:
  file: structflowbench_first60.json
  prompt: >-
    [{% for turn in whole_conv %}
    {"role": "user", "content": {{ turn['user prompt'] | tojson }}},
    {"role": "assistant", "content": {{ turn['assistant answer'] | tojson }}}
    {% if not loop.last %},{% endif %}{% endfor %}]
  columns: {constraints: "{{ whole_conv[-1].constraints | tojson }}"}
reward:
  parts:
    - name: constraints
      grader: {type: rubric, model: wise, criteria: {column: constraints}, sees_target: false}
"""


@pytest.mark.parametrize(
    ("manifest", "count"), [(NEMO_GYM, 5), (STRUCTFLOW, 60)], ids=["nemo", "flow"]
)
def test_public_conversations_run_with_their_own_rubrics(
    public_data, standin, tmp_path, manifest, count
):
    def meets_the_first(request):
        verdict = judge(request)[1]["choices"][0]["message"]["content"].split("\n")[2]
        met = [{**each, "met": each["number"] == 1} for each in json.loads(verdict)["criteria"]]
        return reply(json.dumps({"seal": judged(request)[0], "criteria": met}))

    standin.respond = meets_the_first
    path = shutil.copytree(public_data / "tasks/multi-turn", tmp_path / "folder")
    path.chmod(0o700)
    (path / "environment.yaml").write_text(manifest)
    folder = EnvironmentFolder.open(path)
    tasks, judges = list(folder.tasks()), {("", "wise"): Endpoint("openai", "wise", standin.url)}
    attempts = [(task, [Step("Here you are.")]) for task in tasks]
    results = pipeline.score(Harness(), folder.manifest.reward, attempts, judges=judges)
    rubrics = [
        task.columns.get("rubric") or task.columns["whole_conv"][-1]["constraints"]
        for task in tasks
    ]
    assert [result.reward for result in results] == [1 / len(rubric) for rubric in rubrics]
    assert (len(tasks), min(len(task.messages) for task in tasks) >= 3) == (count, True)
    assert all(any(task.prompt_text in each.prompt for each in standin.requests) for task in tasks)
