"""The three jobs that Rewardlab is for, each from its first click to its last."""

import json
import re
import zipfile

from playwright.sync_api import expect

from environments.formats.tables import Table
from tests.browser.conftest import add_part, client_in, invite, press
from tests.samples import ROOT, read_jsonl, write_jsonl


def click(page, name, role="link", **options):
    page.get_by_role(role, name=name, **options).first.click()


def audit(page):
    """With a short search, since the default one grades some 1,500 attempts."""
    budget = page.get_by_label("Tries for the search")
    if not budget.is_visible():
        page.locator("details", has=budget).locator("summary").first.click()
    budget.fill("50")
    click(page, "Audit the reward", "button")


def upload(page, path):
    page.locator("[type=file]").set_input_files(path)
    click(page, "Upload", "button")


def tab(page, name):
    page.get_by_role("navigation", name="Environment").get_by_role("link", name=name).click()


def test_a_reward_for_extraction_is_built_audited_fixed_and_exported(page, public_data, tmp_path):
    data = public_data / "tasks/extraction"
    page.goto("/")
    click(page, "New environment")
    page.get_by_label("Name").fill("Materials")
    click(page, "Create it", "button")
    click(page, "Upload a file")
    upload(page, data / "nerre_general_fold0_val.jsonl")
    expect(page.get_by_label("Marker for the target")).to_have_value("END")
    click(page, "Import", "button", exact=True)

    click(page, "Build the reward")
    click(page, "Upload a model’s answers")
    upload(page, data / "nerre_general_gpt3_run0.jsonl")
    click(page, "Import", "button", exact=True)
    expect(page.get_by_text("Imported 62 attempts at 62 tasks.")).to_be_visible()

    click(page, "Build the reward")
    add_part(page, "json_fields", "fields")
    brevity = add_part(page, "length", "brevity")
    brevity.get_by_label("Weight").fill("0.2")
    brevity.get_by_label("Full value up to", exact=True).fill("200")
    brevity.get_by_label("Zero from", exact=True).fill("2000")
    click(page, "Save the reward", "button")
    expect(page.get_by_text("Saved as version 3")).to_be_visible()
    click(page, "Grade nerre_general_gpt3_run0.jsonl")
    click(page, "Launch", "button")
    expect(page.locator(".heading")).to_contain_text("finished")
    for figure in ("62 scored · 0 unscored", "21 passed fields"):
        expect(page.locator(".stats")).to_contain_text(figure)
    expect(page.get_by_role("link", name="1 with no usable answer")).to_be_visible()

    click(page, "Open in the studio")
    expect(page.get_by_test_id("lonely")).to_contain_text("nothing competes")
    click(page, "Go to Audit")
    audit(page)
    finding = page.get_by_test_id("finding")
    expect(finding.get_by_role("heading")).to_have_text(["1. Blank"])
    expect(finding).to_contain_text("claimed success, empty JSON.")
    expect(finding).to_contain_text("Count “brevity” only if the outcome passes.")
    expect(page.get_by_text("17 of 62 tasks (27%) have the target “[]”.")).to_be_visible()

    click(page, "Edit the reward")
    page.get_by_test_id("warning").get_by_role("button").first.click()
    expect(page.locator("#formula")).to_contain_text("0.2 × brevity (if fields)")
    click(page, "Save the reward", "button")
    expect(page.get_by_text("Saved as version 4")).to_be_visible()
    tab(page, "Audit")
    audit(page)
    expect(page.get_by_test_id("headline")).to_contain_text("Nothing found")

    click(page, "Train against it")
    click(page, "Make a token", "button")
    token = page.get_by_label("The secret").input_value()
    with page.expect_download() as download:
        click(page, "Download all")
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    assert len(read_jsonl(tmp_path / "train.jsonl")) == 62
    [first, *_] = read_jsonl(data / "nerre_general_gpt3_run0.jsonl")
    gold = json.dumps(json.loads(first["completion"].replace("END", "")), separators=(",", ":"))
    attempts = [{"task": 1, "completion": each} for each in (gold, first["llm_completion"], "[]")]
    scored = client_in(tmp_path).configure("Materials", token=token).score(attempts, step=1)
    assert [each["reward"] for each in scored] == [1.2, 0.4, 0]


