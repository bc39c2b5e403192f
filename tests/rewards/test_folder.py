import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from environments.common.errors import InputError
from environments.common.text import make_storable
from environments.tasks import Task
from rewards.folder import EnvironmentFolder, Manifest, write_zip
from tests.samples import ROOT

START = "format: 1\nname: Sums\ntasks:\n  file: tasks.csv\n  prompt: '{{ q }}'\n"
PART = START + "reward:\n  parts:\n    - name: a\n      grader:\n        type: regex\n"


def opened(folder, text):
    (folder / "environment.yaml").write_text(text)
    return EnvironmentFolder.open(folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "harnes: {}\n", "line 6: harnes: unknown key"),
        (START + "  tagret: x\n", "line 6: tasks.tagret: unknown key"),
        (PART + "        patern: x\n", "line 11: reward.parts.0.grader.patern: unknown key"),
        (PART + "        pattern: (\n", "line 11: .*not a regular expression"),
        (PART + "        pattern: x\n      only_if: b\n", "line 12: .*there is no part “b”"),
        (START.replace("1", "2"), "line 1: format: should be 1"),
        (START + "name: Again\n", "line 6: found duplicate key"),
        (START + "harness: [\n", "line 7: "),
        (
            START + "description: !!python/name:os.getcwd\n",
            "line 6: could not determine a constructor",
        ),
        (START + "x: " + "[" * 99 + "]" * 99, "line 6: nested more than 64"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "line 1.: more than",
        ),
        ("", "line 1: should be a set of keys and values"),
    ],
)
def test_a_fault_names_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=f"^environment.yaml: {message}"):
        opened(tmp_path, text)


def test_it_is_yaml_1_2_and_only_tasks_are_templates(tmp_path):
    text = "\ufeff" + START + "description: no\nharness: {system: '{{ kept }}'}\n"
    manifest = opened(tmp_path, text.replace("Sums", "2026-01-02").replace("\n", "\r\n")).manifest
    assert (manifest.name, manifest.description) == ("2026-01-02", "no")
    assert manifest.harness.system == "{{ kept }}"


def test_a_zip_cannot_name_a_file_outside_itself(tmp_path):
    (tmp_path / "private.csv").write_text("q\nsecret\n")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("environment.yaml", START.replace("tasks.csv", "../private.csv"))
    with pytest.raises(InputError, match="outside the zip"):
        EnvironmentFolder.unzip(tmp_path / "a.zip", tmp_path / "into")


PIECES = [
    "{{ x }}",
    "{%",
    "\n",
    "\r",
    " ",
    "\t",
    ": ",
    "#",
    "- ",
    "'",
    '"',
    "\x85",
    "\u2028",
    "é",
    "null",
    "1e3",
    "\\",
]
TEXT = (st.lists(st.sampled_from(PIECES), max_size=5).map("".join) | st.text(max_size=8)).map(
    make_storable
)


@settings(max_examples=150)
@given(TEXT, TEXT, st.lists(TEXT, max_size=2))
def test_export_then_import_gives_the_same_environment(tmp_path_factory, system, setting, texts):
    grader = {"type": "exact", "also": [setting], "ignore_case": {"column": "loose"}}
    manifest = Manifest(
        format=1,
        name="Same",
        tasks={},
        harness={"system": system},
        reward={"parts": [{"name": "a", "grader": grader, "weight": 1e-7}], "floor": -1},
    )
    tasks = [
        Task(
            id=f"t/{n}",
            prompt=f"?{text}",
            target=text,
            reference=text,
            tags=["x"],
            columns={"id": [text]},
        )
        for n, text in enumerate(texts)
    ]
    folder = tmp_path_factory.mktemp("export")
    with (folder / "a.zip").open("wb") as file:
        write_zip(file, "same", manifest, tasks)
    back = EnvironmentFolder.unzip(folder / "a.zip", folder / "into")
    assert list(back.tasks()) == tasks
    assert (back.manifest.harness, back.manifest.reward) == (manifest.harness, manifest.reward)


@pytest.mark.parametrize("name", ["bug-fixing", "support-desk"])
def test_an_agent_environment_comes_back_from_its_export(name, tmp_path):
    folder = EnvironmentFolder.open(ROOT / "examples" / name)
    odd = Task(
        id="odd",
        prompt="p",
        goal_state={},
        set_aside="Why.",
        max_seconds=2,
        files={"A b": {"base64": "AA=="}, "l": {"link": "x"}},
        reference={"files": {"l": None}},
        sandbox={"network": False},
        test_sets={"pytest": {"must_fix": ["t"]}},
        columns={"state": "Ohio", "user": {"id": 1}},
    )
    tasks = [*folder.tasks(), odd]
    with (tmp_path / "out.zip").open("wb") as file:
        write_zip(file, name, folder.manifest, tasks)
    back = EnvironmentFolder.unzip(tmp_path / "out.zip", tmp_path / "back")
    assert list(back.tasks()) == tasks
    assert back.manifest.model_dump(exclude={"tasks"}) == folder.manifest.model_dump(
        exclude={"tasks"}
    )


def test_a_missing_manifest_is_not_taken_for_a_folder(tmp_path):
    with pytest.raises(InputError, match=r"there is no file .*v1\.yaml"):
        EnvironmentFolder.open(tmp_path / "v1.yaml")
