"""Mapping a file's columns to tasks."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from string import Template
from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.formats.dataset_rows import PROMPT_COLUMNS, is_dataset_row
from environments.formats.tool_schemas import are_tools
from webapp.imports.tables.merging import TaskImport
from webapp.pages.forms.controls import Control
from webapp.pages.forms.imports import option_columns
from webapp.pages.forms.imports.mapper import ColumnMapper

TEMPLATE, FIELDS = "(template)", "(fields)"  # choices beside the columns

_TASK_FIELDS = {
    "prompt": (
        "Prompt",
        "Choose…",
        " ".join(PROMPT_COLUMNS),
    ),
    "target": (
        "Target",
        "None",
        "target answer correct_answer answer_key answerkey correct_option correct_choice correct "
        "ground_truth gold expected label output completion",
    ),
    "reference": ("Reference solution", "None", "reference.completion reference solution"),
    "system": ("System prompt", "The harness's", "system system_prompt"),
    "id": ("Id", "The row's number", "id task_id instance_id uid"),
    "split": ("Split", "All train", "split"),
    "tags": ("Tags", "None", "tags tag"),
}
_FOR_AGENTS = {
    "tools": ("Declared tools", "None", ""),
    "repository.url": ("Repository", "None", "repository.url repo_url"),
    "repository.commit": ("Commit", "None", "repository.commit base_commit"),
    "reference.patch": ("Reference patch", "None", "reference.patch patch"),
    "test_patch": ("Test patch", "None", "test_patch"),
    "sandbox.image": ("Image", "The harness's", "sandbox.image docker_image image_name"),
    "state": ("Starting state", "None", "initial_state"),
    "goal_state": ("Goal state", "None", "goal_state"),
    "user.brief": ("The user's brief", "None", "user.brief"),
}
_FIELDS = _TASK_FIELDS | _FOR_AGENTS
FILE_KINDS = {
    "files": "Starting file",
    "hidden_files": "Hidden file",
    "reference.files": "Reference file",
}
MAX_FILES = 30
_WITH_OPTIONS = Template(  # without a question it is empty, so that the row is refused
    "{% set _question | trim %}$question{% endset %}"
    "{% if _question %}{{ _question }}\n\n{{ $cells | lettered }}{% endif %}"
)
_WHOLE = ("files", "hidden_files", "state", "sandbox", "verifier")  # as an export has them


def explain_modes(control: Control) -> None:
    control.choices = [
        ("add", "Add: keep both where an id has another prompt"),
        ("skip", "Skip: leave out rows whose id is taken"),
        ("update", "Update: replace tasks with the same id"),
        ("replace", "Replace: remove all other tasks too"),
    ]
    control.help = "A row that is here already is never added twice."


@dataclass
class FieldSource:
    """Where one of a task's fields comes from."""

    name: str
    label: str
    if_empty: str
    column: str
    keep: str
    marker: str
    template: str
    error: str
    is_for_agents: bool


