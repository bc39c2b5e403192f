import re

import pytest
from playwright.sync_api import expect

from tests.samples import REWARD, ROOT, sums
from tests.standin import reply, solve, tool_call


@pytest.fixture(scope="module", autouse=True)
def _word_problems(site):
    folder = ROOT / "examples/word-problems"
    site.call("run", folder, "--policy", f"recorded:{folder}/attempts.jsonl").check_returncode()


def multi_step_rollout(site):
    return site.api("runs/1/rollouts/")["results"][0]["id"]


def test_replay_by_keys_scrubber_play_and_back(page, site):
    page.goto(f"/rollouts/{multi_step_rollout(site)}/")
    title = page.locator("#viewer h2")
    expect(title).to_have_text("Step 4 · Reply")
    page.keyboard.press("k")
    expect(title).to_have_text("Step 3 · calculator")
    page.get_by_role("slider").fill("1")
    expect(page.locator(".call.failed")).to_contain_text("Unknown operator")
    page.keyboard.press("r")
    expect(page.locator("#viewer")).to_contain_text('"tool_calls"')
    page.reload()
    expect(page.locator("#viewer")).to_contain_text("14 x 12")
    page.keyboard.press("t")
    expect(page.locator(".call")).to_have_count(3)
    page.go_back()
    page.go_back()
    expect(page.locator(".call")).to_have_count(1)
    page.get_by_role("button", name="Play").click()
    expect(title).to_have_text("Step 4 · Reply")
    expect(page.get_by_role("button", name="Play")).to_be_visible()
    page.keyboard.press("]")
    expect(page.get_by_role("heading", level=1)).to_have_text("Task 1 · attempt 2")
    page.keyboard.press("n")
    expect(page.get_by_role("heading", level=1)).to_have_text("Task 2 · attempt 1")


def test_a_bar_of_a_chart_leads_to_its_rollouts(page, site):
    multi_step_rollout(site)
    page.goto("/runs/1/")
    page.locator("#chart-part-2 a").last.click()
    page.wait_for_url(re.compile("part=correct"))
    right = round(site.api("runs/1/")["parts"][1]["mean"] * 128)
    expect(page.locator("#rollouts h2")).to_have_text(f"{right} rollouts")
    page.locator("#rollouts tbody a").first.click()
    for _ in range(3):
        expect(page.locator(".verdict")).to_contain_text("success")
        with page.expect_navigation():
            page.get_by_role("link", name="Next in the list").click()


def test_a_model_run_is_watched_live_cancelled_and_retried(page, site, standin):
    def respond(request):
        if request.prompt == "Say OK.":
            return reply("OK")
        if len(request.body["messages"]) == 1:
            return tool_call("search", "{}")
        standin.gate.wait(120)
        return solve(request)

    standin.respond = respond
    page.goto("/projects/1/models/new/")
    for label, text in {"Name": "Stand-in", "Address": standin.url, "Model": "tiny"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Test").click()
    expect(page.get_by_text("It answered “OK”")).to_be_visible()

    tasks = [task.plain() for task in sums(3)]
    made = site.api("environments/", {"name": "Sums", "tasks": tasks, "reward": REWARD})
    page.goto(f"/environments/{made['id']}/launch/")
    page.get_by_label("Group size").fill("2")
    page.get_by_label("Temperature").fill("0.7")
    expect(page.locator("#size")).to_have_text("6 rollouts of 3 tasks")
    page.get_by_role("button", name="Launch").click()
    expect(page.locator(".grid .running")).to_have_count(6)
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Retry 6 unscored").click()
    page.get_by_role("link", name="2 · 1", exact=True).click()
    expect(page.locator("#viewer")).to_contain_text("there is no tool “search”")
    standin.gate.set()
    expect(page.get_by_test_id("reward")).to_have_text("1.10")
    expect(page.locator("#viewer")).to_contain_text("A: 3")
    assert standin.requests[-1].body["temperature"] == 0.7
