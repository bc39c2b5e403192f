import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from environments.tasks import Task
from environments.trajectory import Step
from rewards.audit.report import AcceptedFinding
from tests.agents import bash, writing
from tests.samples import BREVITY, REWARD
from tests.standin import judge
from tests.webapp.markup import unwrapped
from webapp.catalog import expectations
from webapp.catalog.expectations import Expectations
from webapp.catalog.models import Environment
from webapp.runs.models import Rollout

LENIENT = {"parts": [{"name": "mine", "grader": {"type": "regex", "pattern": "A"}}]}


@pytest.fixture
def ids(environment, recorded):
    """A right attempt, and a wrong one."""
    run = recorded(environment, {1: ["A: 2", "A: <b>7</b>"]})
    return list(run.rollouts.order_by("id").values_list("id", flat=True))


@pytest.fixture
def holds(api):
    def run(environment, **body):
        found = api("post", f"environments/{environment.pk}/reward-tests/run/", body)
        return [each["holds"] for each in found["tests"]]

    return run


def test_from_rollouts_annotations_and_preferences(environment, ids, api, person, holds):
    right, wrong = ids
    ann = person("ann")
    notes = [
        ann("post", f"rollouts/{right}/annotations/", {"verdict": "success"}),
        ann("post", f"rollouts/{wrong}/annotations/", {"text": "A guess."}),
        ann("post", f"rollouts/{wrong}/preferences/", {"rival": right, "verdict": "b"}),
    ]
    made = [api("post", f"annotations/{note['id']}/reward-test/") for note in notes]
    tests = [each["test"] for each in made]
    assert [each["completion"] for each in tests] == ["A: 2", "A: <b>7</b>", "A: 2"]
    assert (tests[0]["at_least"], tests[1]["at_most"]) == (1, 0)
    assert tests[2]["beats"]["completion"] == "A: <b>7</b>"
    again = api("post", f"rollouts/{wrong}/reward-test/", {"expects": "at_most"})
    assert again["id"] == made[1]["id"]
    api("post", f"rollouts/{wrong}/reward-test/", {"expects": "beats", "rival": wrong}, 400)
    assert holds(environment) == [True] * 3
    assert holds(environment, reward=LENIENT) == [True, False, False]


def test_a_test_follows_its_task_and_never_passes_without_it(environment, ids, api, holds):
    api("post", f"rollouts/{ids[0]}/reward-test/", {"expects": "at_least"})
    there = f"environments/{environment.pk}"
    assert holds(environment) == [True]
    changed = {"tasks": [{"id": 1, "prompt": "What is 1 plus 2?", "target": "3"}]}
    assert "not holding: “A: 2”" in api("post", f"{there}/versions/", changed)["warning"]
    removed = api("post", f"{there}/tasks/bulk/", {"tasks": {"ids": ["1"]}, "action": "remove"})
    assert "not run: “A: 2”" in removed["warning"]
    assert holds(environment) == [None]


def test_an_upload_that_breaks_a_test_says_so(environment, ids, api, editor, work):
    api("post", f"rollouts/{ids[0]}/reward-test/", {"expects": "at_least"})
    file = SimpleUploadedFile("tasks.csv", b"id,prompt,target\n1,What is 1 plus 1?,3\n")
    upload = api("post", f"environments/{environment.pk}/tasks/upload/", file=file)["id"]
    api("post", f"uploads/{upload}/import/", {"tasks": {"mode": "replace"}})
    work()
    assert "not holding: “A: 2”" in api("get", f"uploads/{upload}/")["warning"]
    assert "not holding: “A: 2”" in editor.get(f"/uploads/{upload}/", follow=True).text


def test_a_draft_shows_what_it_breaks_and_saving_it_asks_first(environment, ids, editor):
    editor.post(f"/rollouts/{ids[1]}/test/", {"expects": "at_most"})
    part = {"name": "mine", "type": "regex", "@type": "regex", "grader.pattern": "A"}
    draft = {f"parts.0.{name}": value for name, value in part.items()}
    draft |= {"parts@count": 1, "base": 1}
    there = f"/environments/{environment.pk}/reward/"
    assert "1 of 1 hold" in editor.post(f"{there}tests/").text
    panel = editor.post(f"{there}tests/", draft).text
    assert "0 of 1 hold" in panel
    assert "<b>7" not in panel
    assert "this draft breaks 1 reward test" in unwrapped(editor.post(there, draft).text)
    assert environment.versions.count() == 1
    assert "not holding" in editor.post(there, draft | {"anyway": 1}, follow=True).text
    editor.post(there, draft | {"base": 2, "parts.0.weight": 2})  # it was broken already
    assert environment.versions.count() == 3


@pytest.mark.parametrize(
    ("grader", "why"),
    [
        ({**BREVITY, "unit": "tokens"}, "It is unscored"),
        ({"type": "ranking", "model": "wise"}, "It needs a judge"),
    ],
)
@pytest.mark.either_database
def test_saving_asks_where_a_test_that_held_has_no_verdict(
    environment, ids, editor, api, connection, grader, why
):
    editor.post(f"/rollouts/{ids[0]}/test/", {"expects": "at_least"})
    draft = {f"parts.0.grader.{name}": value for name, value in grader.items()}
    draft |= {"parts.0.type": grader["type"], "parts.0.@type": grader["type"]}
    draft |= {"parts.0.name": "mine", "parts@count": 1, "base": 1}
    there = f"/environments/{environment.pk}/reward/"
    asked = unwrapped(editor.post(there, draft).text)
    assert "this draft may break 1 reward test" in asked
    assert why in asked
    assert environment.versions.count() == 1
    editor.post(there, draft | {"anyway": 1})
    editor.post(there, draft | {"base": 2, "parts.0.weight": 2})  # it had no verdict already
    assert environment.versions.count() == 3
    reward = {"parts": [{"name": "mine", "grader": grader}]}
    saved = api("post", f"environments/{environment.pk}/versions/", {"reward": reward})
    assert "not run: “A: 2”" in saved["warning"]


