"""The same work in Rewardlab and in Inspect. They take turns, since the machine's speed varies."""

import shutil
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
_SHOWS = "(text) => document.body?.innerText.includes(text)"


def _in_turns(rig, figure, *work):
    found = {rig.ours: [], rig.theirs: []}
    for _ in range(rig.repeats):
        for tool in [rig.ours] if rig.is_alone else found:
            folder = _folder(rig, tool, work[0])
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            found[tool].append(figure(tool(folder, *work)))
    return found.values()


def _folder(rig, tool, model):
    return rig.folder / f"{tool.__name__}-{model}"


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
    _tell(*_in_turns(rig, lambda cpu: 1000 * cpu / 100, "bash", 100, 16), "ms of CPU", 3)


def latency(rig):
    ours, theirs = _in_turns(rig, lambda _: rig.tally()["seconds"], "slow", 1000, 256)
    _tell(ours, theirs, "s")
    ratio = statistics.median(ours) / 4
    print(f"{ratio:.2f} times the ideal 4 s; the target of 1.4 is {verdict(ratio <= 1.4)}")


def opening(rig):
    """From asking for the address until the first rows are drawn, below our figures and charts.

    Each time the server is new, and the browser's cache is empty.
    """
    servers = {rig.ours: _our_page, rig.theirs: _their_page}
    found = {tool: [] for tool in servers}
    tools = [rig.ours] if rig.is_alone else list(servers)
    if not all(_folder(rig, tool, "instant").exists() for tool in tools):
        cost(rig)
    with sync_playwright() as playwright:
        browser = chromium(playwright)
        for tool in tools * 5:
            folder = _folder(rig, tool, "instant")
            with (
                browser.new_context(bypass_csp=True) as context,
                servers[tool](folder, context) as (url, row),
            ):
                page = context.new_page()
                time.sleep(5)
                began = time.perf_counter()
                page.goto(url, wait_until="commit")
                page.wait_for_function(_SHOWS, arg=row, timeout=120_000)
                page.evaluate(
                    "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
                )
                found[tool].append(time.perf_counter() - began)
                assert tool != rig.ours or page.locator(".plot a").first.is_visible()
    _tell(*found.values(), "s", 2)


@contextmanager
def _our_page(folder, context):
    with Installation(folder) as site:
        if not site.sql("SELECT 1 FROM accounts_user"):
            site.become_administrator()
        site.serve("web")
        context.request.get(f"{site.url}/sign-in/")
        form = {"username": "admin", "password": PASSWORD}
        form["csrfmiddlewaretoken"] = context.cookies()[0]["value"]
        assert "sign-in" not in context.request.post(f"{site.url}/sign-in/", form=form).url
        yield f"{site.url}/runs/1/", "First take the amounts"


@contextmanager
def _their_page(folder, context):
    port, [log] = free_port(), (folder / "logs").glob("*.eval")
    command = [INSPECT, "view", "--log-dir", log.parent, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: _reaches(context, f"http://127.0.0.1:{port}/"))
            yield f"http://127.0.0.1:{port}/#/logs/{log.name}", "A shop sells"
        finally:
            server.terminate()


def _reaches(context, url):
    try:
        return context.request.get(url).ok
    except Error:
        return False
