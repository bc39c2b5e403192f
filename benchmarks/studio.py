"""How long the reward studio keeps a person waiting, in Chromium against `rewardlab up`.

Each time runs from the person's action until the whole preview is in the page. The rollouts are
made-up replies, eight to a group, that a real run has stored and graded with six parts.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.browser.conftest import sign_up
from tests.installation import Installation
from tests.services import chromium

GROUP_SIZE = 8
ENVIRONMENT = """
format: 1
name: Benchmark
tasks: {file: tasks.jsonl}
reward:
  parts:
    - {name: format, role: gate, grader: {type: regex, pattern: '(?m)^A: '}}
    - {name: correct, grader: {type: number, extract: {after: "A:"}}}
    - {name: brevity, weight: 0.1, grader: {type: length, full_until: 100, zero_at: 1000}}
    - {name: working, weight: 0.2, only_if: correct, grader: {type: regex, pattern: ' = '}}
    - {name: hedges, weight: -0.3, grader: {type: regex, pattern: perhaps}}
    - {name: polite, weight: 0.05, grader: {type: checklist, items: [so, then]}}
"""
MOVE = """async (weight) => {
  const slider = document.querySelector("[aria-label='Slider for brevity']");
  const shown = new Promise((done) => document.getElementById("study").addEventListener("htmx:afterSettle", done, {once: true}));
  const start = performance.now();
  slider.value = weight;
  slider.dispatchEvent(new Event("input", {bubbles: true}));
  await shown;
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""  # noqa: E501


def store_run(site, folder, rollouts):
    folder.mkdir()
    (folder / "environment.yaml").write_text(ENVIRONMENT)
    lots, count = random.Random(0), rollouts // GROUP_SIZE
    phrases = ["She buys 3 more", "so 4 + 5 = 9", "then it is shared", "perhaps not", "in all"]
    with (folder / "tasks.jsonl").open("w") as tasks, (folder / "a.jsonl").open("w") as attempts:
        for n in range(count):
            print(
                json.dumps({"id": n, "prompt": f"What is {n} plus 1?", "target": n + 1}), file=tasks
            )
            ease = lots.random()
            for _ in range(GROUP_SIZE):
                working = ", ".join(lots.choices(phrases, [9, 2, 2, 1, 9], k=lots.randint(2, 40)))
                answer = f"\nA: {n + (lots.random() < ease)}" if lots.random() < 0.97 else ""
                print(json.dumps({"task": n, "completion": working + answer}), file=attempts)
    running = site.start("run", folder, "--policy", f"recorded:{folder}/a.jsonl")
    assert running.wait() == 0, site.log.read_text()


def until_whole(page, rollouts):
    line = f"{rollouts:,} scored"
    page.wait_for_function(
        "(line) => document.querySelector('[data-testid=scored]')?.innerText.startsWith(line)",
        arg=line,
    )


def report(what, times, target):
    median, verdict = statistics.median(times), "met" if max(times) < target else "missed"
    verdict = "met by the median" if median < target <= max(times) else verdict
    print(f"{what}: {median:.3f} s ({min(times):.3f} to {max(times):.3f}); {target} s is {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=100_000)
    parser.add_argument("--regraded", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        Installation(Path(name)) as site,
        sync_playwright() as playwright,
    ):
        store_run(site, Path(name) / "large", arguments.rollouts)
        store_run(site, Path(name) / "small", arguments.regraded)
        browser = chromium(playwright)
        page = browser.new_page(viewport={"width": 1440, "height": 900}, bypass_csp=True)
        loads, moves, minings, regrades = [], [], [], []
        for repeat in range(arguments.repeats):  # each on a new server, with nothing in memory
            server = site.serve()
            if site.setup_link:
                sign_up(page, site.setup_link, "admin")
            page.goto(f"{site.url}/projects/1/environments/")
            page.wait_for_timeout(5000)  # for its grader processes to start
            start = time.monotonic()
            page.goto(f"{site.url}/environments/1/reward/")
            until_whole(page, arguments.rollouts)
            loads.append(time.monotonic() - start)
            for step in range(10):
                page.wait_for_timeout(500)
                moves.append(page.evaluate(MOVE, 0.15 + step / 20) / 1000)
            page.get_by_role("button", name="Discard").click()
            expect(page.locator("#formula")).to_contain_text("reward v1")
            start = time.monotonic()
            page.goto(f"{site.url}/environments/1/reward/behaviours/")
            page.get_by_test_id("kinds").wait_for(timeout=300_000)
            minings.append(time.monotonic() - start)

            page.goto(f"{site.url}/environments/2/reward/")
            until_whole(page, arguments.regraded)
            part = page.get_by_role("region", name="Part 2")
            if not repeat:
                part.locator("summary").click()
            start = time.monotonic()
            part.get_by_label("Tolerance", exact=True).fill(f"0.{repeat + 1}")
            page.get_by_test_id("waiting").wait_for()
            until_whole(page, arguments.regraded)
            regrades.append(time.monotonic() - start)
            page.goto("about:blank")
            server.terminate()
            server.wait()
    report(f"First load of {arguments.rollouts:,} rollouts", loads, 2)
    report("A weight change, with its forecast", moves, 0.1)
    report("Mining them for behaviours and kinds of failure", minings, 30)
    report(f"Grading {arguments.regraded:,} with an edited grader", regrades, 5)


if __name__ == "__main__":
    main()
