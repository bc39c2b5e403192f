import ast
import io
import json
import sys
import zipfile

import pytest
from pyarrow import parquet

from environments.tasks import Task
from rewards.spec import Reward
from tests.samples import REWARD
from webapp.accounts import tokens
from webapp.catalog import versions
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.training import downloads

TASKS = [
    Task(id=1, prompt='Say "é"\u2028twice.', target="secret", hidden_files={"t.py": "secret"}),
    Task(id="h", prompt="Held out.", target="secret", split="held_out"),
    Task(id="x", prompt="Broken.", set_aside="It is."),
]
PROMPT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": TASKS[0].prompt}]


@pytest.fixture
def sums(make_environment):
    return make_environment(TASKS, system="Be brief.")


def test_the_bundle_has_only_the_training_split_and_no_target(api, sums):
    where = f"environments/{sums.pk}/versions/1/train"
    bundle = zipfile.ZipFile(io.BytesIO(api("get", f"{where}/{downloads.BUNDLE}").getvalue()))
    assert bundle.namelist() == ["rewardlab_client.py", "train.py", "train.jsonl", "train.parquet"]
    [row] = map(json.loads, bundle.read("train.jsonl").splitlines())
    assert row == {"prompt": PROMPT, "task": "1", "split": "train", "digest": row["digest"]}
    [for_verl] = parquet.read_table(io.BytesIO(bundle.read("train.parquet"))).to_pylist()
    assert for_verl == {
        "data_source": f"rewardlab/{sums.pk}",
        "ability": "Sums",
        "prompt": PROMPT,
        "reward_model": {"style": "rule", "ground_truth": '{"task":"1"}'},
        "extra_info": {"split": "train", "task": "1", "digest": row["digest"], "index": 0},
    }
    assert json.loads(api("get", f"{where}/held_out.jsonl").getvalue())["task"] == "h"
    assert "train.jsonl" in api("get", f"{where}/tasks.csv", status=400)["detail"]


def test_the_client_is_our_source_with_one_line_filled_in(editor, sums):
    path = f"/environments/{sums.pk}/versions/1/train/{downloads.CLIENT}?keep_share=0.25"
    given = editor.get(path).getvalue().decode()
    source = downloads.CLIENT_SOURCE.read_text()
    [line] = [a for a, b in zip(given.split("\n"), source.split("\n"), strict=True) if a != b]
    pinned = {"url": "http://testserver/", "environment": sums.pk, "version": 1, "keep_share": 0.25}
    assert ast.literal_eval(line.partition(" = ")[2]) == pinned
    nodes = list(ast.walk(ast.parse(given, feature_version=(3, 9))))
    imported = [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
    imported += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names


def test_the_tab_makes_a_token_and_says_what_stands_in_the_way(editor, sums, make_environment):
    page = editor.post(f"/environments/{sums.pk}/train/", follow=True)
    assert tokens.authenticate(page.context["secret"]).can_edit
    assert "not audited" in page.text
    empty = make_environment([], {"parts": []})
    assert "Nothing to train on yet" in editor.get(f"/environments/{empty.pk}/train/").text
    assert "Nothing to audit yet" in editor.get(f"/environments/{empty.pk}/audit/").text
    versions.save(empty, VersionChange(reward=Reward(**REWARD)), SaveInfo())
    assert "no parts" in editor.get(f"/environments/{empty.pk}/train/?version=1").text
    held_out = make_environment([Task(id=1, prompt="One and one?", target="2", split="held_out")])
    for way in ("script", "trl", "verl", "openenv", "http"):
        assert (
            "no training task" in editor.get(f"/environments/{held_out.pk}/train/?way={way}").text
        )
