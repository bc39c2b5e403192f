"""Signing in through a real OpenID Connect provider."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.agents import lacks
from tests.installation import PASSWORD
from tests.samples import wait_for
from tests.services import free_port, is_listening

PORT = free_port()
VARIABLES = {
    "REWARDLAB_OIDC_ISSUER": f"http://127.0.0.1:{PORT}",
    "REWARDLAB_OIDC_CLIENT_ID": "rewardlab",
    "REWARDLAB_OIDC_CLIENT_SECRET": "$made-up",
    "REWARDLAB_OIDC_NAME": "Acme",
}


@pytest.fixture(scope="module", autouse=True)
def _provider(site):
    packages = Path(sys.prefix, "oidc", "node_modules")
    if not packages.exists():
        lacks("oidc-provider is not installed: make test, with npm on the path")
    script = Path(__file__).with_name("oidc_provider.cjs")
    command = ["node", script, str(PORT), f"{site.url}/oidc/callback/"]
    with subprocess.Popen(command, env=os.environ | {"NODE_PATH": str(packages)}) as provider:
        try:
            wait_for(lambda: is_listening(PORT))
            yield
        finally:
            provider.terminate()


@pytest.fixture
def visitor(open_page):
    def new(**options):
        page = open_page(**options or {"signed_in": False})
        page.route(
            re.compile("^https:"), lambda route: route.fulfill(body="")
        )  # the provider's web font
        return page

    return new


def at_provider(page, name, link="Sign in with Acme"):
    if link:
        page.get_by_role("link", name=link).click()
    page.locator("[name=login]").fill(name)
    page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


def with_password(page, password, button):
    page.get_by_label("This account’s password").fill(password)
    page.get_by_role("button", name=button, exact=True).click()


def test_a_stranger_gets_no_project_until_invited_whatever_their_name(visitor, page):
    page.goto("/account/")
    page.get_by_label("Email").fill("admin@example.org")
    page.get_by_label("Your password").fill(PASSWORD)
    page.get_by_role("button", name="Save").click()
    stranger = visitor()
    stranger.goto("/")
    at_provider(stranger, "Admin#1")
    expect(stranger.get_by_role("heading", name="No project yet")).to_be_visible()
    expect(stranger.get_by_role("link", name="Admin-2")).to_be_visible()
    for path in ("", "environments/", "palette/"):
        assert stranger.request.get(f"/projects/1/{path}").status == 404

    page.goto("/projects/1/team/")
    page.get_by_role("button", name="Make a link").click()
    again = visitor()
    again.goto(page.get_by_label("The secret").input_value())
    at_provider(again, "Admin#1")
    again.get_by_role("button", name="Join as Admin-2").click()
    expect(again.get_by_role("heading", name="What do you have?")).to_be_visible()


def test_an_account_is_connected_only_by_its_own_link(visitor):
    own = visitor(signed_in=True)
    own.goto("/account/")
    with_password(own, "wrong", "Connect it")
    expect(own.get_by_text("not this account’s password")).to_be_visible()
    with_password(own, PASSWORD, "Connect it")
    at_provider(own, "boss", link=None)
    expect(own.get_by_text("You can now sign in with Acme.")).to_be_visible()
    later = visitor()
    later.goto("/sign-in/?next=//example.org/")
    at_provider(later, "boss")
    expect(later.get_by_role("link", name="admin administrator")).to_be_visible()

    later.context.clear_cookies(name="_session")  # the provider's
    later.context.clear_cookies(name="_session.legacy")
    later.set_content(f"<a href='{later.url.split('/projects')[0]}/oidc/?connect=x'>Forged</a>")
    at_provider(later, "other", "Forged")
    expect(later.get_by_role("heading", name="No project yet")).to_be_visible()

    with_password(own, PASSWORD, "Disconnect it")
    last = visitor()
    last.goto("/")
    at_provider(last, "boss")
    expect(last.get_by_role("heading", name="No project yet")).to_be_visible()


def test_a_cancelled_or_made_up_answer_signs_nobody_in(visitor):
    page = visitor()
    page.goto("/oidc/")
    page.get_by_role("link", name="Cancel").click()
    expect(page.get_by_text("You cancelled")).to_be_visible()
    page.goto("/oidc/callback/?code=made&state=up")
    expect(page.get_by_text("Signing in with Acme did not work")).to_be_visible()
    page.goto("/account/")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
