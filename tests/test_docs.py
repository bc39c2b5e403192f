import re
import runpy

import pytest

from rewards.folder import EnvironmentFolder
from tests.samples import ROOT


@pytest.mark.parametrize("script", ["docs/write_graders.py", "docs/write_probes.py"])
def test_a_generated_page_is_up_to_date(script):
    writer = runpy.run_path(ROOT / script)
    assert writer["PAGE"].read_text() == writer["page"](), f"run {script}"


def test_the_format_page_s_example_loads(tmp_path):
    example = re.search(
        "```yaml\n(.*?)```", (ROOT / "docs/environment-format.md").read_text(), re.S
    )
    (tmp_path / "environment.yaml").write_text(example[1])
    (tmp_path / "test.jsonl").write_text('{"question": "One and one?", "answer": "So #### 2"}')
    [task] = EnvironmentFolder.open(tmp_path).tasks()
    assert (task.target, task.reference.completion) == ("2", "A: 2")


def test_the_generator_example_gives_the_same_tasks_for_the_same_seeds(runtime, tmp_path):
    example = re.findall("```yaml\n(.*?)```", (ROOT / "docs/agents.md").read_text(), re.S)[1]

    def made(seed):
        (tmp_path / "environment.yaml").write_text(example.replace("seed: 0", f"seed: {seed}"))
        return list(EnvironmentFolder.open(tmp_path).tasks(runtime))

    first, later = made(0), made(15)
    assert len({task.prompt for task in first}) == 20
    assert first[15:] == later[:5]


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text()):
            headings = re.findall("(?m)^#+ (.*)", (page.parent / (link or page.name)).read_text())
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{page.name}: {link}#{anchor}"
