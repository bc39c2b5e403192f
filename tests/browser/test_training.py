"""From the Train tab to a live monitor, a step's groups, and a replay."""

import zipfile

from playwright.sync_api import expect

from tests.browser.conftest import client_in, serious_faults
from tests.samples import REWARD, sums

PARTS = [REWARD["parts"][1], {**REWARD["parts"][2], "only_if": None}]


def test_a_training_is_handed_out_watched_and_opened(site, open_page, tmp_path):
    tasks = [
        {**task.plain(), "split": "train" if n < 3 else "test"} for n, task in enumerate(sums(4))
    ]
    site.api("environments/", {"name": "Sums", "tasks": tasks, "reward": {"parts": PARTS}})
    page = open_page(viewport={"width": 1024, "height": 900})
    page.goto("/environments/1/")
    page.get_by_role("link", name="Train", exact=True).click()
    with page.expect_navigation():
        page.get_by_label("Keep the trajectories of").select_option("0.5")
    page.get_by_role("button", name="Make a token").click()
    token = page.get_by_label("The secret").input_value()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download all").click()
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    assert serious_faults(page) == {}

    training = client_in(tmp_path).configure("Shorter", token=token)
    page.goto(training.link)
    expect(page.get_by_text("Waiting for the first rollouts")).to_be_visible()
    for step in range(1, 10):
        padding = "So. " * (250 - 25 * step)
        attempts = [
            {"task": t, "completion": f"{padding}\nA: {t + n}"}
            for t in (1, 2, 3, 4)
            for n in (1, 2)
        ]
        training.score(attempts, step=step, trains=False)
    expect(page.get_by_test_id("latest-held_out")).to_contain_text("at step 9")
    expect(page.get_by_test_id("drift")).to_contain_text("came from brevity")
    assert serious_faults(page) == {}

    training.finish()
    page.reload()
    point = page.locator("#chart-part2 .trace").last.locator(".point").nth(3)
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.get_by_role("heading", level=1)).to_have_text("Step 4")
    page.get_by_label("Tasks").select_option("train")
    expect(page.get_by_text("Not kept")).to_have_count(4)
    assert serious_faults(page) == {}
    kept = page.get_by_role("link", name=" · 2")
    task = kept.inner_text().split()[0]
    kept.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Task {task} · attempt 2")