class TaskMapper(ColumnMapper):
    as_template, as_fields, file_kinds = TEMPLATE, FIELDS, FILE_KINDS

    def suggest(self) -> dict[str, Any]:
        choices = {name: self._first(names) for name, (_, _, names) in _FIELDS.items()}
        if choices["repository.commit"] and not choices["repository.url"] and "repo" in self.paths:
            is_name = re.fullmatch(r"[\w.-]+/[\w.-]+", self._sample("repo"))
            choices["repository.url"] = TEMPLATE if is_name else "repo"
            choices["repository.url.template"] = "https://github.com/{{ repo }}"
        tool_columns = (name for name in ("tools", "functions", "function") if name in self.paths)
        choices["tools"] = next(
            (name for name in tool_columns if are_tools(self._sample(name))), ""
        )
        is_literal = "prompt" in self.paths and any(
            p.partition(".")[0] in _WHOLE and "." in p for p in self.paths
        )
        is_literal = is_literal or any(is_dataset_row(row.values) for row in self.rows[:1])
        choices["literal"] = "on" if is_literal else ""
        if choices["target"] and "\n#### " in self._sample(choices["target"]):
            choices |= {"target.keep": "after", "target.marker": "####"}
        elif choices["target"] and (marker := self._stop_marker(choices["target"])):
            choices |= {"target.keep": "before", "target.marker": marker}
        options = option_columns.suggest(
            self.paths, self._cells, choices["prompt"], choices["target"]
        )
        return {**choices, "options": options, "mode": "add", "base": self.version.number}

    def _cells(self, path: str) -> list[str]:
        return [self._sample(path, row) for row in range(len(self.rows))]

    def _stop_marker(self, path: str) -> str:
        """The word after the JSON in every row, as files for fine-tuning have one."""
        texts = [text.strip() for text in self._cells(path)]
        marker = "".join(re.split(r"[\s\]}]", texts[0])[-1:])
        kept = [text.removesuffix(marker) for text in texts if text.endswith(marker)]
        records = [each for each in kept if isinstance(jsondata.parse_or(each, None), dict | list)]
        return marker if len(records) == len(texts) else ""

    def build(self) -> dict[str, Control]:
        _ = self.sources
        controls = self.builder.controls(TaskImport, self.choices, skip=["mapping"])
        explain_modes(controls["mode"])
        return controls

    @cached_property
    def sources(self) -> list[FieldSource]:
        return [
            FieldSource(
                name,
                label,
                if_empty,
                *self._choice(name),
                template=self._template(name) or "",
                error=self.builder.take_error(f"mapping.{name}"),
                is_for_agents=name in _FOR_AGENTS,
            )
            for name, (label, if_empty, _) in _FIELDS.items()
        ]

    @property
    def file_rows(self) -> list[tuple[str, str, str]]:
        """Kind, path and template of each, and an empty one to fill."""
        parts = ("kind", "path", "content")
        rows = (
            [self.choices.get(f"file.{n}.{part}", "") for part in parts] for n in range(MAX_FILES)
        )
        filled = [(kind, path, content) for kind, path, content in rows if path or content]
        return [*filled, ("files", "", "")][:MAX_FILES]

    @property
    def has_agent_fields(self) -> bool:
        return bool(self.file_rows[1:] or any(self.choices.get(name) for name in _FOR_AGENTS))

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
        elif name in (
            "reference",
            "system",
            "split",
            "tags",
            *_FOR_AGENTS,
        ):  # some rows may not have these
            value += ' | default("")'
        return f"{{{{ {value} }}}}"

    def _ticked(self, name: str) -> list[str]:
        return [path for path in self.choices.get(name, []) if path in self.paths]

    def _value(self, path: str) -> str:
        return ("_row" if "row" in self.paths else "row") + "".join(
            f"[{_literal(key)}]" for key in self.paths.get(path) or path.split(".")
        )

    def _option_columns(self) -> list[str]:
        ticked = option_columns.in_order(self._ticked("options"))
        later = option_columns.later_names(ticked) if ticked else []
        return [*ticked, *takewhile(lambda name: name not in self.paths, later)]

    def _mapping(self) -> dict[str, Any]:
        mapping: dict[str, Any] = {name: self._template(name) for name in _TASK_FIELDS}
        if mapping["prompt"] is None:
            raise InputError("Choose the column that holds the prompt.")
        mapping["reference"] = mapping["reference"] and {"completion": mapping["reference"]}
        given = [(name.split("."), self._template(name)) for name in _FOR_AGENTS]
        for kind, path, content in self.file_rows:
            if content and not path.strip():
                raise InputError("Give each file a path.")
            place = [*kind.split("."), path]
            if any(place == earlier for earlier, _ in given):
                raise InputError(f"Two files have the path {quoted(path)}.")
            if path.strip() and kind in FILE_KINDS:
                given.append((place, content))
        for (*parents, last), template in given:
            if template is not None:
                holder = mapping
                for key in parents:
                    holder[key] = holder = holder.get(key) or {}
                holder[last] = template
        if ticked := self._option_columns():
            cells = "[" + ", ".join(f'{self._value(path)} | default("")' for path in ticked) + "]"
            mapping["prompt"] = _WITH_OPTIONS.substitute(question=mapping["prompt"], cells=cells)
            mapping["columns"] = {"options": f"{{{{ {cells} | options }}}}"}
        return mapping

    def options(self) -> TaskImport:
        mapping = {} if self.choices.get("literal") else self._mapping()
        names = ("mode", "hold_out_percent", "note")
        given = {name: self.choices[name] for name in names if self.choices.get(name)}
        if given.get("mode") in ("update", "replace"):  # the others overwrite nothing
            given["base_version"] = self.choices.get("base")
        return TaskImport.model_validate({"mapping": mapping, **given})


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
