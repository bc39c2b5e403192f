"""Mapping a file's columns to tasks."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from environments.errors import InputError
from environments.tasks import Task
from webapp.catalog import recordings, uploads
from webapp.pages.forms.controls import Control
from webapp.pages.forms.mapper import Mapper

TEMPLATE, FIELDS = "(template)", "(fields)"  # choices beside the columns

_TASK_FIELDS = {
    "prompt": ("Prompt", "Choose…", "prompt question problem input instruction query text"),
    "target": (
        "Target",
        "None",
        "target answer correct_answer ground_truth gold expected label output completion",
    ),
    "reference": ("Reference solution", "None", "reference.completion reference solution"),
    "id": ("Id", "The row's number", "id task_id uid"),
    "split": ("Split", "All train", "split"),
    "tags": ("Tags", "None", "tags tag"),
}
_OPTION = re.compile(r"(option|choice)_?[a-j1-9]|options|choices")


@dataclass
class Source:
    """Where one of a task's fields comes from."""

    name: str
    label: str
    if_empty: str
    column: str
    keep: str
    marker: str
    template: str
    error: str


class TaskMapper(Mapper):
    as_template, as_fields = TEMPLATE, FIELDS

    def suggest(self) -> dict[str, Any]:
        choices = {name: self._first(names) for name, (_, _, names) in _TASK_FIELDS.items()}
        if choices["target"] and "\n#### " in self._sample(choices["target"]):
            choices |= {"target.keep": "after", "target.marker": "####"}
        options = [path for path in self.paths if _OPTION.fullmatch(path)]
        return {**choices, "options": options, "mode": "add", "base": self.version.number}

    def build(self) -> dict[str, Control]:
        _ = self.sources
        return self.builder.controls(uploads.TaskImport, self.choices, skip=["mapping"])

    @cached_property
    def sources(self) -> list[Source]:
        return [
            Source(
                name,
                label,
                if_empty,
                *self._choice(name),
                template=self._template(name) or "",
                error=self.builder.take_error(f"mapping.{name}"),
            )
            for name, (label, if_empty, _) in _TASK_FIELDS.items()
        ]

    def _choice(self, name: str) -> tuple[str, str, str]:
        column, keep, marker = (
            self.choices.get(name + end, "") for end in ("", ".keep", ".marker")
        )
        return column, keep, marker

    def _template(self, name: str) -> str | None:
        column, keep, marker = self._choice(name)
        if column == TEMPLATE:
            return str(self.choices.get(f"{name}.template", "")) or None
        if column == FIELDS:
            ticked = self._ticked("fields")
            pairs = ", ".join(f"{_literal(path)}: {self._value(path)}" for path in ticked)
            return f"{{{{ {{{pairs}}} }}}}" if ticked else None
        if column not in self.paths:
            return None
        value = self._value(column)
        if keep in ("after", "before") and marker:
            value += f" | {keep}({_literal(marker)})"
        elif name in ("reference", "split", "tags"):  # some rows may not have these
            value += ' | default("")'
        return f"{{{{ {value} }}}}"

    def repeats(self, tasks: list[Task]) -> bool:
        """Whether importing would add, under new ids, prompts that are there already."""
        known = recordings.matcher(self.version)
        added = (task for task in tasks if task.id not in known.prompts)
        adds = self.choices.get("mode") != "replace"
        return adds and any(known.knows_prompt(task.prompt) for task in added)

    def _ticked(self, name: str) -> list[str]:
        return [path for path in self.choices.get(name, []) if path in self.paths]

    def _value(self, path: str) -> str:
        return ("_row" if "row" in self.paths else "row") + "".join(
            f"[{_literal(key)}]" for key in self.paths[path]
        )

    def options(self) -> uploads.TaskImport:
        mapping: dict[str, Any] = {name: self._template(name) for name in _TASK_FIELDS}
        if mapping["prompt"] is None:
            raise InputError("Choose the column that holds the prompt.")
        mapping["reference"] = mapping["reference"] and {"completion": mapping["reference"]}
        if ticked := self._ticked("options"):
            cells = "[" + ", ".join(f'{self._value(path)} | default("")' for path in ticked) + "]"
            mapping["prompt"] += f"\n\n{{{{ {cells} | lettered }}}}"
            mapping["columns"] = {"options": f"{{{{ {cells} | options }}}}"}
        names = ("mode", "hold_out_percent", "note")
        given = {name: self.choices[name] for name in names if self.choices.get(name)}
        if given.get("mode") == "replace" or mapping["id"]:  # otherwise it overwrites nothing
            given["base_version"] = self.choices.get("base")
        return uploads.TaskImport.model_validate({"mapping": mapping, **given})


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
