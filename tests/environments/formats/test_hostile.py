"""Small files that would escape, or grow huge. They are read by the command, in little memory."""

import gzip
import io
import resource
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from environments.common.limits import MB

READ = """
import sys, tempfile
from pathlib import Path
from environments.common.errors import InputError
from environments.formats import tables, trajectories
from rewards.folder import EnvironmentFolder

def as_trajectories(path, scratch):
    (bundle := trajectories.SourceFiles()).add(path, path.name, scratch)
    raise InputError(next(trajectories.read(bundle)).cause)

readers = {
    "table": lambda path, _: all(tables.Table.at(path).rows()),
    "trajectories": as_trajectories,
    "environment": EnvironmentFolder.unzip,
}
for path in map(Path, sys.argv[1:]):
    try:
        readers[path.parent.name](path, path.parent.with_name("scratch"))
        print("It was read.")
    except InputError as error:
        print(error)
"""
HUGE, OUTSIDE, VALUES = "times its size", "outside the zip", "200,000 values"
FILLING = 100 * MB


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def gzipped(start, filling):
    """2 GB of it."""
    return gzip.compress(start) + gzip.compress(filling * (20 * MB // len(filling))) * 100


def understated(packed):
    """The zip says that its entry holds 100 bytes."""
    return packed.replace(FILLING.to_bytes(4, "little"), (100).to_bytes(4, "little"))


def workbook():
    openpyxl.Workbook().save(file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    return zipped({**files, "xl/sharedStrings.xml": b" " * FILLING})


def columns(array, **options):
    parquet.write_table(pyarrow.table({"a": array}), file := io.BytesIO(), **options)
    return file.getvalue()


def manifest(text):
    return zipped({"environment.yaml": f"format: 1\nname: x\n{text}"})


def hostile_files():
    blank = b" " * FILLING
    laughs = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    merges = "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}], b{n}: 1}}\n" for n in range(50))
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 5000, ["x" * 8 * MB])
    bomb, bzip = zipped({"a.jsonl": blank}), zipped({"a.json": blank}, zipfile.ZIP_BZIP2)
    return {
        "environment/up.zip": (zipped({"../../escaped": "x"}), OUTSIDE),
        "environment/root.zip": (zipped({"/escaped": "x"}), OUTSIDE),
        "trajectories/windows.zip": (zipped({"a\\..\\..\\escaped": "x"}), OUTSIDE),
        "environment/names.zip": (manifest("tasks: {file: ../../../a.jsonl}"), OUTSIDE),
        "environment/bomb.zip": (bomb, HUGE),
        "trajectories/bomb.zip": (bomb, HUGE),
        "trajectories/lying.zip": (understated(bomb), "damaged"),
        "trajectories/bzip.zip": (understated(bzip), "damaged"),
        "trajectories/log.eval": (zipped({"header.json": blank}), HUGE),
        "trajectories/spaces.json.gz": (gzipped(b"[", b" "), HUGE),
        "trajectories/text.json.gz": (gzipped(b'["', b"x"), HUGE),
        "table/lines.jsonl.gz": (gzipped(b"", b" " * 1023 + b"\n"), HUGE),
        "table/one.json.gz": (gzipped(b"[", b"0,"), HUGE),
        "table/zeros.parquet.gz": (gzipped(b"PAR1", b"\0"), HUGE),
        "table/strings.xlsx": (workbook(), HUGE),
        "table/repeated.parquet": (columns(repeated, compression="zstd", store_schema=False), HUGE),
        "environment/laughs.zip": (manifest(f"a0: &a0 [x]\n{laughs}"), VALUES),
        "environment/merges.zip": (manifest(f"a0: &a0 {{a: 1}}\n{merges}"), VALUES),
        "environment/itself.zip": (manifest("a: &a [*a, *a]"), VALUES),
        "table/long.yaml": (f"- &a {'x' * 100_000}\n".encode() + b"- *a\n" * 100_000, VALUES),
        "table/deep.yaml": (b"[" * 100_000, "levels deep"),
    }


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")
def test_each_is_refused_with_its_cause_under_a_memory_cap(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (640 * MB,) * 2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (MB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (120,) * 2)

    files, folder = hostile_files(), tmp_path / "a/b"
    for name, (content, _) in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    command = [sys.executable, "-c", READ, *(folder / name for name in files)]
    few_threads = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    done = subprocess.run(command, preexec_fn=cap, env=few_threads, capture_output=True, text=True)
    assert done.stderr == ""
    said = dict(zip(files, done.stdout.splitlines(), strict=True))
    assert {name: line for name, line in said.items() if files[name][1] not in line} == {}
    assert list(tmp_path.rglob("escaped")) == []
