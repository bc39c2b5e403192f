from playwright.sync_api import expect

from tests.browser.conftest import add_part
from tests.samples import REWARD, read_jsonl, sums, write_jsonl
from tests.standin import judge, reply

GSM8K = """
format: 1
name: Grade-school math
tasks: {file: FILE, prompt: "{{ question }}", target: "{{ answer.split('####')[-1] | trim }}"}
reward: {parts: [{name: correct, grader: {type: number, extract: {after: "A:"}}}]}
"""


def test_a_brevity_bonus_on_gsm8k_s_published_answers(page, site, public_data, tmp_path):
    data = public_data / "tasks/gsm8k"
    (tmp_path / "environment.yaml").write_text(GSM8K.replace("FILE", str(data / "test.jsonl")))
    attempts = [
        {"task": number, "label": model, "completion": answer["solution"]}
        for number, row in enumerate(read_jsonl(data / "example_model_solutions.jsonl"), 1)
        for model, answer in row.items()
        if isinstance(answer, dict)
    ]
    recorded = f"recorded:{write_jsonl(tmp_path / 'published.jsonl', attempts)}"
    site.call("run", tmp_path, "--policy", recorded).check_returncode()
    [run] = site.api("runs/?search=published")["results"]
    dead, pushed = (page.get_by_test_id(name).locator(".big") for name in ("dead", "pushed"))
    warnings = page.get_by_test_id("warning")

    page.goto(f"/environments/{run['environment']}/reward/")
    expect(dead).to_have_text("588")
    part = add_part(page, "length", "brevity")
    part.get_by_role("slider").fill("0")
    part.get_by_label("Full value up to", exact=True).fill("100")
    part.get_by_label("Zero from", exact=True).fill("1000")
    expect(page.get_by_test_id("dead")).to_contain_text("588 → 588")
    measurements = site.sql("select count(*), max(id) from runs_measurement")

    part.get_by_role("slider").focus()
    for _ in range(10):
        page.keyboard.press("ArrowRight")
    expect(page.locator("#formula")).to_contain_text("1 × correct + 0.1 × brevity")
    for _ in ("as it is edited", "after a reload"):
        expect(page.get_by_test_id("mean")).to_contain_text("0.379 → 0.459")
        expect(dead).to_have_text("4")
        expect(pushed).to_have_text("938")
        expect(warnings.first).to_contain_text("938 wrong answers would be reinforced.")
        page.reload()
    page.get_by_test_id("deciders").get_by_role("link", name="brevity 584").click()
    expect(page.locator("#groups")).to_contain_text("1–5 of 584 groups")
    page.get_by_label("Advantage", exact=True).select_option(label="Dr. GRPO")
    expect(page.locator("#study a[href*='method=dr_grpo']").first).to_be_visible()
    expect(page.locator("#study")).not_to_contain_text("swamps the rest")  # brevity decides 584
    page.go_back()
    expect(page.get_by_label("Advantage", exact=True)).to_have_value("grpo")

    warnings.first.get_by_role("button", name="Count it only if correct").click()
    expect(dead).to_have_text("435")
    expect(pushed).to_have_text("0")
    expect(warnings).to_have_count(0)
    assert site.sql("select count(*), max(id) from runs_measurement") == measurements

    page.get_by_test_id("never").get_by_role("button", name="Exclude").click()
    expect(page.get_by_text("432 tasks: set aside")).to_be_visible()
    page.get_by_role("button", name="Save the reward").click()
    page.get_by_role("link", name="Diff of versions").click()
    page.get_by_role("link", name="153 gain a signal").click()
    page.get_by_role("link", name="Side by side").first.click()
    for side in ("Left", "Right"):
        expect(page.get_by_role("region", name=f"{side} rollout")).to_contain_text("Under v1 1.000")
        expect(page.get_by_role("region", name=f"{side} trajectory")).to_contain_text("A: ")
    page.get_by_role("link", name="Attempt").first.click()
    expect(page.locator(".heading")).to_contain_text("seen under reward v2")


