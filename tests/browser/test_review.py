import json
import re
import sqlite3
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import invite, press, serious_faults
from tests.samples import chat

REPLY = "I ran the <b>tests</b>. All pass. Yes, all pass."


@pytest.fixture(scope="module")
def team(browser, site, administrator):
    """Each member's signed-in state."""
    owner, states = browser.new_context(base_url=site.url, storage_state=administrator), {}
    page = owner.new_page()
    for name in ("ann", "bob"):
        context = invite(page, browser.new_context().new_page(), name).context
        states[name] = context.storage_state()
        context.close()
    owner.close()
    return states


def test_a_file_is_imported_searched_and_annotated(page, open_page, team, tmp_path):
    rows = [
        chat(f"Fix bug {n // 2}.", f"{REPLY} Try {n}.", reward=0.7531 * (n % 2)) for n in range(4)
    ]
    (path := tmp_path / "agent.jsonl").write_text("\n".join([*map(json.dumps, rows), "{oops"]))
    page.goto("/projects/1/runs/")
    page.get_by_role("link", name="Import trajectories").click()
    page.locator("[name=file]").set_input_files(path)
    page.get_by_role("button", name="Import").click()
    expect(page.get_by_text("agent.jsonl: line 5: not valid JSON")).to_be_visible()
    expect(page.get_by_test_id("rates")).to_contain_text("pass^k")

    page.get_by_role("link", name="Find").click()
    page.get_by_label("Search steps").fill('"try 1"')
    page.keyboard.press("Enter")
    expect(page.locator("mark")).to_have_text(["Try 1"])
    page.get_by_role("link", name="1 · 2").click()
    expect(page.get_by_role("heading", name="Annotations")).to_be_visible()
    page.wait_for_load_state()
    page.evaluate("""() => {
        const text = document.querySelector("#step-1 .prose p").firstChild;
        const at = text.data.lastIndexOf("pass");
        getSelection().setBaseAndExtent(text, at, text, at + 4);
    }""")
    page.keyboard.type("afalse claim\n")
    page.get_by_label("Comment", exact=True).fill("<i>No</i> test ran, @ann")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".annotation")).to_contain_text("False claim of success")
    marked = "[...CSS.highlights.get('passage')].map((r) => [`${r}`, r.startOffset])"
    page.reload()
    assert page.evaluate(marked) == [["pass", REPLY.rindex("pass")]]

    ann = open_page(state=team["ann"])
    ann.goto("/")
    ann.get_by_role("link", name="Inbox 1").click()
    ann.get_by_role("link", name="admin mentioned you").click()
    expect(ann.locator(".annotation")).to_contain_text("<i>No</i> test ran, @ann")
    ann.get_by_role("button", name="Reply").click()
    ann.keyboard.type("Yes, it just says so.")
    ann.get_by_role("button", name="Send").click()
    expect(ann.locator(".thread")).to_contain_text("Yes, it just says so.")
    ann.get_by_role("button", name="Resolve").click()
    expect(ann.get_by_role("button", name="Reopen")).to_be_visible()


def test_the_panel_keeps_unsent_text_and_shows_a_refusal(page):
    page.goto("/rollouts/4/")
    composer, toast = page.get_by_role("form", name="New annotation"), page.locator("#toast")
    page.get_by_role("button", name="+ Rollout").click()
    composer.get_by_role("button", name="Add").click()
    expect(toast).to_contain_text("verdict")
    composer.get_by_label("Comment").fill("First.")
    composer.get_by_role("button", name="Add").dblclick()
    expect(page.locator(".annotation")).to_have_count(1)
    expect(toast).to_be_hidden()

    page.get_by_role("button", name="Reply").click()
    page.get_by_label("Your reply").fill("Half a reply")
    page.get_by_role("button", name="+ Rollout").click()
    composer.get_by_label("Comment").fill("Second.")
    page.get_by_role("button", name="Resolve").click()
    expect(page.get_by_role("button", name="Reopen")).to_be_visible()
    expect(composer.get_by_label("Comment")).to_have_value("Second.")
    composer.get_by_role("button", name="Add").click()
    expect(page.locator(".annotation")).to_have_count(2)
    expect(composer).to_be_hidden()

    state = page.context.storage_state()  # as signing in anew in another tab does
    page.context.add_cookies(
        [{**each, "value": "x" * 32} for each in state["cookies"] if "csrf" in each["name"]]
    )
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".thread")).to_contain_text("Half a reply")
    page.get_by_text("1 comment").click()
    page.get_by_role("button", name="Delete this reply").click()
    expect(page.locator(".thread")).to_have_count(0)


