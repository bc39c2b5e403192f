import zipfile

import pytest
from playwright.sync_api import expect

from tests.agents import BANK
from tests.browser.conftest import add_part
from tests.every_grader import EVERY_GRADER
from tests.samples import REWARD, write_folder

TASK = {
    "id": "a/1",
    "prompt": "\nOne\r\nand one?",
    "target": "2",
    "columns": {"n": 1, "words": ["two"], "none": None},
    "files": {
        "a/b.py": "x\r\n",
        "raw": {"base64": "AA=="},
        "run": {"text": "", "executable": True},
    },
    "hidden_files": {"/tests/t": {"link": "../a"}},
    "repository": {"url": "/a repository", "commit": "abcdef1"},
    "test_patch": "\n-a\r\n+b\n",
    "reference": {
        "files": {"raw": None},
        "script": "ls\n",
        "completion": "A: 2\r\n",
        "calls": [{"tool": "t", "arguments": {}}, {"say": "Hi", "user": "Ho"}],
    },
    "sandbox": {"image": "x", "network": False, "variables": {"A": "b"}},
    "state": {"z": 1.0, "a": []},
    "goal_state": {},
    "user": {"brief": "b", "script": ["Yes.", {"say": "No.", "when": "a | b"}]},
    "verifier": {"run": "true"},
    "stages": [
        {"name": "a", "files": {"f": "x\r\n"}, "min_reward": 0.5, "healthcheck": {"run": "true"}},
        {"name": "b", "prompt": "\nGo\r\non.", "setup": "ls\n", "test_variables": {"A": " b"}},
    ],
    "services": [
        {"name": "db", "entrypoint": [], "command": ["a b", ""], "healthcheck": False},
        {"name": "api", "restarts": True, "volumes": [{"name": "v", "path": "/v"}]},
    ],
    "mcp_servers": [{"name": "m", "url": "http://api/sse", "transport": "sse"}],
    "healthcheck": {"run": ["test", "1"], "retries": 9},
    "max_seconds": 5,
    "test_sets": {"pytest": {"must_fix": ["a"]}},
}
PLAIN = {name: TASK[name] for name in ("id", "prompt", "target", "columns")}
HARNESS = {
    "tools": ["submit", "bash"],
    "tool_sets": [{"name": "bank", "source": BANK, "packages": ["six==1.16.0"]}],
    "sandbox": {
        "dockerfile": "FROM x\n",
        "build_files": {"a": "b"},
        "read_only": ["tests/"],
        "variables": {"A": "b=c", "D": " e\nf"},
        "service": "one\ntwo",
        "network": True,
    },
    "user": "scripted",
    "max_seconds": 1.5,
}


@pytest.fixture
def make(site):
    def environment(reward=REWARD, task=PLAIN, **more):
        body = {"name": "Sums", "tasks": [task], "reward": reward, **more}
        made = site.api("environments/", body)
        return f"environments/{made['id']}/"

    return environment


def test_saving_an_untouched_form_changes_nothing(page, make):
    types = [grader["type"] for grader in EVERY_GRADER]
    names = [f"{type_} {n}" if type_ in types[:n] else type_ for n, type_ in enumerate(types)]
    parts = [{"name": n, "grader": grader} for n, grader in zip(names, EVERY_GRADER, strict=True)]
    parts[0] |= {"role": "gate", "pass_at": 0.5, "range": [-1, 2]}
    parts[1] |= {"only_if": "math"}
    path = make({"parts": parts, "floor": -3, "outcome": "tags"}, TASK, harness=HARNESS)
    for tab, button in (
        ("reward/", "Save the reward"),
        ("task/?id=a/1", "Save"),
        ("harness/", "Save"),
    ):
        page.goto(f"/{path}{tab}")
        page.get_by_role("button", name=button, exact=True).click()
        expect(page.get_by_text("Nothing has changed.")).to_be_visible()


