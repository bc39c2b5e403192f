"""Whatever is done to a good file, each importer takes it or names a cause. None breaks."""

import gzip
import io
import json
import zipfile
from contextlib import suppress

import openpyxl
import pyarrow
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from pyarrow import parquet

from environments.common.errors import InputError
from environments.formats import trajectories, yaml
from environments.formats.attempts import read_attempts
from environments.formats.tables import Table
from rewards.folder import EnvironmentFolder
from tests.mutation import chances, changed, damaged, trimmed
from tests.samples import ROOT, chat
from webapp.accounts.access import Access
from webapp.imports.trajectories import jobs
from webapp.imports.trajectories.run_import import ImportNames

ROWS = [{"task": n, "prompt": "What is 1 plus 1?", "completion": f"A: {n}"} for n in (1, 2, 3)]
TRAJECTORIES = [
    "atif/conformance/embedded-subagent-v1.7.json",
    "atif/harbor-golden/harbor_terminus2_invalid_json.json",
    "inspect/browser.json",
    "mini-swe-agent/deepseek_reasoner_dev.pvlib__pvlib-python-1072.traj.json",
    "openai-chat/stock_toolcall_training.jsonl",
    "swe-agent/function_calling_simple.traj",
    "tau-bench/gpt-4o-airline.json",
    "tau2-bench/claude-sonnet-4-5_airline_1trial.json",
    "verifiers/math_python-25f52552/results.jsonl",
]


def lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "docProps" not in name}


def table(suffix):
    cells = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
    book, sheet, columns = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in cells:
        book.active.append(row)
    book.save(sheet)
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), columns)
    return {
        "jsonl": lines(ROWS),
        "jsonl.gz": gzip.compress(lines(ROWS), mtime=0),
        "json": json.dumps(ROWS, indent=1).encode(),
        "csv": "\n".join(",".join(map(str, row)) for row in cells).encode(),
        "yaml": yaml.dump(ROWS).encode(),
        "xlsx": zipped(members(sheet.getvalue())),
        "parquet": columns.getvalue(),
    }[suffix]


def damaged_inside(content, chance):
    """Mostly in one of a zip's files, since its checksums catch all else."""
    if not content.startswith(b"PK") or chance.random() < 0.3:
        return damaged(content, chance)
    name = chance.choice(list(files := members(content)))
    return zipped({**files, name: damaged(files[name], chance)})


def outcomes(tries, attempt):
    """Both must occur, or the damage tested nothing."""
    found = set()
    for each in tries:
        try:
            found.add(bool(attempt(each)))
        except InputError as error:
            found.add(not str(error).strip() and "no cause")
    return found


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "json", "csv", "yaml", "xlsx", "parquet"])
@pytest.mark.either_database
def test_tables(suffix, tmp_path):
    good, path = table(suffix), tmp_path / f"rows.{suffix}"

    def attempt(content):
        path.write_bytes(content)
        return Table.at(path).count() + 2 and list(read_attempts(Table.at(path).rows()))

    tries = [good, *(damaged_inside(good, chance) for chance in chances(100))]
    assert outcomes(tries, attempt) == {True, False}


@pytest.mark.parametrize("name", [*TRAJECTORIES, "inspect/log_streaming.eval"])
@pytest.mark.either_database
def test_trajectories(name, public_data, project, tmp_path, api):
    source = public_data / "trajectories" / name
    path, good = tmp_path / source.name, source.read_bytes()
    if path.suffix == ".eval":
        tries = [damaged_inside(good, chance) for chance in chances(30)]
    else:
        value = trimmed(json.loads(good.splitlines()[0] if path.suffix == ".jsonl" else good))
        tries = [lines([changed(value, chance)]) for chance in chances(120, name)]
        tries += [damaged(lines([value]), chance) for chance in chances(20)]

    def read(content):
        path.write_bytes(content)
        (bundle := trajectories.SourceFiles()).add(path, path.name, tmp_path / "scratch")
        return [
            each
            for each in trajectories.read(bundle)
            if isinstance(each, trajectories.ImportedRollout)
        ]

    assert outcomes(tries, read) == {True, False}
    for content in tries[::25]:
        path.write_bytes(content)
        with suppress(InputError):
            run = jobs.import_files(
                Access.of(None, project), [(path, name)], ImportNames(again=True)
            ).run
            assert api("get", f"rollouts/{run.rollouts.first().pk}/")["run"] == run.pk


@pytest.mark.parametrize("example", ["word-problems", "bug-fixing", "support-desk", "harbor"])
@pytest.mark.either_database
def test_environments(example, tmp_path):
    if example == "harbor":
        files = {
            "instruction.md": b"Do it.",
            "tests/test.sh": b"true",
            "environment/Dockerfile": b"FROM x",
        }
        files["task.toml"] = (
            b'version = "1.0"\n[agent]\ntimeout_sec = 9.0\n[environment]\nmemory = "2G"'
        )
        tries = [damaged_inside(zipped(files), chance) for chance in chances(100)]
    else:
        folder = EnvironmentFolder.open(ROOT / "examples" / example)
        manifest = {**folder.manifest.plain(), "tasks": {"file": "tasks.jsonl"}}
        manifest.pop("reward_tests", None)
        whole = {"environment.yaml": manifest, "tasks.jsonl": next(iter(folder.tasks())).plain()}
        tries = [
            zipped({name: lines([value]) for name, value in files.items()})
            for chance in chances(40, example)
            if isinstance(files := changed(whole, chance), dict)
        ]

    def attempt(numbered):
        (path := tmp_path / "folder.zip").write_bytes(numbered[1])
        return list(EnvironmentFolder.unzip(path, tmp_path / str(numbered[0])).tasks())

    assert outcomes(enumerate(tries), attempt) == {True, False}


@pytest.mark.either_database
def test_uploads_of_tasks_attempts_and_annotations(api, environment, recorded, work):
    run = recorded(environment, {1: ["A: 2", "A: 3"]})
    first, second = run.rollouts.order_by("id").values_list("id", flat=True)
    labels = [
        {"rollout": first, "verdict": "success", "step": 1, "text": "Good.", "author": "model"},
        {"rollout": first, "rival": second, "preference": "A", "labels": ["Other"]},
    ]
    rows = {
        "tasks": [{"id": "a", "prompt": "Hm?", "target": 1, "files": {"a": "b"}, "tags": ["x"]}],
        "recordings": [chat("What is 1 plus 1?", "A: 2", task=1, label="scripted")],
    }
    statuses, messages = set(), []

    def upload(path, rows):
        file = SimpleUploadedFile("rows.jsonl", lines(rows if isinstance(rows, list) else [rows]))
        response = api.client.post(f"/api/v1/{path}", {"file": file})
        statuses.add(response.status_code)
        return response.status_code < 300 and response.json()

    for chance in chances(20):
        upload("annotations/import/", changed(labels, chance))
        for kind, good in rows.items():
            if taken := upload(
                f"environments/{environment.pk}/{kind}/upload/", changed(good, chance)
            ):
                api("post", f"uploads/{taken['id']}/import/")
                work()
                messages.append(api("get", f"uploads/{taken['id']}/")["message"])
    assert 400 in statuses
    assert statuses <= {200, 201, 202, 400}
    assert any(message.startswith("Imported") for message in messages)
    assert [message for message in messages if "fault in Rewardlab" in message] == []