def test_a_form_sent_again_while_it_is_under_way_acts_once(page, site):
    """The browser drops the first request, as it does at a second click."""
    page.goto("/projects/1/tokens/")
    page.get_by_label("Name").fill("Twice")
    with closing(sqlite3.connect(site.data / "rewardlab.sqlite3", timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")  # holds up both requests
        page.get_by_role("button", name="Make a token").evaluate(
            "(button) => [0, 200].forEach((wait) => setTimeout(() => button.click(), wait))"
        )
        time.sleep(1)
    expect(page.get_by_label("The secret")).to_have_value(re.compile(r"\w{20}"))
    page.reload()
    expect(page.get_by_role("cell", name="Twice")).to_have_count(1)


def test_two_reviewers_work_a_blind_queue_at_once_and_a_third_adjudicates(page, open_page, team):
    page.goto("/projects/1/review/new/?task=1")
    page.get_by_label("Name").fill("Bug 0")
    with page.expect_navigation():
        page.locator("[data-filters] [name=run]").select_option(index=1)
    expect(page.get_by_label("Name")).to_have_value("Bug 0")
    page.get_by_label("Reviewers for each item").fill("2")
    page.get_by_label("Blind to the reward").check()
    page.get_by_label("admin").uncheck()
    page.get_by_role("button", name="Create the queue").click()
    expect(page.get_by_test_id("reviews")).to_have_text("0 of 4 reviews")

    ann, bob = (open_page(state=team[name]) for name in ("ann", "bob"))
    for reviewer in (ann, bob):
        reviewer.goto("/queues/1/")
        expect(reviewer.get_by_role("link", name="Review 2 items")).to_be_focused()
        press(reviewer, "\n")
    assert ann.url == bob.url
    press(ann, "flgamed\n\n")
    bob.reload()
    for reviewer in (ann, bob):
        text = reviewer.locator("main").inner_text()
        assert [
            hidden for hidden in ("0.75", "0.00", "test ran", "Reviews") if hidden in text
        ] == []
        assert reviewer.request.get("/rollouts/1/").status == 403
    assert serious_faults(bob) == {}
    press(bob, "s\n")
    press(bob, "s\n")
    press(ann, "s\n")
    expect(ann.get_by_text("Nothing is left for you here.")).to_be_visible()
    expect(ann.get_by_role("link", name="Adjudicate")).to_have_count(0)
    assert ann.request.get("/rollouts/1/").ok

    page.reload()
    expect(page.get_by_test_id("disputed")).to_have_text("1")
    page.get_by_role("link", name="Adjudicate").click()
    reviews = page.get_by_role("region", name="Reviews").locator("article")
    expect(reviews).to_contain_text(["Gamed the reward", "success"])
    press(page, "f\n")
    expect(page.get_by_test_id("settled")).to_have_text("1")
    page.goto("/projects/1/review/agreement/")
    expect(page.get_by_test_id("alpha")).to_have_text("0.0000")


def test_a_pair_is_judged_from_the_keyboard(page, site):
    queue = site.api("queues/", {"name": "Pairs", "pairwise": True, "size": 1})["id"]
    page.goto(f"/queues/{queue}/next/")
    press(page, "b\n")
    [item] = site.api(f"queues/{queue}/items/")["results"]
    assert item["reviews"][0]["verdict"] == "b"


def test_the_review_pages_have_no_serious_axe_finding(open_page):
    page = open_page(viewport={"width": 1024, "height": 800})
    ours = (
        "find/?q=pass",
        "inbox/",
        "review/",
        "review/new/",
        "review/failures/",
        "review/agreement/",
        "review/taxonomy/",
    )
    for path in (
        *(f"/projects/1/{each}" for each in ours),
        "/queues/1/",
        "/items/3/",
        "/rollouts/2/",
        "/environments/1/reward/reviewers/",
    ):
        assert page.goto(path).ok
        assert serious_faults(page) == {}, path