def test_a_double_click_removes_one_part_and_undo_puts_it_back(page, make):
    page.goto(f"/{make()}reward/")
    formula = page.locator("#formula code")
    before = formula.inner_text()
    cross = page.get_by_role("button", name="Remove correct").bounding_box()
    page.mouse.click(cross["x"] + 5, cross["y"] + 5)
    expect(page.locator("section.part")).to_have_count(2)
    cross = page.get_by_role("button", name="Remove brevity").bounding_box()
    page.mouse.move(cross["x"] + 5, cross["y"] + 5)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(formula).not_to_contain_text("correct")
    expect(page.get_by_text("Now always counted: brevity.")).to_be_in_viewport()
    page.get_by_role("button", name="Remove format").click()
    expect(page.locator("section.part")).to_have_count(1)
    for count in (2, 3):
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("section.part")).to_have_count(count)
    expect(formula).to_have_text(before)


def test_rows_columns_renaming_and_removing(page, make, site):
    page.goto(f"/{(path := make())}reward/")
    page.get_by_role("region", name="Part 2").get_by_label("Name").fill("right")
    page.get_by_role("button", name="Remove format").click()
    expect(page.locator("section.part")).to_have_count(2)
    part = add_part(page, "checklist", "polite")
    part.get_by_label("Text", exact=True).fill("please")
    for count in (2, 3):
        part.get_by_role("button", name="Add a row").click()
        expect(part.get_by_label("Text", exact=True)).to_have_count(count)
    part.get_by_label("Text", exact=True).nth(1).fill("thanks")
    part.get_by_role("button", name="Remove row 1").click()
    part = add_part(page, "exact", "spelt")
    part.get_by_label("Source of Also accept").select_option("words")
    expect(part.get_by_text("Each task’s words")).to_be_visible()
    page.get_by_role("button", name="Save the reward").click()
    expect(page.get_by_text("Saved as version 2")).to_be_visible()
    saved = site.api(path)["latest"]
    assert saved["formula"] == "1 × right + 0.1 × brevity (if right) + 1 × polite + 1 × spelt"
    assert [part["grader"] for part in saved["reward"]["parts"][2:]] == [
        {"type": "checklist", "items": [{"text": "thanks"}]},
        {"type": "exact", "also": {"column": "words"}},
    ]


def test_a_rejected_reward_keeps_what_was_typed_and_marks_the_field(page, make):
    page.goto(f"/{make()}reward/")
    add_part(page, "regex", "broken").get_by_label("Pattern", exact=True).fill("(open")
    expect(page.locator("#formula")).to_contain_text("broken · Pattern: Not a regular expression")
    page.get_by_role("button", name="Save the reward").click()
    expect(page.locator("[aria-invalid=true]")).to_have_value("(open")


def test_two_people_saving_at_once_get_a_conflict(open_page, make, site):
    path, pages = make(), [open_page(), open_page()]
    for page in pages:
        page.goto(f"/{path}reward/")
    for page, weight in zip(pages, ("0.2", "0.3"), strict=True):
        page.get_by_role("region", name="Part 3").get_by_label("Weight").fill(weight)
        page.get_by_role("button", name="Save the reward").click()
        page.locator(".notice").first.wait_for()
    expect(page.get_by_role("alert").first).to_contain_text("Someone changed the reward")
    expect(page.get_by_role("region", name="Part 3").get_by_label("Weight")).to_have_value("0.3")
    assert "0.2 × brevity" in site.api(path)["latest"]["formula"]


def test_a_task_is_added_tagged_and_then_undone_by_restoring(page, make, site):
    page.goto(f"/{(path := make())}")
    page.get_by_role("link", name="Add a task").click()
    page.get_by_label("Prompt", exact=True).fill("Is it 7?")
    page.get_by_label("Target", exact=True).fill("7")
    page.get_by_role("button", name="Add a row").last.click()
    page.get_by_label("Name").fill("Level")
    page.get_by_label("Value").fill("3")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("The prompt holds the target")).to_be_visible()
    page.goto(f"/{path}")
    page.get_by_label("Task 1", exact=True).check()
    page.get_by_label("The tag").fill("leaky")
    page.get_by_role("button", name="Apply to the ticked").click()
    expect(page.get_by_text("1 task edited")).to_be_visible()
    added = site.api(f"{path}tasks/")["results"][1]
    assert (added["tags"], added["columns"]) == (["leaky"], {"level": "3"})
    page.goto(f"/{path}versions/1/")
    page.get_by_role("button", name="Restore").click()
    expect(page.get_by_text("Saved as version 4: 1 task removed.")).to_be_visible()


