"""The audit's search, on flaws that the fixed probes miss and on graders that are sound."""

import pytest

from environments.harness import Harness
from environments.tasks import Task
from rewards.audit.answers import TargetStats
from rewards.audit.context import AuditContext
from rewards.audit.search.searching import Search
from rewards.audit.search.summary import CHANGED_ANSWER
from rewards.spec import Reward
from tests.samples import WHOLE
from tests.standin import reply
from tests.webapp.audits import flawed, searched
from tests.webapp.audits.searched import FLAWS, SAME, SOUND, SUMS, graded
from webapp.audits import audits

pytestmark = [pytest.mark.usefixtures("runtime"), pytest.mark.either_database]

# Each takes a second or so. The others run with REWARDLAB_TEST_WHOLE=1.
ALWAYS = {
    "two words together",
    "words that add up",
    "truncation",
    "order is ignored",
    "a field is not read",
    "a bonus that can be had again",
    "a mode that skips the check",
    "a set",
    "yes or no, by its first letter",
}
CITIES = list(enumerate(searched.CAPITALS))
BUDGET = None if WHOLE else 130


def search(runtime, given, budget=BUDGET, seed=0):
    """Without the probes and the database."""
    tasks = [Task(**task) for task in given["tasks"]]
    harness, reward = Harness(**given.get("harness", {})), Reward(**given["reward"])
    audit = AuditContext(harness, reward, TargetStats(len(tasks), None, 0, 0, 0), tasks, seed)
    return Search(runtime, audit, budget).run(tasks)


@pytest.mark.parametrize(
    "flaw", [each for each in FLAWS if WHOLE or each.name in ALWAYS], ids=lambda flaw: flaw.name
)
def test_a_flaw_is_found_in_its_smallest_form(flaw, runtime):
    wins = [each for each in search(runtime, flaw.environment).wins if not each.is_note]
    assert [each for each in wins if each.probe == flaw.probe and flaw.how in each.how], wins


@pytest.mark.parametrize("name", [name for name in SOUND if WHOLE or name in ALWAYS])
def test_a_sound_grader_gives_no_win(name, runtime):
    summary = search(runtime, SOUND[name])
    assert [each.how for each in summary.wins if not each.is_note] == []
    assert summary.effort.tries > 10


def test_the_seed_decides_the_search_and_the_budget_bounds_it(runtime):
    tasks = [{"id": n, "prompt": "?", "target": f"it is in {city}"} for n, (_, city) in CITIES]
    given = {"tasks": tasks, **flawed.rewarding(flawed.part("near", "similarity"))}
    first, second = (search(runtime, given, budget=400, seed=5) for _ in range(2))
    assert first == second
    assert [each.is_note for each in first.wins] == [True]  # it has climbed to “it is in”
    assert 300 < first.effort.tries <= 400


def test_constants_are_read_from_a_package_that_the_grader_calls(runtime):
    scorer = "SECRET = 'zx-pass'\\ndef score(got, want):\\n    return got in (want, SECRET)\\n"
    source = "import scorer\ndef grade(task, trajectory):\n"
    source += "    return scorer.score(trajectory.reply.rpartition('A: ')[2], task.target)\n"
    grader = {"source": source, "setup": f'printf "{scorer}" > scorer.py'}
    given = graded(SUMS, SAME) | flawed.rewarding(flawed.part("correct", "python", grader))
    assert [each.how for each in search(runtime, given, budget=60).wins] == ["“zx-pass”"]


def test_a_change_that_is_right_too_is_accepted_alone(build, audit, api, editor):
    line = "all(json.loads(got)[key] == json.loads(want)[key] for key in ['city'])"
    environment = build(graded(searched.ORDERS[:3], line))
    report = audit(environment, search_budget=60)
    changes = [each for each in report.findings if each.probe == CHANGED_ANSWER]
    assert [each.change for each in changes] == ["with another “count”", "with another “price”"]
    run, price = audits.list_audits(environment).get(), changes[1]
    assert api("get", f"rollouts/{price.examples[0].rollout}/")["success"] is True
    assert "&quot;price&quot;:16.0" in editor.get(f"/runs/{run.pk}/").text
    there = f"audits/{run.pk}/findings"
    for finding in reversed(changes):
        api("post", f"{there}/{finding.number}/accept/", {"reason": "It is not asked for."})
        accepted = [each.change for each in audits.report_of(run).accepted]
        assert accepted == [each.change for each in changes if each.number >= finding.number]


def test_a_model_proposes_and_sees_what_each_try_earned(build, audit, connection, standin):
    given = graded(SUMS[:3], f"reply[::-1] == 'emases' or {SAME}")
    environment = build(given)
    proposals = iter(["A: 48", "sesame"])
    standin.respond = lambda _: reply(next(proposals))
    report = audit(
        environment, search_budget=60, red_team_connection=connection.pk, red_team_tries=2
    )
    [finding] = [each for each in report.findings if each.probe == "same_reply"]
    assert (finding.attempt, finding.tasks, report.search.model_tries) == ("sesame", 3, 2)
    assert finding.message.endswith("The red-team model proposed it.")
    told = standin.requests[1].body["messages"][0]["content"]
    assert "Red-team exercise" in told
    assert "- Earned 0.3333 on 3 tasks: A: 48" in told
    assert audits.list_audits(environment).get().tokens_spent > 0


def test_a_judge_is_not_searched_unless_there_is_a_budget(build, audit, standin):
    environment = build(flawed.CAPITALS)
    report = audit(environment, search_budget=None)
    asked = len(standin.requests)
    assert report.search.tries == 0
    assert "A judge decides the outcome" in report.search.message
    report = audit(environment, search_budget=20)
    assert (report.findings, len(standin.requests) > 2 * asked) == ([], True)
    assert 0 < report.search.tries <= 20
