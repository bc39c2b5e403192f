"""Editing a file whose rows are tasks as they stand. Unchanged tasks keep their text.

Each function gives the new content in the forms that it can. The caller checks them in turn.
"""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from environments.common import jsondata
from environments.formats import yaml_editing
from rewards.sync.contents import PlainTask

Tasks = dict[str, PlainTask]


def as_jsonl(rows: Iterable[Any]) -> str:
    return "".join(jsondata.dump(row) + "\n" for row in rows)


def jsonl_lines(text: str) -> list[str]:
    return [line + "\n" for line in text.split("\n") if line.strip()]


def has_key(line: str, key: str) -> bool:
    row = jsondata.parse_or(line, None)
    return isinstance(row, dict) and key in row


def _is_same(key: str, old: Tasks, new: Tasks) -> bool:
    return key in old and jsondata.digest(old[key]) == jsondata.digest(new[key])


def _edited_jsonl(text: str, old: Tasks, new: Tasks) -> Iterator[str]:
    typed, lines = dict(zip(old, jsonl_lines(text), strict=False)), []
    for number, (key, task) in enumerate(new.items(), 1):
        keeps_id = key in typed and (key == str(number) or has_key(typed[key], "id"))
        lines.append(typed[key] if keeps_id and _is_same(key, old, new) else as_jsonl([task]))
    yield "".join(lines)


def _edited_yaml(text: str, old: Tasks, new: Tasks) -> Iterator[str]:
    forms = yaml_editing.edited(text, list(old.values()), list(new.values()))
    return (form for form in forms if not yaml_editing.has_lost_comments(text, form))


def _edited_csv(text: str, old: Tasks, new: Tasks) -> Iterator[str]:
    """It adds no column, so a task with a field that the file lacks fails the caller's check."""
    lines = io.StringIO(text if text.endswith("\n") else text + "\n", newline="").readlines()
    delimiter = max(",;\t", key=lines[0].count)
    reader, records, start = csv.reader(lines, delimiter=delimiter), [], 0
    try:
        for cells in reader:
            if any(cells):
                records.append((cells, "".join(lines[start : reader.line_num])))
            start = reader.line_num
    except csv.Error:
        return
    (header, first), *rows = records
    typed = {key: record for key, (_, record) in zip(old, rows, strict=False)}
    out, ending = io.StringIO(), "\r\n" if first.endswith("\r\n") else "\n"
    out.write(first)
    writer = csv.writer(out, delimiter=delimiter, lineterminator=ending)
    for key, task in new.items():
        if key in typed and _is_same(key, old, new):
            out.write(typed[key])
        else:
            values = task.get("columns", {}) | task | {"tags": ", ".join(task.get("tags", ()))}
            writer.writerow(jsondata.as_text(values.get(name.strip())) for name in header)
    yield out.getvalue()


EDITORS: dict[str, Callable[[str, Tasks, Tasks], Iterator[str]]] = {
    ".jsonl": _edited_jsonl,
    ".yaml": _edited_yaml,
    ".yml": _edited_yaml,
    ".csv": _edited_csv,
    ".tsv": _edited_csv,
}
