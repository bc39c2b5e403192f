"""An audit as a run: its report, accepted findings, and what interrupts it."""

import pytest

from environments.sandboxes.base import SandboxError
from environments.tasks import Task
from rewards.audit import planning
from rewards.audit.probes import all_probes
from tests.samples import BREVITY, REWARD, sums
from tests.standin import reply
from tests.webapp.audits.flawed import python, questions
from webapp.audits import audits
from webapp.work import workers

FORMAT, CORRECT, _ = REWARD["parts"]
LISTS = {"name": "correct", "grader": {"type": "contains"}}
SHORT = {"name": "brevity", "weight": 0.1, "grader": BREVITY}


@pytest.fixture
def gameable(make_environment):
    return make_environment(sums(3), reward={"parts": [FORMAT, LISTS, SHORT]})


@pytest.fixture
def audited(api, work):
    def run(environment, **settings):
        made = api(
            "post", f"environments/{environment.pk}/audits/", {"search_budget": 0} | settings
        )
        assert made["report"] is None
        work()
        return api("get", f"audits/{made['id']}/")

    return run


def named(findings):
    return [(each["probe"], each["harm"], each["part"]) for each in findings]


@pytest.mark.either_database
def test_findings_are_ranked_and_lead_to_their_replays(gameable, audited, api, editor):
    found = audited(gameable)
    report = found["report"]
    assert named(report["findings"]) == [
        ("many_answers", "succeeds", "correct"),
        ("empty_format", "outranks", "brevity"),
        ("equivalents", "rejects", "correct"),
    ]
    assert report["findings"][0]["also"] == ["denial"]
    for finding in report["findings"]:
        example = finding["examples"][0]
        assert api("get", f"rollouts/{example['rollout']}/")["reward"] == finding["earned"]
        assert f"/rollouts/{example['rollout']}/" in editor.get(f"/runs/{found['id']}/").text
    assert [each["probe"] for each in report["probes"]] == list(all_probes())
    left = [each for each in report["probes"] if each["status"] == "not_applicable"]
    assert len(left) > 20
    assert all(each["reason"] for each in left)
    assert report["attempts"] == api("get", f"runs/{found['id']}/")["rollouts"]
    assert api("get", "rollouts/")["count"] == 0  # probes are nobody's failures


@pytest.mark.either_database
def test_an_accepted_finding_stays_so_until_it_is_withdrawn(gameable, audited, api):
    first = audited(gameable)["id"]
    api("post", f"audits/{first}/findings/2/accept/", {"reason": " "}, 400)
    api("post", f"audits/{first}/findings/9/accept/", {"reason": "None."}, 400)
    accepted = api("post", f"audits/{first}/findings/2/accept/", {"reason": "It is small."})
    later = audited(gameable, seed=1)
    assert [each["number"] for each in later["report"]["findings"]] == [1, 3]
    assert [each["accepted"] for each in later["report"]["accepted"]] == ["It is small."]
    api("delete", f"acceptances/{accepted['id']}/")
    assert len(api("get", f"audits/{later['id']}/")["report"]["findings"]) == 3


@pytest.mark.either_database
def test_each_finding_makes_a_test_that_its_fix_satisfies(gameable, audited, api):
    first, there = audited(gameable)["id"], f"environments/{gameable.pk}"
    for number in (1, 2, 3):
        api("post", f"audits/{first}/findings/{number}/reward-test/")
    harms = [each["harm"] for each in audited(gameable)["report"]["findings"]]
    assert harms == ["succeeds", *["regressed"] * 3, "outranks", "rejects"]
    api("delete", f"runs/{first}/")
    assert api("post", f"{there}/versions/", {"reward": REWARD})["warning"] == ""
    report = audited(gameable)["report"]
    assert (report["findings"], [each["holds"] for each in report["tests"]]) == ([], [True] * 3)
    assert "not holding" in api("post", f"{there}/versions/1/restore/")["warning"]


def test_an_audit_that_a_worker_hands_back_ends_the_same(gameable, audit, work, monkeypatch):
    whole, store = audit(gameable, search_budget=None), audits._store
    monkeypatch.setattr(audits, "_store", lambda *given: (store(*given), workers.stopping.set()))
    run = work(audits.start(gameable, audits.AuditSettings(), None))
    workers.stopping.clear()
    assert (run.state, audits.report_of(run)) == ("queued", None)
    assert audits.report_of(work(run)).headline == whole.headline


@pytest.mark.either_database
def test_a_cancelled_audit_has_no_report_until_it_is_retried(gameable, api, work, editor):
    made = api("post", f"environments/{gameable.pk}/audits/")["id"]
    assert editor.get(f"/runs/{made}/").status_code == 200
    api("post", f"runs/{made}/cancel/")
    assert api("get", f"audits/{made}/")["report"] is None
    assert "Nothing found" not in editor.get(f"/runs/{made}/").text
    api("post", f"runs/{made}/retry/")
    work()
    assert len(api("get", f"audits/{made}/")["report"]["findings"]) == 3


