"""Follows every kind of link and presses every kind of button that a site shows."""

import re
import time
from collections import deque
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import Error

from tests.samples import WHOLE

# These choose what a page shows, so each of their values is followed.
_CHOICES = {"view", "way", "show", "policy", "mode", "reward", "by"}
_LINKS = "[...document.querySelectorAll('a[href]')].map((a) => a.href)"
_BUTTONS = """() => [...document.querySelectorAll("main button:enabled")].map((button) => {
    const form = button.form;
    const sends = form && button.type === "submit";
    const action = form?.getAttribute("hx-post") ?? form?.getAttribute("action");
    const goes = button.getAttribute("hx-post") ?? (sends ? (action ?? location.pathname) : "");
    const label = button.dataset.action?.split(":")[0] ?? button.ariaLabel ?? button.textContent;
    return `${goes.split("?")[0]} ${label}`.replace(/\\s+/g, " ").replace(/\\d+/g, "N").trim();
})"""
_PRESS = """(place) => {
    const button = document.querySelectorAll("main button:enabled")[place];
    for (const field of button.form?.elements ?? []) {
        const needsText = field.matches("textarea:invalid, [type=text]:invalid, [name=text]");
        if (needsText) field.value = "Typed";
        if (field.matches("[type=radio]:invalid")) field.checked = true;
    }
    if (button.closest(".bulk")) button.form.querySelector("[name=ids]").checked = true;
    let sends = false;
    addEventListener("submit", (event) => (sends ||= !event.defaultPrevented));
    addEventListener("htmx:beforeSend", () => (sends = true));
    button.click();
    return sends;
}"""
# A locator would load Playwright's own script into each page, which is slow.
_IS_READING = "document.body?.textContent.includes('Reading the rollouts…') ?? true"
_REMOVES = re.compile(r"delete|remove|revoke|withdraw|archive|close|finish|cancel", re.IGNORECASE)


def kind_of_page(url):
    """Pages of one kind differ only in what they are about. Runs differ too much for that."""
    parts = urlsplit(url)
    if re.fullmatch(r"/runs/\d+/", parts.path):
        return parts.path, None
    view = None if "/reward/" in parts.path else dict(parse_qsl(parts.query)).get("view")
    return re.sub(r"draft-\w+|\d+", "N", parts.path), view


def kind_of_link(url):
    """Each run is opened. In a whole test, each environment and run has its own links followed."""
    parts = urlsplit(url)
    is_own = WHOLE or (re.fullmatch(r"/runs/\d+/", parts.path) and not parts.query)
    numbers = r"(?<!environments/)(?<!runs/)\b\d+" if is_own else r"\d+"
    path = re.sub(rf"draft-\w+|{numbers}", "N", parts.path)
    query = {(name, value if name in _CHOICES else "") for name, value in parse_qsl(parts.query)}
    return path, frozenset(query)


class Crawler:
    def __init__(self, page, on_page=lambda page: None, after_press=lambda: None):
        self.page, self.on_page, self.after_press = page, on_page, after_press
        self.to_follow, self.followed, self.opened = deque(), set(), set()
        self.buttons, self.tried, self.pressed = {}, set(), set()
        self.faults, self.doing = {}, ""
        self.requests, self.answers = set(), 0  # those under way, and how many were answered
        page.on("response", self._check)
        page.on("request", lambda request: self.requests.add(request))
        for ending in ("requestfinished", "requestfailed"):
            page.on(ending, lambda request: self.requests.discard(request))

    def crawl(self, *urls):
        """Each of `urls` is opened. Buttons that remove something are pressed last."""
        for url in urls:
            self._open(url)
        while self.to_follow or self.tried != set(self.buttons):
            if self.to_follow:
                self._follow(*self.to_follow.popleft())
            else:
                waiting = [name for name in self.buttons if name not in self.tried]
                kept = [name for name in waiting if not _REMOVES.search(name)]
                last = sorted(
                    waiting, key=lambda name: ("/delete/" in name, "the environment" in name)
                )
                self._press(kept[0] if kept else last[0])

    def _check(self, response):
        self.answers += 1
        if response.status >= 400 or "refused" in response.headers.get("hx-trigger", ""):
            self.faults[self.doing] = (response.status, response.url)

    def _follow(self, url, source):
        self.doing = f"{url} on {source}"
        response = self.page.request.get(url)
        self._check(response)
        is_page = response.ok and response.headers["content-type"].startswith("text/html")
        if is_page and kind_of_page(response.url) not in self.opened:
            self._open(response.url)

    def _open(self, url):
        self._go(url)
        self._read()

    def _go(self, url):
        self.requests.clear()
        try:
            self.page.goto(url)
        except Error:  # the page before it moved on at that moment
            self.page.goto(url)
        self._settle()

    def _read(self):
        page = self.page
        if kind_of_page(page.url) not in self.opened:
            self.opened.add(kind_of_page(page.url))
            self.on_page(page)
        for url in self._evaluate(_LINKS):
            is_ours = urlsplit(url).netloc == urlsplit(page.url).netloc and "/api/" not in url
            is_ours = is_ours and not url.endswith("#main")
            if is_ours and kind_of_link(url) not in self.followed:
                self.followed.add(kind_of_link(url))
                self.to_follow.append((url, page.url))
        for name in self._evaluate(_BUTTONS):
            self.buttons.setdefault(name, page.url)

    def _press(self, name):
        self.tried.add(name)
        page, url = self.page, self.buttons[name]
        self.doing = f"{name} on {url}"
        if not page.request.get(url).ok:
            return  # an earlier button removed what it was about
        self._go(url)
        if name not in (names := self._evaluate(_BUTTONS)):
            return
        self.pressed.add(name)
        answers = self.answers
        if page.evaluate(_PRESS, names.index(name)):
            self._wait_until(lambda: self.answers > answers)
        self._settle()
        self.after_press()
        self._read()

    def _settle(self):
        self._wait_until(lambda: not self.requests)
        self.page.wait_for_load_state()
        self._wait_until(self._is_filled)

    def _is_filled(self):
        try:
            return not self.page.evaluate(_IS_READING)
        except Error:  # it is moving on
            return False

    def _wait_until(self, is_done):
        began = time.monotonic()
        while not is_done():
            waited = time.monotonic() - began
            assert waited < 60, self.doing
            self.page.wait_for_timeout(10 + 300 * min(waited, 1))  # asking takes CPU too

    def _evaluate(self, script):
        """A page that waits for work moves on by itself when the work is done."""
        try:
            return self.page.evaluate(script)
        except Error:
            self._settle()
            return self.page.evaluate(script)
