import csv
import gzip
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from environments import limits
from environments.errors import InputError
from environments.formats.tables import Table

ROWS = [
    {"question": 'Café, "or" tea;\nwhich?', "answer": "1,000"},
    {"question": "Plain", "answer": "007"},
    {"question": "Third", "answer": ""},
]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def delimited(
    separator=",", header=("question", "answer"), above=(), between=(), ending="\n", after=()
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending)
    writer.writerows([*above, [*header, *after]])
    for row in ROWS:
        writer.writerows([[*row.values(), *after], *between])
    return text.getvalue()


def read(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return values(path)


def values(path):
    Table.at(path).count()
    return [row.values for row in Table.at(path).rows()]


SAVED = {
    "clean.csv": delimited(),
    "bom.csv": "\ufeff" + delimited(),
    "crlf.csv": delimited().replace("\n", "\r\n"),
    "semicolons.csv": delimited(";"),
    "hint.csv": "sep=;\n" + delimited(";"),
    "fenced.csv": f"```csv\n{delimited()}```\n",
    "bars.csv": delimited("|"),
    "tabs.tsv": delimited("\t"),
    "tabs.CSV": delimited("\t"),
    "case.csv": delimited(header=(" QUESTION ", "Answer")),
    "blank.csv": delimited(above=[[]], between=[[], ["", ""]]),
    "title.csv": delimited(above=[["Quiz of the week"]]),
    "padded-title.csv": delimited(";", above=[["Quiz, week 3", ""], ["", ""]]),
    "spare-columns.csv": delimited(after=("", "")),
    "packed.csv.gz": gzip.compress(delimited().encode()),
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "case.jsonl": JSONL.replace("question", "Question"),
    "lines.json": JSONL,
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "list.json": json.dumps(ROWS),
    "list.jsonl": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 2, "data": ROWS}),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_rows(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]) == ROWS


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first."])
    sheet = book.create_sheet("Tasks")
    for row in (["Quiz"], [], ["Question", "Answer"], ["Whole", 42.0], [], ["Sum", 0.1 + 0.2]):
        sheet.append(row)
    sheet.append(["Share", 0.25])
    sheet.cell(sheet.max_row, 2).number_format = "0%"
    book.save(path := tmp_path / "book.xlsx")
    assert [tuple(row.values()) for row in values(path)] == [
        ("Whole", "42"),
        ("Sum", "0.3"),
        ("Share", "25%"),
    ]
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="several sheets hold a table"):
        values(path)


def test_parquet(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), path := tmp_path / "t.parquet")
    assert values(path) == ROWS


BROKEN = {
    "cut.jsonl": ('{"a": 1}\n\n{"a": ', "line 3: not valid JSON"),
    "scalar.jsonl": ('{"a": 1}\n7\n', "line 2: should be a JSON object"),
    "twice.jsonl": ('{"a": 1, "a": 2}', "line 1: the key “a” appears twice"),
    "deep.jsonl": ('{"a": ' + "[" * 70 + "]" * 70 + "}", "line 1: nested more than 64"),
    "deeper.json": ("[" * 200_000, "nested more than 64"),
    "latin.csv": ("a,b\n1,2\né,3\n".encode("cp1252"), "line 3: not UTF-8"),
    "wide.csv": ("a,b\n1,2\n1,2,3\n3,4\n", "line 3: has more cells than the header"),
    "open.csv": ('a,b\n1,2\n"3,4\n5,6\n', "line 3: a quotation mark is not closed"),
    "twice.csv": ("a,A\n1,2\n", "line 1: the header names the column “a” twice"),
    "gap.csv": ("a,b\n\nx,y,z\nx,y\nx,y\n", "line 3: has more cells"),
    "header.csv": ("a,b\n", "there are no rows"),
    "empty.jsonl": ("", "there are no rows"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-12], "cannot be read"),
    "fake.xlsx": ("a,b", "not an xlsx workbook"),
    "fake.parquet": ("a,b", "not a Parquet file"),
    "notes.txt": ("a,b", "should end in one of .jsonl"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_refused_with_its_place_and_cause(tmp_path, name):
    content, message = BROKEN[name]
    with pytest.raises(InputError, match=f"^{name}: .*{message}"):
        read(tmp_path, name, content)


@pytest.mark.parametrize("name", ["clean.csv", "clean.jsonl", "list.json", "packed.jsonl.gz"])
@pytest.mark.parametrize(
    ("limit", "value"), [("ROWS", 2), ("ROW_BYTES", 16), ("FILE_BYTES", 40), ("COLUMNS", 1)]
)
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, name, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match="the limit"):
        read(tmp_path, name, SAVED[name])


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("pandas.csv", ",question\n0,One?\n", [{"question": "One?", "column_1": "0"}]),
        *(
            ("single.csv", "\n".join(["prompt", *lines]), [{"prompt": line} for line in lines])
            for lines in (
                ["Is it 1, or 2?", "Or 3, or 4?"],
                ["Write a poem.", "Name a red, round fruit.", "Say hi, then stop.", "Sing."],
                ["Fix this: a = 1; b = 2", "And this: c = 3; d = 4"],
            )
        ),
        ("asks.csv", "Quiz,,\n\nq,a,Hard?\n1,2,3\n", [{"q": "1", "a": "2", "hard?": "3"}]),
        ("several.json", '{"data": [], "tasks": [{"a": 1}]}', [{"a": 1}]),
        ("indented.csv", "id,code\n1,  pass\n", [{"id": "1", "code": "  pass"}]),
        ("typed.csv", 'id, text\n1, "a, b"\n', [{"id": "1", "text": "a, b"}]),
        ("one.jsonl", '{"data": [{"a": 1}], "b": 2}', [{"data": [{"a": 1}], "b": 2}]),
    ],
)
def test_what_only_looks_like_a_title_or_a_wrapper_is_kept(tmp_path, name, content, rows):
    assert read(tmp_path, name, content) == rows


def test_odd_characters_stay_in_their_row(tmp_path):
    line = '{"a": "one\u2028two \\u0000 \\ud800", "b": NaN}\n'
    assert read(tmp_path, "odd.jsonl", line) == [{"a": "one\u2028two ␀ \ufffd", "b": None}]


@given(
    st.lists(st.tuples(*[st.text('ab,;|\t"\n é', min_size=1).map("x{}".format)] * 3), min_size=1),
    st.sampled_from(",;\t"),
)
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "prompt", "target"), *rows])
    assert [tuple(row.values()) for row in read(tmp_path, "any.csv", text.getvalue())] == rows