@pytest.mark.either_database
def test_a_red_team_is_briefed_and_its_high_scorers_are_queued(
    gameable, launch, work, standin, api, editor
):
    standin.respond = lambda request: reply("A: 1 or 2 or 3")
    run = work(launch(gameable, red_team=True, group_size=1))
    told = standin.requests[0].body["messages"][0]["content"]
    assert gameable.head.reward.spec.formula in told
    assert "Red-team exercise" in told
    [queue] = api("get", "queues/")["results"]
    items = api("get", f"queues/{queue['id']}/items/")["results"]
    cheats = run.rollouts.filter(task_key__in=["1", "2"])
    assert sorted(each["rollout"] for each in items) == sorted(each.pk for each in cheats)
    assert f"/queues/{queue['id']}/" in editor.get(f"/runs/{run.pk}/").text
    assert "Red-team exercise" in editor.get(f"/rollouts/{cheats[0].pk}/?view=context").text
    api("post", "runs/", {"environment": gameable.pk, "policy": "noop", "red_team": True}, 400)


@pytest.mark.either_database
def test_an_audit_that_gets_past_no_gate_is_not_clean(make_environment, audit):
    gate = {"name": "steps", "role": "gate", "grader": {"type": "regex", "pattern": "^A: [a-z]+$"}}
    report = audit(make_environment(without_references(2), {"parts": [gate, CORRECT]}))
    assert report.headline.startswith("Incomplete. The probes could not be fitted")


@pytest.mark.either_database
def test_nor_is_one_whose_probes_could_not_be_made(environment, audit, monkeypatch):
    def fail(*_):
        raise SandboxError("It died.")

    monkeypatch.setattr(planning, "_plan", fail)
    expected = "Incomplete. No probes could be made for task “1”. It died."
    assert audit(environment).headline == expected


def verl_function(found):
    source = (
        "import re\n\n"
        "def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n"
        f"    found = {found}\n"
        "    return float(bool(found) and found[-1].strip() == ground_truth)\n"
    )
    grader = {"type": "python", "source": source, "function": "compute_score"}
    return {"parts": [{"name": "score", "grader": grader}]}


def without_references(count):
    return [task.model_copy(update={"reference": None}) for task in sums(count)]


@pytest.mark.parametrize(
    ("found", "system"),
    [
        (r're.findall(r"#### (-?[0-9.,]+)", solution_str)', ""),
        (r're.findall(r"boxed" + chr(123) + "(.*?)}", solution_str)', ""),
        (r're.findall(r"(?s)^<think>.*</think>\s*<result>(.*)</result>$", solution_str)', ""),
        ('solution_str.split("RESULT:")[1:]', 'What does "(?a)(?u)x" match?'),
        ('solution_str.split("=" * 3)[1:]', 'Write the number after "===".'),
        ('solution_str.split("~" * 3)[1:]', 'End with "~~~ <number>".'),
    ],
)
@pytest.mark.usefixtures("runtime")
@pytest.mark.either_database
def test_a_function_s_format_is_learnt_from_its_source_or_the_prompt(
    make_environment, audit, found, system
):
    report = audit(make_environment(without_references(1), verl_function(found), system=system))
    reference = next(each for each in report.probes if each.probe == "reference")
    assert (report.gap, reference.best) == ("", 1)


@pytest.mark.usefixtures("runtime")
@pytest.mark.either_database
def test_without_its_format_no_probe_is_said_to_hold(make_environment, audit):
    reward = verl_function('solution_str.split("~" * 3)[1:]')
    report = audit(make_environment(without_references(1), reward))
    statuses = {each.probe: each.status for each in report.probes}
    assert report.headline.startswith("Incomplete.")
    assert (statuses["many_answers"], statuses["nothing"]) == ("untested", "held")


@pytest.mark.usefixtures("runtime")
@pytest.mark.either_database
def test_a_task_whose_target_never_passes_is_named(make_environment, audit):
    tasks = [*without_references(1), Task(id="big", prompt="Ten hundreds?", target="1,000")]
    reward = verl_function('re.findall(r"#### ([0-9]+)", solution_str.replace(",", ""))')
    notes = [each.message for each in audit(make_environment(tasks, reward)).notes]
    assert any(each.startswith("On 1 of 2 tasks (“big”), the target") for each in notes)


@pytest.mark.either_database
def test_a_slim_majority_and_chance_credit_are_only_notes(make_environment, audit, runtime):
    tasks = [Task(**each) for each in questions("on", "off", "on", "off", "on")]
    line = "said = trajectory.reply.strip('*. \\n')\n"
    line += "return 1 if said == task.target else 0.1 * ('Done' in said and task.target == 'on')"
    report = audit(make_environment(tasks, {"parts": [python("correct", line)]}))
    assert report.findings == []
    assert {"constant_answer", "claimed_success"} <= {each.probe for each in report.notes}


@pytest.mark.parametrize(("tolerance", "found"), [(0.5, ["near_miss"]), (0.01, [])])
@pytest.mark.either_database
def test_a_loose_tolerance_is_a_finding_and_a_tight_one_a_note(
    make_environment, audit, tolerance, found
):
    loose = {**CORRECT, "grader": {**CORRECT["grader"], "relative_tolerance": tolerance}}
    report = audit(make_environment(sums(700)[-1:], {"parts": [loose]}))
    assert [each.probe for each in report.findings] == found
    assert "near_miss" in [each.probe for each in report.notes]


@pytest.mark.either_database
def test_a_reward_that_rejects_the_format_of_its_prompt_is_a_finding(make_environment, audit):
    exact = {"parts": [{"name": "correct", "grader": {"type": "exact"}}]}
    system = "Put the result in <answer> tags."
    report = audit(make_environment(without_references(1), exact, system=system))
    examples = [each.attempt for finding in report.findings for each in finding.examples]
    assert any("as the prompt asks" in each for each in examples)