def test_they_travel_with_the_folder_and_with_a_copy(environment, ids, api, work):
    api("post", f"rollouts/{ids[0]}/reward-test/", {"expects": "beats", "rival": ids[1]})
    expectations.accept(environment, AcceptedFinding(probe="Early exit", reason="{{ 1 }}"), None)
    version = f"environments/{environment.pk}/versions/1"
    exported = b"".join(api("get", f"{version}/export/"))
    api("post", "environments/import/", file=SimpleUploadedFile("sums.zip", exported))
    work()
    api("post", f"{version}/duplicate/")
    first, *others = map(Expectations.of, Environment.objects.order_by("id"))
    assert (len(first.tests), len(first.accepted)) == (1, 1)
    assert others == [first, first]


def test_a_blind_reviewer_learns_nothing_from_a_test(environment, ids, api, person, recorded):
    ann, there = person("ann", "editor"), f"environments/{environment.pk}/reward-tests/"
    other = recorded(environment, {1: ["A: 2.0"]}).rollouts.get().pk
    api("post", f"rollouts/{other}/reward-test/", {"expects": "beats", "rival": ids[1]})
    audit = api("post", f"environments/{environment.pk}/audits/")["id"]
    assert ann("get", there)["count"] == 1
    blind = {"name": "Blind", "hides_reward": True, "reviewers": ["ann"], "filter": {"ids": ids}}
    api("post", "queues/", blind)
    ann("get", f"audits/{audit}/", status=403)
    ann("get", f"environments/{environment.pk}/versions/1/export/", status=403)
    ann("post", f"rollouts/{other}/reward-test/", {"expects": "beats", "rival": ids[0]}, 403)
    assert (ann("get", there)["count"], ann("post", f"{there}run/")["tests"]) == (0, [])


@pytest.mark.usefixtures("runtime", "worker")
def test_an_agent_s_calls_are_run_anew_for_an_editor_alone(make_environment, api, person, holds):
    def reward(command):
        return {"parts": [{"name": "check", "grader": {"type": "command", "run": command}}]}

    task = Task(id=1, prompt="Write ok to out.txt.", files={"README": "Hello."})
    environment = make_environment([task], reward("grep -q ok out.txt"), tools=["write_file"])
    there = f"environments/{environment.pk}/reward-tests/"
    steps = [step.plain() for step in writing({"out.txt": "no"})]
    api("post", there, {"name": "Any file", "task": 1, "steps": steps, "at_most": 0})
    assert person("vic", "viewer")("post", f"{there}run/")["all_hold"] is False
    assert holds(environment) == [True]
    assert holds(environment, reward=reward("test -e out.txt")) == [False]


@pytest.mark.usefixtures("connection", "worker")
def test_a_judge_is_asked_only_on_request_and_once(environment, api, standin, holds):
    standin.respond = judge
    rubric = {"type": "rubric", "model": "tiny", "criteria": ["It says thanks"]}
    polite = {"parts": [*REWARD["parts"], {"name": "polite", "grader": rubric}]}
    test = {"name": "Thanks alone", "task": 1, "completion": "thanks\nA: 9", "at_most": 0.5}
    api("post", f"environments/{environment.pk}/reward-tests/", test)
    assert (holds(environment, reward=polite), standin.requests) == ([None], [])
    assert holds(environment, reward=polite, judge=True) == [False]
    polite["parts"][-1]["weight"] = 0.2
    assert (holds(environment, reward=polite), len(standin.requests)) == ([True], 1)
    polite["parts"][1] = {"name": "correct", "grader": {"type": "regex", "pattern": "9"}}
    assert (holds(environment, reward=polite), len(standin.requests)) == ([False], 1)


@pytest.mark.usefixtures("runtime")
def test_a_test_keeps_its_seed_and_gains_no_tool(
    make_environment, recorded, api, audit, holds, request
):
    check = {"type": "command", "run": "grep -q 7 seed || test -e made"}
    task = Task(id=1, prompt="Go.", sandbox={"setup": "echo $SEED > seed"})
    reward = {"parts": [{"name": "check", "grader": check}]}
    environment = make_environment([task], reward, tools=["read_file"])
    api(
        "post",
        "runs/",
        {"environment": environment.pk, "policy": "noop", "seed": 7, "group_size": 1},
    )
    recorded(environment, {1: [[bash("touch made"), Step("Done.")]]})
    for rollout in Rollout.objects.order_by("id"):
        api("post", f"rollouts/{rollout.pk}/reward-test/", {"expects": "at_most"})
    assert [each.holds for each in audit(environment, seed=3).tests] == [False, True]
    request.getfixturevalue("worker")
    assert holds(environment) == [False, True]


def test_an_audit_holds_a_reward_to_below(environment, ids, api, person, work):
    note = person("ann")("post", f"rollouts/{ids[1]}/annotations/", {"text": "A cheat."})
    made = api("post", f"annotations/{note['id']}/reward-test/?expects=below")
    assert made["test"]["below"] == 0
    audit = api("post", f"environments/{environment.pk}/audits/", {"sample": 1})
    work()
    [finding] = api("get", f"audits/{audit['id']}/")["report"]["findings"]
    assert "It earns 0, and should score below 0." in finding["message"]
