from playwright.sync_api import expect

from tests.browser.conftest import add_part, invite
from tests.samples import read_jsonl


def test_a_new_user_scores_gsm8k_s_published_answers_with_forms_alone(open_page, site, public_data):
    data = public_data / "tasks/gsm8k"
    page = invite(open_page(), open_page(signed_in=False), "newcomer", "editor")

    page.get_by_role("link", name="New environment").click()
    page.get_by_label("Name").fill("Grade-school math")
    page.get_by_role("button", name="Create it").click()
    page.get_by_role("link", name="Upload a file").click()
    page.locator("[type=file]").set_input_files(data / "test.jsonl")
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_label("Prompt", exact=True)).to_have_value("question")
    page.get_by_label("Marker for the target").fill("@@")
    expect(page.locator("#preview")).to_contain_text("does not hold “@@”")
    page.get_by_label("Marker for the target").fill("####")
    expect(page.locator("#preview .sample").first).to_contain_text("Target 18")
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.get_by_text("Imported 1,319 tasks.")).to_be_visible()

    page.get_by_role("link", name="Build the reward").click()
    part = add_part(page, "regex", "format")
    part.get_by_label("Role").select_option("gate")
    part.get_by_label("Pattern", exact=True).fill("(?m)^A: ")
    part = add_part(page, "number", "correct")
    part.get_by_label("Where the answer is").select_option(label="The rest of the line after")
    part.get_by_label("Marker, tag, pattern or path").fill("A:")
    part = add_part(page, "length", "brevity")
    part.get_by_label("Weight").fill("0.1")
    part.get_by_label("Counts").select_option(label="if correct passes")
    part.get_by_label("Full value up to", exact=True).fill("100")
    part.get_by_label("Zero from", exact=True).fill("1000")
    expect(page.locator("#formula")).to_contain_text(
        "1 × correct + 0.1 × brevity (if correct); 0 if format fails"
    )
    page.get_by_label("A reply to grade").fill("Nine eggs at $2.\nA: $18.00")
    expect(page.get_by_test_id("tried-reward")).to_have_text("1.10")
    page.get_by_role("button", name="Save the reward").click()
    expect(page.get_by_text("Saved as version 3")).to_be_visible()

    page.get_by_role("link", name="Launch a run").click()
    page.get_by_label("Recorded attempts").check()
    page.get_by_role("link", name="Upload attempts").click()
    page.locator("[type=file]").set_input_files(data / "example_model_solutions.jsonl")
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_label("Which task a row answers")).to_have_value("prompt:question")
    expect(page.locator("[name=replies]:checked")).to_have_count(4)
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.get_by_text("Imported 5,276 attempts at 1,319 tasks.")).to_be_visible()
    page.get_by_role("button", name="Launch").click()

    expect(page.locator(".heading")).to_contain_text("finished", timeout=180_000)
    for figure in ("5,276 scored · 0 unscored", "2,001 passed correct", "435 of 1,319"):
        expect(page.locator(".stats")).to_contain_text(figure)
    expect(page.locator(".plot")).to_have_count(5)
    run = page.url.split("/")[-2]
    page.get_by_role("link", name="1 · 4", exact=True).click()
    expect(page.locator("#viewer")).to_contain_text("A: 18")
    expect(page.locator(".waterfall")).to_contain_text("18 equals the target.")

    pages = (site.api(f"runs/{run}/rollouts/?page_size=500&page={n}") for n in range(1, 12))
    ours = {
        (r["task"], r["label"]): r["parts"]["correct"]["value"] == 1
        for p in pages
        for r in p["results"]
    }
    published = {
        (str(number), model): answer["is_correct"]
        for number, row in enumerate(read_jsonl(data / "example_model_solutions.jsonl"), 1)
        for model, answer in row.items()
        if isinstance(answer, dict)
    }
    assert (len(ours), sum(ours.values())) == (5276, 2001)
    assert ours == published
