"""The same work in Rewardlab and in Inspect. They take turns, since the machine's speed varies."""

import statistics
import subprocess
import time
from contextlib import contextmanager

from playwright.sync_api import Error, sync_playwright

from benchmarks.scale.rig import INSPECT, spread, verdict
from tests.installation import PASSWORD, Installation
from tests.samples import wait_for
from tests.services import chromium, free_port

MANY = 10_000


def _in_turns(rig, figure, *work):
    found = {rig.ours: [], rig.theirs: []}
    for _ in range(rig.repeats):
        for tool in [rig.ours] if rig.is_alone else found:
            with rig.scratch() as folder:
                found[tool].append(figure(tool(folder, *work)))
    return found.values()


def _tell(ours, theirs, unit, share=None):
    print(f"Rewardlab: {spread(ours, unit)}", flush=True)
    if theirs:
        print(f"Inspect: {spread(theirs, unit)}")
    if theirs and share:
        ratio = statistics.median(theirs) / statistics.median(ours)
        print(f"1/{ratio:.1f} of Inspect's; the target of 1/{share} is {verdict(ratio >= share)}")


def cost(rig):
    _tell(*_in_turns(rig, lambda cpu: 1000 * cpu / MANY, "instant", MANY, 64), "ms of CPU", 8)


def tools(rig):
    _tell(*_in_turns(rig, lambda cpu: 1000 * cpu / 100, "bash", 100, 16), "ms of CPU", 2)


def latency(rig):
    ours, theirs = _in_turns(rig, lambda _: rig.tally()["seconds"], "slow", 1000, 256)
    _tell(ours, theirs, "s")
    ratio = statistics.median(ours) / 4
    print(f"{ratio:.2f} times the ideal 4 s; the target of 1.4 is {verdict(ratio <= 1.4)}")


def opening(rig):
    """From asking for the address until the figures and the first rows are drawn."""
    with sync_playwright() as playwright:
        browser = chromium(playwright)
        found = {_our_page: [], _their_page: []}
        for opener in [_our_page] if rig.is_alone else found:
            with rig.scratch() as folder:
                (rig.ours if opener is _our_page else rig.theirs)(folder, "instant", MANY, 64)
                for _ in range(2 * rig.repeats):
                    with browser.new_context() as context, opener(folder, context) as visit:
                        began = time.perf_counter()
                        visit()
                        found[opener].append(time.perf_counter() - began)
    _tell(*found.values(), "s", 5)


@contextmanager
def _our_page(folder, context):
    """The server is new, and the browser has seen only the sign-in page and the list of runs."""
    with Installation(folder) as site:
        if not site.sql("SELECT 1 FROM accounts_user"):
            site.become_administrator()
        site.serve("web")
        (page := context.new_page()).goto(f"{site.url}/sign-in/?next=/projects/1/runs/")
        page.fill("[name=username]", "admin")
        page.fill("[name=password]", PASSWORD)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        time.sleep(5)

        def visit():
            page.goto(f"{site.url}/runs/1/", wait_until="commit")
            page.locator("#rollouts tbody tr").first.wait_for()
            page.locator("[data-chart]").last.locator("svg").first.wait_for()

        yield visit


@contextmanager
def _their_page(folder, context):
    """Likewise: the browser has seen the list of logs."""
    port, [log] = free_port(), (folder / "logs").glob("*.eval")
    command = [INSPECT, "view", "--log-dir", log.parent, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            page = context.new_page()
            wait_for(lambda: _reaches(page, f"http://127.0.0.1:{port}/"))
            time.sleep(5)

            def visit():
                page.goto(f"http://127.0.0.1:{port}/#/logs/{log.name}", wait_until="commit")
                page.get_by_text("A shop sells").first.wait_for(timeout=120_000)

            yield visit
        finally:
            server.terminate()


def _reaches(page, url):
    try:
        return page.goto(url).ok
    except Error:
        return False
