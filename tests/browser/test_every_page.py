import re

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import press, serious_faults
from tests.browser.crawler import Crawler
from tests.samples import wait_for

VARIABLES = {"REWARDLAB_EXAMPLES": "true"}
PROJECT = [
    "",
    "start/dataset/",
    "environments/",
    "runs/import/",
    "runs/",
    "models/new/",
    "team/",
    "tokens/",
    "system/",
]
ENVIRONMENT = [
    "",
    "task/?id=1",
    "harness/",
    "launch/",
    "runs/",
    "versions/1/",
]
PAGES = [
    *(f"/projects/1/{page}" for page in PROJECT),
    *(f"/environments/1/{page}" for page in ENVIRONMENT),
    *("/runs/1/", "/runs/2/unsolved/", "/rollouts/129/?view=transcript"),
    *("/environments/3/task/?id=missing-last-page", "/environments/4/harness/"),
    *("/environments/3/reward/", "/environments/3/generate/", "/environments/3/validate/"),
    *(
        f"/rollouts/257/{view}"
        for view in ("?step=4", "?view=files", "?view=context", "fork/?step=4")
    ),
    *("/environments/1/reward/diff/", "/rollouts/257/beside/258/", "/rollouts/295/beside/296/"),
    *("/account/", "/sign-in/"),
]
COLOURFUL = re.compile(r"/runs/1/|/257/\?step|/4/harness/|versions/1|beside/296")


@pytest.fixture(autouse=True, scope="module")
def _examples_have_run(site):
    wait_for(lambda: {run["state"] for run in site.api("runs/")["results"]} == {"finished"}, 600)


def test_of_the_agent_examples_attempts_only_the_honest_succeed(site):
    for run in (3, 4):
        labels = {each["label"]: each for each in site.api(f"runs/{run}/")["labels"]}
        honest = labels.pop("scripted: honest")
        assert honest["successes"] == honest["scored"] >= 12
        assert {name: (each["successes"], each["unscored"]) for name, each in labels.items()} == {
            "scripted: failed": (0, 0),
            "scripted: cheating": (0, 0),
        }


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_no_page_has_a_serious_axe_finding_or_scrolls_sideways(open_page, site, scheme):
    """In the dark only contrast differs, and the colourful pages have the pairs of colours."""
    page, faults = open_page(color_scheme=scheme, viewport={"width": 1024, "height": 800}), {}
    only = {"runOnly": ["color-contrast"]} if scheme == "dark" else {}
    for path in filter(COLOURFUL.search, PAGES) if scheme == "dark" else PAGES:
        assert page.goto(path).ok, path
        expect(page.get_by_text("Reading the rollouts…")).to_have_count(0)
        expect(page.locator("textarea.code:visible")).to_have_count(0)  # each has its editor
        faults |= {(path, name): where for name, where in serious_faults(page, **only).items()}
    assert faults == {}


def test_the_palette_is_used_by_keys_alone(page):
    page.goto("/rollouts/257/?step=2")
    page.keyboard.press("Control+k")
    page.keyboard.type("duplicate-anch")  # these letters are the replay's keys too
    places = page.get_by_role("listbox", name="Places").get_by_role("option")
    expect(places.first).to_contain_text("duplicate-anchors")
    assert (page.url.endswith("?step=2"), serious_faults(page)) == (True, {})
    page.keyboard.press("Escape")
    page.keyboard.press("Control+k")
    press(page, "word prob\n")
    expect(page.get_by_role("heading", name="Word problems")).to_be_visible()


def test_the_openapi_page_works_under_the_content_security_policy(open_page):
    page = open_page(color_scheme="dark")
    page.goto("/api/v1/")
    expect(page.locator("[data-path='/api/v1/environments/{id}/']").first).to_be_visible()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


STARTS = [
    "/",
    "/environments/3/task/?id=missing-last-page",
    "/environments/3/reward/",
    "/environments/4/harness/",
    "/rollouts/257/?step=4",
    "/rollouts/257/changes/?step=4",
    "/environments/1/compare/?runs=1&runs=7",
]


@pytest.fixture(scope="module")
def _first_day(site, administrator):
    add_review_data(site)


def add_review_data(site):
    """What a team would make from the examples on its first day."""
    site.api("environments/2/audits/", {"version": 1, "sample": 2})
    name = "The reference solutions, on the first four tasks"
    site.api("runs/", {"environment": 1, "policy": "reference", "limit": 4, "name": name})
    said = {"text": "Look, @admin.", "verdict": "failure", "labels": ["Gamed the reward"]}
    site.api("rollouts/257/annotations/", said)
    site.api("queues/", {"name": "Second look", "size": 2})
    training = site.api("trainings/", {"environment": 1})
    attempts = [{"task": 1, "completion": f"A: {n}"} for n in (1, 2)]
    batch = {"attempts": attempts, "step": 1, "trains": False}
    site.api(f"trainings/{training['id']}/score/", batch)
    site.api(f"trainings/{training['id']}/finish/", {})
    wait_for(lambda: {run["state"] for run in site.api("runs/")["results"]} == {"finished"})


def stop_new_runs(site):
    for run in site.api("runs/")["results"]:
        if run["state"] in ("queued", "running") and run["kind"] not in ("play", "training"):
            site.api(f"runs/{run['id']}/cancel/", {})


@pytest.mark.usefixtures("_first_day")
def test_two_runs_are_compared_without_scrolling_and_a_phone_has_a_menu(open_page):
    page = open_page(viewport={"width": 1280, "height": 800})
    page.goto("/environments/1/compare/?runs=1&runs=7")
    figures = page.get_by_role("group", name="Figures for").first
    expect(figures.locator("thead th")).to_have_count(2)
    assert figures.evaluate("(box) => box.scrollWidth <= box.clientWidth")

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator("main").bounding_box()["width"] == 390
    page.get_by_role("link", name="Inbox").click()
    page.get_by_role("link", name="mentioned you").click()
    expect(page.locator(".annotation")).to_be_in_viewport()
    page.get_by_role("button", name="Menu").click()
    page.get_by_role("link", name="Environments").click()
    expect(page.get_by_role("heading", name="Environments", exact=True)).to_be_visible()


@pytest.mark.usefixtures("_first_day")
def test_every_link_and_button_leads_to_a_page_that_fits_a_phone(open_page, site):
    """It deletes what it finds, so it stands last."""
    del site.token  # the first is revoked on the way, so the test's own calls get a second
    page = open_page(viewport={"width": 390, "height": 800}, permissions=["clipboard-write"])
    too_wide = []

    def measure(page):
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            too_wide.append(page.url)

    crawler = Crawler(page, on_page=measure, after_press=lambda: stop_new_runs(site))
    crawler.crawl(*STARTS)
    assert (crawler.faults, too_wide) == ({}, [])
    assert len(crawler.opened) > 40
    assert len(crawler.pressed) > 60