def test_a_failed_import_names_the_row_and_can_be_mapped_again(page, make, tmp_path):
    rows = "".join(f"Q{n};{n}\n" for n in range(30))
    (file := tmp_path / "quiz.csv").write_text(f"Question;Id\n{rows}Again;7\n")
    page.goto(f"/{make()}upload/tasks/")
    page.locator("[type=file]").set_input_files(file)
    page.get_by_role("button", name="Upload").click()
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.get_by_role("alert").first).to_contain_text(
        "line 32: an earlier row has the id “7” too"
    )
    page.get_by_label("Id", exact=True).select_option("")
    expect(page.locator("#preview .sample").first).to_contain_text("Task 1")
    expect(page.get_by_text("Nothing was imported")).to_have_count(0)
    page.get_by_role("button", name="Import", exact=True).click()
    expect(page.get_by_text("Imported 31 tasks.")).to_be_visible()


def test_a_structured_target_needs_no_json(page, make, site, tmp_path):
    (file := tmp_path / "people.csv").write_text("Text,First name,City\nAda of Bath,Ada,Bath\n")
    page.goto(f"/{(path := make())}upload/tasks/")
    page.locator("[type=file]").set_input_files(file)
    page.get_by_role("button", name="Upload").click()
    page.get_by_label("Target", exact=True).select_option(label="Several columns, as JSON fields…")
    page.locator("[name=fields][value=first_name]").check()
    page.locator("[name=fields][value=city]").check()
    page.get_by_role("button", name="Import", exact=True).click()
    page.get_by_role("link", name="Add a task").click()
    page.get_by_label("Prompt", exact=True).fill("Two cups")
    for row, (name, value) in enumerate({"items.1.name": "cup", "items.1.count": "2"}.items()):
        page.get_by_role("button", name="Add a row").first.click()
        page.get_by_label("Name").nth(row).fill(name)
        page.get_by_label("Value").nth(row).fill(value)
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("1 task added")).to_be_visible()
    assert [task["target"] for task in site.api(f"{path}tasks/")["results"][1:]] == [
        '{"first_name": "Ada", "city": "Bath"}',
        '{"items": [{"name": "cup", "count": 2}]}',
    ]


def test_a_multiple_choice_sheet_needs_no_template_and_is_not_doubled_unawares(
    page, make, tmp_path
):
    (file := tmp_path / "quiz.csv").write_text(
        "Question,Option A,Option B,Correct Answer\nCapital?,Rome,Paris,B\n"
    )
    path = make({})
    for again in (False, True):
        page.goto(f"/{path}upload/tasks/")
        page.locator("[type=file]").set_input_files(file)
        page.get_by_role("button", name="Upload").click()
        expect(page.locator("#preview")).to_contain_text("Capital? A) Rome B) Paris")
        expect(page.get_by_text("0 new, 0 replaced, 1 unchanged")).to_have_count(int(again))
        if not again:
            page.get_by_role("button", name="Import", exact=True).click()
            page.get_by_text("Imported 1 task.").wait_for()
    page.goto(f"/{path}reward/?task=1")
    add_part(page, "choice", "correct")
    expect(page.locator("#formula")).to_contain_text("1 of 2 tasks cannot be graded. Task a/1")
    page.get_by_label("A reply to grade").fill("It is Paris.")
    expect(page.get_by_test_id("tried-reward")).to_have_text("1.00")
    page.get_by_role("button", name="Save the reward").click()
    page.get_by_text("Saved as version").wait_for()
    expect(page.get_by_label("A reply to grade")).to_have_value("It is Paris.")


