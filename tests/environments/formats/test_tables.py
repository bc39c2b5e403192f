import csv
import gzip
import io
import json
import zipfile
from datetime import datetime, timedelta

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from environments.common import limits
from environments.common.errors import InputError
from environments.formats.tables import Table
from environments.formats.tables import yaml as yaml_table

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


def test_a_float32_is_the_number_that_was_written(tmp_path):
    narrow = pyarrow.float32()
    kinds = {"a": narrow, "b": pyarrow.list_(narrow), "c": pyarrow.struct([("d", narrow)])}
    kinds["e"] = pyarrow.map_(pyarrow.string(), narrow)
    row = {"a": 0.1, "b": [19.99, None], "c": {"d": 1e-7}, "e": [("f", 3.3)]}
    table = pyarrow.Table.from_pylist([row], pyarrow.schema(kinds))
    pyarrow.parquet.write_table(table, path := tmp_path / "t.parquet")
    assert values(path) == [{**row, "e": [["f", 3.3]]}]


MOMENT = datetime(2027, 3, 4, 16, 5, 9)
SHOWN = [
    (7, "000", "007"),
    (2134, "00000", "02134"),
    (5551234, "000\\-0000", "555-1234"),
    (2.5, "0.00", "2.50"),
    (2.675, "0.00", "2.68"),
    (0.5, "#.##", "0.5"),
    (1200, "#,##0", "1,200"),
    (-1200.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "-$1,200.50"),
    (3.5, "#,##0.00\\ [$€-407]", "3.50 €"),
    (0, '_(* #,##0_);_(* \\(#,##0\\);_(* "-"_);_(@_)', "0"),
    (5, '0 "kg"', "5 kg"),
    (2_500_000, '0.0,,"M"', "2.5M"),
    (0.125, "0.0%", "12.5%"),
    (-0.07, "0%;[Red]-0%", "-7%"),
    (25, '0"%"', "25%"),
    (25, "0\\%", "25%"),
    (1.75, "# ?/?", "1 3/4"),
    (1 / 3, "# ??/??", "1/3"),
    (0.5, "# ?/8", "4/8"),
    (123456789012, "0.00E+00", "123456789012"),
    (12, "@", "12"),
    (MOMENT, "mm-dd-yy", "2027-03-04"),
    (MOMENT, "dd.mm.yyyy hh:mm", "2027-03-04 16:05"),
    (MOMENT, "d mmmm yyyy", "4 March 2027"),
    (MOMENT, "mmm-yy", "Mar-27"),
    (MOMENT, "m/d", "3/4"),
    (MOMENT.time(), "h:mm", "16:05"),
    (MOMENT.time(), "h:mm:ss AM/PM", "4:05:09 PM"),
    (timedelta(hours=26, minutes=30), "[h]:mm", "26:30"),
]


def test_a_cell_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["format", "value"])
    for value, code, _ in SHOWN:
        book.active.append([f"In {code}", value])
        book.active.cell(book.active.max_row, 2).number_format = code
    book.create_sheet("Notes").append(["#REF!"])
    book.save(path := tmp_path / "book.xlsx")
    assert [row["value"] for row in values(path)] == [shown for _, _, shown in SHOWN]


@pytest.mark.parametrize(
    ("saved", "is_fresh", "value"),
    [
        ("><f>1+1</f><v></v>", False, None),
        ("><f>1+1</f><v>0</v>", False, None),  # as XlsxWriter leaves it
        ("><f>1+1</f><v>2</v>", False, "2"),
        ("><f>1-1</f><v>0</v>", True, "0"),
        (' t="str"><f>""</f><v></v>', True, ""),
        ("><v>0</v>", False, "0"),
        (">", False, ""),
    ],
)
def test_a_formula_needs_a_saved_value(tmp_path, saved, is_fresh, value):
    book = openpyxl.Workbook()
    for row in (["q", "a"], ["Zero", 0], [], ["Sum", 7]):
        book.active.append(row)
    book.calculation.fullCalcOnLoad = not is_fresh
    book.save(plain := io.BytesIO())
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path := tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b' t="n"><v>7</v>', saved.encode()))
    if value is None:
        with pytest.raises(InputError, match="row 4: B4 holds a formula with no saved value"):
            values(path)
    else:
        assert [row["a"] for row in values(path)] == ["0", value]


@pytest.mark.parametrize(
    ("cells", "read_as"),
    [
        (["1.200", "2,5", "7", "Paris"], ["1200", "2.5", "7", "Paris"]),
        (
            ["-1.234,56 €", "12,5%", "1,250", "1\xa0200,5"],
            ["-1234.56 €", "12.5%", "1.250", "1200.5"],
        ),
        (["1.200.000", "1.200", "1,5E-03"], ["1200000", "1200", "1.5E-03"]),
        (["1.200", "2.5", "1,200"], None),
        (["2,5", "1,2,3"], None),
        (["04.03.2027", "192.168.100.200", "Is 2,5 more than 2?"], None),
    ],
)
def test_decimal_commas_between_semicolons(tmp_path, cells, read_as):
    text = "q;a\n" + "".join(f"Which?;{cell}\n" for cell in cells)
    assert [row["a"] for row in read(tmp_path, "t.csv", text)] == (read_as or cells)


def test_one_column_shows_how_another_writes_its_numbers(tmp_path):
    assert read(tmp_path, "t.csv", "a;b\n1.200;0,5\n") == [{"a": "1200", "b": "0.5"}]


BROKEN = {
    "either.csv": ("q;a\nx;7\ny;1.200\n", "line 3: “1.200” in the column “a” can be read in two"),
    "mixed.csv": ("q;a\nx;2,5\ny;2.5\n", "line 2: “2,5” .* mixes decimal commas and points"),
    "commas.tsv": ("q\ta\nx\t2,5\ny\t1.200\n", "line 3: “1.200” .* the column has decimal commas"),
    "error.csv": ("q,a\nx,#DIV/0!\n", "line 2: the column “a” holds the spreadsheet error #DIV/0!"),
    "fehler.csv": ("q;a\nx;#WERT!\n", "line 2: the column “a” holds the spreadsheet error"),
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


def test_yaml_keeps_zeros_that_were_typed(tmp_path):
    (path := tmp_path / "tasks.yaml").write_text("- {code: 007, target: 1.10, price: 1.10, n: 0}")
    [(_, row)] = yaml_table.rows(path)
    assert row == {"code": "007", "target": "1.10", "price": 1.1, "n": 0}