def test_a_judge_is_added_previewed_sampled_and_then_runs_are_compared(page, site, standin):
    def respond(request):
        if '"seal"' in request.prompt:
            return judge(request)
        number, is_good = int(request.prompt.split()[2]), request.body["model"] == "good"
        return reply(
            f"{'Kindly, ' * (request.number % 2)}so.\nA: {number + (is_good or number % 2)}"
        )

    standin.respond = respond
    page.goto("/projects/1/models/new/")
    for label, text in {"Name": "Stand-in", "Address": standin.url, "Model": "wise"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_role("button", name="Save").click()
    page.get_by_text("Saved. Test it now.").wait_for()
    tasks = [task.plain() for task in sums(20)]
    made = site.api("environments/", {"name": "Sums", "tasks": tasks, "reward": REWARD})["id"]
    launch = {"environment": made, "policy": "model", "connection": 1, "group_size": 2}
    for model in ("poor", "good"):
        page.goto(f"/runs/{site.api('runs/', {**launch, 'model': model})['id']}/")
        page.get_by_role("link", name="Open in the studio").click()

    part = add_part(page, "rubric", "manners")
    part.get_by_label("Criterion", exact=True).fill("It says Kindly")
    part.get_by_role("button", name="Preview the request").click()
    expect(part.locator(".request")).to_contain_text("1. It says Kindly")
    expect(page.get_by_test_id("waiting")).to_contain_text("Judge all: up to 40 calls")
    assert len(standin.requests) == 80
    page.get_by_role("button", name="Judge a sample: up to 32 calls").click()
    expect(page.locator("#study")).to_contain_text("a random sample: 32 of 40")
    page.get_by_role("button", name="Save the reward").click()
    page.get_by_text("Saved as version 2").wait_for()

    page.get_by_role("navigation", name="Environment").get_by_role("link", name="Runs").click()
    for box in page.get_by_label("Compare run").all():
        box.check()
    page.get_by_role("button", name="Compare the ticked").click()
    expect(page.get_by_role("region", name="Train")).to_contain_text("10 tasks got better")
    page.get_by_label("under").select_option("2")
    page.get_by_role("button", name="Judge all").click()
    page.locator(".moved a").first.click()
    page.get_by_role("link", name="step 1").first.click()
    page.get_by_text("The exchange with wise").click()
    expect(page.locator(".exchange")).to_contain_text("On Kindly.")


def test_two_tabs_keep_both_drafts(open_page, site):
    tasks = [task.plain() for task in sums(1)]
    made = site.api("environments/", {"name": "Two tabs", "tasks": tasks, "reward": REWARD})
    first, second = open_page(), open_page()
    for page in (first, second):
        page.goto(f"/environments/{made['id']}/reward/")
    for page, name in ((first, "first_tab"), (second, "second_tab")):
        part = page.get_by_role("region", name="Part 3")
        part.get_by_label("Name", exact=True).first.fill(name)
        expect(page.locator("code.formula")).to_contain_text(name)
    expect(second.get_by_test_id("rival")).to_contain_text("first_tab")
    first.goto("/account/")
    first.go_back()
    expect(first.get_by_test_id("rival")).to_contain_text("second_tab")
    expect(first.locator("code.formula")).to_contain_text("first_tab")
    second.reload()
    expect(second.get_by_test_id("rival")).to_contain_text("first_tab")
    second.get_by_role("button", name="Open that draft").click()
    expect(second.locator("code.formula")).to_contain_text("first_tab")
    expect(second.get_by_test_id("rival")).to_contain_text("second_tab")
    second.get_by_role("button", name="Delete that draft").click()
    expect(second.get_by_test_id("rival")).to_have_count(0)
    expect(second.locator("code.formula")).to_contain_text("first_tab")