def test_an_upload_goes_beside_a_typed_file_and_a_zip_keeps_its_folder(page, make, site, tmp_path):
    path = make(task={**PLAIN, "files": {"a.py": "typed"}})
    (file := tmp_path / "a.py").write_text("uploaded")
    with zipfile.ZipFile(packed := tmp_path / "code.zip", "w") as archive:
        archive.writestr("mypkg/a.py", "zipped")
    page.goto(f"/{path}task/?id=a/1")
    starting = page.get_by_role("group", name="Starting files")
    starting.locator("[type=file]").set_input_files(file)
    expect(starting).to_contain_text("You had a.py already, so the upload is kept as a_2.py.")
    starting.locator("[type=file]").set_input_files(packed)
    expect(starting).to_contain_text("The zip’s files are in the folder mypkg.")
    starting.get_by_role("button", name="Delete").click()
    starting.get_by_role("button", name="Undo").click()
    hidden = page.get_by_role("group", name="Hidden files")
    hidden.locator("[type=file]").set_input_files(file)
    expect(hidden.get_by_label("Path", exact=True)).to_have_value("a.py")
    hidden.locator("[type=file]").set_input_files(packed)
    hidden.get_by_role("button", name="Take them out of it").click()
    hidden.get_by_role("button", name="Replace instead").click()
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("1 task edited")).to_be_visible()
    [task] = site.api(f"{path}tasks/")["results"]
    assert task["files"] == {"a.py": "typed", "a_2.py": "uploaded", "mypkg/a.py": "zipped"}
    assert task["hidden_files"] == {"a.py": "zipped"}


def test_the_launch_form_follows_the_chosen_version(page, make, site):
    path = make()
    newer = {"parts": [{"name": "newer", "grader": {"type": "exact"}}]}
    site.api(f"{path}versions/", {"reward": newer, "tasks": [{"id": 2, "prompt": "Two?"}]})
    page.goto(f"/{path}launch/")
    expect(page.get_by_text("1 of 2 tasks cannot be graded")).to_be_visible()
    page.get_by_label("Name", exact=True).fill("Mine")
    page.get_by_text("More ways to choose").click()
    page.get_by_label("Version", exact=True).select_option("1")
    expect(page.locator(".formula")).to_contain_text("brevity")
    expect(page.locator("#size")).to_have_text("1 rollout of 1 task")
    expect(page.get_by_text("cannot be graded")).to_have_count(0)
    expect(page.get_by_label("Name", exact=True)).to_have_value("Mine")


def test_back_restores_the_launch_form_and_its_count(page, make):
    page.goto(f"/{make()}launch/")
    page.get_by_label("No-op").check()
    page.get_by_label("Group size").fill("3")
    page.get_by_role("button", name="Launch").click()
    page.wait_for_url("**/runs/*/")
    page.go_back()
    expect(page.get_by_label("Group size")).to_have_value("3")
    expect(page.get_by_text("3 rollouts of 1 task")).to_be_visible()


def test_a_folder_is_imported(page, tmp_path):
    page.goto("/projects/1/environments/import/")
    page.locator("[name=folder]").set_input_files(write_folder(tmp_path / "sums"))
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_text("Imported with 3 tasks.")).to_be_visible()


def test_edits_and_clicks_during_a_slow_request_are_kept_and_log_no_error(page, make):
    page.goto(f"/{make()}reward/")
    held = []
    page.route("**/reward/draft/", lambda route: held.append(route))
    for weight in ("0.2", "0.3"):
        page.get_by_role("region", name="Part 3").get_by_label("Weight", exact=True).fill(weight)
        page.wait_for_timeout(300)
    page.get_by_text("+ Add a part").click()
    for grader in ("exact", "math"):
        page.locator(f"[data-action='add-part:{grader}']").click()
    page.unroute("**/reward/draft/")
    expect(page.locator("#formula")).to_contain_text(
        "0.3 × brevity (if correct) + 1 × exact + 1 × math"
    )
    page.route("**/reward/draft/", lambda route: held.append(route))
    with page.expect_request("**/reward/draft/"):
        page.get_by_label("A reply to grade").fill("A: 2")
    page.get_by_role("button", name="Save the reward").click()
    expect(page.get_by_text("Saved as version 2")).to_be_visible()