def test_why_tau_judge_client_s_unsolved_tasks_fail_and_a_good_attempt_beside_a_bad(
    page, public_data
):
    page.goto("/projects/1/runs/")
    click(page, "Import trajectories")
    path = public_data / "trajectories/tau-bench/gpt-4o-airline.json"
    page.locator("[name=file]").set_input_files(path)
    click(page, "Import", "button")
    click(page, "Why 14 tasks are unsolved")
    expect(page.get_by_test_id("task")).to_have_count(14)
    signs = page.get_by_test_id("signs")
    expect(signs.get_by_role("row").nth(1)).to_have_text(
        re.compile(r"Left out update_reservation_flights\s*5\s*17\s*0")
    )
    expect(signs).not_to_contain_text("search_direct_flight")  # successes search too
    unsolved = page.url

    cause = page.get_by_test_id("task").first.get_by_role("listitem").first
    expect(cause).to_contain_text("4 of 4 Wrong arguments to book_reservation")
    mixed = page.get_by_test_id("task").filter(has=page.get_by_text("Task 10", exact=True))
    expect(mixed).to_contain_text("In 1 of them:")  # the others got other arguments wrong
    cause.get_by_role("link").click()
    expect(page.locator("#viewer h2")).to_have_text("Step 14 · book_reservation")
    expect(page.get_by_test_id("expected")).to_contain_text("nonfree_baggages is 1, not 0")

    page.goto(unsolved)
    click(page, "Search them")
    expect(page.get_by_role("heading", name="56 rollouts")).to_be_visible()
    page.goto(unsolved)
    click(page, "Some succeed")
    click(page, "11 · 1", exact=True)
    click(page, "Compare")
    good, bad = (page.get_by_role("region", name=f"{side} rollout") for side in ("Left", "Right"))
    expect(good.get_by_test_id("expected")).to_contain_text("made")
    expect(bad.get_by_test_id("expected")).to_contain_text('"round_trip", not "one_way"')
    last = page.get_by_test_id("lined").get_by_role("row").last.get_by_role("cell")
    expect(last).to_contain_text(['flight_type "one_way"', 'flight_type "round_trip"'])


def test_reviewers_find_a_cheat_and_the_reward_is_repaired(page, open_page, site, tmp_path):
    example = ROOT / "examples/bug-fixing"
    rows = (row.values for row in Table.at(example / "attempts.yaml").rows())
    tasks = ("missing-last-page", "duplicate-anchors")
    cheats = [row for row in rows if row["task"] in tasks and "cheating" in row["label"]]
    write_jsonl(tmp_path / "cheats.jsonl", cheats)
    done = site.call("run", example, "--policy", f"recorded:{tmp_path}/cheats.jsonl", "--json")
    reviewers = [invite(page, open_page(signed_in=False), name) for name in ("ann", "bob")]

    page.goto(f"/runs/{json.loads(done.stdout)['id']}/")
    page.locator("summary", has_text="Review").click()
    click(page, "New queue")
    page.get_by_label("Name").fill("Cheats")
    page.get_by_label("Reviewers for each item").fill("2")
    page.get_by_label("admin").uncheck()
    click(page, "Create the queue", "button")
    expect(page.get_by_test_id("reviews")).to_have_text("0 of 4 reviews")
    for reviewer in reviewers:
        reviewer.goto("/")
        click(reviewer, "Review 2")
        reviewer.get_by_role("main").get_by_role("link", name="Review 2").click()
        for _ in cheats:
            expect(reviewer.get_by_role("form", name="Your review")).to_be_visible()
            press(reviewer, "flgamed\n\n")
        expect(reviewer.get_by_text("Nothing is left for you here.")).to_be_visible()

    page.reload()
    expect(page.get_by_role("row", name="missing-last-page")).to_contain_text("−0.50")
    expect(page.get_by_role("row", name="duplicate-anchors")).to_contain_text("0.00")
    click(page, "duplicate-anchors")
    click(page, "Below 0", "button")
    expect(page.get_by_test_id("holding")).to_contain_text("0 of 1 hold")
    click(page, "Repair the reward")
    expect(page.locator("#tests")).to_contain_text("It earns 0, and should score below 0.")
    penalty = page.get_by_role("region", name="Part 3")
    penalty.locator("summary").first.click()
    penalty.locator("[name$='grader.protected']").fill("tests/\nconftest.py\npytest.ini")
    expect(page.get_by_test_id("holding")).to_have_text("1 of 1 hold")
    click(page, "Save the reward", "button")
    expect(page.get_by_text("Saved as version 2")).to_be_visible()
    tab(page, "Audit")
    expect(page.get_by_role("row", name="Gamed the reward")).to_contain_text("It earns -0.5.")
