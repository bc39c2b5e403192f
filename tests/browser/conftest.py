"""Chromium against `rewardlab up`. Each test file gets a new installation."""

import importlib.util

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import Locator, expect, sync_playwright

from tests.installation import PASSWORD, Installation
from tests.services import chromium

expect.set_options(timeout=60_000)


def once_loaded(page_of, action):
    """A test can act on a page before it is drawn and its scripts listen. A person cannot."""

    def act(*arguments, **options):
        page_of(*arguments).wait_for_load_state()
        return action(*arguments, **options)

    return act


def _page_holding(locator, *_):
    locator.wait_for(state="attached")  # it may be on a page that is still to come
    return locator.page


for _name in ("click", "fill", "check", "uncheck", "select_option", "set_input_files", "press"):
    setattr(Locator, _name, once_loaded(_page_holding, getattr(Locator, _name)))


@pytest.fixture(scope="module")
def site(tmp_path_factory, request):
    variables = getattr(request.module, "VARIABLES", {})
    with Installation(tmp_path_factory.mktemp("site"), **variables).migrated() as installation:
        installation.serve()
        yield installation
        assert "Traceback" not in installation.log.read_text()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield chromium(playwright)


def sign_up(page, link, name):
    page.goto(link)
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    page.get_by_label("Password confirmation").fill(PASSWORD)
    page.get_by_role("button", name="Create the account").click()
    expect(page.get_by_role("heading", name="Latest runs")).to_be_visible()


def invite(owner, page, name, role="reviewer"):
    """Gives `page`, signed in as the new member."""
    owner.goto("/projects/1/team/")
    owner.locator("form:has(button:text('Make a link')) [name=role]").select_option(role)
    owner.get_by_role("button", name="Make a link").click()
    sign_up(page, owner.get_by_label("The secret").input_value(), name)
    return page


@pytest.fixture(scope="module")
def administrator(browser, site):
    context = browser.new_context()
    sign_up(context.new_page(), site.setup_link, "admin")
    state = context.storage_state()
    context.close()
    return state


@pytest.fixture
def open_page(browser, site, administrator):
    """Any error in a page's console fails the test."""
    contexts, errors = [], []

    def new(signed_in=True, state=None, **options):
        options = {"viewport": {"width": 1440, "height": 900}, **options}
        state = state or (administrator if signed_in else None)
        contexts.append(browser.new_context(base_url=site.url, storage_state=state, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        for name in ("press", "type"):
            setattr(page.keyboard, name, once_loaded(lambda *_: page, getattr(page.keyboard, name)))
        page.on(
            "console", lambda m: m.type == "error" and "409" not in m.text and errors.append(m.text)
        )
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: dialog.accept())
        return page

    yield new
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def page(open_page):
    return open_page()


def serious_faults(page, **options):
    """What axe finds with everything unfolded, and whether the page scrolls sideways."""
    page.evaluate(
        "document.querySelectorAll('main details:not(.action)').forEach((d) => (d.open = true))"
    )
    found = (
        Axe().run(page, options={"resultTypes": ["violations"], **options}).response["violations"]
    )
    faults = {
        f["id"]: f["nodes"][0]["html"] for f in found if f["impact"] in ("serious", "critical")
    }
    is_wide = page.evaluate("document.documentElement.scrollWidth > innerWidth")
    return faults | ({"width": "it scrolls sideways"} if is_wide else {})


def add_part(page, grader, name):
    count = page.locator("section.part").count()
    if count:
        page.get_by_text("+ Add a part").click()
    page.locator(f"[data-action='add-part:{grader}']").click()
    part = page.get_by_role("region", name=f"Part {count + 1}")
    part.get_by_label("Name", exact=True).first.fill(name)
    return part


def press(page, keys):
    """They end with Enter, which leads to another page."""
    with page.expect_navigation():
        page.keyboard.type(keys)


def client_in(folder):
    spec = importlib.util.spec_from_file_location("client", folder / "rewardlab_client.py")
    spec.loader.exec_module(client := importlib.util.module_from_spec(spec))
    return client
