import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.samples import wait_for

PROJECT = [
    "environments/",
    "environments/new/",
    "environments/import/",
    "runs/",
    "models/",
    "models/new/",
    "team/",
    "tokens/",
]
ENVIRONMENT = [
    "",
    "task/?id=1",
    "harness/",
    "reward/",
    "launch/",
    "runs/",
    "versions/",
    "versions/1/",
    "settings/",
    "upload/tasks/",
]
PAGES = [
    *(f"/projects/1/{page}" for page in PROJECT),
    *(f"/environments/1/{page}" for page in ENVIRONMENT),
    *("/runs/1/", "/rollouts/1/", "/rollouts/129/?view=transcript", "/rollouts/129/?view=raw"),
    *("/account/", "/account/password/", "/projects/new/", "/sign-in/", "/reset/"),
]


@pytest.mark.parametrize(("scheme", "width"), [("light", 1440), ("dark", 1024)])
def test_no_page_has_a_serious_axe_finding_or_scrolls_sideways(open_page, site, scheme, width):
    wait_for(lambda: {run["state"] for run in site.api("runs/")["results"]} == {"finished"})
    page, faults = open_page(color_scheme=scheme, viewport={"width": width, "height": 800}), {}
    for path in PAGES:
        assert page.goto(path).ok, path
        page.evaluate("document.querySelectorAll('main details').forEach((d) => (d.open = true))")
        for found in Axe().run(page).response["violations"]:
            if found["impact"] in ("serious", "critical"):
                faults[path, found["id"]] = found["nodes"][0]["html"]
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            faults[path, "width"] = width
    assert faults == {}


def test_the_openapi_page_works_under_the_content_security_policy(page):
    page.goto("/api/v1/")
    expect(page.locator("[data-path='/api/v1/environments/{id}/score/']")).to_be_visible()
