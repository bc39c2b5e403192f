"""Building and running agent environments, in the browser alone."""

import json
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata

import pytest
from playwright.sync_api import expect

from tests.agents import ACCOUNTS, BANK, commit
from tests.browser.conftest import add_part
from tests.standin import reply, tool_call

pytestmark = pytest.mark.usefixtures("runtime")

VARIABLES = {"REWARDLAB_SETUP_HOSTS": "127.0.0.1", "REWARDLAB_REPOSITORIES": "/"}
BUGGY = "import inflection\n\ndef table(name):\n    return inflection.underscore(name)\n"
FIX = """--- a/names.py
+++ b/names.py
@@ -3,2 +3,2 @@
 def table(name):
-    return inflection.underscore(name)
+    return inflection.tableize(name)
"""
TEST = "from names import table\ndef test_plural(): assert table('OrderLine') == 'order_lines'"


@pytest.fixture
def index(tmp_path):
    """A package index on loopback, with the wheel of a package that sandboxes do not have."""
    (folder := tmp_path / "index").mkdir()
    name = f"inflection-{metadata.version('inflection')}-py3-none-any.whl"
    with zipfile.ZipFile(folder / name, "w") as wheel:
        for path in metadata.files("inflection"):
            if path.suffix != ".pyc":
                wheel.write(path.locate(), str(path))
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def tab(page, name):
    page.get_by_role("navigation", name="Environment").get_by_role("link", name=name).click()


def unfold(page, title):
    section = page.locator("details.section", has=page.get_by_text(title, exact=True))
    if section.get_attribute("open") is None:
        section.locator("summary").first.click()


def type_code(page, field, text):
    """`field` is a selector for what holds the editor."""
    page.locator(field).locator(".ace_content").click()
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(text)


def code(name):
    return f".field:has(> textarea[name='{name}'])"


def save(page, button="Save"):
    click(page, button)
    expect(page.get_by_text("Saved as version")).to_be_visible()


def create(page, name):
    page.goto("/projects/1/environments/new/")
    page.get_by_label("Name").fill(name)
    page.locator("main button.primary").click()
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    return page.url


def run(page, home, policy):
    page.goto(f"{home}launch/")
    page.locator(f"[name=policy][value={policy}]").check()
    click(page, "Launch")
    expect(page.locator("header .pill", has_text="finished")).to_be_visible()
    page.locator("#grid a.cell").first.click()
    return page.get_by_test_id("reward")


def test_a_task_from_a_repository_with_a_dependency(page, index, tmp_path):
    (repository := tmp_path / "repository").mkdir()
    start = commit(repository, {"names.py": BUGGY})
    home = create(page, "Names")
    tab(page, "Harness")
    for tool in ("bash", "edit_file"):
        page.locator(f"[name=tools][value={tool}]").check()
    unfold(page, "Sandbox")
    type_code(
        page, code("sandbox.setup"), f"pip install --no-index --find-links {index} inflection"
    )
    save(page)

    page.goto(f"{home}task/new/")
    page.get_by_label("Prompt", exact=True).fill("Table names should be plural.")
    hidden = page.get_by_role("group", name="Hidden files")
    hidden.get_by_role("button", name="New file").click()
    hidden.get_by_label("Path", exact=True).fill("tests/test_names.py")
    page.keyboard.press("Enter")
    type_code(page, "[role=group][aria-label='Hidden files']", TEST)
    unfold(page, "Repository")
    page.get_by_label("Address or local path").fill(str(repository))
    page.get_by_label("Commit").fill(start)
    unfold(page, "Reference actions")
    type_code(page, code("reference.patch"), FIX)
    save(page)

    tab(page, "Reward")
    add_part(page, "tests", "hidden tests")
    click(page, "The reference")
    expect(page.get_by_test_id("tried-reward")).to_have_text("1.00")
    save(page, "Save the reward")
    expect(run(page, home, "noop")).to_have_text("0.00")
    expect(page.get_by_text("test_plural (failed)")).to_be_visible()
    expect(run(page, home, "reference")).to_have_text("1.00")
    expect(page.locator(".diff .added")).to_contain_text("tableize")

    page.get_by_role("link", name="Fork from here").click()
    page.get_by_label("Edit the action").check()
    page.get_by_label("bash", exact=True).check()
    page.get_by_label("command", exact=True).fill("python -c 'import inflection; print(6 * 7)'")
    page.locator("[name=policy][value=person]").check()
    click(page, "Fork")
    expect(page.locator("pre.output")).to_have_text("42")
    page.get_by_label("command", exact=True).fill("sed -i s/underscore/tableize/ names.py")
    click(page, "Call it")
    expect(page.get_by_role("heading", name="Step 3")).to_be_visible()
    page.get_by_label("Say, with the call").fill("Mended.")
    click(page, "End and grade")
    expect(page.locator("#viewer")).to_contain_text("Mended.")
    expect(page.get_by_test_id("reward")).to_have_text("1.00")
    click(page, "Save as the reference")
    expect(page.get_by_text("This attempt is the reference now")).to_be_visible()

    page.goto(f"{home}validate/")
    click(page, "Validate")
    expect(page.get_by_test_id("sound")).to_have_text("1")


def test_a_support_task_with_a_simulated_user(page, standin):
    page.goto("/projects/1/models/new/")
    for label, value in {"Name": "Stand-in", "Address": standin.url, "Model": "agent"}.items():
        page.get_by_label(label, exact=True).fill(value)
    page.locator("main button.primary").click()
    home = create(page, "Bank")
    tab(page, "Harness")
    click(page, "+ Write tools in Python")
    page.get_by_label("Name", exact=True).fill("bank")
    type_code(page, code("tool_sets.0.source"), BANK)
    page.get_by_label("User simulator").select_option("model")
    save(page)

    page.goto(f"{home}task/new/")
    page.get_by_label("Prompt", exact=True).fill("I want to pay a bill.")
    page.get_by_label("Private brief").fill("Pay 4 euros from account a.")
    type_code(page, code("state"), json.dumps(ACCOUNTS))
    unfold(page, "Reference actions")
    page.locator("[data-action='add-row:reference.calls']").click()
    page.get_by_label("Tool", exact=True).fill("pay")
    page.get_by_label("Arguments").fill(payment := '{"account": "a", "amount": 4}')
    save(page)

    tab(page, "Reward")
    add_part(page, "state", "goal")
    part = add_part(page, "checklist", "disclosure")
    part.get_by_label("Text", exact=True).fill("cannot be undone")
    part.get_by_label("Before a call of").fill("pay")
    save(page, "Save the reward")

    agent = iter(
        [reply("It cannot be undone. How much?"), tool_call("pay", payment), reply("Paid.")]
    )
    user = iter([reply("Four euros, from a."), reply("<done/>")])
    standin.respond = lambda r: next(user if "Pay 4 euros" in str(r.body["messages"]) else agent)
    expect(run(page, home, "model")).to_have_text("2.00")
    page.get_by_role("link", name="Transcript").click()
    expect(page.locator("#viewer")).to_contain_text("Four euros, from a.")
    expect(page.locator(".diff .added").first).to_contain_text('"a": 6')

    create(page, "Another bank")
    tab(page, "Harness")
    page.get_by_label("Reuse a tool set").select_option(label="bank, from Bank")
    expect(page.get_by_label("Name", exact=True)).to_have_value("bank")
    save(page)
